"""Real-time chunking: decides when a policy's inference starts, and when its chunk takes over.

Inference normally runs asynchronously, conditioned on the actions that will have run when it finishes. If it needs
only a small fraction of a tick, the control loop waits for it instead, since one tick of delay costs millimetres.
"""

from collections import deque
from concurrent.futures import Future, wait
from dataclasses import dataclass

import numpy as np

from ..core.errors import require
from ..core.hardware import Fault
from ..core.policy import Policy
from ..core.specs import Observation
from ..perception.initial_state import check_initial_state
from .action_queue import ActionQueue
from .cell_controller import CellController, SensorSnapshot
from .faults import raise_errors_as_faults
from .inference_worker import InferenceWorker
from .latency_tracker import LatencyTracker

# Both count from the time at which a chunk was expected.
BRAKING_TIMEOUT_SECONDS = 0.1
INFERENCE_TIMEOUT_SECONDS = 0.6

STEERING_TIMING_CALL_COUNT = 2
MAX_BLEND_LENGTH = 3  # actions
INITIAL_ACTION = np.array([0, 0, 0, 0, 0, 0, -1], np.float32)  # At rest, with the gripper open.


@dataclass
class _PendingInference:
    """
    Attributes:
        start_tick: The tick of the chunk's first action.
        lookahead_ticks: The ticks after which the chunk is expected. It is 0 for synchronous inference.
        is_abandoned: Whether the arm has braked since, which invalidates the chunk.
    """

    start_tick: int
    lookahead_ticks: int
    future: Future[np.ndarray]
    is_abandoned: bool = False


