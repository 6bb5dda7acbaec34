"""The timeout on the control loop's commands."""

from ..core.hardware import Fault

# Seconds without a command, or without a new robot state, after which a moving arm is stopped.
WATCHDOG_TIMEOUT_SECONDS = 0.2


class CommandWatchdog:
    """Raises a fault when commands cease, and names the process that was responsible.

    A supervisor that is blocked in a driver call cannot receive commands, although the control loop is healthy.
    That case is recognized by a long interval between two consecutive calls of this class.
    """

    def __init__(self) -> None:
        self._command_time = 0.0
        self._check_time = 0.0
        self._longest_stall_seconds = 0.0

    def record_command(self, now: float) -> None:
        self._command_time = now
        self._check_time = now
        self._longest_stall_seconds = 0.0

    def check_timeout(self, now: float) -> None:
        """Raise `Fault` if the last command is too old. Call this at every poll while the arm moves."""
        self._longest_stall_seconds = max(self._longest_stall_seconds, now - self._check_time)
        self._check_time = now
        command_age = now - self._command_time
        if command_age <= WATCHDOG_TIMEOUT_SECONDS:
            return
        if self._longest_stall_seconds > WATCHDOG_TIMEOUT_SECONDS / 2:
            raise Fault(
                f"The robot's driver did not respond for {1000 * self._longest_stall_seconds:.0f} ms. "
                "The connection to the robot is lost, or this computer is overloaded."
            )
        raise Fault(f"The control loop sent no command for {1000 * command_age:.0f} ms.")
