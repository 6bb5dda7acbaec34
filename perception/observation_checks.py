"""Rejects observations in the wrong unit or convention, which would give plausible but wrong actions.

The checks run on every frame, so images are subsampled, and a matrix that has not changed is not checked again.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import numba
import numpy as np

from ..core.errors import TcfmError
from ..core.geometry.transforms import MAX_DISTANCE, RIGID_TOLERANCE, validate_rigid_transform
from ..core.policy_spec import ObservationRanges, ViewRange
from ..core.specs import ArraySpec, Observation, ObservationSpec, ViewSpec, check_color_range

SAMPLE_COUNT = 256
NEAR_FRACTION = 0.05  # of a frame's readings, which must be at a plausible distance
MIN_DEPTH_LIMIT = 5.0  # metres. A wrist camera's readings in centimetres are above it.
DEPTH_FACTOR = 4.0
MIN_FAR_DEPTH = 0.01  # metres
# Degrees are 57 times radians, and centimetres 100 times metres.
MAGNITUDE_FACTOR = 30.0
MIN_MAGNITUDE = 0.25
# Offsets of the principal point, as fractions of the image. 640 x 480 intrinsics are 0.12 off in an 848 x 480 image.
CENTRE_TOLERANCE = 0.08
UNTRAINED_CENTRE_TOLERANCE = 0.2
TRAINED_POINT_TOLERANCE = 0.03


def convert_to_arrays(observation: Observation, specs: Mapping[str, ArraySpec]) -> dict[str, np.ndarray]:
    """Return the entries that `specs` names as arrays, also those that are nested lists or tensors."""
    arrays = {}
    for key in specs.keys() & observation.keys():
        try:
            arrays[key] = np.asarray(observation[key])
        except (TypeError, ValueError) as error:
            raise TcfmError(f"The observation: '{key}' is not an array: {error}") from error
        if arrays[key].dtype.kind not in "fiub":
            raise TcfmError(f"The observation: '{key}' must hold numbers, got {arrays[key].dtype}.")
    return arrays


class ObservationChecker:
    """Checks units and conventions. Shapes and finiteness must have been checked already."""

    def __init__(self, spec: ObservationSpec, ranges: ObservationRanges | None) -> None:
        self._spec = spec
        self._view_ranges = ranges.views if ranges else {}
        self._checked_intrinsics: dict[str, tuple[bytes, tuple[int, ...]]] = {}
        self._state_limits = [math.inf] * len(spec.state_names)
        self._min_state_magnitude = 0.0
        if ranges:
            bounds = np.array([ranges.state_low, ranges.state_high])
            self._state_limits = (MAGNITUDE_FACTOR * np.abs(bounds).max(axis=0).clip(min=MIN_MAGNITUDE)).tolist()
            min_magnitude = np.maximum(bounds[0], -bounds[1]).max()
            if min_magnitude > MAX_DISTANCE:  # the data was not in metres, and the observation may be
                self._min_state_magnitude = min_magnitude / MAGNITUDE_FACTOR
        else:
            for column in spec.tool_position or ():
                self._state_limits[column] = MAX_DISTANCE

    def check_observation(self, observation: Observation, views: Iterable[ViewSpec]) -> None:
        """Raise if the state or any of `views` is implausible in the units of the training data."""
        self._check_state(observation["state"].tolist())
        for view in views:
            if view.is_cloud:
                self._check_cloud(view, observation[view.get_key("points")])
            else:
                self._check_depth(view, observation[view.get_key("depth")])
                self._check_intrinsics(view, observation[view.get_key("intrinsics")])
                _check_pose(observation[view.get_key("base_from_camera")], view.get_key("base_from_camera"))
            if view.color:
                check_color_range(observation[view.get_key("color")], f"The observation: '{view.get_key('color')}'")

    def check_visibility(self, view: ViewSpec) -> None:
        """Raise for a view that has no points in an episode's first frame, if it had some in every demonstration."""
        view_range = self._view_ranges.get(view.name)
        if view.mount == "fixed" and view_range and view_range.is_always_visible:
            raise TcfmError(
                f"The crop is empty in view '{view.name}', which had points at the start of every demonstration. Check "
                "its unit, and that its pose is base_from_camera with x right, y down and z forward."
            )

    def _check_state(self, state: list[float]) -> None:
        for column, (value, limit) in enumerate(zip(state, self._state_limits, strict=True)):
            if abs(value) > limit:
                raise TcfmError(
                    f"The observation: state column {column} ('{self._spec.state_names[column]}') is {value:.4g}, far "
                    f"outside the training data (limit {limit:.3g}). Use the data's units, such as metres and radians."
                )
        if self._min_state_magnitude and max(map(abs, state)) < self._min_state_magnitude:
            raise TcfmError("The observation: 'state' is far smaller than in the training data. Use the data's units.")

    def _check_depth(self, view: ViewSpec, depth: np.ndarray) -> None:
        view_range = self._view_ranges.get(view.name)
        limit = max(MIN_DEPTH_LIMIT, DEPTH_FACTOR * view_range.near_distance) if view_range else MAX_DISTANCE
        near_distance, far_distance = _measure_distances(depth)
        if near_distance > limit or 0 < far_distance < MIN_FAR_DEPTH:
            raise TcfmError(
                f"The observation: '{view.get_key('depth')}' must be in metres, got readings from "
                f"{near_distance:.4g} to {far_distance:.4g}. Multiply it by the camera's depth scale."
            )

    def _check_cloud(self, view: ViewSpec, points: np.ndarray) -> None:
        view_range = self._view_ranges.get(view.name)
        if view_range:
            limit = MAGNITUDE_FACTOR * max(MIN_MAGNITUDE, view_range.near_distance)
        else:
            limit = MAX_DISTANCE if view.frame == "base" else math.inf
        near_distance, _ = _measure_distances(points, is_cloud=True)
        if near_distance > limit:
            raise TcfmError(
                f"The observation: '{view.get_key('points')}' lies {near_distance:.4g} from the origin, far outside "
                f"the training data (limit {limit:.3g}). Use the data's unit."
            )

    def _check_intrinsics(self, view: ViewSpec, intrinsics: np.ndarray) -> None:
        signature = (intrinsics.tobytes(), view.shape)
        if self._checked_intrinsics.get(view.name) == signature:
            return
        label = f"The observation: '{view.get_key('intrinsics')}'"
        if not (np.allclose(intrinsics[2], [0, 0, 1]) and intrinsics[0, 0] * intrinsics[1, 1]):
            raise TcfmError(f"{label} must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], got {intrinsics.tolist()}.")
        principal_point = _get_principal_points(intrinsics, view.shape)
        view_range = self._view_ranges.get(view.name)
        trained_points = np.reshape(view_range.principal_points if view_range else [], (-1, 2))
        centre_tolerance = CENTRE_TOLERANCE if view_range else UNTRAINED_CENTRE_TOLERANCE
        is_centred = np.abs(principal_point - 0.5).max() < centre_tolerance
        matches_training = (np.abs(trained_points - principal_point) < TRAINED_POINT_TOLERANCE).all(axis=1).any()
        if not (is_centred or matches_training):
            raise TcfmError(
                f"{label} has the principal point ({intrinsics[0, 2]:.4g}, {intrinsics[1, 2]:.4g}), far from the "
                f"centre of the {view.shape[1]} x {view.shape[0]} image. Pass that resolution's intrinsics, in pixels."
            )
        self._checked_intrinsics[view.name] = signature


