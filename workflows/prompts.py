"""The interface through which a robot workflow talks to its operator, and its terminal implementation."""

import re
import select
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from ..core.errors import TcfmError


class OperatorPrompt(Protocol):
    """Asks and informs the person at a real robot."""

    def choose_answer(self, question: str, answers: Sequence[str], allow_default: bool) -> str:
        """Block until the operator chooses one of `answers`, and return it.

        The robot may move as soon as this returns, so input from before the question must not count. The first answer
        is the default if `allow_default` is true. Raise `TcfmError` if no answer can be obtained.
        """

    def show_message(self, message: str) -> None:
        """Show a message that needs no answer."""

    def announce_episode(self, max_seconds: float) -> None:
        """Tell the operator that a policy is about to run, and how to stop it early."""

    def is_stop_requested(self) -> bool:
        """Return whether the operator wants to end the episode. It is called every tick, and must not block."""


class TerminalPrompt:
    """Reads standard input, and writes to standard output. Any prefix of an answer selects it."""

    def choose_answer(self, question: str, answers: Sequence[str], allow_default: bool) -> str:
        if sys.stdin.isatty():
            import termios

            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # An Enter pressed earlier is not a confirmation.
        while True:
            try:
                reply = input(f"{strip_control_characters(question)} [{'/'.join(answers)}] ").strip().lower()
            except EOFError as error:
                raise TcfmError("A real robot moves only on the operator's word, and the input has ended.") from error
            matching_answers = [answer for answer in answers if answer.startswith(reply)]
            if matching_answers and (reply or allow_default):
                return matching_answers[0]

    def show_message(self, message: str) -> None:
        print(strip_control_characters(message))

    def announce_episode(self, max_seconds: float) -> None:
        stop_hint = "Enter ends it sooner" if sys.stdin.isatty() else "Without a terminal, only Ctrl-C ends it sooner"
        self.show_message(f"The episode lasts {max_seconds:g} s. {stop_hint}.")

    def is_stop_requested(self) -> bool:
        """Return whether Enter was pressed. The line stays in the input buffer until `choose_answer` discards it."""
        if not sys.stdin.isatty():
            return False
        readable_files, _, _ = select.select([sys.stdin], [], [], 0)
        return bool(readable_files)


_operator_prompt: ContextVar[OperatorPrompt | None] = ContextVar("operator_prompt", default=None)


@contextmanager
def use_operator_prompt(prompt: OperatorPrompt) -> Iterator[None]:
    """Within the block, robot workflows use `prompt` instead of the terminal."""
    with _operator_prompt.set(prompt):
        yield


def get_operator_prompt() -> OperatorPrompt:
    return _operator_prompt.get() or TerminalPrompt()


def strip_control_characters(message: object) -> str:
    """Replace control characters other than newline, so that text from a file cannot send terminal escape codes."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", str(message))
