"""Connects a cell's robot and cameras, and runs the control clock."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from ..core.cell import Cell
from ..core.constraints import Constraints
from ..core.errors import TcfmError
from ..core.hardware import Fault, RobotState, get_device_diagnostics
from ..core.motion import clip_delta_norms, compute_delta_norms, compute_pose_delta
from ..core.safety.filter import check_tool_pose
from ..perception.arm import Arm
from ..perception.calibration.camera_offset import CameraOffset, measure_camera_offset
from ..perception.observation import make_state_vector, make_view_observation
from .camera_stream import CameraStream
from .faults import convert_to_fault
from .plugins import build_plugin
from .subprocess_rpc import SubprocessProxy, make_picklable
from .supervisor import FilteredCommand, Supervisor
from .unfiltered_motion import MotionReview

if TYPE_CHECKING:
    from .simulators.simulation import Simulation

# Point-to-point motion. Tolerances are (metres, radians).
POSE_TOLERANCE = (0.008, 0.05)
WAYPOINT_TOLERANCE = (0.05, np.pi)
POSE_GAIN = 0.3  # Fraction of the remaining error per control step.
POSE_SPEED_FRACTION = 0.7  # Of the cell's speed limits.
# Homing rises first if the tool is further than both of these below and beside the home pose, in metres.
HOMING_HEIGHT_THRESHOLD = 0.05
HOMING_LATERAL_THRESHOLD = 0.02

MIN_GRIPPER_OPEN_SECONDS = 1.0
GRIPPER_OPEN_TIMEOUT_SECONDS = 6.0
CAMERA_RECOVERY_TIMEOUT_SECONDS = 1.0
CAMERA_POLL_INTERVAL_SECONDS = 0.005

NO_ACTIONS = np.zeros((0, 7))
OPEN_GRIPPER_ACTIONS = np.array([[0, 0, 0, 0, 0, 0, -1.0]])


@dataclass(frozen=True)
class SensorSnapshot:
    """The sensors' readings at one tick.

    Attributes:
        observation: The same readings in the format that a policy takes.
        frame_times: Each camera's capture time, on `time.monotonic`'s clock.
    """

    state: RobotState
    observation: dict[str, np.ndarray]
    frame_times: dict[str, float]


class CellController:
    """A context manager for a cell's devices. However its block ends, the arm stops and keeps its grip.

    Args:
        task: The tabletop task whose objects a simulated cell contains.
        dry_run: Read the robot, and never command it.
        constraints: They apply to every motion, including homing.

    Attributes:
        simulation: The protocol simulator, if the cell has one.
        enabled: Whether this controller has control of the robot.
    """

    _supervisor: SubprocessProxy[Supervisor]  # Started by `__enter__`.

    def __init__(
        self, cell: Cell, task: str | None = None, dry_run: bool = False, constraints: Constraints | None = None
    ) -> None:
        self.cell = replace(cell, limits=cell.limits.restrict_to(constraints))
        self.dry_run = dry_run
        self.arm = Arm(cell.arm)
        self.simulation: Simulation | None = None
        self.enabled = False
        self._task = task
        self._constraints = constraints
        self._camera_streams: dict[str, CameraStream] = {}
        self._exit_stack = ExitStack()
        self._is_close_commanded = False
        self._next_command_time = 0.0  # The scheduled time of the first tick that has had no command.
        try:
            check_tool_pose(cell, self.arm.collision_model, np.array(cell.home), constraints)
        except TcfmError as error:
            raise TcfmError(f"home cannot be reached. {error}") from error

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self.cell.simulator:
                from .simulators.simulation import Simulation  # A real cell does not need MuJoCo.

                self.simulation = Simulation(self.cell, self._task)
                stack.callback(self.simulation.close)
                self.cell = self.simulation.cell
            for name, setup in self.cell.cameras.items():
                stream = CameraStream(name, setup, build_plugin(setup.driver, self.cell, setup, **setup.settings))
                stack.callback(stream.close)
                stream.wait_for_first_frame()
                self._camera_streams[name] = stream
            make_supervisor = partial(Supervisor, replace(self.cell, cameras={}), self._constraints)
            self._supervisor = SubprocessProxy("supervisor", make_supervisor)
            stack.callback(self._supervisor.close)
            self.read(fresh=False)  # The first call compiles the self-filter.
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def read(self, fresh: bool = True) -> SensorSnapshot:
        """Read every sensor. With `fresh`, a frame that is older than its camera's `max_age` raises `Fault`."""
        frames = {name: stream.get_latest_frame(fresh) for name, stream in self._camera_streams.items()}
        frame_times = {name: frame.time for name, frame in frames.items()}
        current_state, *capture_states = self._supervisor.call(Supervisor.get_states, list(frame_times.values()))
        observation = {"state": make_state_vector(current_state)}
        for (name, frame), capture_state in zip(frames.items(), capture_states, strict=True):
            observation |= make_view_observation(self.cell, self.arm, name, frame, capture_state)
        return SensorSnapshot(current_state, observation, frame_times)

    def get_state(self) -> RobotState:
        return self._supervisor.call(Supervisor.get_states, [])[0]

    def get_frame_times(self, check_age: bool = True) -> dict[str, float]:
        return {name: stream.get_latest_frame(check_age).time for name, stream in self._camera_streams.items()}

    def get_diagnostics(self) -> dict[str, dict[str, str]]:
        """Return what the robot's and the cameras' drivers report about their devices."""
        diagnostics = {"robot": self._supervisor.call_blocking(Supervisor.get_diagnostics)}
        for name, stream in self._camera_streams.items():
            diagnostics[f"camera {name}"] = get_device_diagnostics(stream.camera)
        return diagnostics

    def measure_camera_offsets(self) -> dict[str, CameraOffset]:
        """Register the arm's model against each calibrated fixed camera that sees it. The arm must be at rest."""
        snapshot = self.read()
        offsets = {
            view.name: measure_camera_offset(view, snapshot.observation, self.arm, snapshot.state)
            for view in self.cell.observation_spec.views
            if self.cell.cameras[view.name].needs_offset_check
        }
        # The registration, and its compilation on first use, can delay the cameras' threads.
        self._wait_for_new_frames()
        return {name: offset for name, offset in offsets.items() if offset}

    def check_cameras(self) -> dict[str, CameraOffset]:
        """Return the fixed cameras' offsets from their calibrations, or raise `Fault` if one exceeds `max_offset`."""
        offsets = self.measure_camera_offsets()
        for name, offset in offsets.items():
            if offset.exceeds(self.cell.cameras[name].max_offset):
                raise Fault(
                    f"Camera '{name}' has moved, or its calibration is wrong: {offset}. Put it back, or run "
                    "`tcfm calibrate` again."
                )
        return offsets

    def review_enable_motion(self) -> MotionReview:
        """Describe the unfiltered motion that `enable` would start now."""
        return self._supervisor.call_blocking(Supervisor.review_enable_motion)

    def review_park_motion(self) -> MotionReview:
        """Describe the unfiltered motion that `park` would start now."""
        return self._supervisor.call_blocking(Supervisor.review_park_motion)

    def enable(self) -> None:
        """Take control of the robot. Spot stands up and raises its arm."""
        if not self.enabled and not self.dry_run:
            self._supervisor.call_blocking(Supervisor.enable)
            self.enabled = True

    def acknowledge(self) -> None:
        """Clear a fault, which only the operator may request. Nothing moves until the next `enable`."""
        self._supervisor.call(Supervisor.acknowledge)
        self.enabled = False

    def park(self) -> None:
        """Move to the resting posture, after the operator has confirmed. Spot stows its arm, sits and powers off."""
        if self.enabled:
            self._supervisor.call_blocking(Supervisor.park)

    def send_actions(self, scheduled_time: float, actions: np.ndarray) -> FilteredCommand:
        """Send (n, 7) actions, the first of which is for the tick at `scheduled_time`, through the safety filter."""
        self._next_command_time = scheduled_time + self.cell.period
        if self.dry_run:
            return FilteredCommand(actions.astype(np.float32), np.zeros((0, 6)))
        command = self._supervisor.call(Supervisor.send_actions, scheduled_time, actions)
        if len(command.actions):
            self._is_close_commanded = command.actions[0, 6] > 0
        return command

    @contextmanager
    def start_motion(self) -> Iterator[Iterator[tuple[int, float]]]:
        """Yield an iterator of each tick's index and scheduled time. It skips ticks whose period has passed.

        When the block ends, the arm brakes to rest. An exception stops the arm, and is latched as a fault.
        """
        self.enable()
        try:
            yield self._generate_ticks()
            self.send_actions(self._next_command_time, NO_ACTIONS)
        except BaseException as error:
            with suppress(Fault):
                self._supervisor.call(Supervisor.latch_fault, make_picklable(convert_to_fault(error)))
            raise

    def home(self) -> None:
        """Open the gripper, rise to the home pose's height, and move to the home pose in a straight line."""
        if self.dry_run:
            return
        self.enable()
        self.open_gripper()
        home_pose = np.array(self.cell.home)
        pose = self.get_state().pose
        is_below_home = pose[2] < home_pose[2] - HOMING_HEIGHT_THRESHOLD
        is_beside_home = np.linalg.norm(pose[:2] - home_pose[:2]) > HOMING_LATERAL_THRESHOLD
        if is_below_home and is_beside_home:
            self.move_to_pose(np.array([*pose[:2], home_pose[2], *pose[3:]]), WAYPOINT_TOLERANCE)
        self.move_to_pose(home_pose)

    def open_gripper(self) -> None:
        """Open the gripper, and wait until its measured opening confirms that."""
        max_opening = self.arm.geometry.max_opening
        # A gripper also measures as open while it holds a wide object, or before it has executed a command to close.
        is_open = self.get_state().opening > 0.99 * max_opening and not self._is_close_commanded
        min_seconds = 0 if is_open else MIN_GRIPPER_OPEN_SECONDS
        with self.start_motion() as ticks:
            for tick, scheduled_time in ticks:
                self.send_actions(scheduled_time, OPEN_GRIPPER_ACTIONS)
                elapsed_seconds = tick * self.cell.period
                opening = self.get_state().opening
                if opening > 0.9 * max_opening and elapsed_seconds >= min_seconds:
                    break
                if elapsed_seconds > GRIPPER_OPEN_TIMEOUT_SECONDS:
                    raise Fault(
                        f"The gripper does not open: its opening is {opening:.3f} m after "
                        f"{GRIPPER_OPEN_TIMEOUT_SECONDS:g} s, expected {max_opening:.3f} m."
                    )

    def move_to_pose(self, goal_pose: np.ndarray, tolerance: tuple[float, float] = POSE_TOLERANCE) -> None:
        """Move to a (7,) base-frame pose with the gripper open. `tolerance` is in metres and radians."""
        period = self.cell.period
        speeds = POSE_SPEED_FRACTION * np.array([self.cell.limits.speed, self.cell.limits.turn_speed])
        blocked_by = None
        with self.start_motion() as ticks:
            initial_error = compute_pose_delta(self.get_state().pose, goal_pose)
            nominal_seconds = (compute_delta_norms(initial_error) / speeds).max()
            timeout = 5 + 3 * nominal_seconds
            for tick, scheduled_time in ticks:
                pose_error = compute_pose_delta(self.get_state().pose, goal_pose)
                if (compute_delta_norms(pose_error) < tolerance).all():
                    break
                if tick * period > timeout:
                    reason = f"{blocked_by} is in the way." if blocked_by else "Remove whatever blocks it."
                    position = goal_pose[:3].round(3).tolist()
                    raise Fault(f"The arm did not reach {position} within {timeout:.0f} s. {reason}")
                action = np.append(clip_delta_norms(POSE_GAIN * pose_error, speeds * period), -1)
                blocked_by = self.send_actions(scheduled_time, np.tile(action, (2, 1))).blocked_by

    def _wait_for_new_frames(self) -> None:
        start_time = time.monotonic()
        while time.monotonic() - start_time < CAMERA_RECOVERY_TIMEOUT_SECONDS:
            if all(frame_time >= start_time for frame_time in self.get_frame_times(check_age=False).values()):
                return
            time.sleep(CAMERA_POLL_INTERVAL_SECONDS)

    def _generate_ticks(self) -> Iterator[tuple[int, float]]:
        period = self.cell.period
        start_time = time.monotonic()
        tick = 0
        while True:
            self._next_command_time = start_time + tick * period
            time.sleep(max(0, self._next_command_time - time.monotonic()))
            yield tick, self._next_command_time
            tick = max(tick + 1, int((time.monotonic() - start_time) / period))
