"""Worker processes, background threads, and the process-level settings that they share."""

import atexit
import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

from ..errors import TcfmError

GC_ALLOCATION_THRESHOLD = 20_000

_worker_function: Callable[[Any], Any]  # set in each worker process of `map_in_workers`


def get_core_count() -> int:
    """Return the number of logical CPUs that this process may use."""
    return os.process_cpu_count() or 1


def measure_peak_megabytes(children: bool = False) -> float:
    """Return the peak resident memory of this process, or with `children`, of its largest finished child."""
    import resource  # unavailable on Windows

    usage = resource.getrusage(resource.RUSAGE_CHILDREN if children else resource.RUSAGE_SELF)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return round(usage.ru_maxrss * bytes_per_unit / 1e6)


def reduce_garbage_collection() -> None:
    """Run the cycle collector less often. Call it only in a process that tcfm started.

    Scanning the objects of torch and numba for cycles otherwise takes a third of a short command's time.
    """
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    atexit.register(_skip_final_collection)


@contextmanager
def open_worker_pool(
    worker_count: int, initializer: Callable[[], object] | None = None
) -> Iterator[ProcessPoolExecutor]:
    """Yield a pool whose processes each call `initializer` once, and exit with their parent even if it is killed."""
    # Forking would copy the state of torch's and zarr's threads, including any locks that they hold.
    pool = _WorkerPool(
        max_workers=worker_count,
        mp_context=multiprocessing.get_context("spawn"),
        initializer=_initialize_worker,
        initargs=(initializer,),
    )
    try:
        yield pool
    except BrokenExecutor as error:
        raise TcfmError("A worker process died, perhaps for lack of memory. Try fewer workers.") from error
    except KeyboardInterrupt:  # SIGTERM is delivered only to the parent
        pool.terminate_workers()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def map_in_workers[Item, Result](
    make_function: Callable[[], Callable[[Item], Result]], items: Iterable[Item], worker_count: int, buffer_size: int
) -> Generator[Result]:
    """Yield the result for each item in order, computed in worker processes.

    Args:
        make_function: Called once in each process, to build the function that is applied to the items.
        buffer_size: The maximum number of items that are submitted but not yet yielded.
    """
    with open_worker_pool(worker_count, partial(_set_worker_function, make_function)) as pool:
        yield from pool.map(_call_worker_function, items, buffersize=buffer_size)


def map_in_thread[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result]:
    """Yield `function(item)` for each item in order, while a background thread prefetches the next result."""
    with ThreadPoolExecutor(max_workers=1) as executor:
        yield from executor.map(function, items, buffersize=1)


class _WorkerPool(ProcessPoolExecutor):
    def submit(self, *args: Any, **kwargs: Any) -> Future:
        """Submit with SIGINT blocked. A new worker inherits the mask, so Ctrl-C cannot interrupt its imports."""
        _set_sigint_blocked(True)
        try:
            return super().submit(*args, **kwargs)
        finally:
            _set_sigint_blocked(False)


def _set_sigint_blocked(is_blocked: bool) -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK if is_blocked else signal.SIG_UNBLOCK, [signal.SIGINT])


def _initialize_worker(initializer: Callable[[], object] | None) -> None:
    # SIGINT terminates a worker without a traceback, unless it is ignored, as in a shell script's background job.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    _set_sigint_blocked(False)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    reduce_garbage_collection()
    logging.disable(logging.WARNING)  # the parent loads the same inputs, and has already logged their warnings
    if initializer:
        initializer()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _set_worker_function(make_function: Callable[[], Callable[[Any], Any]]) -> None:
    global _worker_function
    _worker_function = make_function()


def _call_worker_function(item: Any) -> Any:
    return _worker_function(item)


def _skip_final_collection() -> None:
    # Triton, which training under torchrun loads, would report frozen objects as leaks.
    if "triton" not in sys.modules:
        gc.freeze()
