"""Teleoperation from the terminal."""

import os
import select
import sys
import termios
import time
import tty
from contextlib import suppress

import numpy as np

from ...core.errors import require
from ...core.hardware import RobotState

# The keys for the positive and the negative direction: along x, y and z, and then about them.
AXIS_KEYS = (("w", "s"), ("a", "d"), ("r", "f"), ("u", "o"), ("i", "k"), ("j", "l"))
GRIPPER_KEY = " "
HELP = "w/s, a/d, r/f move along x, y, z; u/o, i/k, j/l rotate about them; space toggles the gripper; Enter ends."
KEY_HOLD_SECONDS = 0.12  # A terminal reports no key release, so a key counts for a little longer than its repeat.
GRIPPER_DEBOUNCE_SECONDS = 5 * KEY_HOLD_SECONDS
SPEED_FRACTION = 0.6  # Of the cell's speed limits.


class Keyboard:
    """
    Args:
        terminal: The terminal's file descriptor. The default is standard input.
    """

    def __init__(self, terminal: int | None = None) -> None:
        self._terminal = sys.stdin.fileno() if terminal is None else terminal
        require(os.isatty(self._terminal), "teleop=keyboard needs a terminal.")
        self._original_attributes = termios.tcgetattr(self._terminal)
        self._press_times: dict[str, float] = {}
        self._is_closed = False
        print(HELP)

    def reset(self) -> None:
        tty.setcbreak(self._terminal)  # This also discards earlier input.
        self._press_times.clear()
        self._is_closed = False

    def read(self, state: RobotState) -> np.ndarray | None:
        now = time.monotonic()
        text = self._read_pending_input()
        if "\n" in text:
            return None
        # An arrow key sends an escape sequence, whose letter must not count as that letter's key.
        for key in text.partition("\x1b")[0].lower():
            if key == GRIPPER_KEY and now - self._press_times.get(key, -np.inf) > GRIPPER_DEBOUNCE_SECONDS:
                self._is_closed = not self._is_closed
            self._press_times[key] = now

        held_keys = {key for key, press_time in self._press_times.items() if now - press_time < KEY_HOLD_SECONDS}
        command = np.zeros(7)
        for axis_index, (positive_key, negative_key) in enumerate(AXIS_KEYS):
            if positive_key in held_keys:
                command[axis_index] += SPEED_FRACTION
            if negative_key in held_keys:
                command[axis_index] -= SPEED_FRACTION
        command[6] = 1 if self._is_closed else -1
        return command

    def pause(self) -> None:
        with suppress(termios.error):  # The terminal may have been closed.
            termios.tcsetattr(self._terminal, termios.TCSAFLUSH, self._original_attributes)

    def close(self) -> None:
        self.pause()

    def _read_pending_input(self) -> str:
        readable, _, _ = select.select([self._terminal], [], [], 0)
        return os.read(self._terminal, 4096).decode(errors="ignore") if readable else ""