class ChunkScheduler:
    """An `ActionSource` that runs a policy.

    Args:
        period: The control period in seconds.
        added_delay: Seconds to add to each inference, which emulates a slower computer.
        splice: Whether a chunk is conditioned on, and blended with, the actions that run during its inference.

    Attributes:
        seed: The seed of the policy's noise in the next episode.
        jumps: For each chunk, the change in translation at its first new action, in metres per step.
        pauses: The number of ticks at which the arm had to brake because no chunk was available.
        delays: For each chunk after an episode's first, its delay in ticks. 0 is the same tick.
        warnings: The initial-state checks that failed. Only a dry run starts with any.
    """

    def __init__(self, policy: Policy, period: float, added_delay: float = 0.0, splice: bool = True) -> None:
        self.seed: int | None = None
        self.pauses = 0
        self.jumps: list[float] = []
        self.delays: list[int] = []
        self.warnings: list[str] = []

        self._policy = policy
        self._chunking = policy.card.chunking
        self._period = period
        self._splice = splice
        self._latency_tracker = LatencyTracker(self._chunking, period)
        self._worker = InferenceWorker(policy, added_delay, self._latency_tracker.record_duration)
        self._queue = ActionQueue()

        self._pending: _PendingInference | None = None
        self._last_inference_tick = 0
        self._takeover_tick: int | None = None  # The tick of the current chunk's first new action.
        # The inputs of the next inference.
        self._new_observations: deque[Observation] = deque(maxlen=self._chunking.history)
        self._executed_actions: list[np.ndarray] = []
        # The latest command, before and after the safety filter.
        self._requested_actions = INITIAL_ACTION[None]
        self._accepted_actions = np.zeros((0, 7), np.float32)
        self._accepted_tick = 0

    @property
    def latency(self) -> float:
        """Seconds per inference, as measured before the episode."""
        return self._latency_tracker.latency

    def warm_up(self, observation: Observation) -> None:
        """Measure the policy's latency, and raise if it is too high. The scene may still be empty."""
        self._latency_tracker.set_latency(self._worker.measure_latency(observation))

    def start_episode(self, controller: CellController) -> None:
        if self._pending and not self._pending.future.done():
            raise Fault("The policy is still hung.")
        if not self.latency:
            self.warm_up(controller.read().observation)
        observation = controller.read().observation
        self._check_initial_state(observation, controller.dry_run)
        self._infer_first_chunk(observation)

        self._latency_tracker.reset_delays()
        self._pending = None
        self._last_inference_tick = 0
        self._takeover_tick = None
        self._new_observations.clear()
        self._executed_actions.clear()
        self._requested_actions = INITIAL_ACTION[None]
        self._accepted_actions = self._accepted_actions[:0]
        self._accepted_tick = 0

    def get_actions(self, tick: int, snapshot: SensorSnapshot) -> np.ndarray:
        if tick > 0:
            self._new_observations.append(snapshot.observation)
            # During skipped ticks, the arm continued with the actions that it had accepted.
            self._executed_actions.extend(self._accepted_actions[1 : tick - self._accepted_tick])
        self._update_queue(tick)

        previous_action = self._requested_actions[0]
        actions = self._queue.get_actions(tick)
        if not len(actions):
            self.pauses += 1
            actions = _make_hold_actions(previous_action, action_count=1)
        elif tick == self._takeover_tick:
            self.jumps.append(float(np.linalg.norm(actions[0, :3] - previous_action[:3])))
        self._requested_actions = actions
        return actions

    def record_accepted_actions(self, tick: int, actions: np.ndarray) -> None:
        self._accepted_actions = actions
        self._accepted_tick = tick
        lookahead_ticks = self._latency_tracker.lookahead_ticks
        interval_ticks = min(self._policy.execution_length, self._chunking.horizon - lookahead_ticks)
        if self._is_inference_due(tick, interval_ticks) and not self._latency_tracker.is_synchronous:
            self._start_inference(tick, lookahead_ticks, self._make_prefix(lookahead_ticks))
        self._executed_actions.append(actions[0])

    def _check_initial_state(self, observation: Observation, dry_run: bool) -> None:
        with raise_errors_as_faults():
            self.warnings = check_initial_state(self._policy.card, self._policy.preprocess(observation))
            require(dry_run or not self.warnings, f"This start is unlike the training data: {'; '.join(self.warnings)}")

    def _infer_first_chunk(self, observation: Observation) -> None:
        """Fill the queue. The latency of steering depends on the scene, so it is measured here."""
        call_count = STEERING_TIMING_CALL_COUNT if self._policy.constraints else 1
        for _ in range(call_count):
            self._policy.reset(self.seed)
            self._queue.set_chunk(self._worker.infer_chunk([observation]), start_tick=0)
        if self._policy.constraints:
            with raise_errors_as_faults():
                self._latency_tracker.set_latency(self._latency_tracker.get_min_duration(call_count))

    def _update_queue(self, tick: int) -> None:
        if self._pending and self._pending.future.done():
            self._receive_chunk(self._pending, tick)
        if self._is_inference_due(tick, self._policy.execution_length) and self._latency_tracker.is_synchronous:
            future = self._start_inference(tick, lookahead_ticks=0, prefix=None)
            wait([future], self._latency_tracker.wait_timeout)
        if self._pending is None:
            return
        if self._pending.future.done():
            self._receive_chunk(self._pending, tick)
        else:
            self._check_timeouts(self._pending, tick)

    def _is_inference_due(self, tick: int, interval_ticks: int) -> bool:
        return self._pending is None and tick >= self._last_inference_tick + interval_ticks

    def _make_prefix(self, length: int) -> np.ndarray | None:
        """Return the (length, 7) actions that will run during the inference, or None to infer without a prefix."""
        # A prefix of one action hardly smooths the transition, and weakens the policy's feedback. Constraints still
        # need it, to check the path that will be executed.
        if not self._splice or (length <= 1 and not self._policy.constraints):
            return None
        unfiltered_actions = self._requested_actions[len(self._accepted_actions) :]
        hold_actions = _make_hold_actions(self._requested_actions[-1], action_count=length)
        return np.vstack([self._accepted_actions, unfiltered_actions, hold_actions])[:length]

    def _start_inference(self, tick: int, lookahead_ticks: int, prefix: np.ndarray | None) -> Future[np.ndarray]:
        """Request a chunk that begins with this tick's action, which has not run yet."""
        future = self._worker.submit_inference(list(self._new_observations), prefix, np.array(self._executed_actions))
        self._pending = _PendingInference(tick, lookahead_ticks, future)
        self._last_inference_tick = tick
        self._new_observations.clear()
        self._executed_actions.clear()
        return future

    def _check_timeouts(self, pending: _PendingInference, tick: int) -> None:
        elapsed_ticks = tick - pending.start_tick
        overdue_seconds = (elapsed_ticks - pending.lookahead_ticks) * self._period
        if overdue_seconds > INFERENCE_TIMEOUT_SECONDS:
            raise Fault(f"The policy is hung: it has given no chunk for {elapsed_ticks * self._period:.2f} s.")
        if overdue_seconds >= BRAKING_TIMEOUT_SECONDS - 1e-9:
            pending.is_abandoned = True
            self._queue.clear()

    def _receive_chunk(self, pending: _PendingInference, tick: int) -> None:
        self._pending = None
        chunk = pending.future.result()
        elapsed_ticks = tick - pending.start_tick
        self._latency_tracker.record_delay(elapsed_ticks)
        if pending.lookahead_ticks == 0 and elapsed_ticks > 0:
            # Other actions have run in place of the chunk's first ones, so discard it and infer again immediately.
            self._latency_tracker.record_missed_wait()
            self._last_inference_tick -= self._chunking.horizon
            return
        if pending.is_abandoned:
            return

        delay_ticks = max(pending.lookahead_ticks, elapsed_ticks)
        self.delays.append(delay_ticks)
        self._takeover_tick = pending.start_tick + delay_ticks if self._splice else tick
        if self._splice and pending.lookahead_ticks > 1:
            # Consecutive chunks differ more when the lookahead is longer.
            blend_length = min(pending.lookahead_ticks - 1, MAX_BLEND_LENGTH)
            self._queue.blend_chunk(chunk, pending.start_tick, self._takeover_tick, blend_length)
        else:
            self._queue.set_chunk(chunk, pending.start_tick)


def _make_hold_actions(previous_action: np.ndarray, action_count: int) -> np.ndarray:
    """Return (action_count, 7) actions without motion that keep the gripper command of `previous_action`."""
    return np.tile(np.append(np.zeros(6), previous_action[6]), (action_count, 1))
