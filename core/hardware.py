"""The driver protocols for robots, cameras and teleoperation devices. Times are seconds of `time.monotonic`."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from .errors import ConstraintViolationError, TcfmError
from .motion import TimedPath


class Fault(TcfmError):
    """A condition that stops the arm until the operator acknowledges it."""


class ConstraintFault(Fault, ConstraintViolationError):
    """A fault that was caused by a violation of the constraint named `constraint_name`."""


@dataclass(frozen=True)
class RobotState:
    """One measurement of the robot.

    Attributes:
        time: The time of the measurement.
        pose: (7,) the tool's pose in the base frame, as `core.motion` defines it.
        joints: The joint positions in radians, in the order of the arm's geometry file.
        opening: The distance between the fingers, in metres.
        force: (3,) the estimated external force on the tool in newtons, in the base frame, if the robot reports one.
    """

    time: float
    pose: np.ndarray
    joints: np.ndarray
    opening: float
    force: np.ndarray | None = None


@dataclass(frozen=True)
class Frame:
    """One capture of a depth camera.

    Attributes:
        time: The time of the capture.
        depth: (H, W) float32 metres, with 0 for no reading.
        intrinsics: (3, 3) the pinhole matrix, in pixels.
        color: (H, W, 3) uint8 RGB, aligned with `depth`.
        mount_from_camera: (4, 4), from a camera that reports its own pose on the tool or the base.
    """

    time: float
    depth: np.ndarray
    intrinsics: np.ndarray
    color: np.ndarray | None = None
    mount_from_camera: np.ndarray | None = None


class Robot(Protocol):
    """A robot driver. Its constructor takes the cell's `settings` as keyword arguments, connects, and must not move.

    The driver runs in the supervisor's process, and receives only paths that have passed the safety filter. Any method
    may raise `Fault` with the reason.
    """

    def enable(self) -> None:
        """Take control and prepare to follow paths, also after an acknowledged fault. It may move and block."""

    def state(self) -> RobotState:
        """Return the latest measurement without blocking."""

    def follow(self, path: TimedPath) -> None:
        """Replace the current path without blocking."""

    def stop(self) -> None:
        """Stop the arm at its current pose, and keep the grip."""

    def close(self, park: bool) -> None:
        """Disconnect. The arm may move to a rest posture only with `park`, which follows a clean, confirmed exit."""


class Camera(Protocol):
    """A camera driver. Its constructor takes the `Cell`, its `CameraSetup`, and its `settings` as keyword arguments."""

    def read(self) -> Frame:
        """Block until the next frame, or raise `Fault`. It is called from a dedicated thread."""

    def close(self) -> None:
        """Release the device."""


class Teleop(Protocol):
    """A teleoperation device."""

    def read(self, state: RobotState) -> np.ndarray | None:
        """Return the operator's command, or None to end the episode.

        Returns:
            (7,) values from -1 to 1: fractions of the maximum speed along and about the base's axes, followed by 1 to
            close the gripper or -1 to open it.
        """

    def reset(self) -> None:
        """Start an episode, with the gripper open."""

    def pause(self) -> None:
        """Stop capturing input after an episode, so that the operator can answer prompts."""

    def close(self) -> None:
        """Release the device."""


@runtime_checkable
class ReportsDiagnostics(Protocol):
    """A robot or camera that adds to the report of `tcfm doctor`."""

    def get_diagnostics(self) -> dict[str, str]:
        """Return model, firmware and library versions by name. Users share them, so omit logins and addresses."""


def get_device_diagnostics(device: object) -> dict[str, str]:
    """Return a driver's diagnostics, or an empty dictionary if it reports none."""
    return device.get_diagnostics() if isinstance(device, ReportsDiagnostics) else {}
