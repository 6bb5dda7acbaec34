"""Spot's arm, through the bosdyn client.

The base frame is Spot's `flat_body` when `enable` ends. It is then fixed in `odom`, so the tool does not follow the
body's sway.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import numpy as np
from bosdyn.api.manipulation_api_pb2 import ApiGraspOverrideRequest
from bosdyn.api.robot_state_pb2 import ManipulatorState
from bosdyn.client import robot_command
from bosdyn.client.robot_command import RobotCommandBuilder

from ...core.errors import require
from ...core.hardware import Fault, RobotState
from ...core.motion import TimedPath
from ...perception.arm import Arm
from ..unfiltered_motion import UnfilteredMotion
from . import spot_state
from .background import LatestRequestWorker, PeriodicWorker
from .spot_commands import build_trajectory_command, check_trajectory_feedback
from .spot_session import (
    CLIENT_ERRORS,
    CONNECTION_LOSS_WARNING,
    RPC_TIMEOUT,
    ControlAuthority,
    convert_client_error,
    convert_to_monotonic,
    log_in,
    log_out,
)
from .spot_sweep import READY_JOINTS, STOWED_JOINTS, SWEEP_RADIUS, sample_arm_motion, sample_body_motion

STATE_POLL_INTERVAL = 0.012  # seconds
FEEDBACK_POLL_INTERVAL = 0.04  # seconds; shorter than a control period, so that every command is polled
POSTURE_TIMEOUT = 15.0  # seconds
POSTURE_POLL_HZ = 20
HOLDING_ITEM_MESSAGE = "Spot does not stow its arm while the gripper holds an item. Open the gripper first."


class Spot:
    """
    Args:
        port, certificate: For a simulator. The certificate is its authority's file.
        login: The prefix of the two environment variables that hold the user name and password.
        own_estop: Make this program Spot's only software e-stop. That drops the tablet's, so it is off by default.
    """

    def __init__(
        self,
        address: str,
        port: int | None = None,
        certificate: str | None = None,
        login: str = "BOSDYN_CLIENT",
        own_estop: bool = False,
    ) -> None:
        self._robot = log_in(address, port, certificate, login)
        self._own_estop = own_estop
        require(self._robot.has_arm(RPC_TIMEOUT), "This Spot has no arm.")
        self._command_client = self._robot.ensure_client("robot-command")
        self._state_client = self._robot.ensure_client("robot-state")
        self._manipulation_client = self._robot.ensure_client("manipulation")
        self._authority = ControlAuthority(self._robot, self._record_error)
        self._arm = Arm("spot")
        self._odom_from_base: np.ndarray | None = None  # set exactly while the driver is enabled
        self._error: Exception | None = None
        self._path: TimedPath | None = None
        self._trajectory_command_id: int | None = None
        self._read_state()
        self._state_poller = PeriodicWorker(self._poll_state, STATE_POLL_INTERVAL, self._record_error)
        self._feedback_poller = PeriodicWorker(self._poll_feedback, FEEDBACK_POLL_INTERVAL, self._record_error)
        self._sender: LatestRequestWorker[TimedPath | None] = LatestRequestWorker(self._send_path, self._record_error)

    def enable(self) -> None:
        with _raise_client_errors_as_faults():
            self._sender.wait_until_idle()
            self._trajectory_command_id = None
            message = self._read_state()
            needs_lease = self._error is not None or self._odom_from_base is None
            self._odom_from_base = None
            if self._own_estop and spot_state.is_powered_off(message):
                self._authority.register_estop()
            require(
                not self._robot.is_estopped(RPC_TIMEOUT), "Spot is e-stopped. Release the e-stop, or set own_estop."
            )
            if needs_lease:
                self._authority.acquire_lease()
            self._clear_behavior_faults()
            if not spot_state.is_standing(message):
                self._robot.power_on(POSTURE_TIMEOUT, update_frequency=POSTURE_POLL_HZ, timeout=RPC_TIMEOUT)
                robot_command.blocking_stand(self._command_client, POSTURE_TIMEOUT, update_frequency=POSTURE_POLL_HZ)
            # A deployed arm stays where it is: from above a table, the path to the ready pose can hit that table.
            if spot_state.is_stowed(message):
                self._move_to_named_position(RobotCommandBuilder.arm_ready_command(), "ready")
            self._odom_from_base = spot_state.get_odom_from_frame(self._read_state())
        self._path = None
        self._error = None

    def state(self) -> RobotState:
        if self._error:
            raise convert_client_error(self._error)
        return self._state

    def follow(self, path: TimedPath) -> None:
        self._path = path.prepend_current_pose(self._path, time.monotonic())
        self._sender.request(self._path)

    def stop(self) -> None:
        self._path = None
        self._sender.request(None)

    def close(self, park: bool) -> None:
        if park and self._odom_from_base is not None:
            with _raise_client_errors_as_faults():
                self._park()
        self._sender.close()
        self._feedback_poller.close()
        self._state_poller.close()
        self._authority.close()
        log_out(self._robot)

    def get_diagnostics(self) -> dict[str, str]:
        with _raise_client_errors_as_faults():
            robot_id = self._robot.get_cached_robot_id(RPC_TIMEOUT)
        release = robot_id.software_release.version
        return {
            "model": robot_id.species,
            "hardware version": robot_id.version,
            "software version": f"{release.major_version}.{release.minor_version}.{release.patch_level}",
            "bosdyn-client version": version("bosdyn-client"),
        }

    def predict_enable_motion(self) -> UnfilteredMotion | None:
        message = self._message
        state = self._state
        sweeps = {}
        if not spot_state.is_standing(message):
            sweeps["stands up"] = sample_body_motion(self._arm, state.joints, state.opening)
        if spot_state.is_stowed(message):
            sweeps["raises its arm"] = sample_arm_motion(self._arm, state.joints, READY_JOINTS, state.opening)
        if not sweeps:
            return None
        points = np.vstack(list(sweeps.values()))
        return UnfilteredMotion(f"Spot {' and '.join(sweeps)}", points, SWEEP_RADIUS, warning=CONNECTION_LOSS_WARNING)

    def predict_park_motion(self) -> UnfilteredMotion:
        state = self._state
        arm_points = sample_arm_motion(self._arm, state.joints, STOWED_JOINTS, state.opening)
        points = np.vstack([arm_points, sample_body_motion(self._arm, STOWED_JOINTS, state.opening)])
        is_holding_item = self._message.manipulator_state.is_gripper_holding_item
        return UnfilteredMotion("Spot stows its arm and sits", points, SWEEP_RADIUS, is_blocked_by_item=is_holding_item)

    def _clear_behavior_faults(self) -> None:
        for fault in self._read_state().behavior_fault_state.faults:
            if fault.status != fault.STATUS_CLEARABLE:
                raise Fault(spot_state.describe_behavior_fault(fault))
            self._command_client.clear_behavior_fault(fault.behavior_fault_id, timeout=RPC_TIMEOUT)

    def _park(self) -> None:
        self._sender.wait_until_idle()
        if self._read_state().manipulator_state.is_gripper_holding_item:
            raise Fault(HOLDING_ITEM_MESSAGE)
        self._move_to_named_position(RobotCommandBuilder.arm_stow_command(), "stowed")
        self._odom_from_base = None
        robot_command.blocking_sit(self._command_client, POSTURE_TIMEOUT, update_frequency=POSTURE_POLL_HZ)
        self._robot.power_off(False, POSTURE_TIMEOUT, update_frequency=POSTURE_POLL_HZ, timeout=RPC_TIMEOUT)

    def _move_to_named_position(self, command: Any, position_name: str) -> None:
        self._trajectory_command_id = None
        command_id = self._command_client.robot_command(command, timeout=RPC_TIMEOUT)
        deadline = time.monotonic() + POSTURE_TIMEOUT
        while True:
            feedback = self._get_arm_feedback(command_id).named_arm_position_feedback
            if feedback.status == feedback.STATUS_COMPLETE:
                return
            is_stalled = feedback.status == feedback.STATUS_STALLED_HOLDING_ITEM
            if is_stalled or time.monotonic() > deadline:
                # A pending command would move the arm as soon as the item or the obstacle is gone.
                self._send_path(None)
                timeout_message = f"Spot's arm did not reach its {position_name} pose within {POSTURE_TIMEOUT:g} s."
                raise Fault(HOLDING_ITEM_MESSAGE if is_stalled else timeout_message)
            time.sleep(1 / POSTURE_POLL_HZ)

    def _send_path(self, path: TimedPath | None) -> None:
        """With None, hold the joint angles. `ArmStopCommand` would yield to the load and to any push."""
        odom_from_base = self._odom_from_base
        if path is None or odom_from_base is None:
            self._trajectory_command_id = None
            self._command_client.robot_command(RobotCommandBuilder.arm_joint_freeze_command(), timeout=RPC_TIMEOUT)
        else:
            command = build_trajectory_command(path, odom_from_base, np.array(self._arm.geometry.tool))
            self._trajectory_command_id = self._command_client.robot_command(command, timeout=RPC_TIMEOUT)

    def _read_state(self) -> Any:
        """Update the latest state, and return Spot's message. The base follows the body until it is latched."""
        message = self._state_client.get_robot_state(timeout=RPC_TIMEOUT)
        odom_from_base = self._odom_from_base
        if odom_from_base is None:
            odom_from_base = spot_state.get_odom_from_frame(message)
        measurement_time = convert_to_monotonic(self._robot, message.kinematic_state.acquisition_timestamp)
        self._state = spot_state.convert_state(message, self._arm, odom_from_base, measurement_time)
        self._message = message
        return message

    def _poll_state(self) -> None:
        odom_from_base = self._odom_from_base
        message = self._read_state()
        # A message that was requested under another frame may show a fault that `enable` has cleared since.
        if odom_from_base is not None and odom_from_base is self._odom_from_base:
            self._mark_item_carriable(message.manipulator_state)
            spot_state.check_state(message, odom_from_base)

    def _mark_item_carriable(self, manipulator: Any) -> None:
        """Each new grasp is NOT_CARRIABLE, and in that state a lost connection opens the gripper and stows the arm."""
        if manipulator.is_gripper_holding_item and manipulator.carry_state != ManipulatorState.CARRY_STATE_CARRIABLE:
            request = ApiGraspOverrideRequest()
            request.carry_state_override.override_request = ManipulatorState.CARRY_STATE_CARRIABLE
            self._manipulation_client.grasp_override_command(request, timeout=RPC_TIMEOUT)

    def _poll_feedback(self) -> None:
        if (command_id := self._trajectory_command_id) is not None:
            check_trajectory_feedback(self._get_arm_feedback(command_id).arm_cartesian_feedback)

    def _get_arm_feedback(self, command_id: int) -> Any:
        response = self._command_client.robot_command_feedback(command_id, timeout=RPC_TIMEOUT)
        return response.feedback.synchronized_feedback.arm_command_feedback

    def _record_error(self, error: Exception) -> None:
        self._error = self._error or error


@contextmanager
def _raise_client_errors_as_faults() -> Iterator[None]:
    try:
        yield
    except CLIENT_ERRORS as error:
        raise convert_client_error(error) from error
