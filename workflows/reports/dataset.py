"""The dataset report that `tcfm inspect` writes."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ...datasets.inspection.inspector import DatasetInspector
from ...datasets.inspection.preview import Crop
from . import figures
from .html import render

MAX_PLOTTED_EPISODES = 8
# The (horizontal, vertical, viewing) axes of the top view and the two side views.
PROJECTIONS = ((0, 1, 2), (0, 2, 1), (1, 2, 0))
AXIS_NAMES = "xyz"
CROP_MARGIN_FRACTION = 0.25
MIN_CROP_MARGIN = 1e-6  # Keeps the axis limits distinct if the crop is a single point.


def write_dataset_report(output_path: Path, inspector: DatasetInspector) -> None:
    """Write the HTML report of a finished inspection."""
    crop = inspector.summary.suggested
    view_plots = {name: _plot_depth_images(images) for name, images in inspector.images.items()}
    view_plots |= {name: _plot_clouds(clouds, crop) for name, clouds in inspector.clouds.items()}
    column_plots = {
        field_name: _plot_columns(episodes, getattr(inspector.schema, field_name).names)
        for field_name, episodes in inspector.column_samples.items()
        if episodes
    }
    render(
        output_path,
        "dataset.html",
        summary=inspector.summary,
        view_plots=view_plots,
        column_plots=column_plots,
        max_episode_count=MAX_PLOTTED_EPISODES,
        max_column_count=figures.MAX_PLOTTED_COLUMNS,
    )


def _plot_columns(episodes: list[np.ndarray], column_names: list[str] | None) -> bytes:
    column_count = episodes[0].shape[1]
    if not column_names or len(column_names) != column_count:
        column_names = [""] * column_count
    return figures.plot_columns(episodes[:MAX_PLOTTED_EPISODES], column_names)


def _plot_clouds(clouds: list[np.ndarray], crop: Crop | None) -> bytes:
    """Return a PNG with one row of three projections per (point_count, 3) XYZ or (point_count, 6) XYZ+RGB cloud."""
    figure = Figure(figsize=(9, 2.8 * len(clouds)), layout="constrained")
    grid = figure.subplots(len(clouds), len(PROJECTIONS), squeeze=False)
    for axes_row, cloud in zip(grid, clouds, strict=True):
        for axes, (horizontal_axis, vertical_axis, viewing_axis) in zip(axes_row, PROJECTIONS, strict=True):
            points = cloud[np.argsort(cloud[:, viewing_axis])]  # Later points are drawn on top.
            has_color = points.shape[1] == 6
            colors = points[:, 3:6] if has_color else points[:, 2]
            axes.scatter(points[:, horizontal_axis], points[:, vertical_axis], c=colors, s=3, linewidths=0)
            if crop:
                _draw_crop(axes, crop, horizontal_axis, vertical_axis)
            axes.set(xlabel=AXIS_NAMES[horizontal_axis], ylabel=AXIS_NAMES[vertical_axis], aspect="equal")
            axes.tick_params(labelsize=7)
    return figures.encode_png(figure)


def _draw_crop(axes: Axes, crop: Crop, horizontal_axis: int, vertical_axis: int) -> None:
    """Draw the crop box, and limit the axes to its neighbourhood."""
    lower, upper = np.reshape(crop.workspace, (2, 3))
    extent = upper - lower
    corner = (lower[horizontal_axis], lower[vertical_axis])
    axes.add_patch(Rectangle(corner, extent[horizontal_axis], extent[vertical_axis], fill=False, color=figures.RED))
    margin = CROP_MARGIN_FRACTION * extent.max() + MIN_CROP_MARGIN
    axes.set_xlim(lower[horizontal_axis] - margin, upper[horizontal_axis] + margin)
    axes.set_ylim(lower[vertical_axis] - margin, upper[vertical_axis] + margin)


def _plot_depth_images(images: list[np.ndarray]) -> bytes:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    (axes_row,) = figure.subplots(1, len(images), squeeze=False)
    for axes, depth in zip(axes_row, images, strict=True):
        figure.colorbar(axes.imshow(np.ma.masked_less_equal(depth, 0)), label="depth in the file's unit")
    return figures.encode_png(figure)
