"""Conversion of exceptions to faults, which stop the arm until the operator acknowledges them."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..core.errors import ConstraintViolationError, TcfmError
from ..core.hardware import ConstraintFault, Fault


def convert_to_fault(error: BaseException) -> Fault:
    """Return `error` itself if it is a `Fault`, or else a `Fault` that describes it."""
    if isinstance(error, Fault):
        return error
    if isinstance(error, ConstraintViolationError):
        return ConstraintFault(str(error), error.constraint_name)
    if isinstance(error, ValueError):
        return Fault(str(error))
    error_type = type(error).__name__
    return Fault(f"{error_type}: {error}" if str(error) else error_type)


@contextmanager
def raise_errors_as_faults() -> Iterator[None]:
    """Raise any `TcfmError` as a `Fault`, so that the operator can correct its cause and resume."""
    try:
        yield
    except Fault:
        raise
    except TcfmError as error:
        raise convert_to_fault(error) from error
