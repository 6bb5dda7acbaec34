"""Typed calls to an object that runs in a child process."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, Concatenate, Protocol

from ..core.errors import TcfmError
from ..core.hardware import Fault

CALL_TIMEOUT_SECONDS = 1.0
BLOCKING_CALL_TIMEOUT_SECONDS = 120.0
EXIT_TIMEOUT_SECONDS = 15.0
CANCEL_SIGNAL = signal.SIGUSR1
STARTUP_CALL_ID = 0


class SubprocessService(Protocol):
    """The object in the child process."""

    def run_periodic_work(self) -> float:
        """Do the work that is scheduled between calls, and return the seconds until it has to run again."""

    def close(self) -> None:
        """Release all resources. The parent has closed the pipe, or has died."""


@dataclass(frozen=True)
class _Call:
    call_id: int
    method_name: str
    args: tuple[object, ...]
    kwargs: dict[str, object]
    is_cancellable: bool


class SubprocessProxy[Service: SubprocessService]:
    """Starts a service in a child process. A call names an unbound method: `proxy.call(Supervisor.acknowledge)`.

    Args:
        service_name: Names the process in error messages.
        make_service: A picklable factory, which runs in the child.
    """

    def __init__(self, service_name: str, make_service: Callable[[], Service]) -> None:
        context = multiprocessing.get_context("spawn")
        self._service_name = service_name
        self._call_id = STARTUP_CALL_ID
        self._connection, child_connection = context.Pipe()
        self._process = context.Process(target=_run_service, args=(child_connection, make_service), name=service_name)
        self._process.start()
        child_connection.close()
        try:
            self._receive_result(BLOCKING_CALL_TIMEOUT_SECONDS)
        except BaseException:
            self.close()
            raise

    def call[**Parameters, Result](
        self,
        method: Callable[Concatenate[Service, Parameters], Result],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        """Call a method that returns immediately, and return its result or raise its exception."""
        self._send_call(method.__name__, args, kwargs, is_cancellable=False)
        return self._receive_result(CALL_TIMEOUT_SECONDS)

    def call_blocking[Result](self, method: Callable[[Service], Result]) -> Result:
        """Call a method that may block. If this process is interrupted or dies, a `Fault` is raised in the method."""
        try:
            self._send_call(method.__name__, (), {}, is_cancellable=True)
            return self._receive_result(BLOCKING_CALL_TIMEOUT_SECONDS)
        except BaseException:
            if self._process.is_alive() and self._process.pid:
                os.kill(self._process.pid, CANCEL_SIGNAL)
            raise

    def close(self) -> None:
        self._connection.close()
        self._process.join(EXIT_TIMEOUT_SECONDS)
        self._process.kill()

    def _send_call(
        self, method_name: str, args: tuple[object, ...], kwargs: dict[str, object], is_cancellable: bool
    ) -> None:
        self._call_id += 1
        with suppress(OSError):  # `_receive_result` reports a dead process.
            self._connection.send(_Call(self._call_id, method_name, args, kwargs, is_cancellable))

    def _receive_result(self, timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        try:
            while self._connection.poll(max(0, deadline - time.monotonic())):
                call_id, result = self._connection.recv()
                if call_id == self._call_id:  # Any other result belongs to a call that was interrupted.
                    break
            else:
                raise Fault(f"The {self._service_name} did not answer within {timeout:g} s.")
        except (EOFError, OSError) as error:
            raise Fault(f"The {self._service_name}'s process has died.") from error
        if isinstance(result, BaseException):
            raise result
        return result


def make_picklable[Error: Exception](error: Error) -> Error | Fault:
    """Return `error`, or a `Fault` with its message if its class or attributes cannot cross a pipe."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return Fault(str(error))
    return error


def _run_service(connection: Connection, make_service: Callable[[], SubprocessService]) -> None:
    # Ctrl-C and Ctrl-Z must reach only the parent, which shuts down in order. If it dies, the pipe closes.
    os.setsid()
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, CANCEL_SIGNAL):
        signal.signal(signal_number, signal.SIG_IGN)
    threading.Thread(target=_cancel_when_orphaned, daemon=True).start()
    service = _get_result_or_error(make_service)
    with suppress(EOFError, OSError):
        if isinstance(service, BaseException):
            connection.send((STARTUP_CALL_ID, service))
            return
        try:
            connection.send((STARTUP_CALL_ID, None))
            while True:
                if connection.poll(service.run_periodic_work()):
                    call = connection.recv()
                    result = _get_result_or_error(partial(_execute_call, service, call))
                    connection.send((call.call_id, result))
        finally:
            service.close()


def _execute_call(service: SubprocessService, call: _Call) -> object:
    method = getattr(service, call.method_name)
    if not call.is_cancellable:
        return method(*call.args, **call.kwargs)
    try:
        signal.signal(CANCEL_SIGNAL, _raise_interrupted)
        return method(*call.args, **call.kwargs)
    finally:
        signal.signal(CANCEL_SIGNAL, signal.SIG_IGN)


def _raise_interrupted(*_: object) -> None:
    signal.signal(CANCEL_SIGNAL, signal.SIG_IGN)
    raise Fault("Interrupted.")


def _cancel_when_orphaned() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), CANCEL_SIGNAL)


def _get_result_or_error(function: Callable[[], object]) -> Any:
    try:
        return function()
    except (TcfmError, ModuleNotFoundError) as error:
        return make_picklable(error)
    except Exception as error:  # The parent may be unable to import a vendor's exception class.
        traceback.print_exc()
        return Fault(f"{type(error).__name__}: {error}")
