"""Progress of long loops. A workflow reports it here, and shows nothing unless its caller has set a display."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

type ProgressDisplay = Callable[[Iterable[Any], str, int, int], Iterator[Any]]
type StatusDisplay = Callable[[str], None]

_progress_display: ContextVar[ProgressDisplay | None] = ContextVar("progress_display", default=None)
_status_display: ContextVar[StatusDisplay | None] = ContextVar("status_display", default=None)


@contextmanager
def use_progress_display(display: ProgressDisplay | None) -> Iterator[None]:
    """Within the block, pass every tracked loop through `display(items, label, total, completed_count)`."""
    with _progress_display.set(display):
        yield


@contextmanager
def use_status_display(display: StatusDisplay | None) -> Iterator[None]:
    """Within the block, call `display(line)` at every control tick of a robot episode. It must not block."""
    with _status_display.set(display):
        yield


def track_progress[Item](items: Iterable[Item], label: str, total: int, completed_count: int = 0) -> Iterator[Item]:
    """Yield `items`, of which `total - completed_count` remain."""
    display = _progress_display.get()
    return display(items, label, total, completed_count) if display else iter(items)


def get_status_display() -> StatusDisplay | None:
    return _status_display.get()
