"""The only interface to a robot. It runs in its own process, so it can stop the arm whatever inference does."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from ..core.cell import Cell
from ..core.constraints import Constraints
from ..core.hardware import Fault, Robot, RobotState, get_device_diagnostics
from ..core.motion import TimedPath, compute_pose_delta, is_pose
from ..core.safety.filter import LOOK_AHEAD_SECONDS, SafetyFilter, warm_up_filter
from ..perception.arm import Arm
from .faults import convert_to_fault
from .plugins import build_plugin
from .unfiltered_motion import MotionReview, review_motion
from .watchdog import WATCHDOG_TIMEOUT_SECONDS, CommandWatchdog

POLL_INTERVAL_SECONDS = 0.01
COMMAND_LEAD_SECONDS = 0.02  # From a tick to the start of its path. The command has to reach the robot within it.
VELOCITY_WINDOW_SECONDS = 0.03
STATE_HISTORY_LENGTH = 200


@dataclass(frozen=True)
class FilteredCommand:
    """The command that the robot received.

    Attributes:
        actions: (n, 7) the actions within the safety filter's look-ahead, after filtering.
        skipped_steps: (m, 6) the pose deltas that the robot executed at the ticks for which no command arrived.
        blocked_by: The name of the constraint for which the filter changed the first action, if any.
    """

    actions: np.ndarray
    skipped_steps: np.ndarray
    blocked_by: str | None = None


class Supervisor:
    """Applies the safety filter and the watchdog to one robot.

    The first fault stops the arm and is latched: later calls raise the same `Fault` object until it is acknowledged.
    """

    def __init__(self, cell: Cell, constraints: Constraints | None = None) -> None:
        self._cell = cell
        self._constraints = constraints
        self._arm = Arm(cell.arm)
        warm_up_filter(cell, self._arm.collision_model)
        self._robot: Robot = build_plugin(cell.driver, **cell.settings)
        self._state_history: deque[RobotState] = deque(maxlen=STATE_HISTORY_LENGTH)
        self._safety_filter: SafetyFilter | None = None
        self._watchdog = CommandWatchdog()
        self._latched_fault: Fault | None = None
        self._last_scheduled_time = 0.0
        self._is_connected = True
        self._is_enabled = False
        self._is_moving = False
        self._is_acknowledged = False
        self._is_tool_frame_checked = False

    def run_periodic_work(self) -> float:
        """Poll the robot and the watchdog, and return the seconds until the next poll."""
        with suppress(Fault), self._latch_errors():
            if self._is_connected:
                self._read_state()
            if self._is_moving:
                self._watchdog.check_timeout(time.monotonic())
        return POLL_INTERVAL_SECONDS

    def close(self) -> None:
        """Stop the arm and disconnect, without parking."""
        self._stop_robot()
        self._latched_fault = None  # Its traceback may refer to the driver's connection.
        if self._is_connected:
            self._robot.close(False)

    def enable(self) -> None:
        """Take control of the robot, and clear a fault that has been acknowledged."""
        if self._is_acknowledged:
            self._latched_fault = None
            self._is_acknowledged = False
        with self._latch_errors():
            self.review_enable_motion().require_allowed()
            self._is_enabled = True
            self._robot.enable()
            state = self._read_state()
            if not self._is_tool_frame_checked:
                self._arm.check_tool_pose(state)
                self._is_tool_frame_checked = True
            self._safety_filter = SafetyFilter(self._cell, self._arm.collision_model, state, self._constraints)

    def get_diagnostics(self) -> dict[str, str]:
        return get_device_diagnostics(self._robot)

    def review_enable_motion(self) -> MotionReview:
        return review_motion(self._robot, "enable", self._constraints)

    def review_park_motion(self) -> MotionReview:
        return review_motion(self._robot, "park", self._constraints)

    def acknowledge(self) -> None:
        """Allow the next `enable` to clear the latched fault. This moves nothing."""
        self._is_acknowledged = True

    def get_states(self, query_times: list[float]) -> list[RobotState]:
        """Return the current state, followed by the recent state nearest to each of `query_times`."""
        with self._latch_errors():
            current_state = self._read_state()
        state_times = np.array([state.time for state in self._state_history])
        nearest_indices = [int(np.abs(state_times - query_time).argmin()) for query_time in query_times]
        return [current_state, *(self._state_history[index] for index in nearest_indices)]

    def send_actions(self, scheduled_time: float, actions: np.ndarray) -> FilteredCommand:
        """Filter actions, and send the resulting path to the robot.

        Args:
            scheduled_time: The time of the first action's tick, on `time.monotonic`'s clock.
            actions: (n, 7) base-frame pose deltas in metres and radians, each with a gripper command. If n is 0, the
                arm brakes to rest.
        """
        period = self._cell.period
        with self._latch_errors():
            safety_filter = self._safety_filter
            if safety_filter is None:
                raise Fault("The robot has not been enabled.")
            elapsed_ticks = max(1, round((scheduled_time - self._last_scheduled_time) / period))
            skipped_steps = self._get_skipped_steps(safety_filter, elapsed_ticks)
            safety_filter.advance(elapsed_ticks)

            look_ahead_ticks = max(1, int(LOOK_AHEAD_SECONDS / period + 1e-9))
            actions = actions[:look_ahead_ticks]
            state = self._read_state()
            safety_filter.plan(actions, state, self._measure_step(state))

            self._last_scheduled_time = scheduled_time
            self._is_moving = len(actions) > 0
            self._watchdog.record_command(time.monotonic())
            path_times = scheduled_time + COMMAND_LEAD_SECONDS + period * np.arange(len(safety_filter.poses))
            self._robot.follow(TimedPath(path_times, safety_filter.poses, safety_filter.closed))

        gripper_commands = actions[:, 6:].copy()
        gripper_commands[:1] = 1 if safety_filter.closed else -1
        filtered_actions = np.hstack([safety_filter.steps[1 : 1 + len(actions)], gripper_commands], dtype=np.float32)
        return FilteredCommand(filtered_actions, skipped_steps, safety_filter.blocked_by)

    def latch_fault(self, fault: Fault) -> None:
        """Stop the arm, and latch `fault` unless an earlier fault is latched."""
        if self._latched_fault is None:
            self._latched_fault = fault
        self._stop_robot()

    def park(self) -> None:
        """Move the robot to its resting posture, and disconnect."""
        with self._latch_errors():
            self.review_park_motion().require_allowed()
            self._safety_filter = None
            self._robot.close(True)
            self._is_enabled = False
            self._is_connected = False

    def _read_state(self) -> RobotState:
        state = self._robot.state()
        if not (is_pose(state.pose) and np.isfinite([*state.joints, state.opening]).all()):
            raise Fault(f"The robot reports a state that is not finite, or has no unit quaternion: {state.pose}.")
        state_age = time.monotonic() - state.time
        if self._is_moving and state_age > WATCHDOG_TIMEOUT_SECONDS:
            raise Fault(f"The connection to the robot is lost: its state is {1000 * state_age:.0f} ms old.")
        if not self._state_history or state.time > self._state_history[-1].time:
            self._state_history.append(state)
        return state

    def _get_skipped_steps(self, safety_filter: SafetyFilter, elapsed_ticks: int) -> np.ndarray:
        """Return the (m, 6) steps of the previous plan that ran since its first. They are zero past its end."""
        if not self._is_moving:
            return np.zeros((0, 6))
        skipped_steps = np.zeros((elapsed_ticks - 1, 6))
        planned_steps = safety_filter.steps[2 : elapsed_ticks + 1]
        skipped_steps[: len(planned_steps)] = planned_steps
        return skipped_steps

    def _measure_step(self, current_state: RobotState) -> np.ndarray:
        """Return the (6,) pose delta per control period at the arm's measured velocity."""
        for earlier_state in reversed(self._state_history):
            elapsed_seconds = current_state.time - earlier_state.time
            if elapsed_seconds >= VELOCITY_WINDOW_SECONDS:
                return compute_pose_delta(earlier_state.pose, current_state.pose) * self._cell.period / elapsed_seconds
        return np.zeros(6)

    def _stop_robot(self) -> None:
        if not self._is_enabled:
            return
        self._safety_filter = None
        self._is_enabled = False
        self._is_moving = False
        with suppress(Exception):  # Only the first fault is reported.
            self._robot.stop()

    @contextmanager
    def _latch_errors(self) -> Iterator[None]:
        """Raise the latched fault if there is one. Otherwise latch any exception of the block, and raise that."""
        if self._latched_fault is None:
            try:
                yield
                return
            except Exception as error:
                self.latch_fault(convert_to_fault(error))
        assert self._latched_fault is not None
        # Each poll raises the same object, whose traceback would otherwise grow without bound.
        raise self._latched_fault.with_traceback(None)
