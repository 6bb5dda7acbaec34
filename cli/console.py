"""Terminal output: log messages, progress bars and the status line of a robot episode."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from ..workflows.progress import use_progress_display, use_status_display
from ..workflows.prompts import strip_control_characters

LEVEL_PREFIXES = {logging.WARNING: "Warning: ", logging.ERROR: "Error: "}
PROGRESS_LINE_COUNT = 10  # Lines that replace a progress bar when standard error is not a terminal.
ERASE_TO_END_OF_LINE = "\x1b[K"


def print_message(message: object) -> None:
    """Print a message, which may contain text from a file, to standard output."""
    print(strip_control_characters(message), flush=True)


def print_error(message: object) -> None:
    print(f"Error: {strip_control_characters(message)}", file=sys.stderr)


class _PrintHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(LEVEL_PREFIXES.get(record.levelno, "") + record.getMessage())


@contextmanager
def use_terminal_output() -> Iterator[None]:
    """Within the block, print the package's log messages to standard output, and progress to standard error."""
    logger = logging.getLogger(__name__.partition(".")[0])
    previous_handlers = logger.handlers
    previous_level = logger.level
    logger.handlers = [_PrintHandler()]
    logger.setLevel(logging.INFO)
    try:
        with use_progress_display(show_progress), use_status_display(show_status if sys.stderr.isatty() else None):
            yield
    finally:
        logger.handlers = previous_handlers
        logger.setLevel(previous_level)


def show_status(line: str) -> None:
    """Overwrite the terminal's current line. A closed terminal must not raise inside the control loop."""
    with suppress(OSError):
        print(line + ERASE_TO_END_OF_LINE, end="\r", file=sys.stderr)


def show_progress[Item](items: Iterable[Item], label: str, total: int, completed_count: int = 0) -> Iterator[Item]:
    """Yield `items` under a progress bar. In a log file, a line for each tenth of `total` replaces the bar."""
    console = Console(stderr=True)
    columns = (
        "{task.description:<10}",
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        "elapsed",
        TimeRemainingColumn(),
        "left",
    )
    with Progress(*columns, console=console, refresh_per_second=4, disable=not console.is_terminal) as progress:
        task_id = progress.add_task(label, total=total, completed=completed_count)
        for item_count, item in enumerate(items, start=completed_count + 1):
            progress.advance(task_id)
            if progress.disable and _is_line_due(item_count, total):
                seconds_per_item = (progress.tasks[0].elapsed or 0) / (item_count - completed_count)
                remaining_seconds = (total - item_count) * seconds_per_item
                console.print(f"{label} {item_count}/{total}, {remaining_seconds:.0f} s left", highlight=False)
            yield item


def _is_line_due(item_count: int, total: int) -> bool:
    return PROGRESS_LINE_COUNT * item_count // total > PROGRESS_LINE_COUNT * (item_count - 1) // total
