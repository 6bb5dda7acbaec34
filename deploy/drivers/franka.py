"""A Franka arm and hand, through franky's Cartesian impedance controller."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

import franky
import numpy as np

from ...core.cell import MAX_TRACKING_ERROR
from ...core.errors import require, require_range
from ...core.hardware import Fault, RobotState
from ...core.motion import TimedPath
from .background import PeriodicWorker
from .franka_hand import FrankaHand
from .franka_limits import JointLimits, compute_rotational_error_clip

STREAM_INTERVAL_SECONDS = 0.008
POSTURE_STIFFNESS = 10.0
RECOVERY_TIMEOUT_SECONDS = 20.0  # Users report recoveries of up to 16 s.
RECOVERY_POLL_SECONDS = 0.1
PAYLOAD_RADIUS = 0.05  # metres. A payload has a solid sphere's inertia, since a point mass has no valid one.
# The SCHED_FIFO priority of Python's threads: above inference, below interrupt threads (50) and the 1 kHz loop.
PYTHON_PRIORITY = 10
MODE_REMEDIES = {
    franky.RobotMode.UserStopped: "Release the user stop, and select Execution mode in Desk.",
    franky.RobotMode.Guiding: "Release the guiding buttons, and select Execution mode in Desk.",
    franky.RobotMode.Other: "Unlock the brakes in Desk.",
}


class Franka:
    """
    Args:
        collision_force, collision_moment: N along and N m about each of the tool's axes that trigger a reflex.
        collision_torque: N m at a joint that trigger a reflex.
        joint_low, joint_high: Radians. The controller pushes back from them, and approaching one is a fault.
        real_time_kernel: Whether to require one. Without it, a busy computer triggers reflexes.
        stiffness, damping: [translational, rotational], in N/m and N m/rad, and in N s/m and N m s/rad.
        friction: Each joint's Coulomb friction to compensate, in N m. Too much makes the arm unstable.
        grip_force: Newtons.
        max_opening: Metres between the open fingers.
        payload_mass, payload_centre: Kilograms that Desk's end effector does not include, such as a wrist camera,
            and their centre of mass in the flange's frame in metres. None keeps the robot's current load.
    """

    def __init__(
        self,
        address: str,
        collision_force: float,
        collision_torque: float,
        joint_low: Sequence[float],
        joint_high: Sequence[float],
        real_time_kernel: bool = True,
        stiffness: Sequence[float] = (1500, 60),
        damping: Sequence[float] = (150, 5),
        friction: Sequence[float] = (0,) * 7,
        grip_force: float = 40,
        collision_moment: float = 10,
        max_opening: float = 0.08,
        payload_mass: float | None = None,
        payload_centre: Sequence[float] | None = None,
    ) -> None:
        require_range("collision_force", collision_force, 1, 100)
        require_range("collision_moment", collision_moment, 1, 30)
        require_range("collision_torque", collision_torque, 1, 87)
        require_range("grip_force", grip_force, 30, 70)
        require_range("max_opening", max_opening, 0.01, 0.1)
        self._address = str(address)
        self._real_time_kernel = real_time_kernel
        self._torque_threshold = float(collision_torque)
        self._wrench_thresholds = [float(collision_force)] * 3 + [float(collision_moment)] * 3
        self._load = _make_load_arguments(payload_mass, payload_centre)
        self._joint_limits = JointLimits(joint_low, joint_high)
        self._tracker_arguments = _make_gain_arguments(stiffness, damping, friction)
        self._tracker_arguments |= self._joint_limits.get_tracker_arguments()
        self._tracker: franky.CartesianImpedanceTracker | None = None
        self._path: TimedPath | None = None
        self._error: Exception | None = None
        self._robot_time = -1.0
        self._state_time = 0.0
        self._original_scheduling = (os.sched_getscheduler(0), os.sched_getparam(0))
        self._connect_arm()
        with self._translate_connection_errors():
            self._hand = FrankaHand(self._address, grip_force, max_opening, self._record_error)
        self._streamer = PeriodicWorker(self._stream_target, STREAM_INTERVAL_SECONDS, self._record_error)

    def enable(self) -> None:
        self._path = None
        try:
            self._stop_tracker()
            self._robot.state  # noqa: B018 (raises if the connection is lost)
        except franky.Exception, RuntimeError:
            self._connect_arm()
        self._recover_to_idle()
        with self._translate_connection_errors():
            self._hand.enable()
        self._robot.set_collision_behavior(self._torque_threshold, self._wrench_thresholds)
        if self._load:
            self._robot.set_load(*self._load)
        self._joint_limits.reset()
        self._error = None
        posture = franky.PostureTask(np.array(self._robot.state.q), POSTURE_STIFFNESS)
        # franky starts its 1 kHz thread here, which inherits the caller's priority.
        _set_real_time_priority(self._control_priority)
        try:
            self._tracker = franky.CartesianImpedanceTracker(
                self._robot, posture_task=posture, **self._tracker_arguments
            )
        finally:
            _set_real_time_priority(PYTHON_PRIORITY)

    def state(self) -> RobotState:
        try:
            if self._error:
                raise self._error
            # A target is accepted silently after a reflex, so the controller is queried at every poll.
            if self._tracker and not self._tracker.is_running:
                self._robot.join_motion()
                raise Fault("The Franka's controller has ended.")
            state = self._robot.state
        except franky.NetworkException as error:
            raise Fault(f"The connection to the Franka is lost: {error}") from error
        except franky.ControlException as error:
            raise Fault(f"The Franka stopped itself: {_format_error(error)}") from error
        # While in control, franky returns its last state for as long as no new one arrives.
        if state.time.to_sec() != self._robot_time:
            self._robot_time = state.time.to_sec()
            self._state_time = time.monotonic()
        joints = np.array(state.q)
        if self._tracker:
            self._joint_limits.check_angles(joints)
        force = -np.array(state.O_F_ext_hat_K[:3])  # libfranka reports the force that the robot exerts.
        return RobotState(self._state_time, _get_pose(state), joints, self._hand.get_opening(), force)

    def follow(self, path: TimedPath) -> None:
        self._path = path.prepend_current_pose(self._path, time.monotonic())
        if path.closed is not None:
            self._hand.request(path.closed)

    def stop(self) -> None:
        self._hand.cancel_request()
        if path := self._path:  # Zero the target's speed first, in case the robot cannot be read.
            self._hold_pose(path.at(time.monotonic())[0])
        if self._tracker and self._tracker.is_running:
            self._hold_pose(_get_pose(self._robot.state))

    def close(self, park: bool) -> None:
        self._streamer.close()
        with suppress(franky.Exception, RuntimeError):
            self._stop_tracker()
        self._hand.disconnect()
        self._error = None  # Its traceback would keep the connection open.
        del self._robot  # This disconnects. The robot accepts one client at a time.
        os.sched_setscheduler(0, *self._original_scheduling)

    def get_diagnostics(self) -> dict[str, str]:
        """FCI does not report the system version, only a protocol version that franky does not expose for the arm."""
        state = self._robot.state
        libraries = (Path(franky.__file__).parents[1] / "franky_control.libs").glob("libfranka*.so.*")
        return {
            "model": ElementTree.fromstring(self._robot.model_urdf).get("name", "unknown"),
            "franky-control": version("franky-control"),
            "libfranka": next((path.name.partition(".so.")[2] for path in libraries), "unknown"),
            "hand server version": str(self._hand.server_version),
            "hand max_width": f"{self._hand.max_width:.4f} m",
            "mode": state.robot_mode.name,
            "end effector in Desk (F_T_EE)": (
                f"translation {state.F_T_EE.translation.round(4).tolist()} m, "
                f"quaternion {state.F_T_EE.quaternion.round(4).tolist()}"
            ),
            "end effector mass": f"{state.m_ee:.3f} kg",
            "payload mass": f"{state.m_load:.3f} kg",
            "control command success rate": f"{state.control_command_success_rate:.2f}",
        }

    def _connect_arm(self) -> None:
        kernel = franky.RealtimeConfig.Enforce if self._real_time_kernel else franky.RealtimeConfig.Ignore
        try:
            with self._translate_connection_errors():
                self._robot = franky.Robot(self._address, relative_dynamics_factor=0.1, realtime_config=kernel)
        finally:
            # Where permitted, libfranka has raised this thread to the highest priority, which new threads inherit.
            self._control_priority = os.sched_getparam(0).sched_priority
            _set_real_time_priority(PYTHON_PRIORITY)

    @contextmanager
    def _translate_connection_errors(self) -> Iterator[None]:
        try:
            yield
        except franky.IncompatibleVersionException as error:
            raise Fault(
                "The robot's firmware does not match this franky-control, whose PyPI wheel fits an FR3 on system "
                f"5.9 or later. Install the franky wheel for your libfranka. ({_format_error(error)})"
            ) from error
        except franky.RealtimeException as error:
            raise Fault(f"The Franka needs a real-time kernel, and the right to use it: {error}") from error
        except franky.NetworkException as error:
            raise Fault(f"Cannot reach the Franka at {self._address}. Activate FCI in Desk. ({error})") from error

    def _recover_to_idle(self) -> None:
        """The mode decides, since the error flags clear once the arm has braked while the mode remains Reflex."""
        deadline = time.monotonic() + RECOVERY_TIMEOUT_SECONDS
        while (mode := self._robot.state.robot_mode) != franky.RobotMode.Idle or self._robot.has_errors:
            if mode in MODE_REMEDIES:
                raise Fault(f"The Franka is in mode {mode.name}, expected Idle. {MODE_REMEDIES[mode]}")
            if time.monotonic() > deadline:
                raise Fault(
                    f"The Franka is still in mode {mode.name} after {RECOVERY_TIMEOUT_SECONDS:g} s of error recovery. "
                    "Clear its errors in Desk."
                )
            if mode != franky.RobotMode.AutomaticErrorRecovery:
                try:
                    self._robot.recover_from_errors()  # Its result reflects only the error flags.
                except franky.CommandException as error:
                    raise Fault(
                        f"The Franka rejected the error recovery. Clear its errors in Desk. ({error})"
                    ) from error
            time.sleep(RECOVERY_POLL_SECONDS)

    def _stop_tracker(self) -> None:
        tracker = self._tracker
        self._tracker = None
        if tracker:
            with suppress(franky.ControlException):  # A reflex is raised again here.
                tracker.stop()

    def _hold_pose(self, pose: np.ndarray) -> None:
        self._path = TimedPath(np.zeros(1), pose[None])
        self._stream_target()

    def _stream_target(self) -> None:
        tracker = self._tracker
        path = self._path
        if tracker and path:
            pose, twist = path.at(time.monotonic() + STREAM_INTERVAL_SECONDS / 2)
            tracker.set_target(franky.Affine(pose[:3], pose[3:]), franky.Twist(twist[:3], twist[3:]))

    def _record_error(self, error: Exception) -> None:
        self._error = error


def _make_gain_arguments(
    stiffness: Sequence[float], damping: Sequence[float], friction: Sequence[float]
) -> dict[str, object]:
    require(
        len(stiffness) == len(damping) == 2,
        f"stiffness and damping must each be [translational, rotational], got {stiffness} and {damping}.",
    )
    require_range("stiffness[0]", stiffness[0], 100, 3000)
    require_range("stiffness[1]", stiffness[1], 5, 300)
    require_range("damping[0]", damping[0], 20, 300)
    require_range("damping[1]", damping[1], 1, 35)
    require(len(friction) == 7, f"friction must be 7 numbers, got {len(friction)}.")
    for torque in friction:
        require_range("Each joint's friction", torque, 0, 1.5)
    return {
        "translational_stiffness": stiffness[0],
        "rotational_stiffness": stiffness[1],
        "damping": np.repeat(np.array(damping, float), 3),
        "translational_error_clip": np.full(3, MAX_TRACKING_ERROR),
        "rotational_error_clip": np.full(3, compute_rotational_error_clip(stiffness[1])),
        "friction": franky.FrictionCompensationParams(list(friction)),
    }


def _make_load_arguments(
    mass: float | None, centre: Sequence[float] | None
) -> tuple[float, list[float], list[float]] | None:
    """Return the arguments of `set_load`: the mass, its (3,) centre and its (9,) inertia."""
    if mass is None or centre is None:
        require(mass is None and centre is None, "Set both payload_mass and payload_centre, or neither.")
        return None
    require_range("payload_mass", mass, 0, 3)
    require(len(centre) == 3, f"payload_centre must be [x, y, z], got {len(centre)} values.")
    for coordinate in centre:
        require_range("Each coordinate of payload_centre", coordinate, -0.5, 0.5)
    return mass, list(centre), (0.4 * mass * PAYLOAD_RADIUS**2 * np.eye(3)).ravel().tolist()


def _set_real_time_priority(priority: int) -> None:
    """Set the calling thread's priority, if it is a real-time thread."""
    if os.sched_getscheduler(0) == os.SCHED_FIFO:
        os.sched_setparam(0, os.sched_param(priority))


def _get_pose(state: franky.RobotState) -> np.ndarray:
    return np.append(state.O_T_EE.translation, state.O_T_EE.quaternion)


def _format_error(error: Exception) -> str:
    return " ".join(str(error).split())[:200]
