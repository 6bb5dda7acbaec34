"""Teleoperation by a 3Dconnexion SpaceMouse. Its forward direction is the base frame's x axis."""

import time

import numpy as np
import pyspacemouse

from ...core.errors import TcfmError
from ...core.hardware import Fault, RobotState
from .background import PeriodicWorker

DEAD_ZONE = 0.1
READ_INTERVAL_SECONDS = 0.002  # Each read takes one report, and they arrive faster than the control rate.
REPORT_TIMEOUT_SECONDS = 0.1  # A deflected cap reports every 8 to 16 ms, even when it is held still.


class SpaceMouse:
    """Its first button toggles the gripper, and its last ends the episode."""

    def __init__(self) -> None:
        self._motion_report_time = -np.inf
        try:
            self._device = pyspacemouse.open(
                axis_convention=pyspacemouse.AxisConvention.ROS, dof_callback=self._record_motion_report
            )
        except Exception as error:
            raise TcfmError(f"Cannot open a SpaceMouse. Plug it in, and install libhidapi. ({error})") from error
        self._error: Exception | None = None
        self._report = self._device.read()
        if (button_count := len(self._report.buttons)) < 2:
            self._device.close()
            raise TcfmError(
                f"The {self._device.name} has {button_count} buttons, and teleoperation needs 2: for the gripper, "
                "and to end the episode. Use another model, or teleop=keyboard."
            )
        self._reader = PeriodicWorker(self._read_report, READ_INTERVAL_SECONDS, self._record_error)
        self._is_closed = False
        self._was_pressed = True

    def reset(self) -> None:
        self._is_closed = False
        self._was_pressed = True

    def read(self, state: RobotState) -> np.ndarray | None:
        if self._error or not self._device.connected:
            raise Fault(f"The SpaceMouse is disconnected. {self._error or ''}".strip())
        report = self._report
        if report.buttons[-1]:
            return None
        is_pressed = bool(report.buttons[0])
        if is_pressed and not self._was_pressed:
            self._is_closed = not self._is_closed
        self._was_pressed = is_pressed
        axes = np.clip([report.x, report.y, report.z, report.roll, report.pitch, report.yaw], -1, 1)
        # The library keeps the last deflection when a wireless unit drops out while its receiver stays plugged in.
        if time.monotonic() - self._motion_report_time > REPORT_TIMEOUT_SECONDS:
            axes = np.zeros(6)
        speeds = np.sign(axes) * (np.abs(axes) - DEAD_ZONE).clip(min=0) / (1 - DEAD_ZONE)
        return np.append(speeds, 1 if self._is_closed else -1)

    def pause(self) -> None:
        pass

    def close(self) -> None:
        self._reader.close()
        self._device.close()

    def _read_report(self) -> None:
        self._report = self._device.read()

    def _record_motion_report(self, report: pyspacemouse.SpaceMouseState) -> None:
        """The report's own `t` is unsuitable, since button and battery reports also renew it."""
        self._motion_report_time = time.monotonic()

    def _record_error(self, error: Exception) -> None:
        self._error = error
