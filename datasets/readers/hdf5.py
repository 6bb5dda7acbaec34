"""The base of the HDF5 readers. It rejects links and unwritten data, which HDF5 would follow or read as zeros."""

import math
from pathlib import Path

import h5py
import numpy as np

from ...core.errors import TcfmError, require
from ...core.specs import ArraySpec
from ..read_errors import translate_read_errors
from .base import MAX_EPISODES, DatasetReader

MAX_GROUP_DEPTH = 8
MAX_LISTED_MEMBERS = 20


class Hdf5Reader(DatasetReader):
    """Reads one group per episode. An array may have an extra row for the final observation, which is omitted."""

    def __init__(self, path: Path, episode_locations: list[tuple[Path, str]], length_key: str) -> None:
        """Index the episodes.

        Args:
            path: The dataset's file or directory.
            episode_locations: The file and the group name of each episode.
            length_key: The key whose row count is an episode's length.
        """
        super().__init__(path)
        require(episode_locations, f"{path} has no episodes.")
        require(len(episode_locations) <= MAX_EPISODES, f"{path} has over {MAX_EPISODES:,} episodes.")
        self._episode_locations = episode_locations
        self._file = open_file(episode_locations[0][0])
        self.lengths = [len(self._open_array(index, length_key)) for index in range(len(episode_locations))]
        require(min(self.lengths), f"{self.format_key(length_key)} is empty in episode {np.argmin(self.lengths)}.")
        self.keys = _list_numeric_arrays(self._open_episode_group(0))

    def read_first_frame(self, key: str) -> np.ndarray:
        with translate_read_errors(self.format_key(key)):
            return self._open_checked_array(0, key)[0]

    def _get_array_spec(self, key: str) -> ArraySpec:
        array = self._open_array(0, key)
        return ArraySpec(array.shape[1:], array.dtype.name)

    def _read(self, episode_index: int, key: str) -> np.ndarray:
        return self._open_checked_array(episode_index, key)[: self.lengths[episode_index]]

    def _open_episode_group(self, episode_index: int) -> h5py.Group:
        path, group_name = self._episode_locations[episode_index]
        if self._file.filename != str(path):
            self._file = open_file(path)
        return get_member(self._file, group_name)

    def _open_array(self, episode_index: int, key: str) -> h5py.Dataset:
        member = get_member(self._open_episode_group(episode_index), key)
        if isinstance(member, h5py.Group):
            member_keys = ", ".join(f"{key}/{name}" for name in list(member)[:MAX_LISTED_MEMBERS])
            raise TcfmError(
                f"{self.format_key(key)} is a group, as in a file of several robots, and only one array of frames is "
                f"supported. It holds: {member_keys}."
            )
        require(isinstance(member, h5py.Dataset) and member.shape, f"{self.format_key(key)} is not an array of frames.")
        return member

    def _open_checked_array(self, episode_index: int, key: str) -> h5py.Dataset:
        """Open an array, and raise unless all of its data is stored in this file with the expected shape."""
        array = self._open_array(episode_index, key)
        frame_count = self.lengths[episode_index]
        array_name = f"'{array.name}' in {array.file.filename}"
        require(
            not array.external and not array.is_virtual, f"{array_name} is stored in another file, which is not read."
        )
        require(
            len(array) in (frame_count, frame_count + 1) and array.shape[1:] == self.get_array_spec(key).shape,
            f"The dataset is damaged: {array_name} has shape {array.shape}, in an episode of {frame_count} frames.",
        )
        if array.chunks:
            expected_chunk_count = math.prod(
                -(-length // chunk_length) for length, chunk_length in zip(array.shape, array.chunks, strict=True)
            )
            require(
                array.id.get_num_chunks() >= expected_chunk_count,
                f"The dataset is damaged: {array_name} is missing chunks.",
            )
        require(
            array.id.get_storage_size() or not array.size, f"The dataset is damaged: {array_name} was never written."
        )
        return array


def open_file(path: Path) -> h5py.File:
    """Open a file read-only, without the lock that would fail on a read-only or network file system."""
    return h5py.File(path, "r", locking=False)


def get_member(group: h5py.Group, key: str) -> h5py.Group | h5py.Dataset:
    """Return the member at the path `key` below `group`. Raise if it is missing, or is a soft or external link."""
    for name in filter(None, key.split("/")):
        link = group.get(name, getlink=True) if isinstance(group, h5py.Group) else None
        group_name = f"'{group.name}' in {group.file.filename}"
        require(link is not None, f"The dataset is damaged: {group_name} has no '{name}'.")
        require(isinstance(link, h5py.HardLink), f"'{name}' of {group_name} is a link, which is not followed.")
        group = group[name]
    return group


def _list_numeric_arrays(group: h5py.Group, prefix: str = "", depth: int = 0) -> list[str]:
    keys = []
    for name in group:
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            continue
        member = group[name]
        if isinstance(member, h5py.Group) and depth < MAX_GROUP_DEPTH:
            keys += _list_numeric_arrays(member, f"{prefix}{name}/", depth + 1)
        elif isinstance(member, h5py.Dataset) and member.shape and member.size and member.dtype.kind in "biuf":
            keys.append(prefix + name)
    return keys
