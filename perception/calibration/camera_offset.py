"""Finds how far a fixed camera is from its calibration, by registering its view of the arm with the arm's model."""

from dataclasses import dataclass
from itertools import product

import numba
import numpy as np

from ...core.geometry.transforms import apply_transform
from ...core.hardware import RobotState
from ...core.specs import Observation, ViewSpec
from ..arm import Arm, sample_box_surface
from ..camera import PinholeCamera
from ..filters.table_plane import compute_heights, fit_table
from ..unprojection import unproject

SEARCH_RADIUS = 0.12  # metres along each axis
COARSE_STEP = 0.02  # metres
REFINEMENT_STEPS = (0.01, 0.005, 0.0025, 0.00125)
COARSE_CANDIDATES = 100
REFINED_CANDIDATES = 3
SAMPLE_COUNT = 600
MIN_MATCHES = 30
TABLE_MARGIN = 0.01  # metres
# The boxes enclose the links, so a point on a link lies outside them by noise only, and inside by the link's roundness.
OUTSIDE_SCALE = 0.004
INSIDE_SCALE = 0.012
# Without a penalty for points just outside, the best fit would put the flat sides through the middle of a round link.
PROTRUSION_PENALTY = 3.0
PROTRUSION_SCALE = 0.03
MIN_SCORE_GAIN = 1.1  # of the best shift over no shift, for the view to be evidence of one
# Where the camera sees past the model, the arm is not. That fixes a shift along a link whose end is out of view.
MODEL_SPACING = 0.01
MODEL_INSET = 0.004
FREE_SPACE_MARGIN = 0.03
ABSENT_FRACTION = 0.25  # of the model's points that the camera sees past, for the arm to count as absent
_NEIGHBOURS = np.array(list(product((0.0, -1.0, 1.0), repeat=3)))


@dataclass(frozen=True)
class CameraOffset:
    """The measured error of a fixed camera's calibration.

    Attributes:
        translation: (3,) metres in the base frame from the arm's model to where the camera sees the arm. None if the
            camera sees through the model, and the arm is nowhere near it.
        is_significant: Whether that fits the view clearly better than the calibration does.
    """

    translation: np.ndarray | None
    is_significant: bool = True

    def exceeds(self, max_offset: float) -> bool:
        """Return whether the offset is significant and longer than `max_offset` metres."""
        distance = SEARCH_RADIUS if self.translation is None else np.linalg.norm(self.translation)
        return bool(self.is_significant and distance > max_offset)

    def __str__(self) -> str:
        if self.translation is None:
            return f"it does not see the arm within {100 * SEARCH_RADIUS:.0f} cm of where its joints put it"
        x, y, z = 1000 * self.translation
        distance = 1000 * np.linalg.norm(self.translation)
        return f"it sees the arm {distance:.0f} mm from where its joints put it (x {x:.0f}, y {y:.0f}, z {z:.0f} mm)"


