"""openpi's websocket messages: msgpack maps, in which an array is a map with byte-string keys."""

import math
import os
from typing import Any

import msgpack
import numpy as np

from ...core.backend import InferenceRequest, ProcessedObservation
from ...core.errors import TcfmError, require

API_KEY_VARIABLE = "TCFM_API_KEY"
MAX_MESSAGE_BYTES = 2**26
MAX_CONTAINER_LENGTH = 2**16

# Keys of the server's metadata, which is its first message.
CONSTRAINTS_KEY = "tcfm.constraints"
RUNS_CODE_KEY = "tcfm.runs_code"


def encode_request(request: InferenceRequest) -> dict[str, Any]:
    """Convert a request to its message. Released servers read these keys, so they must not follow a field's rename."""
    return {
        "clouds": request.observation_history.clouds,
        "state": request.observation_history.state,
        "noise": request.noise,
        "prefix": request.prefix,
        "prefix_length": request.prefix_length,
        "executed": request.executed,
        "blocked": request.blocked,
        "first": request.first,
    }


def decode_request(message: dict[str, Any]) -> InferenceRequest:
    """Invert `encode_request`, for a validated message that has every key."""
    return InferenceRequest(
        observation_history=ProcessedObservation(clouds=message["clouds"], state=message["state"]),
        noise=message["noise"],
        prefix=message["prefix"],
        prefix_length=int(message["prefix_length"]),
        executed=message["executed"],
        blocked=np.asarray(message["blocked"]),
        first=bool(message["first"]),
    )


def read_api_key() -> str:
    key = os.environ.get(API_KEY_VARIABLE, "").strip()
    require(key.isascii() and key.isprintable(), f"{API_KEY_VARIABLE} must be printable ASCII.")
    return key


def pack(message: dict[str, Any]) -> bytes:
    return msgpack.packb(message, default=_pack_array)


def unpack(content: bytes | str) -> dict[str, Any]:
    require(isinstance(content, bytes), "A message must be binary msgpack, not text.")
    try:
        message = msgpack.unpackb(
            content, object_hook=_unpack_array, max_array_len=MAX_CONTAINER_LENGTH, max_map_len=MAX_CONTAINER_LENGTH
        )
    except (ValueError, TypeError, KeyError, OverflowError, SyntaxError) as error:
        raise TcfmError(f"The message is malformed: {error}") from error
    require(isinstance(message, dict), "A message must be a map.")
    return message


def _pack_array(array: np.ndarray) -> dict[bytes, Any]:
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def _unpack_array(entry: dict) -> Any:
    if b"__ndarray__" not in entry and b"__npgeneric__" not in entry:
        return entry
    dtype = np.dtype(entry[b"dtype"])
    if dtype.kind in "SUMm":
        # openpi's codec also sends strings and dates, such as a `prompt`. No key that is used takes them, so they are
        # not decoded: this description passes under an unused key, and fails the shape check under any other.
        return f"an array of {dtype}"
    require(dtype.kind in "biuf", f"arrays must hold numbers, not {dtype}")
    if b"__npgeneric__" in entry:
        return dtype.type(entry[b"data"])
    require(
        math.prod(map(int, entry[b"shape"])) * dtype.itemsize == len(entry[b"data"]),
        "an array's shape does not fit its data",
    )
    return np.frombuffer(entry[b"data"], dtype).reshape(entry[b"shape"]).astype(dtype.newbyteorder("="))
