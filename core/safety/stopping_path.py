"""Predicts where an arm would go if it took one step and then braked, and how far that exceeds each limit."""

from typing import NamedTuple

import numba
import numpy as np

from ..geometry.kinematics import KinematicChain, apply_step, compute_frames, predict_joints
from .collision_model import TOOL_FRAME

# A compliant arm carries on past its target when that brakes, by about its speed times this.
OVERSHOOT_SECONDS = 0.08
# Its inertia and friction also push it off the path, by about these seconds times its speed and rotation rate.
CROSS_TRACK_SECONDS = 0.02
CROSS_TRACK_METRE_SECONDS = 0.004
CROSS_TRACK_ALLOWANCE = 0.001  # metres of that which need no clearance, so that a slow tool can slide along a side


class MotionLimits(NamedTuple):
    """The limits on a step, in metres, radians and seconds.

    Attributes:
        max_change: (2,) the most that a step's translation and rotation may change in a period.
        max_tracking_error: (2,) the largest distance and angle of a target from the measured pose.
        joint_range: (2, joints) the lowest and highest positions.
        home: (4, 4) the tool's home pose.
    """

    period: float
    max_change: np.ndarray
    max_tracking_error: np.ndarray
    joint_range: np.ndarray
    home: np.ndarray
    max_angle_from_home: float


class ArmSnapshot(NamedTuple):
    """The measured arm at the start of a plan.

    Attributes:
        base_from_root: (4, 4), which is the identity unless a legged robot's body sways.
        root_from_base: Its inverse.
        frames: (links + 1, 4, 4) the measured frames of the links, and then of the tool.
        tracking_error: (6,) the step from the target that is due to the measured pose.
    """

    joints: np.ndarray
    base_from_root: np.ndarray
    root_from_base: np.ndarray
    frames: np.ndarray
    tracking_error: np.ndarray


