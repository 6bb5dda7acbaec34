import signal
from contextlib import closing
from itertools import count, islice
from queue import SimpleQueue

import pytest

from tcfm.core.utils.parallel import map_in_thread, open_worker_pool


def test_map_in_thread_preserves_order():
    assert list(map_in_thread(lambda item: -item, range(3))) == [0, -1, -2]


def test_map_in_thread_prefetches_exactly_one_item():
    started_items = SimpleQueue()
    items = count()
    with closing(map_in_thread(started_items.put, items)) as results:
        list(islice(results, 3))
        assert [started_items.get(timeout=10) for _ in range(4)] == [0, 1, 2, 3]
    assert next(items) == 4


def test_map_in_thread_raises_at_the_item_that_failed():
    results = map_in_thread(lambda item: 6 // item, [2, 0])
    assert next(results) == 3
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.parametrize(
    ("parent_handler", "expected_worker_handler"),
    [(signal.default_int_handler, signal.SIG_DFL), (signal.SIG_IGN, signal.SIG_IGN)],
)
def test_sigint_terminates_worker_unless_parent_ignores_it(parent_handler, expected_worker_handler):
    previous_handler = signal.signal(signal.SIGINT, parent_handler)
    try:
        with open_worker_pool(1) as pool:
            assert pool.submit(signal.getsignal, signal.SIGINT).result() == expected_worker_handler
    finally:
        signal.signal(signal.SIGINT, previous_handler)
