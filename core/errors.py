"""Errors that the user can fix, and argument validation that raises them."""

import difflib
from collections.abc import Collection


class TcfmError(ValueError):
    """Invalid input. Commands print the message without a traceback, and exit with status 2."""


class StaleExportError(TcfmError):
    """A run's export was made from weights that differ from its checkpoint's."""


class ConstraintViolationError(TcfmError):
    """A position violates the constraint named `constraint_name`."""

    def __init__(self, message: str, constraint_name: str) -> None:
        super().__init__(message)
        self.constraint_name = constraint_name

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        # The default passes only `args` to the constructor, and this error crosses process pipes.
        return type(self), (str(self), self.constraint_name)


def require(condition: object, message: str) -> None:
    """Raise `TcfmError(message)` if `condition` is false."""
    if not condition:
        raise TcfmError(message)


def require_choice(parameter_name: str, value: str, choices: Collection[str]) -> None:
    """Raise if `value` is not in `choices`. The message suggests the closest match and lists all choices."""
    if value in choices:
        return
    close_matches = difflib.get_close_matches(value, list(choices), n=1)
    hint = f" Did you mean '{close_matches[0]}'?" if close_matches else ""
    raise TcfmError(f"Unknown {parameter_name} '{value}'.{hint} Choices: {', '.join(sorted(choices))}.")


def require_range(name: str, value: float, low: float, high: float) -> None:
    """Raise unless `low <= value <= high`, which also rejects NaN."""
    require(low <= value <= high, f"{name} must be from {low:,} to {high:,}, not {value:,}.")
