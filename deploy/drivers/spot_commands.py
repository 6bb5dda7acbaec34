"""The arm trajectories that the Spot driver sends, and the check of their feedback."""

import time
from typing import Any

import numpy as np
from bosdyn.api import robot_command_pb2, trajectory_pb2
from bosdyn.client.frame_helpers import ODOM_FRAME_NAME
from bosdyn.client.robot_command import RobotCommandBuilder
from bosdyn.util import seconds_to_duration, seconds_to_timestamp

from ...core.cell import MAX_TRACKING_ERROR
from ...core.hardware import Fault
from ...core.motion import TimedPath, compute_pose_delta, from_matrix
from .spot_frames import write_pose, write_vector

# Constant, and above anything that a cell's `limits` allow, so that Spot never retimes a path or its braking.
MAX_LINEAR_VELOCITY = 1.5  # m/s
MAX_ANGULAR_VELOCITY = 3.75  # rad/s
MAX_ACCELERATION = 10.0  # m/s²
MAX_STALL_DISTANCE = 0.01  # metres from the goal; a light press on an object stalls the arm by less


def build_trajectory_command(path: TimedPath, odom_from_base: np.ndarray, wrist_from_tool: np.ndarray) -> Any:
    """Return the `RobotCommand` for a path. Arm commands never expire, so the path must be short and end at rest.

    Args:
        odom_from_base: (4, 4) the frame of the path's poses.
        wrist_from_tool: (7,).
    """
    command = robot_command_pb2.RobotCommand()
    request = command.synchronized_command.arm_command.arm_cartesian_command
    request.root_frame_name = ODOM_FRAME_NAME
    write_pose(request.root_tform_task, from_matrix(odom_from_base))
    write_pose(request.wrist_tform_tool, wrist_from_tool)
    request.max_linear_velocity.value = MAX_LINEAR_VELOCITY
    request.max_angular_velocity.value = MAX_ANGULAR_VELOCITY
    request.maximum_acceleration.value = MAX_ACCELERATION
    request.max_pos_tracking_error.value = MAX_TRACKING_ERROR
    request.force_remain_near_current_joint_configuration = True

    trajectory = request.pose_trajectory_in_task
    # The safety filter has checked straight segments, which a spline could overshoot.
    trajectory.pos_interpolation = trajectory_pb2.POS_INTERP_LINEAR
    trajectory.ang_interpolation = trajectory_pb2.ANG_INTERP_LINEAR
    # In local time: the client converts it to the robot's.
    trajectory.reference_time.CopyFrom(seconds_to_timestamp(time.time() + path.times[0] - time.monotonic()))
    for point_time, pose, velocity in zip(path.times, path.poses, _compute_velocities(path), strict=True):
        point = trajectory.points.add(time_since_reference=seconds_to_duration(point_time - path.times[0]))
        write_pose(point.pose, pose)
        write_vector(point.velocity.linear, velocity[:3])
        write_vector(point.velocity.angular, velocity[3:])
    if path.closed is None:
        return command
    return RobotCommandBuilder.claw_gripper_open_fraction_command(0.0 if path.closed else 1.0, command)


def check_trajectory_feedback(feedback: Any) -> None:
    """Raise a `Fault` if an `ArmCartesianCommand.Feedback` reports that the arm no longer follows its trajectory."""
    distance = feedback.measured_pos_distance_to_goal
    if feedback.status == feedback.STATUS_TRAJECTORY_CANCELLED:
        raise Fault(f"Spot cancelled the trajectory: the tracking error exceeded {100 * MAX_TRACKING_ERROR:g} cm.")
    if feedback.status == feedback.STATUS_TRAJECTORY_STALLED and distance > MAX_STALL_DISTANCE:
        raise Fault(f"Spot's arm has stalled {100 * distance:.1f} cm from its target. It is blocked or out of reach.")


def _compute_velocities(path: TimedPath) -> np.ndarray:
    """Return (n, 6): the mean velocity of each point's two segments. The first has one, and the last is at rest."""
    velocities = np.zeros((len(path.times), 6))
    segment_velocities = compute_pose_delta(path.poses[:-1], path.poses[1:]) / np.diff(path.times)[:, None]
    velocities[:-1] = segment_velocities
    velocities[1:-1] = (segment_velocities[:-1] + segment_velocities[1:]) / 2
    return velocities