@numba.njit(cache=True, nogil=True)
def compute_braking_steps(step: np.ndarray, max_change: np.ndarray) -> np.ndarray:
    """Return the (n, 6) steps that follow a (6,) step, down to and including one of zero.

    Args:
        max_change: (2,) the most that a step's translation and rotation may change in a period.
    """
    translation_norm = np.sqrt(step[0] ** 2 + step[1] ** 2 + step[2] ** 2)
    rotation_norm = np.sqrt(step[3] ** 2 + step[4] ** 2 + step[5] ** 2)
    step_count = max(1, int(np.ceil(max(translation_norm / max_change[0], rotation_norm / max_change[1]))))
    steps = np.zeros((step_count, 6))
    for step_index in range(step_count):
        for axis in range(6):
            norm = translation_norm if axis < 3 else rotation_norm
            remaining_norm = norm - max_change[axis // 3] * (step_index + 1)
            if remaining_norm > 0:
                steps[step_index, axis] = step[axis] * remaining_norm / norm
    return steps


@numba.njit(cache=True, nogil=True)
def compute_stopping_path(pose: np.ndarray, step: np.ndarray, max_change: np.ndarray, period: float) -> np.ndarray:
    """Return the (n, 4, 4) targets from the (4, 4) `pose` through `step` to rest, and last the overshoot past them."""
    braking_steps = compute_braking_steps(step, max_change)
    path = np.empty((len(braking_steps) + 1, 4, 4))
    for index in range(len(path)):
        if index == 0:
            pose = apply_step(pose, step)
        elif index < len(braking_steps):
            pose = apply_step(pose, braking_steps[index - 1])
        else:
            pose = apply_step(pose, step * (OVERSHOOT_SECONDS / period))
        for row in range(4):
            for column in range(4):
                path[index, row, column] = pose[row, column]
    return path


@numba.njit(cache=True, nogil=True)
def measure_path_offsets(path: np.ndarray, reference: np.ndarray) -> tuple[float, float]:
    """Return the largest distance and angle of (n, 4, 4) poses from a (4, 4) one."""
    max_squared_distance = 0.0
    min_trace = 3.0
    for pose in path:
        squared_distance = 0.0
        trace = 0.0
        for row in range(3):
            squared_distance += (pose[row, 3] - reference[row, 3]) ** 2
            for column in range(3):
                trace += pose[row, column] * reference[row, column]
        max_squared_distance = max(max_squared_distance, squared_distance)
        min_trace = min(min_trace, trace)
    return np.sqrt(max_squared_distance), np.arccos(max(-1.0, (min_trace - 1) / 2))


@numba.njit(cache=True, nogil=True)
def predict_link_frames(chain: KinematicChain, arm: ArmSnapshot, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the joint positions and the (links + 1, 4, 4) frames for a (4, 4) tool pose. The last is that pose."""
    joints = predict_joints(chain, arm.joints, arm.root_from_base @ pose)
    root_frames = compute_frames(chain, joints, 0.0)
    link_count = len(chain.joint_indices)
    frames = np.empty((link_count + 1, 4, 4))
    for link in range(link_count + 1):
        frame = arm.base_from_root @ root_frames[link] if link < link_count else pose
        for row in range(4):
            for column in range(4):
                frames[link, row, column] = frame[row, column]
    return joints, frames


@numba.njit(cache=True, nogil=True)
def transform_points(frames: np.ndarray, points: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Return (N, 3) points in the base frame. `TOOL_FRAME` is the index of the last of the (n, 4, 4) frames."""
    result = np.empty_like(points)
    for index in range(len(points)):
        frame = frames[owners[index]]
        for row in range(3):
            result[index, row] = frame[row, 3]
            for column in range(3):
                result[index, row] += frame[row, column] * points[index, column]
    return result


@numba.njit(cache=True, nogil=True)
def compute_half_space_residuals(
    half_spaces: np.ndarray, arm: ArmSnapshot, path: np.ndarray, end_frames: np.ndarray, twist: np.ndarray
) -> np.ndarray:
    """Return the (N,) metres by which each point could be past its plane along a stopping path, if that is positive.

    The tool may follow the targets or stay as far off them as it is now, and its position and its orientation may do
    so independently. It may also still have its measured orientation when it reaches the last position.

    Args:
        half_spaces: (N,) of `HALF_SPACE`.
        end_frames: (links + 1, 4, 4) predicted at the end of `path`.
        twist: (6,) the velocity of the path's first step.
    """
    pose_count = len(path)
    poses = np.empty((2 * pose_count + 1, 4, 4))
    for index in range(len(poses)):
        pose = arm.frames[TOOL_FRAME]
        if index < pose_count:
            pose = path[index]
        elif index < 2 * pose_count:
            pose = apply_step(path[index - pose_count], arm.tracking_error)
        for row in range(4):
            for column in range(4):
                poses[index, row, column] = pose[row, column]
    speed = np.sqrt(twist[0] ** 2 + twist[1] ** 2 + twist[2] ** 2)
    rotation_rate = np.sqrt(twist[3] ** 2 + twist[4] ** 2 + twist[5] ** 2)
    margin = max(0, CROSS_TRACK_SECONDS * speed + CROSS_TRACK_METRE_SECONDS * rotation_rate - CROSS_TRACK_ALLOWANCE)
    distances = np.empty(len(end_frames))
    angles = np.empty(len(end_frames))
    for link in range(len(end_frames)):
        link_path = poses if link == len(end_frames) - 1 else end_frames[link : link + 1]
        distances[link], angles[link] = measure_path_offsets(link_path, arm.frames[link])

    residuals = np.empty(len(half_spaces))
    for row_index in range(len(residuals)):
        half_space = half_spaces[row_index]
        owner = half_space.owner
        clearance = margin * half_space.margin_factor
        # Most points cannot move as far as their plane.
        residuals[row_index] = distances[owner] + angles[owner] * half_space.lever + clearance - half_space.slack
        if residuals[row_index] <= 0:
            continue
        frames = poses if owner == TOOL_FRAME else end_frames
        position_term = -np.inf
        rotation_term = -np.inf
        for frame_index in range(len(poses)) if owner == TOOL_FRAME else range(owner, owner + 1):
            origin_height = 0.0
            point_height = 0.0
            for row in range(3):
                origin_height += half_space.normal[row] * frames[frame_index, row, 3]
                for column in range(3):
                    point_height += half_space.normal[row] * frames[frame_index, row, column] * half_space.point[column]
            if owner != TOOL_FRAME or frame_index < 2 * pose_count:
                position_term = max(position_term, origin_height)
            rotation_term = max(rotation_term, point_height)
        residuals[row_index] = position_term + rotation_term + clearance - half_space.offset
    return residuals


@numba.njit(cache=True, nogil=True)
def evaluate_step(
    chain: KinematicChain,
    arm: ArmSnapshot,
    limits: MotionLimits,
    half_spaces: np.ndarray,
    predicted_pose: np.ndarray,
    target: np.ndarray,
    step: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Predict a (6,) step from a (4, 4) target, with its braking.

    Returns:
        The residuals, which are positive past a limit: one per half-space, one per joint, two for the tracking error
        from the (4, 4) `predicted_pose`, and one for the rotation from home. Also the stopping path and the frames at
        its end.
    """
    path = compute_stopping_path(target, step, limits.max_change, limits.period)
    joints, end_frames = predict_link_frames(chain, arm, path[-1])
    half_space_residuals = compute_half_space_residuals(half_spaces, arm, path, end_frames, step / limits.period)
    residuals = np.empty(len(half_spaces) + len(joints) + 3)
    for row in range(len(half_spaces)):
        residuals[row] = half_space_residuals[row]
    for joint in range(len(joints)):
        lower_limit, upper_limit = limits.joint_range[:, joint]
        residuals[len(half_spaces) + joint] = max(lower_limit - joints[joint], joints[joint] - upper_limit)
    distance, angle = measure_path_offsets(path[:-1], predicted_pose)
    residuals[-3] = distance - limits.max_tracking_error[0]
    residuals[-2] = angle - limits.max_tracking_error[1]
    residuals[-1] = measure_path_offsets(path[:-1], limits.home)[1] - limits.max_angle_from_home
    return residuals, path, end_frames


@numba.njit(cache=True, nogil=True)
def limit_step(step: np.ndarray, reference: np.ndarray, max_norms: np.ndarray) -> np.ndarray:
    """Return the (6,) step nearest to `step` whose translation and rotation are within (2,) norms of `reference`."""
    limited_step = step.copy()
    for part in range(2):
        squared_norm = 0.0
        for axis in range(3 * part, 3 * part + 3):
            squared_norm += (step[axis] - reference[axis]) ** 2
        if squared_norm > max_norms[part] ** 2:
            for axis in range(3 * part, 3 * part + 3):
                difference = step[axis] - reference[axis]
                limited_step[axis] = reference[axis] + difference * max_norms[part] / np.sqrt(squared_norm)
    return limited_step
