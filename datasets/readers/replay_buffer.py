"""The zarr replay buffers of DP3, diffusion_policy and derived projects.

Episodes are concatenated under `data/`, and `meta/episode_ends` holds their cumulative lengths. The files specify no
units, frames or action conventions.
"""

import math
import zipfile
from pathlib import Path, PurePosixPath

import numpy as np
import zarr
from zarr.storage import ZipStore

from ...core.errors import TcfmError, require
from ...core.specs import ArraySpec
from ..issues import DatasetIssue
from ..read_errors import READ_ERRORS, translate_read_errors
from ..schema import SCHEMA_FILE, DatasetSchema, ViewSchema
from ..store import EpisodeStore
from ..zarr_arrays import (
    GROUP_METADATA_FILES,
    Region,
    iter_missing_chunks,
    list_member_names,
    require_all_chunks,
    require_numeric_array,
)
from .base import MAX_ELEMENTS, MAX_EPISODES, DatasetReader
from .episode_store import EpisodeStoreReader
from .key_names import select_proprioceptive_keys
from .omitted_chunks import is_zero_command, is_zero_continuation

EPISODE_ENDS_KEY = "meta/episode_ends"
LOOKAHEAD_CHUNKS = 16
LOOKAHEAD_BYTES = 2**22


def open_zarr_directory(path: Path) -> DatasetReader:
    """Open a zarr group as an episode store or as a replay buffer."""
    root = zarr.open_group(path, mode="r")
    return EpisodeStoreReader(EpisodeStore.open(path)) if "tcfm" in root.attrs else ReplayBufferReader(root, path)


def open_zarr_zip(path: Path) -> DatasetReader | None:
    """Open a zipped replay buffer. Return None if the archive holds no zarr group."""
    with zipfile.ZipFile(path) as archive:
        groups = [
            entry.parent for entry in map(PurePosixPath, archive.namelist()) if entry.name in GROUP_METADATA_FILES
        ]
    # The archive may hold the buffer's directory, or only its content.
    roots = {group for group in groups if not set(group.parents).intersection(groups)}
    if not roots:
        return None
    require(len(roots) == 1, f"{path} holds {len(roots)} datasets. Unzip it, and name one.")
    root = zarr.open_group(ZipStore(path, mode="r"), mode="r", path="/".join(roots.pop().parts))
    require("tcfm" not in root.attrs, f"{path} is a zipped episode store. Unzip it first.")
    return ReplayBufferReader(root, path)


