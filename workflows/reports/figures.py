"""Plots and animations for the reports. Each function returns the contents of an image file."""

import io
import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from ...core.backend import ProcessedObservation
from ...core.policy_spec import PolicySpec

RED = "#d1242f"
BLUE = "#1f6feb"
BLUE_FILL = "#7fb0f5"
LIGHT_GREY = "#a0a6ad"
DARK_GREY = "#59636e"

DOTS_PER_INCH = 130
FRAME_MILLISECONDS = 50
LAST_FRAME_MILLISECONDS = 900
MAX_PLOTTED_COLUMNS = 16
PLOTS_PER_ROW = 4
CLOUD_MARGIN_METRES = 0.03


def encode_png(figure: Figure) -> bytes:
    """Encode a figure as a PNG."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DOTS_PER_INCH)
    return buffer.getvalue()


def encode_gif(images: list[np.ndarray]) -> bytes:
    """Encode (height, width, 3) uint8 images as a looping GIF."""
    # One palette for all frames prevents flicker.
    palette = Image.fromarray(np.vstack([images[0], images[-1]])).quantize(255, Image.Quantize.FASTOCTREE)
    frames = [Image.fromarray(image).quantize(palette=palette, dither=Image.Dither.NONE) for image in images]
    durations = [FRAME_MILLISECONDS] * (len(frames) - 1) + [LAST_FRAME_MILLISECONDS]
    buffer = io.BytesIO()
    frames[0].save(buffer, format="GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return buffer.getvalue()


def plot_losses(losses: dict[str, list[tuple[int, float]]]) -> bytes:
    """Return a PNG with one curve per loss term, from its (training step, value) pairs."""
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, points in losses.items():
        axes.plot(*zip(*points, strict=True), label=name, marker="o" if len(points) == 1 else "")
    axes.set(xlabel="training step", ylabel="loss, unweighted", yscale="log")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper", frameon=False)
    return encode_png(figure)


def plot_policy_inputs(policy_spec: PolicySpec, observations: dict[int, ProcessedObservation]) -> bytes:
    """Return a PNG of point clouds at a common scale, with one row per view and one column per observation.

    Args:
        policy_spec: Names the views and the state columns of the end-effector position.
        observations: Preprocessed observations by control step.
    """
    views = policy_spec.observation.views
    tool_columns = list(policy_spec.observation.tool_position or ())
    plotted_points = [observation.clouds[..., :3].reshape(-1, 3) for observation in observations.values()]
    if tool_columns:
        plotted_points += [observation.state[tool_columns] for observation in observations.values()]
    all_points = np.vstack(plotted_points)
    lower = all_points.min(axis=0) - CLOUD_MARGIN_METRES
    upper = all_points.max(axis=0) + CLOUD_MARGIN_METRES

    figure = Figure(figsize=(9, 2.9 * len(views)), layout="constrained")
    grid = figure.subplots(len(views), len(observations), squeeze=False, subplot_kw={"projection": "3d"})
    for view_index, view in enumerate(views):
        for axes, (step, observation) in zip(grid[view_index], observations.items(), strict=True):
            cloud = observation.clouds[view_index]
            is_background = cloud[:, -1] > 0 if policy_spec.clouds.background else np.zeros(len(cloud), bool)
            axes.scatter(*cloud[:, :3].T, s=4, c=np.where(is_background, LIGHT_GREY, BLUE), linewidths=0)
            if tool_columns:
                axes.scatter(*observation.state[tool_columns], marker="+", s=70, color=RED)
            axes.set(xlim=(lower[0], upper[0]), ylim=(lower[1], upper[1]), zlim=(lower[2], upper[2]))
            axes.set_title(f"{view.name}, step {step}", fontsize=10, parse_math=False)
            axes.set_box_aspect(upper - lower, zoom=0.9)
            axes.view_init(elev=22, azim=-35)
            axes.locator_params(nbins=3)
            axes.tick_params(labelsize=7, pad=0)
    return encode_png(figure)


def plot_columns(series: Sequence[np.ndarray], column_names: Sequence[str]) -> bytes:
    """Return a PNG with one plot per column, each with one line per (frame_count, column_count) array in `series`."""
    plot_count = min(len(column_names), MAX_PLOTTED_COLUMNS)
    row_count = math.ceil(plot_count / PLOTS_PER_ROW)
    margin = 0.17 / row_count
    figure = Figure(figsize=(9, 1.5 * row_count))
    grid = figure.add_gridspec(
        row_count, PLOTS_PER_ROW, left=0.06, right=0.99, top=1 - margin, bottom=margin, wspace=0.35, hspace=0.55
    )
    for column in range(plot_count):
        axes = figure.add_subplot(grid[column])
        for values in series:
            axes.plot(values[:, column], linewidth=0.9)
        name = column_names[column][:24]
        axes.set_title(f"{column}: {name}" if name else str(column), fontsize=8, parse_math=False, y=1)
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(nbins=3)
        axes.tick_params(labelsize=7)
    return encode_png(figure)
