"""The simulated Spot's services for commands, state and grasp overrides."""

import time
from itertools import count
from typing import Any

import numpy as np
from bosdyn.api.arm_command_pb2 import NamedArmPositionsCommand
from bosdyn.api.basic_command_pb2 import RobotCommandFeedbackStatus
from scipy.spatial.transform import Rotation

from ...core.geometry.transforms import make_transform
from ...core.motion import to_matrix
from ..drivers.spot_frames import WRIST_FROM_HAND, write_vector
from ..drivers.spot_sweep import READY_JOINTS, STOWED_JOINTS
from .spot_robot import ArmCommand, ArmMode, SimulatedSpot
from .spot_rpc import make_timestamp, write_frame_tree
from .spot_services import AuthorityServices
from .spot_trajectory import ROOT_FRAMES, get_start_delay, parse_cartesian_request

OPEN_ANGLE = -1.5708  # radians
MAX_START_DELAY = 5.0  # seconds
GOAL_TOLERANCE = 0.005  # metres
STALL_TIMEOUT = 0.3  # seconds after a trajectory's end
STOW_TOLERANCE = 0.1  # radians
FORCE_NOISE = 0.5  # newtons


class CommandServices:
    def __init__(self, robot: SimulatedSpot, authority: AuthorityServices) -> None:
        self._robot = robot
        self._authority = authority
        self._command_ids = count(1)
        self._arm_command_id = 0
        self._mobility_command_id = 0

    def RobotCommand(self, request: Any, response: Any) -> None:
        robot = self._robot
        if not self._authority.check_lease(request, response):
            return
        if not robot.is_powered or robot.is_shutting_down:
            response.status = response.STATUS_NOT_POWERED_ON
            return
        if robot.behavior_faults:
            response.status = response.STATUS_BEHAVIOR_FAULT
            return
        response.status = response.STATUS_OK
        response.robot_command_id = next(self._command_ids)
        commands = request.command.synchronized_command
        if request.command.full_body_command.HasField("safe_power_off_request"):
            robot.cut_power()
        if commands.HasField("mobility_command"):
            self._mobility_command_id = response.robot_command_id
            robot.should_stand = commands.mobility_command.HasField("stand_request")
        if commands.HasField("gripper_command"):
            angle = commands.gripper_command.claw_gripper_command.trajectory.points[-1].point
            robot.controller.opening = angle / OPEN_ANGLE * robot.world.arm.geometry.max_opening
        if commands.HasField("arm_command") and (command := self._parse_arm_request(commands.arm_command, response)):
            self._arm_command_id = response.robot_command_id
            robot.command = command

    def RobotCommandFeedback(self, request: Any, response: Any) -> None:
        feedback = response.feedback.synchronized_feedback
        if request.robot_command_id == self._mobility_command_id:
            self._write_mobility_feedback(feedback.mobility_command_feedback)
        elif request.robot_command_id == self._arm_command_id:
            self._write_arm_feedback(feedback.arm_command_feedback)
        else:
            feedback.arm_command_feedback.status = RobotCommandFeedbackStatus.STATUS_COMMAND_OVERRIDDEN

    def ClearBehaviorFault(self, request: Any, response: Any) -> None:
        if not self._authority.check_lease(request, response):
            return
        fault = self._robot.behavior_faults.get(request.behavior_fault_id)
        response.status = response.STATUS_NOT_CLEARED
        if fault is not None and fault.status == fault.STATUS_CLEARABLE:
            response.status = response.STATUS_CLEARED
            del self._robot.behavior_faults[request.behavior_fault_id]

    def OverrideGrasp(self, request: Any, response: Any) -> None:
        if self._robot.is_holding_item and request.HasField("carry_state_override"):
            self._robot.carry_state = request.carry_state_override.override_request

    def _parse_arm_request(self, request: Any, response: Any) -> ArmCommand | None:
        """Return the command, or set the response's error status and return None."""
        joint_points = request.arm_joint_move_command.trajectory.points
        if request.HasField("arm_stop_command"):
            return ArmCommand(ArmMode.STOP)
        if len(joint_points) == 1 and not joint_points[0].HasField("position"):
            return ArmCommand(ArmMode.FREEZE, self._robot.measurement.arm.joints)
        if request.HasField("named_arm_position_command"):
            is_stow = request.named_arm_position_command.position == NamedArmPositionsCommand.POSITIONS_STOW
            return ArmCommand(ArmMode.NAMED_POSITION, STOWED_JOINTS if is_stow else READY_JOINTS)
        cartesian_request = request.arm_cartesian_command
        start_delay = get_start_delay(cartesian_request)
        if not request.HasField("arm_cartesian_command"):
            response.status = response.STATUS_UNSUPPORTED
        elif abs(start_delay) > MAX_START_DELAY:
            response.status = response.STATUS_TOO_DISTANT if start_delay > 0 else response.STATUS_EXPIRED
        elif cartesian_request.root_frame_name not in ROOT_FRAMES:
            response.status = response.STATUS_UNKNOWN_FRAME
        elif command := parse_cartesian_request(cartesian_request, self._robot.world.arm):
            return command
        else:
            response.status = response.STATUS_INVALID_REQUEST
        return None

    def _write_mobility_feedback(self, mobility: Any) -> None:
        mobility.status = RobotCommandFeedbackStatus.STATUS_PROCESSING
        if self._robot.is_standing:
            mobility.stand_feedback.status = mobility.stand_feedback.STATUS_IS_STANDING
        elif self._robot.is_sitting:
            mobility.sit_feedback.status = mobility.sit_feedback.STATUS_IS_SITTING

    def _write_arm_feedback(self, arm: Any) -> None:
        robot = self._robot
        command = robot.command
        arm.status = RobotCommandFeedbackStatus.STATUS_PROCESSING
        if command.mode is ArmMode.TRAJECTORY:
            self._write_trajectory_feedback(command, arm.arm_cartesian_feedback)
        elif command.mode is ArmMode.NAMED_POSITION and command.joints is not None:
            feedback = arm.named_arm_position_feedback
            feedback.status = feedback.STATUS_COMPLETE if robot.is_at(command.joints) else feedback.STATUS_IN_PROGRESS
            if robot.is_stow_stalled:
                feedback.status = feedback.STATUS_STALLED_HOLDING_ITEM

    def _write_trajectory_feedback(self, command: ArmCommand, feedback: Any) -> None:
        path = self._robot.get_path(command)
        distance = float(np.linalg.norm(path.poses[-1, :3] - self._robot.measurement.arm.pose[:3]))
        seconds_since_end = time.monotonic() - path.times[-1]
        feedback.measured_pos_distance_to_goal = distance
        if command.is_cancelled:
            feedback.status = feedback.STATUS_TRAJECTORY_CANCELLED
        elif seconds_since_end > 0 and distance < GOAL_TOLERANCE:
            feedback.status = feedback.STATUS_TRAJECTORY_COMPLETE
        elif seconds_since_end > STALL_TIMEOUT:
            feedback.status = feedback.STATUS_TRAJECTORY_STALLED
        else:
            feedback.status = feedback.STATUS_IN_PROGRESS


