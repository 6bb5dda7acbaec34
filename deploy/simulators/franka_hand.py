"""franky-sim's gripper server, with the timing and the failures that users of the real Franka Hand report."""

import socket
from collections.abc import Callable
from functools import partial
from typing import Any

from franky_sim.franka_gripper_protocol import GripperCommand, GripperCommandStatus
from franky_sim.franka_gripper_server import FrankaGripperServer
from franky_sim.franka_server import BaseCommand


class HandServer(FrankaGripperServer):
    """Starts each move or grasp after a delay, and sends its state at a low rate.

    Attributes:
        start_delay_seconds, state_period_seconds: In simulated time.
        fails_next_command: Whether the next move or grasp is answered as unsuccessful, without any motion.
        received_commands: The names of all moves, grasps and homings, in order.
    """

    start_delay_seconds = 0.0
    state_period_seconds = 0.0

    def __init__(self, robot: Any, hostname: str) -> None:
        super().__init__(robot, hostname)
        self.fails_next_command = False
        self.received_commands: list[str] = []
        self._delayed_command: tuple[float, Callable[[], None]] | None = None
        self._next_state_time = 0.0

    def clear_homing(self) -> None:
        """Report a `max_width` of 0 until the next homing."""
        self._max_width = 0.0

    def start_move(self, width: float, speed: float, command_id: int, tcp_socket: socket.socket) -> None:
        start = partial(super().start_move, width, speed, command_id, tcp_socket)
        self._schedule_command(GripperCommand.kMove, start, command_id, tcp_socket)

    def start_grasp(self, *arguments: Any) -> None:
        *_, command_id, tcp_socket = arguments
        self.fails_next_command |= self._is_grasping  # A real hand fails a second grasp in a row.
        self._schedule_command(GripperCommand.kGrasp, partial(super().start_grasp, *arguments), command_id, tcp_socket)

    def start_homing(self, command_id: int, tcp_socket: socket.socket) -> None:
        self.received_commands.append(GripperCommand.kHoming.name)
        super().start_homing(command_id, tcp_socket)

    def send_state(self) -> None:
        if self._robot.data.time >= self._next_state_time:
            self._next_state_time = self._robot.data.time + self.state_period_seconds
            super().send_state()

    def _schedule_command(
        self, command: GripperCommand, start: Callable[[], None], command_id: int, tcp_socket: socket.socket
    ) -> None:
        self.received_commands.append(command.name)
        if self.fails_next_command:
            self.fails_next_command = False
            status = GripperCommandStatus.kUnsuccessful
            start = partial(BaseCommand.send_response, tcp_socket, command, command_id, status, b"", "H", "H")
        self._delayed_command = (self._robot.data.time + self.start_delay_seconds, start)

    def _post_process_commands(self) -> None:
        if self._delayed_command and self._robot.data.time >= self._delayed_command[0]:
            _, start = self._delayed_command
            self._delayed_command = None
            start()
        super()._post_process_commands()
