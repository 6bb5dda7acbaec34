"""Reads a few frames of each view for display."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ..analysis.sampling import select_spaced_indices
from ..conversion.columns import StateConverter
from ..conversion.missing_fields import find_missing_view_fields
from ..conversion.views import ViewConverter, extract_points, get_view_shape
from ..issues import DatasetIssue
from ..readers.base import DatasetReader
from ..schema import DatasetSchema, ViewSchema
from .issue_log import IssueLog

MAX_POINTS_PER_FRAME = 6000
SCENE_SAMPLE_EPISODES = 8
SCENE_SAMPLE_FRAMES = 3


@dataclass(frozen=True)
class Crop:
    """Values for the `tcfm import` keys of the same names, in the frame and unit of the clouds."""

    workspace: list[float]
    table_height: float | None


@dataclass
class ViewPreviews:
    """Sample frames of a dataset's views.

    Attributes:
        clouds: For each view that provides points, the first episode's first and last frames, as (N, 3) or (N, 6).
        images: For each uncalibrated depth view, the same frames as raw (H, W) images.
        scene_points: (N, 3) points of frames from across the dataset, to which a crop can be fitted.
    """

    clouds: dict[str, list[np.ndarray]] = field(default_factory=dict)
    images: dict[str, list[np.ndarray]] = field(default_factory=dict)
    scene_points: list[np.ndarray] = field(default_factory=list)


def create_previews(
    reader: DatasetReader, schema: DatasetSchema, view_names: Iterable[str], log: IssueLog
) -> ViewPreviews:
    """Sample the views that `log` shows to be convertible, and add a note to it for each uncalibrated one."""
    previews = ViewPreviews()
    if not reader.lengths:
        return previews
    rng = np.random.default_rng(0)
    frame_indices = sorted({0, reader.lengths[0] - 1})
    for view_name in view_names:
        view = schema.views[view_name]
        if not _is_convertible(view, log.issues):
            continue
        with log.catch_read_errors(view.key):
            frames = read_view_clouds(reader, schema, view_name, 0, frame_indices)
            if provides_points(reader, schema, view_name):
                previews.clouds[view_name] = [rng.permutation(points)[:MAX_POINTS_PER_FRAME] for points in frames]
                previews.scene_points += _sample_scene_points(reader, schema, view_name)
            else:
                previews.images[view_name] = list(frames)
                missing_keys = ", ".join(missing.key for missing in find_missing_view_fields(reader, view_name, view))
                message = f"To use the depth in '{view.key}', `tcfm import` needs {missing_keys}."
                log.add_issue("note", "uncalibrated", view.key, message)
    return previews


def provides_points(reader: DatasetReader, schema: DatasetSchema, view_name: str) -> bool:
    """Return whether a view is a cloud, or is depth with a declared unit and calibration."""
    view = schema.views[view_name]
    return bool(view.points) or not find_missing_view_fields(reader, view_name, view)


def read_view_clouds(
    reader: DatasetReader, schema: DatasetSchema, view_name: str, episode_index: int, frame_indices: Iterable[int]
) -> Iterator[np.ndarray]:
    """Read selected frames of one view in one episode.

    Returns:
        For each frame, (N, 3) points, or (N, 6) points with RGB in [0, 1]. A view that provides no points gives raw
        (H, W) depth images.
    """
    view = schema.views[view_name]
    if not provides_points(reader, schema, view_name):
        images = reader.read(episode_index, view.key).reshape(-1, *get_view_shape(reader, view))
        return (images[frame_index] for frame_index in frame_indices)
    state_converter = StateConverter(reader, schema.state) if schema.state.keys else None
    converter = ViewConverter(reader, view_name, view, state_converter)
    arrays = converter.read(episode_index)
    return (
        extract_points(converter.spec, {key: frames[frame_index] for key, frames in arrays.items()})
        for frame_index in frame_indices
    )


def _is_convertible(view: ViewSchema, issues: list[DatasetIssue]) -> bool:
    kinds = {issue.kind for issue in issues if issue.key == view.key}
    has_wrong_unit = "scale" in kinds and view.metres_per_unit
    return not has_wrong_unit and kinds.isdisjoint({"damaged", "zero_frames", "behind_camera"})


def _sample_scene_points(reader: DatasetReader, schema: DatasetSchema, view_name: str) -> Iterator[np.ndarray]:
    for episode_index in select_spaced_indices(len(reader.lengths), SCENE_SAMPLE_EPISODES):
        frame_indices = np.linspace(0, reader.lengths[episode_index] - 1, SCENE_SAMPLE_FRAMES).astype(int).tolist()
        for points in read_view_clouds(reader, schema, view_name, episode_index, frame_indices):
            if len(points):
                yield points[:: len(points) // MAX_POINTS_PER_FRAME + 1, :3]
