"""Spot's `RobotState` message: its conversion, and the faults that it can show."""

from typing import Any

import numpy as np
from bosdyn.api.robot_state_pb2 import BehaviorFault, BehaviorState, ManipulatorState, PowerState
from bosdyn.client.frame_helpers import BODY_FRAME_NAME, GRAV_ALIGNED_BODY_FRAME_NAME, HAND_FRAME_NAME, ODOM_FRAME_NAME

from ...core.hardware import Fault, RobotState
from ...core.motion import compute_delta_norms, compute_pose_delta, from_matrix, to_matrix
from ...perception.arm import Arm
from .spot_frames import WRIST_FROM_HAND, get_transform, read_vector

MAX_BODY_DISPLACEMENT = 0.03  # metres from the latched frame
MAX_BODY_ROTATION = np.radians(3)


def get_odom_from_frame(message: Any, frame_name: str = GRAV_ALIGNED_BODY_FRAME_NAME) -> np.ndarray:
    return get_transform(message.kinematic_state.transforms_snapshot, ODOM_FRAME_NAME, frame_name)


def convert_state(message: Any, arm: Arm, odom_from_base: np.ndarray, measurement_time: float) -> RobotState:
    """Express the tool's pose and force in the base frame, whose (4, 4) pose is `odom_from_base`."""
    base_from_hand = np.linalg.solve(odom_from_base, get_odom_from_frame(message, HAND_FRAME_NAME))
    hand_from_tool = np.linalg.solve(to_matrix(WRIST_FROM_HAND), arm.hand_from_tool)
    angles = {joint.name: joint.position.value for joint in message.kinematic_state.joint_states}
    manipulator = message.manipulator_state
    force = None
    if manipulator.HasField("estimated_end_effector_wrench_in_end_effector"):
        force = base_from_hand[:3, :3] @ read_vector(manipulator.estimated_end_effector_wrench_in_end_effector.force)
    elif manipulator.HasField("estimated_end_effector_force_in_hand"):  # robot software before 5.0
        force = base_from_hand[:3, :3] @ read_vector(manipulator.estimated_end_effector_force_in_hand)
    return RobotState(
        measurement_time,
        from_matrix(base_from_hand @ hand_from_tool),
        np.array([angles[f"arm0.{joint.name}"] for joint in arm.joints]),
        manipulator.gripper_open_percentage / 100 * arm.geometry.max_opening,
        force,
    )


def is_powered(message: Any) -> bool:
    return bool(message.power_state.motor_power_state == PowerState.STATE_ON)


def is_powered_off(message: Any) -> bool:
    """Unlike `not is_powered`, this is false while the motors are powering on or off."""
    return bool(message.power_state.motor_power_state == PowerState.STATE_OFF)


def is_standing(message: Any) -> bool:
    return is_powered(message) and message.behavior_state.state == BehaviorState.STATE_STANDING


def is_stowed(message: Any) -> bool:
    return bool(message.manipulator_state.stow_state == ManipulatorState.STOWSTATE_STOWED)


def describe_behavior_fault(fault: Any) -> str:
    cause_name = BehaviorFault.Cause.Name(fault.cause)
    if fault.status == BehaviorFault.STATUS_CLEARABLE:
        return f"Spot has a behaviour fault ({cause_name}). Acknowledging clears it."
    return f"Spot has a behaviour fault ({cause_name}) that it does not allow to be cleared. Check it on the tablet."


def check_state(message: Any, odom_from_base: np.ndarray) -> None:
    """Raise a `Fault` if an enabled Spot cannot follow paths in the base frame at (4, 4) `odom_from_base`."""
    if any(estop.state == estop.STATE_ESTOPPED for estop in message.estop_states):
        raise Fault("Spot's e-stop is pressed.")
    if not is_powered(message):
        raise Fault("Spot's motors are off.")
    if faults := message.behavior_fault_state.faults:
        raise Fault(describe_behavior_fault(faults[0]))
    body_pose = from_matrix(get_odom_from_frame(message, BODY_FRAME_NAME))
    displacement, rotation = compute_delta_norms(compute_pose_delta(from_matrix(odom_from_base), body_pose))
    if displacement > MAX_BODY_DISPLACEMENT or rotation > MAX_BODY_ROTATION:
        raise Fault(
            f"Spot's body is {100 * displacement:.1f} cm and {np.degrees(rotation):.1f}° from the level pose in which "
            "it stood up. limits.box, table_height and fixed cameras are relative to that pose, so put Spot back "
            "before you acknowledge."
        )
