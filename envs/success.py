"""The rules for ending a successful demonstration, and for discarding failed ones."""

from collections.abc import Iterable, Iterator

from ..core.errors import require

STEPS_AFTER_SUCCESS = 12
MAX_CONSECUTIVE_FAILURES = 30


class SuccessTracker:
    """Ends a demonstration `STEPS_AFTER_SUCCESS` steps after its first successful step.

    Attributes:
        has_succeeded: Whether any step so far was successful.
    """

    def __init__(self) -> None:
        self.has_succeeded = False
        self._steps_after_success = 0

    @property
    def is_complete(self) -> bool:
        return self._steps_after_success >= STEPS_AFTER_SUCCESS

    def record_step(self, success: bool) -> None:
        """Count one step. `success` is whether the task is solved after it."""
        if self.has_succeeded:
            self._steps_after_success += 1
        elif success:
            self.has_succeeded = True


def filter_successes[Episode](
    attempts: Iterable[Episode | None], task: str, first_seed: int
) -> Iterator[tuple[int, Episode]]:
    """Yield (seed, episode) for each successful attempt.

    Args:
        attempts: One episode, or None for a failure, for each consecutive seed from `first_seed`.
        task: The name for the error that `MAX_CONSECUTIVE_FAILURES` failures raise.
    """
    failure_count = 0
    for seed, episode in enumerate(attempts, first_seed):
        if episode is not None:
            failure_count = 0
            yield seed, episode
            continue
        failure_count += 1
        require(
            failure_count < MAX_CONSECUTIVE_FAILURES,
            f"The demonstration of {task} failed {failure_count} times in a row, up to seed {seed}. "
            "Choose another task, robot or operator.",
        )
