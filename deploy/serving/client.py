"""The client of `tcfm serve`."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect

from ...core.backend import InferenceRequest, ProcessedObservation
from ...core.constraints import Constraints
from ...core.constraints.enforcer import BACKEND_INDEPENDENT_METHODS
from ...core.constraints.methods import Method
from ...core.constraints.serialization import constraints_from_dict
from ...core.errors import TcfmError, require
from ...core.policy import Policy
from ...core.policy_spec import PolicySpec
from ...core.specs import ArraySpec, check_arrays
from ...datasets.conversion.live import make_observation_converter
from ...perception.pipeline import Pipeline
from .protocol import CONSTRAINTS_KEY, MAX_MESSAGE_BYTES, RUNS_CODE_KEY, encode_request, pack, read_api_key, unpack

CONNECT_TIMEOUT_SECONDS = 5.0


class RemoteBackend:
    """A `Backend` on a server. Requests have no identifiers, so a timeout drops the connection and its late reply.

    Attributes:
        constraints: The server's shapes and limits, if it has constraints.
        runs_code: Whether the server's constraints also have functions or oracles, which it cannot send.
        truncated_by: The name of the constraint for which the server truncated its latest chunk, if any.
    """

    def __init__(self, url: str, timeout: float) -> None:
        self._url = url
        self._timeout = timeout
        self._connection: ClientConnection | None = None
        self._exit_stack = ExitStack()
        server_metadata = self._connect()
        self._packed_metadata = pack(server_metadata)
        self.policy_spec = PolicySpec.from_metadata(server_metadata, f"The policy at {url}")
        self.constraints: Constraints | None = None
        if CONSTRAINTS_KEY in server_metadata:
            self.constraints = constraints_from_dict(server_metadata[CONSTRAINTS_KEY])
        self.runs_code = bool(server_metadata.get(RUNS_CODE_KEY))
        self.truncated_by: str | None = None

    def infer(
        self, observation_history: ProcessedObservation, noise: np.ndarray, prefix: np.ndarray, prefix_length: int
    ) -> np.ndarray:
        return self.request_chunk(InferenceRequest(observation_history, noise, prefix, prefix_length, prefix[:0]))

    def request_chunk(self, request: InferenceRequest) -> np.ndarray:
        """Return the server's (horizon, action_dim) chunk. Reconnect first if the connection was dropped."""
        if self._connection is None and pack(self._connect()) != self._packed_metadata:
            self.close()
            raise TcfmError(f"The server at {self._url} now runs another policy, or has other constraints.")
        reply = self._exchange_messages(encode_request(request), self._timeout)
        check_arrays(reply, {"actions": ArraySpec(request.noise.shape, "float32")}, f"The reply from {self._url}")
        self.truncated_by = reply.get("cut_by")
        return reply["actions"]

    def close(self) -> None:
        with suppress(OSError, WebSocketException):
            self._exit_stack.close()
        self._connection = None

    def _connect(self) -> dict[str, Any]:
        """Open the connection, and return the server's metadata."""
        api_key = read_api_key()
        try:
            connection_context = connect(
                self._url,
                additional_headers={"Authorization": f"Api-Key {api_key}"} if api_key else None,
                compression=None,
                proxy=None,
                open_timeout=CONNECT_TIMEOUT_SECONDS,
                close_timeout=0,
                max_size=MAX_MESSAGE_BYTES,
            )
            self._connection = self._exit_stack.enter_context(connection_context)
        except (OSError, ValueError, WebSocketException) as error:
            raise TcfmError(f"Cannot connect to the server at {self._url}: {error}") from error
        return self._exchange_messages(None, CONNECT_TIMEOUT_SECONDS)

    def _exchange_messages(self, request: dict[str, Any] | None, timeout: float) -> dict[str, Any]:
        assert self._connection
        try:
            if request:
                self._connection.send(pack(request))
            reply = self._connection.recv(timeout)
            if isinstance(reply, str):
                raise TcfmError(f"The server at {self._url} refused: {reply}")
            return unpack(reply)
        except BaseException as error:
            self.close()
            if isinstance(error, TimeoutError):
                raise TcfmError(f"The server at {self._url} did not reply within {timeout:g} s.") from error
            if isinstance(error, OSError | WebSocketException):
                raise TcfmError(f"The server at {self._url} is gone ({error}).") from error
            raise


@dataclass(frozen=True)
class _RequestBoundBackend:
    """A `Backend` that sends each call with the remaining fields of `request`, which describe the tool's motion."""

    backend: RemoteBackend
    request: InferenceRequest

    def infer(
        self, observation_history: ProcessedObservation, noise: np.ndarray, prefix: np.ndarray, prefix_length: int
    ) -> np.ndarray:
        return self.backend.request_chunk(
            self.request._replace(
                observation_history=observation_history, noise=noise, prefix=prefix, prefix_length=prefix_length
            )
        )


def _adapt_method(method: Method, backend: RemoteBackend) -> Method:
    """Make a steering method send the whole request to the server, whose own constraints need the tool's motion."""
    return lambda _, request, evaluator: method(_RequestBoundBackend(backend, request), request, evaluator)


class RemotePolicy(Policy):
    """The server enforces its own constraints. The client checks each chunk again, and enforces any that it adds."""

    backend: RemoteBackend

    def __init__(self, url: str, timeout: float, constraints: Constraints | None = None) -> None:
        backend = RemoteBackend(url, timeout)

        methods = {name: _adapt_method(method, backend) for name, method in BACKEND_INDEPENDENT_METHODS.items()}
        super().__init__(
            backend.policy_spec,
            Pipeline(backend.policy_spec),
            backend,
            methods,
            make_observation_converter(backend.policy_spec),
        )
        self.constrain(constraints)

    def constrain(self, constraints: Constraints | None) -> None:
        server_constraints = self.backend.constraints
        if server_constraints and isinstance(constraints, Constraints):
            self.require_code(constraints)
            constraints = constraints.merge(server_constraints)
        elif server_constraints and not constraints:
            constraints = replace(server_constraints, method="stop")
        super().constrain(constraints)

    def require_code(self, constraints: Constraints | None) -> None:
        """Raise if only the server has functions or oracles, since a chunk that is modified here could violate them."""
        require(
            not self.backend.runs_code or (constraints and (constraints.functions or constraints.oracles)),
            "The server's constraints have functions or oracles, which this side needs too. Add constraints=.",
        )

    def infer_chunk(self, request: InferenceRequest) -> np.ndarray:
        chunk = super().infer_chunk(request)
        if self.backend.truncated_by and not self.report.latest:
            self.report.record_truncation(f"the server's {self.backend.truncated_by}")
        return chunk
