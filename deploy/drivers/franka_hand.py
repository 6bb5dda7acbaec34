"""The Franka Hand, whose commands block for about a second and whose state arrives at about 10 Hz."""

import time
from collections.abc import Callable

import franky

from ...core.hardware import Fault
from .background import LatestRequestWorker, PeriodicWorker

FINGER_SPEED = 0.1  # m/s
READ_INTERVAL_SECONDS = 0.005  # A read itself blocks until the next state arrives.
COMMAND_TIMEOUT_SECONDS = 5.0  # A blocked move can take minutes to return.
MAX_WIDTH_TOLERANCE = 0.005  # metres
OPEN_TOLERANCE = 0.002  # metres


class FrankaHand:
    """Executes open and close requests in the background, one at a time.

    Args:
        grip_force: Newtons.
        max_opening: Metres between the open fingers, which a homed hand must report as its `max_width`.
        on_error: Receives the exceptions of the background threads.
    """

    def __init__(
        self, address: str, grip_force: float, max_opening: float, on_error: Callable[[Exception], object]
    ) -> None:
        self._address = address
        self._gripper = franky.Gripper(address)
        self._grip_force = grip_force
        self._max_opening = max_opening
        self._state = self._gripper.state
        self._requested_closed: bool | None = None
        self._executed_closed: bool | None = None  # None is unknown, so any request is executed.
        self._command_start_time: float | None = None
        self._is_homing_announced = False
        self._reader = PeriodicWorker(self._read_state, READ_INTERVAL_SECONDS, on_error)
        self._worker = LatestRequestWorker(self._execute_request, on_error)

    @property
    def server_version(self) -> int:
        return self._gripper.server_version

    @property
    def max_width(self) -> float:
        return self._state.max_width

    def get_opening(self) -> float:
        """Return the latest width in metres, or raise `Fault` if a command has exceeded its timeout."""
        start_time = self._command_start_time
        if start_time is not None and time.monotonic() - start_time > COMMAND_TIMEOUT_SECONDS:
            raise Fault(
                f"The Franka Hand has not completed a command within {COMMAND_TIMEOUT_SECONDS:g} s. "
                "Remove whatever blocks its fingers, or reinitialize it in Desk."
            )
        return self._state.width

    def enable(self) -> None:
        """Wait for a running command. An unhomed hand raises `Fault` at the first call, and is homed at the next."""
        self._worker.wait_until_idle(COMMAND_TIMEOUT_SECONDS)
        self.get_opening()  # Raises if the command is still running.
        try:
            self._read_state()
        except franky.NetworkException:
            self._gripper = franky.Gripper(self._address)
            self._read_state()
        if not self._is_homed():
            self._home_after_announcement()
        self._is_homing_announced = False
        self._requested_closed = None
        if self._state.is_grasped:
            self._executed_closed = True
        else:
            self._executed_closed = False if self._state.width > self.max_width - OPEN_TOLERANCE else None

    def request(self, closed: bool) -> None:
        if closed != self._requested_closed:
            self._requested_closed = closed
            self._worker.request(closed)

    def cancel_request(self) -> None:
        """Drop a request that has not started. A running command cannot be stopped reliably, and completes."""
        self._worker.cancel_pending_request()

    def disconnect(self) -> None:
        self._worker.close()
        self._reader.close()
        del self._gripper  # franky disconnects on destruction. The hand accepts one client at a time.

    def _is_homed(self) -> bool:
        return abs(self.max_width - self._max_opening) <= MAX_WIDTH_TOLERANCE

    def _home_after_announcement(self) -> None:
        # The supervisor enables again only after the operator has acknowledged the fault.
        if not self._is_homing_announced:
            self._is_homing_announced = True
            raise Fault(
                f"The Franka Hand is not homed: its max_width is {self.max_width:.3f} m, expected "
                f"{self._max_opening:.3f} m. Acknowledging will home it: the fingers close and open over their whole "
                "range, before the arm moves. Remove any object from the hand, and keep clear of the fingers."
            )
        self._is_homing_announced = False
        self._run_command("home", self._gripper.homing)
        self._read_state()
        if not self._is_homed():
            raise Fault(
                f"After homing, the Franka Hand's max_width is {self.max_width:.3f} m, expected "
                f"{self._max_opening:.3f} m. For custom fingers, set settings.max_opening as in the arm's geometry."
            )

    def _read_state(self) -> None:
        self._state = self._gripper.state

    def _execute_request(self, closed: bool) -> None:
        """Use blocking calls only, since a second asynchronous one hangs. `move` would jam on an object."""
        if closed == self._executed_closed:  # A second grasp in a row releases the object, or fails.
            return
        self._executed_closed = None
        max_width = self.max_width
        if closed:
            self._run_command(
                "grasp", lambda: self._gripper.grasp(0, FINGER_SPEED, self._grip_force, max_width, max_width)
            )
        else:
            self._run_command("open", lambda: self._gripper.move(max_width, FINGER_SPEED))
        self._executed_closed = closed

    def _run_command(self, command_name: str, command: Callable[[], bool]) -> None:
        self._command_start_time = time.monotonic()
        try:
            if not command():
                raise Fault(f"The Franka Hand failed to {command_name}, at a width of {self._state.width:.3f} m.")
        except franky.CommandException as error:
            raise Fault(f"The Franka Hand failed to {command_name}: {error}") from error
        finally:
            self._command_start_time = None
