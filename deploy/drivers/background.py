"""Worker threads that keep a vendor's blocking calls out of the supervisor's loop."""

import threading
from collections.abc import Callable

CLOSE_TIMEOUT_SECONDS = 2.0
IDLE_TIMEOUT_SECONDS = 0.1  # An idle worker checks this often whether it has been closed.

type ErrorHandler = Callable[[Exception], object]


class PeriodicWorker:
    """Calls `function` repeatedly, `interval` seconds after the previous call, and passes exceptions to `on_error`."""

    def __init__(self, function: Callable[[], object], interval: float, on_error: ErrorHandler) -> None:
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, args=(function, interval, on_error), daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_closing.set()
        self._thread.join(CLOSE_TIMEOUT_SECONDS)

    def _run_loop(self, function: Callable[[], object], interval: float, on_error: ErrorHandler) -> None:
        while not self._is_closing.wait(interval):
            try:
                function()
            except Exception as error:
                on_error(error)


class LatestRequestWorker[Request]:
    """Executes requests one at a time. A new request replaces one that is still pending."""

    def __init__(self, execute_request: Callable[[Request], object], on_error: ErrorHandler) -> None:
        self._execute_request = execute_request
        self._pending_requests: list[Request] = []  # At most one. A list, since None is a valid request.
        self._condition = threading.Condition()
        self._is_busy = False
        self._worker = PeriodicWorker(self._execute_pending_request, 0, on_error)

    def request(self, request: Request) -> None:
        with self._condition:
            self._pending_requests = [request]
            self._condition.notify_all()

    def cancel_pending_request(self) -> None:
        with self._condition:
            self._pending_requests = []

    def wait_until_idle(self, timeout: float = CLOSE_TIMEOUT_SECONDS) -> None:
        with self._condition:
            self._condition.wait_for(lambda: not (self._pending_requests or self._is_busy), timeout)

    def close(self) -> None:
        self.wait_until_idle()
        self._worker.close()

    def _execute_pending_request(self) -> None:
        with self._condition:
            if not self._condition.wait_for(lambda: self._pending_requests, IDLE_TIMEOUT_SECONDS):
                return
            request = self._pending_requests.pop()
            self._is_busy = True
        try:
            self._execute_request(request)
        finally:
            with self._condition:
                self._is_busy = False
                self._condition.notify_all()
