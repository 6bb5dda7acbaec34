"""Recognises clouds and depth images by shape and content, for every layout."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal

import numpy as np

from ...core.errors import TcfmError
from ..issues import DatasetIssue
from ..schema import DatasetSchema, DetectedView, ViewSchema
from .base import DatasetReader

type ViewKind = Literal["points", "depth"]

CLOUD_NAME_PATTERN = re.compile(r"point_?clouds?|(?<![a-z])(points|pcd?|cloud|xyz(rgb)?)(?![a-z])", re.IGNORECASE)
DEPTH_NAME_PATTERN = re.compile("depth", re.IGNORECASE)
# These have the shape of a view, but are not the scene's geometry at the current step.
NON_VIEW_NAME_PATTERN = re.compile(
    r"^(data/)?action|^next[_.]|(?<![a-z])(segmentation|seg|mask|label|normal|flow|confidence|tactile|ir|infrared"
    r"|waypoint|keypoint|object|goal|target|(env_)?state)s?(?![a-z])",
    re.IGNORECASE,
)
MIN_POINT_COUNT = 32
MAX_POINT_WIDTH = 10
MIN_IMAGE_SIZE = 12
# Integer depth is in millimetres or finer, whereas labels are small integers.
MIN_INTEGER_DEPTH = 50


def create_named_view(key: str, shape: tuple[int, ...]) -> ViewSchema | None:
    """Return the view of a key whose name denotes a cloud or depth, if its frame `shape` permits one."""
    axis_lengths = [length for length in shape if length > 1]
    if key.startswith("action") or len(axis_lengths) < 2 or max(axis_lengths) <= 4:
        return None
    is_image = len(axis_lengths) == 2 and min(axis_lengths) > MAX_POINT_WIDTH
    if DEPTH_NAME_PATTERN.search(key) and is_image:
        return ViewSchema(depth=key)
    if CLOUD_NAME_PATTERN.search(key) and len(axis_lengths) == 2 and min(axis_lengths) >= 3:
        return ViewSchema(points=key)
    if DEPTH_NAME_PATTERN.search(key) and not (len(axis_lengths) == 2 and axis_lengths[0] >= MIN_POINT_COUNT):
        # Depth with colour channels is a visualisation, and has no metric values.
        return ViewSchema(depth=key, skip=True if len(axis_lengths) > 2 else None)
    return None


def add_detected_views(reader: DatasetReader) -> None:
    """Declare the views that the content shows, if the layout's own keys gave none."""
    if any(not view.skip for view in reader.declared_schema.views.values()):
        return
    kinds = dict(_classify_unused_keys(reader, reader.declared_schema))
    # As in the layouts' own keys, clouds are preferred, since they need no calibration.
    clouds = [DetectedView(points=key) for key, kind in kinds.items() if kind == "points"]
    for view in clouds or [DetectedView(depth=key) for key in kinds]:
        reader.add_view(view.key, view)


def describe_view_usage(reader: DatasetReader, schema: DatasetSchema) -> list[DatasetIssue]:
    """Return a note for each cloud or depth key that no view uses, and one if the views are in a world frame."""
    if reader.has_specs:
        return []
    notes = []
    for key, kind in _classify_unused_keys(reader, schema):
        content = "point clouds" if kind == "points" else "depth images"
        message = f"'{key}' holds {content}, and is not used. To use it, give `tcfm import` views.NAME.{kind}={key}."
        notes.append(DatasetIssue("note", "unused_view", key, message))
    for name, view in reader.declared_schema.views.items():
        if view.skip and name in schema.views and schema.views[name].skip:
            message = f"'{view.key}' is not used as views.{name}, since it holds colour images and not metric depth."
            notes.append(DatasetIssue("note", "unused_view", view.key, message))
    if reader.uses_world_frame:
        message = (
            "The base frame of this data is the simulator's world frame, whose origin may not be the robot's base. "
            "Give workspace and constraints in that frame. The robot is not removed from the views."
        )
        notes.append(DatasetIssue("note", "world_frame", "", message))
    return notes


def _classify_unused_keys(reader: DatasetReader, schema: DatasetSchema) -> Iterator[tuple[str, ViewKind]]:
    used_keys = {schema.action.key, *(schema.state.keys or ()), *list_view_keys(schema.views.values())}
    for key in reader.keys:
        if key not in used_keys and not NON_VIEW_NAME_PATTERN.search(key):
            # An unused key may be unreadable, for example because its image codec is not installed.
            with suppress(TcfmError):
                if kind := _classify_key(reader, key):
                    yield key, kind


def list_view_keys(views: Iterable[ViewSchema]) -> list[str]:
    """Return the string fields of `views`, which include every dataset key that they read."""
    return [value for view in views for value in vars(view).values() if isinstance(value, str)]


def _classify_key(reader: DatasetReader, key: str) -> ViewKind | None:
    shape = reader.get_frame_shape(key)
    axis_lengths = [length for length in shape if length > 1]
    if len(axis_lengths) != 2:
        return None
    if len(shape) == 2 and shape[0] >= MIN_POINT_COUNT and 3 <= shape[1] <= MAX_POINT_WIDTH:
        is_color = re.search(r"(?<![a-z])(rgba?|colou?rs?)$", key) and shape[1] <= 4
        return "points" if not is_color and _is_cloud(reader.read_first_frame(key)) else None
    if min(axis_lengths) >= MIN_IMAGE_SIZE:
        return "depth" if _is_depth(reader.read_first_frame(key)) else None
    return None


def _is_cloud(frame: np.ndarray) -> bool:
    if frame.dtype.kind not in "if":
        return False
    points = frame[:, :3]
    points = points[np.isfinite(points).all(axis=1) & points.any(axis=1)].astype(float)
    are_normals = np.allclose(np.linalg.norm(points, axis=1), 1, atol=1e-3)
    return not are_normals and bool(np.ptp(points, axis=0).any())


def _is_depth(frame: np.ndarray) -> bool:
    if frame.dtype.itemsize == 1 or frame.squeeze().ndim != 2:
        return False
    readings = frame[np.isfinite(frame) & (frame != 0)]
    if not len(readings) or (readings < 0).mean() > 0.1:
        return False
    return bool((readings % 1).any() or np.median(readings) >= MIN_INTEGER_DEPTH)
