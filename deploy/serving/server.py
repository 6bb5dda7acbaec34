"""A policy behind openpi's websocket protocol."""

import hmac
import ipaddress
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.sync.server import Server, ServerConnection, serve

from ...core.constraints.serialization import constraints_to_dict
from ...core.errors import require
from ...core.policy import EXECUTED_HISTORY_LENGTH, Policy
from ...core.policy_spec import POLICY_SPEC_KEY
from ...core.specs import ArraySpec, check_arrays
from .protocol import (
    API_KEY_VARIABLE,
    CONSTRAINTS_KEY,
    MAX_MESSAGE_BYTES,
    RUNS_CODE_KEY,
    decode_request,
    pack,
    read_api_key,
    unpack,
)

MIN_KEY_LENGTH = 16
MAX_CLIENTS = 32


def make_server(policy: Policy, host: str, port: int) -> Server:
    """Return a listening server, ready for `serve_forever`. A `host` other than loopback requires TCFM_API_KEY."""
    api_key = read_api_key()
    require(
        _is_loopback(host) or len(api_key) >= MIN_KEY_LENGTH,
        f"host={host} is open to other machines. Set {API_KEY_VARIABLE} to {MIN_KEY_LENGTH} or more random characters.",
    )
    policy.warm_up()
    inference_lock = threading.Lock()
    client_slots = threading.Semaphore(MAX_CLIENTS)

    def authorize_request(connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        authorization = "".join(request.headers.get_all("Authorization")).encode(errors="surrogateescape")
        if api_key and not hmac.compare_digest(authorization, f"Api-Key {api_key}".encode()):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "The key is missing or wrong.\n")
        return None

    def handle_connection(connection: ServerConnection) -> None:
        if not client_slots.acquire(blocking=False):
            connection.close(CloseCode.TRY_AGAIN_LATER, "Too many clients.")
            return
        try:
            with suppress(ConnectionClosed):
                # Each client has a clone, and so an observation history of its own.
                _serve_client(connection, policy.clone(), inference_lock)
        finally:
            client_slots.release()

    return serve(
        handle_connection,
        host,
        port,
        origins=[None],  # A web page can also reach a loopback port, but its browser always sends an origin.
        compression=None,
        process_request=authorize_request,
        max_size=MAX_MESSAGE_BYTES,
        max_queue=2,
    )


def _serve_client(connection: ServerConnection, policy: Policy, inference_lock: threading.Lock) -> None:
    connection.send(pack(_make_server_metadata(policy)))
    for content in connection:
        try:
            message = unpack(content)
            start_time = time.perf_counter()
            with inference_lock:
                actions = _infer_actions(policy, message)
        except (ValueError, TypeError) as error:
            connection.send(str(error))
            connection.close(CloseCode.INTERNAL_ERROR, "Bad request.")
            return
        inference_milliseconds = 1000 * (time.perf_counter() - start_time)
        reply: dict[str, Any] = {"actions": actions, "server_timing": {"infer_ms": inference_milliseconds}}
        if policy.constraints:
            reply["cut_by"] = policy.report.latest
        connection.send(pack(reply))


def _make_server_metadata(policy: Policy) -> dict[str, Any]:
    metadata: dict[str, Any] = {POLICY_SPEC_KEY: policy.card.to_json()}
    if constraints := policy.constraints:
        metadata[CONSTRAINTS_KEY] = constraints_to_dict(constraints)
        metadata[RUNS_CODE_KEY] = bool(constraints.functions or constraints.oracles)
    return metadata


def _infer_actions(policy: Policy, message: dict[str, Any]) -> np.ndarray:
    # tcfm's own client keeps the history and the noise, and sends point clouds, which are far smaller than images.
    if "noise" in message:
        return policy.infer_chunk(decode_request(_validate_request(policy, message)))
    # Any other client sends a raw observation.
    if message.get("reset"):
        seed = message.get("seed")
        policy.reset(None if seed is None else int(seed))
    for observation in _get_history(message, policy.card.chunking.history - 1):
        policy.append_observation(observation)
    return policy.plan(message, message.get("prefix"), message.get("executed"))


def _validate_request(policy: Policy, message: dict[str, Any]) -> dict[str, Any]:
    """Check a message from tcfm's own client, and return it with defaults for its optional keys."""
    input_specs = {name: ArraySpec(shape, "float32") for name, shape in policy.card.get_input_shapes().items()}
    check_arrays(message, input_specs, "The request")
    prefix_length = message.get("prefix_length")
    max_prefix = policy.card.chunking.max_prefix
    require(
        prefix_length in range(max_prefix + 1),
        f"The request's prefix_length is out of range: expected 0 to {max_prefix}, got {prefix_length!r:.40}.",
    )
    prefix = message["prefix"][: int(message["prefix_length"])]
    defaults: dict[str, Any] = {
        "executed": policy.infer_executed_actions(prefix),
        "blocked": np.zeros(3),
        "first": False,
    }
    message = defaults | message
    check_arrays(message, {"blocked": ArraySpec((3,), "float64")}, "The request")
    message["executed"] = policy.validate_actions("executed", message["executed"])[-EXECUTED_HISTORY_LENGTH:]
    return message


def _get_history(message: dict[str, Any], observation_count: int) -> list[dict[str, Any]]:
    """Return the observations that precede the request's own, which together replace the policy's whole history.

    Earlier requests cannot stand in for them: openpi's client sends one per chunk, and nothing on its `reset`.
    """
    if observation_count == 0 or (message.get("reset") and "history" not in message):
        return []
    history = message.get("history", [])
    require(
        isinstance(history, list)
        and len(history) == observation_count
        and all(isinstance(observation, dict) for observation in history),
        f"This policy reads {observation_count + 1} consecutive observations, so a request needs 'history': a list of "
        f"the preceding {observation_count}, one per control step and oldest first. At an episode's start, repeat its "
        "first observation, or send reset: true.",
    )
    return history


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