class StateServices:
    def __init__(self, robot: SimulatedSpot, authority: AuthorityServices) -> None:
        self._robot = robot
        self._authority = authority
        self._rng = np.random.default_rng(0)
        self._tool_from_hand = np.linalg.inv(robot.world.arm.hand_from_tool) @ to_matrix(WRIST_FROM_HAND)

    def GetRobotState(self, request: Any, response: Any) -> None:
        robot = self._robot
        state = response.robot_state
        power = state.power_state
        power.motor_power_state = power.STATE_ON if robot.is_powered else power.STATE_OFF
        if robot.is_shutting_down:
            power.motor_power_state = power.STATE_POWERING_OFF
        estop = state.estop_states.add(name="software_estop")
        estop.state = estop.STATE_ESTOPPED if self._authority.is_estopped else estop.STATE_NOT_ESTOPPED
        behavior = state.behavior_state
        behavior.state = behavior.STATE_STANDING if robot.is_standing else behavior.STATE_NOT_READY
        state.behavior_fault_state.faults.extend(list(robot.behavior_faults.values()))

        measurement = robot.measurement
        world_from_hand = to_matrix(measurement.arm.pose) @ self._tool_from_hand
        manipulator = state.manipulator_state
        manipulator.gripper_open_percentage = 100 * measurement.arm.opening / robot.world.arm.geometry.max_opening
        manipulator.is_gripper_holding_item = robot.is_holding_item
        manipulator.carry_state = robot.carry_state
        is_stowed = robot.is_at(STOWED_JOINTS, STOW_TOLERANCE)
        manipulator.stow_state = manipulator.STOWSTATE_STOWED if is_stowed else manipulator.STOWSTATE_DEPLOYED
        force_in_hand = world_from_hand[:3, :3].T @ measurement.arm.force + self._rng.normal(0, FORCE_NOISE, 3)
        write_vector(manipulator.estimated_end_effector_wrench_in_end_effector.force, force_in_hand)

        kinematics = state.kinematic_state
        kinematics.acquisition_timestamp.CopyFrom(make_timestamp(measurement.arm.time))
        for joint, angle in zip(robot.world.arm.joints, measurement.arm.joints, strict=True):
            kinematics.joint_states.add(name=f"arm0.{joint.name}").position.value = angle
        frames = {"hand": world_from_hand, "flat_body": _compute_flat_frame(measurement.body_pose)}
        write_frame_tree(kinematics.transforms_snapshot, measurement.body_pose, frames)


def _compute_flat_frame(pose: np.ndarray) -> np.ndarray:
    """Return the (4, 4) frame with a (7,) pose's position and heading, and with a vertical z axis."""
    forward = to_matrix(pose)[:3, 0]
    return make_transform(Rotation.from_rotvec([0, 0, np.arctan2(forward[1], forward[0])]).as_matrix(), pose[:3])