def measure_camera_offset(view: ViewSpec, observation: Observation, arm: Arm, state: RobotState) -> CameraOffset | None:
    """Register the arm's model with a depth view, or return None if the camera sees too little of the arm.

    Args:
        state: The robot's state at the time of `observation`.
    """
    base_from_boxes = arm.locate_root(state) @ arm.compute_box_frames(state.joints, state.opening)
    boxes_from_base = np.linalg.inv(base_from_boxes)
    camera = PinholeCamera.from_view(view, observation)
    depth = observation[view.get_key("depth")]
    points = _remove_table(depth, camera)
    if len(points) < MIN_MATCHES:
        return None
    # The first subsampling bounds the cost of the distances, and the second keeps only samples near the arm.
    points = points[:: len(points) // (20 * SAMPLE_COUNT) + 1]
    points = points[_compute_distances(points, boxes_from_base, arm.boxes) < SEARCH_RADIUS]
    points = np.ascontiguousarray(points[:: len(points) // SAMPLE_COUNT + 1])

    pixel_from_base = camera.intrinsics @ np.linalg.inv(camera.base_from_camera)[:3]
    model_points = _sample_model(base_from_boxes, arm.boxes)
    is_near_view = np.isfinite(_measure_free_space(model_points, pixel_from_base, depth, SEARCH_RADIUS))
    model_points = model_points[is_near_view]
    model_points = np.ascontiguousarray(model_points[:: len(model_points) // (3 * SAMPLE_COUNT) + 1])
    in_view_count = np.isfinite(_measure_free_space(model_points, pixel_from_base, depth, 0.0)).sum()
    # About half of the model's points in the view face the camera, and stand for the same surface as the readings.
    free_space_weight = 2 * len(points) / max(in_view_count, MIN_MATCHES)

    def count_seen_through(shift: np.ndarray, blur: float = 0) -> int:
        free_space = _measure_free_space(model_points + shift, pixel_from_base, depth, 0.0)
        return int(((free_space > FREE_SPACE_MARGIN + blur) & (free_space < np.inf)).sum())

    def score_shifts(shifts: np.ndarray, blur: float) -> np.ndarray:
        penalties = free_space_weight * np.array([count_seen_through(shift, blur) for shift in shifts])
        return _score_shifts(points, shifts, boxes_from_base, arm.boxes, blur) - penalties

    def refine_shift(shift: np.ndarray) -> np.ndarray:
        for step in REFINEMENT_STEPS:
            shifts = shift + step * _NEIGHBOURS
            shift = shifts[score_shifts(shifts, step / 2).argmax()]
        return shift

    axis = np.arange(-SEARCH_RADIUS, SEARCH_RADIUS + COARSE_STEP / 2, COARSE_STEP)
    grid = np.array(list(product(axis, repeat=3)))
    coarse_scores = _score_shifts(points[::4].copy(), grid, boxes_from_base, arm.boxes, COARSE_STEP / 2)
    candidates = grid[coarse_scores.argsort()[-COARSE_CANDIDATES:]]
    candidates = candidates[score_shifts(candidates, COARSE_STEP / 2).argsort()[-REFINED_CANDIDATES:]]
    shifts = np.array([np.zeros(3), *map(refine_shift, [np.zeros(3), *candidates])])
    scores = score_shifts(shifts, 0)
    if scores.max() >= MIN_MATCHES:
        return CameraOffset(shifts[scores.argmax()], bool(scores.max() > MIN_SCORE_GAIN * scores[0]))
    is_arm_absent = count_seen_through(np.zeros(3)) > max(MIN_MATCHES, ABSENT_FRACTION * in_view_count)
    return CameraOffset(None) if is_arm_absent else None


def _sample_model(base_from_boxes: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return (N, 3) points just inside the surface of each box, in the base frame."""
    insets = np.minimum(MODEL_INSET, (boxes[:, 1] - boxes[:, 0]) / 4)
    surfaces = [
        sample_box_surface(box + [inset, -inset], MODEL_SPACING) for box, inset in zip(boxes, insets, strict=True)
    ]
    return np.vstack(
        [apply_transform(frame, surface) for surface, frame in zip(surfaces, base_from_boxes, strict=True)]
    )


def _remove_table(depth: np.ndarray, camera: PinholeCamera) -> np.ndarray:
    """Return a view's (N, 3) points without its largest level surface, which a moved camera sees at any height."""
    unbounded = np.full(3, np.inf)
    points, _ = unproject(depth, camera, np.zeros(depth.shape, bool), -unbounded, unbounded)
    if not points.size:
        return points.T
    heights, point_counts = np.unique((points[2, ::16] / TABLE_MARGIN).round(), return_counts=True)
    plane, margin = fit_table(
        np.ascontiguousarray(points), float(TABLE_MARGIN * heights[point_counts.argmax()]), TABLE_MARGIN
    )
    return points[:, np.abs(compute_heights(points, plane)) > margin].T.astype(float, order="C")


@numba.njit(cache=True, nogil=True)
def _measure_free_space(
    points: np.ndarray, pixel_from_base: np.ndarray, depth: np.ndarray, border: float
) -> np.ndarray:
    """Return the (N,) metres by which the camera sees past each point, or infinity for one outside its view.

    A point within about `border` metres of the view counts as being at its edge. A hole in the depth sees nothing.
    """
    height, width = depth.shape
    free_space = np.full(len(points), np.inf)
    pixel = np.empty(3)
    for index in range(len(points)):
        for axis in range(3):
            pixel[axis] = pixel_from_base[axis, 3]
            for column in range(3):
                pixel[axis] += pixel_from_base[axis, column] * points[index, column]
        if pixel[2] <= 0:
            continue
        column = round(pixel[0] / pixel[2])
        row = round(pixel[1] / pixel[2])
        border_pixels = border * width / pixel[2]
        if -border_pixels <= row < height + border_pixels and -border_pixels <= column < width + border_pixels:
            free_space[index] = depth[min(max(row, 0), height - 1), min(max(column, 0), width - 1)] - pixel[2]
    return free_space


@numba.njit(cache=True, nogil=True)
def _compute_distances(points: np.ndarray, boxes_from_base: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return the (N,) signed distances of (N, 3) points to the union of the boxes."""
    distances = np.full(len(points), np.inf)
    for box in range(len(boxes)):
        for index in range(len(points)):
            squared_distance = 0.0
            max_excess = -np.inf
            for axis in range(3):
                coordinate = boxes_from_base[box, axis, 3]
                for column in range(3):
                    coordinate += boxes_from_base[box, axis, column] * points[index, column]
                excess = max(boxes[box, 0, axis] - coordinate, coordinate - boxes[box, 1, axis])
                squared_distance += max(excess, 0) ** 2
                max_excess = max(max_excess, excess)
            distances[index] = min(distances[index], np.sqrt(squared_distance) + min(max_excess, 0))
    return distances


@numba.njit(cache=True, nogil=True)
def _score_shifts(
    points: np.ndarray, shifts: np.ndarray, boxes_from_base: np.ndarray, boxes: np.ndarray, blur: float
) -> np.ndarray:
    """Return, for each of (S, 3) shifts of the model, about how many of the points lie on its surface."""
    scores = np.zeros(len(shifts))
    for index in range(len(shifts)):
        for distance in _compute_distances(points - shifts[index], boxes_from_base, boxes):
            scale = blur + (OUTSIDE_SCALE if distance > 0 else INSIDE_SCALE)
            closeness = np.exp(-((distance / scale) ** 2))
            scores[index] += closeness
            if distance > 0:
                scores[index] -= PROTRUSION_PENALTY * (1 - closeness) * np.exp(-((distance / PROTRUSION_SCALE) ** 2))
    return scores
