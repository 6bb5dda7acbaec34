"""Finds the grasps, releases and episode ends, and the points that the tool carries. No object poses are used."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from ...core.policy_spec import PolicySpec
from ...core.specs import ActionSpec
from ...core.utils.array_api import Array
from ..spooled_array import SpooledArray
from ..training_data import Demonstrations

REFERENCE_FRAME_COUNT = 7  # They are evenly spaced along the path of a carried object.
MIN_CARRY_DISTANCE = 0.08  # metres. Over a shorter path, carried and static points are indistinguishable.
MAX_MATCH_DISTANCE = 0.02  # metres between corresponding points of two frames


@dataclass(frozen=True)
class Waypoints:
    """The labels of all F frames of a dataset. A waypoint is a change of the gripper command, or an episode's end.

    Attributes:
        stop_indices: (F,) the index of the frame after the next waypoint.
        offset: (F, 3) the tool's position relative to the next waypoint, in metres.
        is_arriving: (F,) whether the next waypoint is nearer than the previous one, and the carried points are known.
        command: (F,) the gripper command of the previous frame.
        is_closed: (F,) whether `command` closes the gripper.
        carried_mask: (F, views, points) whether each point moves with the tool.
    """

    stop_indices: np.ndarray
    offset: np.ndarray
    is_arriving: np.ndarray
    command: np.ndarray
    is_closed: np.ndarray
    carried_mask: SpooledArray


@dataclass(frozen=True)
class GripperConvention:
    """Classifies gripper commands as open or closed. A command that is constant in the data counts as open.

    Attributes:
        threshold: The midpoint of the commands' range in the data.
        sign: 1 if commands above `threshold` close the gripper, and -1 if commands below it do.
    """

    threshold: float
    sign: int

    @classmethod
    def from_demonstrations(cls, demonstrations: Demonstrations, spec: ActionSpec) -> GripperConvention:
        """Infer the convention from the gripper column of `demonstrations`."""
        commands = demonstrations.actions[:, spec.gripper or 0]
        threshold = float(commands.min() + commands.max()) / 2
        return cls(threshold=threshold, sign=1 if spec.gripper_closes == "high" else -1)

    def is_closing(self, commands: Array) -> Array:
        """Return whether each of `commands` closes the gripper."""
        return self.sign * (commands - self.threshold) > 0


def find_waypoints(demonstrations: Demonstrations, policy_spec: PolicySpec) -> Waypoints:
    """Split the demonstrations at their waypoints, and label each frame.

    Args:
        policy_spec: Must declare `tool_position`, `tool_rotation`, `gripper` and `gripper_closes`.
    """
    observation_spec = policy_spec.observation
    action_spec = policy_spec.canonical_action
    assert observation_spec.tool_position and observation_spec.tool_rotation and action_spec.gripper is not None
    tool_positions = demonstrations.state[:, observation_spec.tool_position]
    x_axes, y_axes = np.split(demonstrations.state[:, observation_spec.tool_rotation], 2, axis=1)
    tool_rotations = np.stack([x_axes, y_axes, np.cross(x_axes, y_axes)], axis=-1)

    previous_indices, _ = demonstrations.compute_window_indices(np.array([-1]))
    commands = demonstrations.actions[previous_indices[:, 0], action_spec.gripper]
    is_closed = GripperConvention.from_demonstrations(demonstrations, action_spec).is_closing(commands)
    boundaries = np.union1d([0, *demonstrations.episode_ends], np.flatnonzero(np.diff(is_closed)) + 1)

    clouds = demonstrations.clouds
    offsets = np.empty_like(tool_positions)
    is_arriving = np.empty(len(tool_positions), bool)
    carried_masks = SpooledArray(clouds.directory)
    for start, stop in pairwise(boundaries):
        frame_indices = np.arange(start, stop)
        path = tool_positions[start:stop]
        offsets[frame_indices] = path - path[-1]
        is_arriving[frame_indices] = np.linalg.norm(path - path[-1], axis=1) < np.linalg.norm(path - path[0], axis=1)
        is_carried = np.zeros((len(path), *clouds.shape[1:3]), bool)
        if is_closed[start] and np.linalg.norm(np.ptp(path, axis=0)) > MIN_CARRY_DISTANCE:
            points = clouds[frame_indices][..., :3].reshape(len(path), -1, 3)
            is_carried = _find_carried_points(points, path, tool_rotations[frame_indices]).reshape(is_carried.shape)
        elif is_closed[start]:
            is_arriving[frame_indices] = False
        carried_masks.append(is_carried)
    return Waypoints(
        stop_indices=np.repeat(boundaries[1:], np.diff(boundaries)),
        offset=offsets,
        is_arriving=is_arriving,
        command=commands,
        is_closed=is_closed,
        carried_mask=carried_masks,
    )


def _find_carried_points(points: np.ndarray, tool_positions: np.ndarray, tool_rotations: np.ndarray) -> np.ndarray:
    """Return a (T, N) mask of the points that are more nearly static in the tool frame than in the base frame.

    Args:
        points: (T, N, 3) metres in the base frame.
        tool_positions: (T, 3) metres in the base frame.
        tool_rotations: (T, 3, 3) from the tool frame to the base frame.
    """
    tool_points = (points - tool_positions[:, None]) @ tool_rotations
    arc_lengths = np.append(0, np.linalg.norm(np.diff(tool_positions, axis=0), axis=1).cumsum())
    reference_lengths = arc_lengths[-1] * (np.arange(REFERENCE_FRAME_COUNT) + 0.5) / REFERENCE_FRAME_COUNT
    reference_indices = np.searchsorted(arc_lengths, reference_lengths)
    # The reference frames are classified against each other. Together they are dense enough to classify the rest.
    tool_frame_errors = _compute_match_errors(tool_points[reference_indices])
    base_frame_errors = _compute_match_errors(points[reference_indices])
    carried_points = tool_points[reference_indices][tool_frame_errors < base_frame_errors]
    static_points = points[reference_indices][base_frame_errors < tool_frame_errors]
    return _compute_nearest_distances(carried_points, tool_points) < _compute_nearest_distances(static_points, points)


def _compute_match_errors(clouds: np.ndarray) -> np.ndarray:
    """Return the (T, N) median, over (T, N, 3) `clouds`, of each point's distance to each cloud."""
    return np.median([_compute_nearest_distances(cloud, clouds) for cloud in clouds], axis=0)


def _compute_nearest_distances(reference_points: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the distance from each of (..., 3) `points` to (N, 3) `reference_points`, up to `MAX_MATCH_DISTANCE`."""
    distances, _ = KDTree(reference_points).query(points, distance_upper_bound=MAX_MATCH_DISTANCE)
    return distances.clip(max=MAX_MATCH_DISTANCE)
