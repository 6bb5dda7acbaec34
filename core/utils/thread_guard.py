"""Detects two threads that use one policy for different episodes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import TcfmError

SHARED_POLICY_MESSAGE = (
    "Two threads are using one policy, which holds a single episode's history and noise. Give each thread its own "
    "`policy.clone()`."
)


class EpisodeThreadGuard:
    """One episode may pass from thread to thread. Calls that overlap, and episodes that interleave, are errors."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._episode_threads: set[int] = set()
        self._local = threading.local()

    @contextmanager
    def enter_call(self, starts_episode: bool = False) -> Iterator[None]:
        """Guard one call to the policy, and raise if another thread is using it."""
        if not self._lock.acquire(blocking=False):
            raise TcfmError(SHARED_POLICY_MESSAGE)
        try:
            if starts_episode:
                self._episode_threads = set()
                self._local.episode_threads = self._episode_threads
            # An episode that only its starting thread has used was not handed over, so another thread has replaced it.
            own_episode_threads = getattr(self._local, "episode_threads", self._episode_threads)
            if own_episode_threads is not self._episode_threads and len(own_episode_threads) == 1:
                raise TcfmError(SHARED_POLICY_MESSAGE)
            self._episode_threads.add(threading.get_ident())
            yield
        finally:
            self._lock.release()

    def wait_for_call(self) -> threading.RLock:
        """Return a context that excludes calls, after waiting for any that is under way."""
        return self._lock
