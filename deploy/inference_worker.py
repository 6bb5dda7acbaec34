"""Runs a policy's inference, in the calling thread or in the background, and times it."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from ..core.policy import Policy
from ..core.specs import Observation
from .faults import raise_errors_as_faults

WARM_UP_CALL_COUNT = 5


class InferenceWorker:
    """
    Args:
        added_delay: Seconds to add to each inference, which emulates a slower computer.
        on_duration: Receives the duration of each inference in seconds, from the thread that ran it.
    """

    def __init__(self, policy: Policy, added_delay: float, on_duration: Callable[[float], None]) -> None:
        self._policy = policy
        self._added_delay = added_delay
        self._on_duration = on_duration

    def measure_latency(self, observation: Observation) -> float:
        """Warm the policy up, and return the median seconds for its preprocessing and network, without steering."""
        self._policy.preprocess(observation, first=False)
        self._policy.warm_up()
        durations = []
        for _ in range(WARM_UP_CALL_COUNT):
            start_time = time.perf_counter()
            for _ in range(self._policy.card.chunking.history):
                self._policy.preprocess(observation, first=False)
            self._policy.warm_up()
            durations.append(time.perf_counter() - start_time)
        return float(np.median(durations)) + self._added_delay

    def infer_chunk(
        self, observations: list[Observation], prefix: np.ndarray | None = None, executed: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the (horizon, 7) action chunk that starts at the last observation.

        Args:
            observations: Those that the policy has not received yet, oldest first.
            prefix: (n, 7) committed actions, with which the chunk starts.
            executed: (m, 7) the actions that have run since the previous inference.
        """
        start_time = time.perf_counter()
        time.sleep(self._added_delay)
        try:
            with raise_errors_as_faults():
                for observation in observations[:-1]:
                    self._policy.append_observation(observation)
                return self._policy.plan(observations[-1], prefix, executed)
        finally:
            self._on_duration(time.perf_counter() - start_time)

    def submit_inference(
        self, observations: list[Observation], prefix: np.ndarray | None, executed: np.ndarray
    ) -> Future[np.ndarray]:
        """Start `infer_chunk` in the background."""
        future: Future[np.ndarray] = Future()

        def run_inference() -> None:
            try:
                future.set_result(self.infer_chunk(observations, prefix, executed))
            except Exception as error:
                future.set_exception(error)

        # An executor joins its threads at exit, so a policy that never returns would keep the program running.
        threading.Thread(target=run_inference, daemon=True).start()
        return future
