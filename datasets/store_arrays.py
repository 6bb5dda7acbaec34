"""Reads and writes the arrays of an episode store as zarr 3 directories.

Chunks are encoded with numcodecs directly, because zarr's own pipeline takes ten times as long on a short episode.
"""

import math
from pathlib import Path

import msgspec
import numcodecs
import numpy as np
import zarr

from ..core.errors import require
from .zarr_arrays import require_all_chunks, require_numeric_array

CHUNK_BYTES = 2**22
METADATA_FILE = "zarr.json"
COMPRESSION_LEVEL = 1
_COMPRESSION_CODEC = numcodecs.Blosc("zstd", COMPRESSION_LEVEL, numcodecs.Blosc.SHUFFLE)
_CHECKSUM_CODEC = numcodecs.CRC32C()


def write_array(array_directory: Path, array: np.ndarray) -> None:
    """Write a (T, ...) array to a new directory, in chunks of whole frames."""
    array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    array_directory.mkdir()
    (array_directory / METADATA_FILE).write_bytes(msgspec.json.encode(_make_metadata(array.shape, array.dtype)))
    frames_per_chunk = _count_frames_per_chunk(array.shape, array.dtype)
    for chunk_name, frames in _split_into_chunks(array):
        padding = np.zeros((frames_per_chunk - len(frames), *array.shape[1:]), array.dtype)
        chunk = np.concatenate([frames, padding]) if len(padding) else frames
        (array_directory / chunk_name).write_bytes(_CHECKSUM_CODEC.encode(_COMPRESSION_CODEC.encode(chunk)))


def read_array(array_directory: Path, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Read an array that is expected to have `shape` and `dtype`. Raise if a chunk is missing or corrupt."""
    metadata = msgspec.json.decode((array_directory / METADATA_FILE).read_bytes())
    if metadata != _make_metadata(shape, dtype):
        return _read_with_zarr(array_directory)
    array = np.empty(shape, dtype.newbyteorder("<"))
    for chunk_name, frames in _split_into_chunks(array):
        chunk_path = array_directory / chunk_name
        require(chunk_path.is_file(), f"The dataset is damaged: {array_directory} is missing the chunk {chunk_name}.")
        content = _COMPRESSION_CODEC.decode(_CHECKSUM_CODEC.decode(chunk_path.read_bytes()))
        frames[:] = np.frombuffer(content, array.dtype, frames.size).reshape(frames.shape)
    return array


def _read_with_zarr(array_directory: Path) -> np.ndarray:
    """Read an array that another program rewrote with different chunks or codecs."""
    array = zarr.open_array(array_directory, mode="r", zarr_format=3)
    require_numeric_array(array, str(array_directory))
    require_all_chunks(array, str(array_directory))
    return np.asarray(array[...])


def _split_into_chunks(array: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Return each chunk's file name and a view of its frames."""
    if not array.size:
        return []
    frames_per_chunk = _count_frames_per_chunk(array.shape, array.dtype)
    trailing_coordinates = ".0" * (array.ndim - 1)
    return [
        (f"c.{chunk_index}{trailing_coordinates}", array[start : start + frames_per_chunk])
        for chunk_index, start in enumerate(range(0, len(array), frames_per_chunk))
    ]


def _count_frames_per_chunk(shape: tuple[int, ...], dtype: np.dtype) -> int:
    frame_bytes = max(1, math.prod(shape[1:]) * dtype.itemsize)
    return min(shape[0], max(1, CHUNK_BYTES // frame_bytes))


def _make_metadata(shape: tuple[int, ...], dtype: np.dtype) -> dict[str, object]:
    chunk_shape = [_count_frames_per_chunk(shape, dtype), *(max(1, length) for length in shape[1:])]
    bytes_codec: dict[str, object] = {"name": "bytes"}
    if dtype.itemsize > 1:
        bytes_codec["configuration"] = {"endian": "little"}
    blosc_configuration = {
        "typesize": dtype.itemsize,
        "cname": "zstd",
        "clevel": COMPRESSION_LEVEL,
        "shuffle": "shuffle",
        "blocksize": 0,
    }
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": dtype.name,
        "fill_value": dtype.type(0).item(),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "codecs": [bytes_codec, {"name": "blosc", "configuration": blosc_configuration}, {"name": "crc32c"}],
        "attributes": {},
        "storage_transformers": [],
    }