class ReplayBufferReader(DatasetReader):
    """Reads each episode as a slice of the concatenated arrays."""

    layout = "zarr replay buffer"

    def __init__(self, root: zarr.Group, path: Path) -> None:
        super().__init__(path)
        self._root = root
        self._arrays: dict[str, zarr.Array] = {}
        self._frame_cache: dict[str, tuple[int, np.ndarray]] = {}
        self.keys = [f"data/{name}" for name in list_member_names(self._root, "data")]
        self._start_indices = self._read_start_indices()
        self.lengths = np.diff(self._start_indices).tolist()
        self.declared_schema.action.key = self._find_first_key("data/action", "data/actions")
        state_key = self._find_first_key("data/state", "data/agent_pos")
        self.declared_schema.state.keys = [state_key] if state_key else select_proprioceptive_keys(self.keys)
        if cloud_key := self._find_first_key("data/point_cloud", "data/pointcloud"):
            self.declared_schema.views["cloud"] = ViewSchema(points=cloud_key)
        elif depth_key := self._find_first_key("data/depth"):
            self.declared_schema.views["camera"] = ViewSchema(depth=depth_key)
        if (path / SCHEMA_FILE).is_file():
            self.declared_schema = self.declared_schema.merge_overrides(DatasetSchema.read(path / SCHEMA_FILE))

    def get_frame_shape(self, key: str) -> tuple[int, ...]:
        with translate_read_errors(self.format_key(key)):
            return self._open_array(key).shape[1:]

    def read_first_frame(self, key: str) -> np.ndarray:
        with translate_read_errors(self.format_key(key)):
            return np.asarray(self._open_array(key)[0])

    def _get_array_spec(self, key: str) -> ArraySpec:
        array = self._open_array(key)
        self._arrays[key] = array
        frame_count = array.shape[0] if array.ndim else 0
        require(
            frame_count == self._start_indices[-1],
            f"{self.format_key(key)} has {frame_count} frames, "
            f"but {EPISODE_ENDS_KEY} counts {self._start_indices[-1]}.",
        )
        self._check_missing_chunks(key, array)
        return ArraySpec(array.shape[1:], array.dtype.name)

    def _check_missing_chunks(self, key: str, array: zarr.Array) -> None:
        if max(self.lengths) * math.prod(array.shape[1:]) > MAX_ELEMENTS:
            return  # `describe` rejects the array, whose chunks would take hours to enumerate.
        omitted_count = 0
        for chunk_key, region in iter_missing_chunks(array):
            require(
                not array.fill_value and (is_zero_continuation(array, region) or self._is_zero_command(key, region)),
                f"The dataset is damaged: {self.format_key(key)} is missing the chunk {chunk_key}, and the other data "
                "does not imply that it is all zeros. Restore the chunk, or if zarr omitted it, write the array again "
                "with write_empty_chunks=True.",
            )
            omitted_count += 1
        if omitted_count:
            message = f"'{key}' omits {omitted_count} of its chunks, as zarr does for zeros. They are read as zeros."
            self.problems.append(DatasetIssue("note", "omitted_chunks", key, message))

    def _is_zero_command(self, key: str, region: Region) -> bool:
        state_keys = self.declared_schema.state.keys
        if "action" not in key or not state_keys or key in state_keys or len(region) > 2:
            return False
        state = np.vstack([self.read_columns(index, state_keys) for index in range(len(self.lengths))])
        actions = np.asarray(self._arrays[key][:]).reshape(len(state), -1)
        return is_zero_command(actions[:, *region[1:]], state, np.array(self._start_indices[1:]), region[0])

    def _read(self, episode_index: int, key: str) -> np.ndarray:
        start, stop = self._start_indices[episode_index : episode_index + 2]
        cache_start, frames = self._frame_cache.get(key, (0, np.empty(0)))
        if not cache_start <= start < stop <= cache_start + len(frames):
            cache_start = start
            frames = _read_with_lookahead(self._arrays[key], start, stop)
            self._frame_cache[key] = (cache_start, frames)
        return frames[start - cache_start : stop - cache_start].copy()

    def _read_start_indices(self) -> list[int]:
        """Return the first frame index of each episode, followed by the total frame count."""
        require(
            "episode_ends" in list_member_names(self._root, "meta"),
            f"{self.path} is a zarr group, but has no {EPISODE_ENDS_KEY}.",
        )
        name = self.format_key(EPISODE_ENDS_KEY)
        with translate_read_errors(name):
            array = self._open_array(EPISODE_ENDS_KEY)
            require_all_chunks(array, name)
            require(array.size > 0, f"{name} is empty: the dataset has no episodes.")
            is_valid_shape = array.ndim == 1 and array.size <= MAX_EPISODES
            require(is_valid_shape, f"{name} is not a list of at most {MAX_EPISODES:,} ends.")
            ends = np.asarray(array[:]).astype(np.int64)
        lengths = np.diff(ends, prepend=0)
        require(
            lengths.min() > 0,
            f"{name} must be strictly increasing, but episode {lengths.argmin()} has {lengths.min()} frames.",
        )
        return [0, *ends.tolist()]

    def _open_array(self, key: str) -> zarr.Array:
        array = self._root.get(key)
        if not isinstance(array, zarr.Array):
            raise TcfmError(f"The dataset is damaged: {self.format_key(key)} has no array metadata.")
        require(np.prod(array.chunks, dtype=float) <= MAX_ELEMENTS, f"{self.format_key(key)} has oversized chunks.")
        require_numeric_array(array, self.format_key(key))
        return array


def _read_with_lookahead(array: zarr.Array, start: int, stop: int) -> np.ndarray:
    """Read at least the frames from `start` to `stop`, and continue to a later chunk boundary.

    One chunk often holds many episodes, and each zarr read has a high fixed cost.
    """
    chunk_length = array.chunks[0]
    lookahead = min(LOOKAHEAD_CHUNKS * chunk_length, LOOKAHEAD_BYTES * array.shape[0] // max(1, array.nbytes))
    aligned_stop = math.ceil(max(stop, start + lookahead) / chunk_length) * chunk_length
    try:
        return np.asarray(array[start:aligned_stop])
    except READ_ERRORS:
        # The corrupt chunk may belong to a later episode.
        return np.asarray(array[start:stop])
