"""franky-sim's arm server, with the modes, reflexes and recovery that it lacks."""

from typing import Any

import numpy as np
from franky_sim.franka_robot_protocol import (
    AutomaticErrorRecoveryCommand,
    MoveCommand,
    MoveStatus,
    RobotCommand,
    RobotMode,
    SetCollisionBehaviorCommand,
)
from franky_sim.franka_robot_server import FrankaRobotServer
from franky_sim.franka_server import BaseCommand

from .franka_hand import HandServer

ADDRESSES = [f"127.0.0.{index}" for index in range(1, 65)]  # The ports are fixed, so each simulator needs its own.

# Indices into libfranka's error flags.
JOINT_POSITION_LIMITS_VIOLATION = 0
JOINT_REFLEX = 6
CARTESIAN_REFLEX = 7
NO_ERRORS: tuple[bool, ...] = (False,) * 41

BRAKING_SECONDS = 0.1  # The current errors clear after this, while the mode remains Reflex.
RECOVERY_SECONDS = 0.4  # The shortest that users report.


class _Move(MoveCommand):
    def handle(self, server: ArmServer) -> None:
        if server.get_blocking_mode() is None:
            super().handle(server)
        else:
            self.reply(MoveStatus.kCommandNotPossibleRejected)


class _Recovery(AutomaticErrorRecoveryCommand):
    def handle(self, server: ArmServer) -> None:
        server.start_recovery()
        super().handle(server)


class _SetCollisionBehavior(SetCollisionBehaviorCommand):
    def handle(self, server: ArmServer) -> None:
        server.torque_thresholds = np.array(self.upper_torque_thresholds_nominal)
        server.wrench_thresholds = np.array(self.upper_force_thresholds_nominal)
        super().handle(server)


class ArmServer(FrankaRobotServer):
    """
    Attributes:
        operator_mode: A mode that only the operator can end, such as UserStopped.
        is_unplugged: Whether nothing reaches the client any more.
        torque_thresholds: (7,) N m of external joint torque at which a reflex is raised.
        wrench_thresholds: (6,) N and N m likewise, along and about the end effector's axes.
        force_estimates: The state's external torque and wrench fields, by libfranka's names.
    """

    def __init__(self, robot: Any) -> None:
        super().__init__(robot, ADDRESSES)
        self._FrankaServer__command_class_map |= {
            RobotCommand.kMove: _Move,
            RobotCommand.kAutomaticErrorRecovery: _Recovery,
            RobotCommand.kSetCollisionBehavior: _SetCollisionBehavior,
        }
        self.operator_mode: RobotMode | None = None
        self.is_unplugged = False
        self.torque_thresholds = np.full(7, np.inf)
        self.wrench_thresholds = np.full(6, np.inf)
        self.force_estimates: dict[str, tuple[float, ...]] = {}
        self._reflex_reason = NO_ERRORS
        self._reflex_time: float | None = None
        self._recovery_end_time = 0.0

    def raise_reflex(self, error_index: int) -> None:
        self._reflex_reason = tuple(index == error_index for index in range(len(NO_ERRORS)))
        self._reflex_time = self.robot.data.time
        self.abort_motion(MoveStatus.kReflexAborted)

    def start_recovery(self) -> None:
        if self._reflex_time is not None:
            self._reflex_time = None
            self._recovery_end_time = self.robot.data.time + RECOVERY_SECONDS

    def abort_motion(self, status: MoveStatus) -> None:
        if self.current_motion_id and not self.is_unplugged:
            BaseCommand.send_response(self._tcp_socket, RobotCommand.kMove, self.current_motion_id, status)
        self.stop_motion(send_preemption_signal=False)
        self.reset_current_motion_id()

    def get_blocking_mode(self) -> RobotMode | None:
        """Return the mode if it is one in which motions are rejected."""
        if self.operator_mode is not None:
            return self.operator_mode
        if self._reflex_time is not None:
            return RobotMode.kReflex
        return RobotMode.kAutomaticErrorRecovery if self.robot.data.time < self._recovery_end_time else None

    @property
    def robot_state(self) -> Any:
        state = super().robot_state
        mode = self.get_blocking_mode()
        is_braking = self._reflex_time is not None and self.robot.data.time < self._reflex_time + BRAKING_SECONDS
        return state.replace(
            robot_mode=state.robot_mode if mode is None else mode,
            errors=self._reflex_reason if is_braking else NO_ERRORS,
            reflex_reason=self._reflex_reason,
            **self.force_estimates,
        )

    def _bind_children(self, hostname: str) -> None:
        self._FrankaRobotServer__gripper_server = HandServer(self.robot, hostname)
        self.gripper_server.init()
