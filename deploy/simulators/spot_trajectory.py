"""How the simulated Spot interprets an `ArmCartesianCommand`."""

import time
from typing import Any

import numpy as np
from bosdyn.api.trajectory_pb2 import POS_INTERP_LINEAR
from bosdyn.util import duration_to_seconds, timestamp_to_sec
from scipy.interpolate import CubicHermiteSpline

from ...core.motion import (
    TimedPath,
    apply_pose_delta,
    compute_delta_norms,
    compute_pose_delta,
    from_matrix,
    is_pose,
    to_matrix,
)
from ...perception.arm import Arm
from ..drivers.spot_frames import WRIST_FROM_HAND, read_pose, read_vector, transform_poses
from .spot_robot import IDENTITY_POSE, ArmCommand, ArmMode
from .spot_rpc import CLOCK_OFFSET, ODOM_FROM_WORLD

ROOT_FRAMES = "body", "odom"
MAX_ACCELERATION = 20.0  # m/s²
CUBIC_SAMPLES_PER_SEGMENT = 5


def get_start_delay(request: Any) -> float:
    """Return the seconds from now to the trajectory's `reference_time`."""
    return float(timestamp_to_sec(request.pose_trajectory_in_task.reference_time) - CLOCK_OFFSET - time.time())


def parse_cartesian_request(request: Any, arm: Arm) -> ArmCommand | None:
    """Return the command for a request in one of `ROOT_FRAMES`, or None if the request is invalid."""
    trajectory = request.pose_trajectory_in_task
    poses = np.array([read_pose(point.pose) for point in trajectory.points])
    offsets = np.array([duration_to_seconds(point.time_since_reference) for point in trajectory.points])
    has_valid_acceleration = 0 < request.maximum_acceleration.value <= MAX_ACCELERATION
    if not (is_pose(poses) and (np.diff(offsets) > 0).all() and has_valid_acceleration):
        return None
    path = TimedPath(time.monotonic() + get_start_delay(request) + offsets, poses)
    if trajectory.pos_interpolation != POS_INTERP_LINEAR and len(poses) > 1:
        path = _interpolate_cubic(path, trajectory.points)
    times = _limit_speeds(path, request)

    is_body_relative = request.root_frame_name == "body"
    root_from_task = read_pose(request.root_tform_task) if request.HasField("root_tform_task") else IDENTITY_POSE
    if not is_body_relative:
        root_from_task = from_matrix(np.linalg.inv(ODOM_FROM_WORLD) @ to_matrix(root_from_task))
    poses = transform_poses(root_from_task, path.poses)
    wrist_from_tool = read_pose(request.wrist_tform_tool) if request.HasField("wrist_tform_tool") else WRIST_FROM_HAND
    if not np.allclose(wrist_from_tool, arm.geometry.tool):
        tool_correction = np.linalg.inv(to_matrix(wrist_from_tool)) @ arm.hand_from_tool
        poses = np.array([from_matrix(to_matrix(pose) @ tool_correction) for pose in poses])
    return ArmCommand(
        ArmMode.TRAJECTORY,
        path=TimedPath(times, poses),
        is_body_relative=is_body_relative,
        max_tracking_error=request.max_pos_tracking_error.value or np.inf,
    )


def _interpolate_cubic(path: TimedPath, points: Any) -> TimedPath:
    """The vendor documents no default, so this takes the least convenient: cubic, at rest where no velocity is set."""
    velocities = [
        np.append(read_vector(point.velocity.linear), read_vector(point.velocity.angular)) for point in points
    ]
    spline = CubicHermiteSpline(path.times, compute_pose_delta(path.poses[0], path.poses), velocities)
    sample_count = CUBIC_SAMPLES_PER_SEGMENT * (len(path.times) - 1) + 1
    times = np.linspace(path.times[0], path.times[-1], sample_count)
    return TimedPath(times, apply_pose_delta(path.poses[0], spline(times)))


def _limit_speeds(path: TimedPath, request: Any) -> np.ndarray:
    """Return the path's times, with each segment that exceeds the request's velocity limits slowed down."""
    limits = np.array([request.max_linear_velocity.value or np.inf, request.max_angular_velocity.value or np.inf])
    min_durations = (compute_delta_norms(compute_pose_delta(path.poses[:-1], path.poses[1:])) / limits).max(axis=1)
    return np.cumsum([path.times[0], *np.maximum(np.diff(path.times), min_durations)])
