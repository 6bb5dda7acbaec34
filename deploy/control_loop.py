"""The control loop for one episode, and its log."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from .cell_controller import CellController, SensorSnapshot

LATE_TICK_FRACTION = 0.5  # A tick is late if its command is accepted later than this fraction of a period.
TIME_TOLERANCE_SECONDS = 1e-6


class ActionSource(Protocol):
    """Decides the motion: a policy, a teleoperator or a recorded episode."""

    def start_episode(self, controller: CellController) -> None:
        """Prepare for an episode. The arm is at rest in its initial pose."""

    def get_actions(self, tick: int, snapshot: SensorSnapshot) -> np.ndarray | None:
        """Return (n, 7) actions from this tick on, within a small fraction of a period. `None` ends the episode."""

    def record_accepted_actions(self, tick: int, actions: np.ndarray) -> None:
        """Receive the first few of this tick's actions, as the safety filter passed them to the robot."""


@dataclass
class EpisodeLog:
    """An episode's frames and timing. It is filled at each tick, so it is complete however the episode ends.

    Attributes:
        frames: One frame per tick: the observation, the action, the joint angles and the timestamps.
        ticks: The number of ticks so far, including skipped ones.
        late_ticks: The number of ticks that were skipped, or whose command was late.
        repeated_frames: The number of times that a camera had no new frame for a tick.
        blocked_ticks: For each constraint, the number of ticks at which it made the safety filter change the action.
        on_frame: Called with each frame as it is added.
    """

    frames: list[dict[str, np.ndarray]] = field(default_factory=list)
    ticks: int = 0
    late_ticks: int = 0
    repeated_frames: int = 0
    blocked_ticks: Counter[str] = field(default_factory=Counter)
    on_frame: Callable[[dict[str, np.ndarray]], None] | None = None

    def add_frame(self, frame: dict[str, np.ndarray]) -> None:
        self.frames.append(frame)
        if self.on_frame:
            self.on_frame(frame)

    @property
    def rate_hz(self) -> float:
        times = sorted({float(frame["time"]) for frame in self.frames})
        return (len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else 0.0

    def stack_frames(self) -> dict[str, np.ndarray]:
        """Stack the frames into one (frame_count, ...) array per key."""
        return {key: np.stack([frame[key] for frame in self.frames]) for key in self.frames[0]}

    def __str__(self) -> str:
        rate_text = f"{len(self.frames)} frames at {self.rate_hz:.1f} Hz"
        return f"{rate_text}, {self.late_ticks} late, {self.repeated_frames} repeated"


def run_episode(
    controller: CellController,
    action_source: ActionSource,
    max_seconds: float,
    log: EpisodeLog,
    should_stop: Callable[[EpisodeLog], bool],
) -> None:
    """Run an episode at the cell's control rate, and append its frames to `log`.

    Args:
        should_stop: Called after each tick. It ends the episode by returning true.
    """
    period = controller.cell.period
    action_source.start_episode(controller)
    with controller.start_motion() as ticks:
        for tick, scheduled_time in ticks:
            if tick * period >= max_seconds:
                break
            snapshot = controller.read()
            actions = action_source.get_actions(tick, snapshot)
            if actions is None:
                break
            command = controller.send_actions(scheduled_time, actions)
            if command.blocked_by:
                log.blocked_ticks[command.blocked_by] += 1
            _log_skipped_ticks(log, command.skipped_steps)
            command_time = time.monotonic()
            action_source.record_accepted_actions(tick, command.actions)

            log.late_ticks += tick - log.ticks
            if command_time - scheduled_time > LATE_TICK_FRACTION * period:
                log.late_ticks += 1
            log.ticks = tick + 1
            _log_tick(log, snapshot, command.actions[0], command_time, start_time=scheduled_time - tick * period)
            if should_stop(log):
                break


def _log_skipped_ticks(log: EpisodeLog, skipped_steps: np.ndarray) -> None:
    """Repeat the previous observation with each (6,) executed step, so that the actions sum to the arm's path."""
    for step in skipped_steps:
        previous_frame = log.frames[-1]
        action = np.append(step, previous_frame["action"][6]).astype(np.float32)
        log.add_frame(previous_frame | {"action": action})


def _log_tick(
    log: EpisodeLog, snapshot: SensorSnapshot, action: np.ndarray, command_time: float, start_time: float
) -> None:
    capture_times = {f"{name}_time": frame_time for name, frame_time in snapshot.frame_times.items()}
    absolute_times = capture_times | {"time": snapshot.state.time, "command_time": command_time}
    times = {key: np.array(absolute_time - start_time) for key, absolute_time in absolute_times.items()}
    for key in capture_times:
        if log.frames and abs(times[key] - log.frames[-1][key]) < TIME_TOLERANCE_SECONDS:
            log.repeated_frames += 1
    log.add_frame(snapshot.observation | times | {"joints": snapshot.state.joints, "action": action})