def measure_view_range(view: ViewSpec, episode: Mapping[str, np.ndarray], is_visible: bool) -> ViewRange:
    """Summarise one view from the first, middle and last frames of an episode."""
    frames = episode[view.get_key("points" if view.is_cloud else "depth")]
    near_distance = max(_measure_distances(frames[index], view.is_cloud)[0] for index in (0, len(frames) // 2, -1))
    principal_points = []
    if not view.is_cloud:
        x, y = _get_principal_points(episode[view.get_key("intrinsics")][0], view.shape).round(2).tolist()
        principal_points.append((x, y))
    return ViewRange(near_distance, principal_points, is_visible)


def merge_ranges(ranges: Sequence[ObservationRanges]) -> ObservationRanges:
    """Return the ranges of the union of several episodes or datasets."""
    views = {
        name: ViewRange(
            near_distance=max(part.views[name].near_distance for part in ranges),
            principal_points=sorted({point for part in ranges for point in part.views[name].principal_points}),
            is_always_visible=all(part.views[name].is_always_visible for part in ranges),
        )
        for name in ranges[0].views
    }
    return ObservationRanges(
        state_low=np.min([part.state_low for part in ranges], axis=0).tolist(),
        state_high=np.max([part.state_high for part in ranges], axis=0).tolist(),
        views=views,
    )


def _get_principal_points(intrinsics: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return (intrinsics[:2, 2].astype(float) + 0.5) / [shape[1], shape[0]]


def _check_pose(transform: np.ndarray, key: str) -> None:
    if not _is_rigid(np.ascontiguousarray(transform, np.float32)):
        validate_rigid_transform(transform, f"The observation: '{key}'")


def _measure_distances(readings: np.ndarray, is_cloud: bool = False) -> tuple[float, float]:
    """Return a low quantile and the maximum of a frame's non-zero distances, or zeros if it has none."""
    return _sample_distances(np.ascontiguousarray(readings, np.float32).reshape(-1, 3 if is_cloud else 1))


@numba.njit(cache=True)
def _sample_distances(readings: np.ndarray) -> tuple[float, float]:
    """Compute the result of `_measure_distances` from a subsample of (N, 1) depths or (N, 3) points."""
    # An odd stride does not line up with the image's columns.
    sample = readings[:: (len(readings) // SAMPLE_COUNT) | 1]
    distances = np.empty(len(sample))
    reading_count = 0
    for reading in sample:
        distance = 0.0
        for value in reading:
            distance = max(distance, abs(value))
        if distance:
            distances[reading_count] = distance
            reading_count += 1
    if not reading_count:
        return 0.0, 0.0
    near_index = int(NEAR_FRACTION * reading_count)
    return np.partition(distances[:reading_count], near_index)[near_index], distances[:reading_count].max()


@numba.njit(cache=True)
def _is_rigid(transform: np.ndarray) -> bool:
    """Accept a (4, 4) transform quickly. Anything else goes to `validate_rigid_transform`, which decides."""
    determinant = 0.0
    for row in range(3):
        second = (row + 1) % 3
        third = (row + 2) % 3
        determinant += transform[0, row] * (
            transform[1, second] * transform[2, third] - transform[1, third] * transform[2, second]
        )
        norm = 0.0
        dot_product = 0.0
        for column in range(3):
            norm += transform[row, column] ** 2
            dot_product += transform[row, column] * transform[second, column]
        is_orthonormal = max(abs(norm - 1), abs(dot_product)) < RIGID_TOLERANCE
        if not is_orthonormal or transform[3, row] or abs(transform[row, 3]) > MAX_DISTANCE / 2:
            return False
    return determinant > 0 and transform[3, 3] == 1
