"""Validation and listing of zarr arrays. This is the only module that uses zarr's private API."""

import math
from collections.abc import Iterator

import numpy as np
import zarr
from zarr.core.sync import collect_aiterator, sync

from ..core.errors import TcfmError, require

GROUP_METADATA_FILES = ("zarr.json", ".zgroup")
# These codecs only decode bytes to numbers. Others, such as pickle, can execute code.
SAFE_CODECS = {
    *("bytes", "transpose", "sharding_indexed", "shuffle", "delta"),
    *("blosc", "zstd", "gzip", "zlib", "lz4", "bz2", "lzma"),
    *("crc32c", "crc32", "adler32", "fletcher32"),
}

type Region = tuple[slice, ...]


def require_numeric_array(array: zarr.Array, array_name: str) -> None:
    """Raise if `array` has a non-numeric dtype, or a codec that can execute code."""
    unsafe_codecs = sorted(set(_iter_codec_names(array.metadata.to_dict())) - SAFE_CODECS)
    require(
        not unsafe_codecs,
        f"{array_name} uses the codec '{', '.join(unsafe_codecs)}'. Only lossless compression codecs are read.",
    )
    require(array.dtype.kind in "biuf", f"{array_name} holds {array.dtype}, not numbers.")


def require_all_chunks(array: zarr.Array, array_name: str) -> None:
    """Raise if a chunk is missing, which zarr would silently read as zeros."""
    for chunk_key, _ in iter_missing_chunks(array):
        raise TcfmError(f"The dataset is damaged: {array_name} is missing the chunk {chunk_key}.")


def iter_missing_chunks(array: zarr.Array) -> Iterator[tuple[str, Region]]:
    """Yield the key and the array region of each chunk or shard that is not stored."""
    chunk_shape = array.shards or array.chunks
    grid_shape = [-(-length // chunk_length) for length, chunk_length in zip(array.shape, chunk_shape, strict=True)]
    coordinates = (tuple(map(int, np.unravel_index(index, grid_shape))) for index in range(math.prod(grid_shape)))
    while (coordinate := sync(_find_next_missing_chunk(array, coordinates))) is not None:
        region = tuple(
            slice(index * chunk_length, min((index + 1) * chunk_length, length))
            for index, chunk_length, length in zip(coordinate, chunk_shape, array.shape, strict=True)
        )
        yield array.metadata.encode_chunk_key(coordinate), region


def list_member_names(root: zarr.Group, group_name: str) -> list[str]:
    """List the members of a subgroup without opening them, so that their codecs need not be installed."""
    names = collect_aiterator(root.store.list_dir((root.store_path / group_name).path))
    return sorted(name for name in set(names) if name and not name.startswith(".") and name != "zarr.json")


async def _find_next_missing_chunk(array: zarr.Array, coordinates: Iterator[tuple[int, ...]]) -> tuple[int, ...] | None:
    for coordinate in coordinates:
        if not await (array.store_path / array.metadata.encode_chunk_key(coordinate)).exists():
            return coordinate
    return None


def _iter_codec_names(metadata: dict) -> Iterator[str]:
    """Yield the codec names in array metadata of zarr format 2 or 3, including those nested in a sharding codec."""
    codecs = [codec for key in ("filters", "codecs", "index_codecs") for codec in metadata.get(key) or ()]
    for codec in filter(None, (metadata.get("compressor"), *codecs)):
        yield (codec.get("id") or codec["name"]).removeprefix("numcodecs.")
        yield from _iter_codec_names(codec.get("configuration", {}))
