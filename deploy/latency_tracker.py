"""Recent inference latencies, and the scheduling decisions that depend on them."""

import math
from collections import deque

import numpy as np

from ..core.errors import require
from ..core.policy_spec import Chunking

TICK_OVERHEAD_FRACTION = 0.2  # Fraction of a period that has passed when an inference starts.
MAX_WAIT_SECONDS = 0.01  # For synchronous inference. This leaves half of the supervisor's command lead.
SYNCHRONOUS_WAIT_FRACTION = 0.8  # Inference is synchronous if its median duration is below this fraction of the wait.
DURATION_HISTORY_LENGTH = 5
DELAY_HISTORY_LENGTH = 20


class LatencyTracker:
    """Decides whether inference is synchronous, and otherwise how many ticks ahead it has to start.

    Attributes:
        latency: Seconds per inference, as measured before an episode.
        wait_timeout: Seconds for which the control loop waits for a synchronous inference.
    """

    def __init__(self, chunking: Chunking, period: float) -> None:
        self.latency = 0.0
        self.wait_timeout = min(MAX_WAIT_SECONDS, TICK_OVERHEAD_FRACTION * period)
        self._period = period
        # Each chunk has to last until the next one arrives.
        self._max_lookahead_ticks = min(chunking.max_prefix, chunking.horizon // 2)
        self._durations: deque[float] = deque(maxlen=DURATION_HISTORY_LENGTH)
        self._delay_ticks: deque[int] = deque(maxlen=DELAY_HISTORY_LENGTH)

    @property
    def is_synchronous(self) -> bool:
        """Whether inference is fast enough for its chunk to run in the same tick."""
        return bool(np.median(list(self._durations)) < SYNCHRONOUS_WAIT_FRACTION * self.wait_timeout)

    @property
    def lookahead_ticks(self) -> int:
        """The longest recent delay, within the range that the policy's chunks allow."""
        return min(max([1, *self._delay_ticks]), self._max_lookahead_ticks)

    def set_latency(self, latency: float) -> None:
        """Store a measured latency in seconds, and raise if the policy's chunks are too short for it."""
        self.latency = latency
        max_latency = max(0, self._max_lookahead_ticks - TICK_OVERHEAD_FRACTION) * self._period
        require(
            latency <= max_latency,
            f"A plan takes {1000 * latency:.0f} ms, and this policy's chunks allow {1000 * max_latency:.0f} ms. "
            "Use a faster runtime or steering method, or train with a longer policy.chunking.horizon and max_prefix.",
        )

    def get_min_duration(self, call_count: int) -> float:
        """Return the shortest duration of the last `call_count` inferences, in seconds."""
        return min(list(self._durations)[-call_count:])

    def record_duration(self, seconds: float) -> None:
        self._durations.append(seconds)

    def record_missed_wait(self) -> None:
        """Count a synchronous inference that missed its tick against the synchronous mode."""
        self._durations.append(math.inf)

    def record_delay(self, delay_ticks: int) -> None:
        self._delay_ticks.append(delay_ticks)

    def reset_delays(self) -> None:
        """Replace the recorded delays with the one that `latency` predicts."""
        self._delay_ticks.clear()
        self._delay_ticks.append(math.ceil(self.latency / self._period + TICK_OVERHEAD_FRACTION))
