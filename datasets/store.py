"""The episode store: a zarr group with one subgroup per episode, and an index that is replaced atomically."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import zarr

from ..core.errors import TcfmError, require
from ..core.policy_spec import Provenance
from ..core.source_format import SourceFormat
from ..core.specs import (
    ActionSpec,
    ArraySpec,
    ObservationSpec,
    check_arrays,
    check_color_range,
    get_episode_array_specs,
    list_differences,
)
from ..core.utils.atomic_io import write_json
from ..core.utils.outputs import (
    LOCK_NAME,
    STAGING_NAME,
    OutputLockedError,
    lock_directory,
    recover_directory,
    stage_directory,
)
from ..core.utils.parallel import map_in_thread
from .frame_journal import JOURNAL_NAME, read_journal
from .read_errors import translate_read_errors
from .store_arrays import METADATA_FILE, read_array, write_array
from .store_migration import LEGACY_TEMPORARY_PATH_PATTERN, STORE_VERSION, upgrade_store_index

# Matches the relative path of every file and directory that belongs to a store.
STORE_PATH_PATTERN = re.compile(
    rf"zarr\.json|episode_\d+(/[^/]+(/(zarr\.json|c([./]\d+)*))?)?|{LEGACY_TEMPORARY_PATH_PATTERN}"
)
GROUP_METADATA = {"zarr_format": 3, "node_type": "group"}


@dataclass(frozen=True)
class EpisodeEntry:
    """One episode in the index.

    Attributes:
        name: The name of the episode's subgroup.
        frames: The frame count.
        seed: The seed of a simulated episode's initial state.
        failed: Whether the episode is marked as failed, which excludes it from training.
    """

    name: str
    frames: int
    seed: int | None
    failed: bool = False


class LabelledEpisode(NamedTuple):
    """An episode's (T, ...) arrays, with the fields of its index entry."""

    arrays: dict[str, np.ndarray]
    seed: int | None = None
    failed: bool = False


@dataclass(frozen=True)
class StoreIndex:
    """The root group's `tcfm` attribute. An episode exists once it is listed here.

    Attributes:
        extras: Arrays that are kept with each episode, such as timestamps, and that no policy reads.
        source_format: The format of the file that the store was imported from, if it was.
    """

    observation: ObservationSpec
    action: ActionSpec
    environment: dict[str, object]
    episodes: tuple[EpisodeEntry, ...] = ()
    extras: dict[str, ArraySpec] = field(default_factory=dict)
    source_format: SourceFormat | None = None
    version: int = STORE_VERSION


class EpisodeStore:
    """Demonstrations with raw sensor data. Row t of `action` was applied after observation t."""

    def __init__(self, path: Path, index: StoreIndex) -> None:
        self.path = path
        self.index = index

    @classmethod
    def create(
        cls,
        path: str | Path,
        observation: ObservationSpec,
        action: ActionSpec,
        environment: dict[str, object] | None = None,
        extras: dict[str, ArraySpec] | None = None,
        source_format: SourceFormat | None = None,
    ) -> EpisodeStore:
        """Create a store. Nothing is written until the first episode is added.

        Args:
            path: The store's directory, which must be absent or empty.
            observation: The spec of each episode's observation arrays.
            action: The spec of each episode's `action` array.
            environment: The config from which evaluation rebuilds the simulated environment.
            extras: The specs of additional per-frame arrays, such as timestamps.
            source_format: The format of the file from which the episodes are imported.
        """
        path = Path(path).expanduser()
        recover_store(path)
        require(not is_nonempty_path(path), f"{path} already exists.")
        index = StoreIndex(observation, action, environment or {}, extras=extras or {}, source_format=source_format)
        return cls(path, index)

    @classmethod
    def open(cls, path: str | Path) -> EpisodeStore:
        """Open a store of any released format version."""
        path = Path(path).expanduser()
        recover_store(path)
        return cls._read_index(path)

    @classmethod
    def _read_index(cls, path: Path) -> EpisodeStore:
        require(path.exists(), f"There is no dataset at {path}.")
        require((path / METADATA_FILE).is_file(), f"{path} is not a tcfm episode store: it has no {METADATA_FILE}.")
        with translate_read_errors(str(path / METADATA_FILE)):
            attributes = zarr.open_group(path, mode="r").attrs.asdict()
            index = attributes.get("tcfm")
            if not isinstance(index, dict):
                raise TcfmError(f"{path} is a zarr group, but not a tcfm episode store.")
            return cls(path, msgspec.convert(upgrade_store_index(index, path), StoreIndex))

    def __len__(self) -> int:
        return len(self.index.episodes)

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        return map_in_thread(self.read, range(len(self)))

    @property
    def observation(self) -> ObservationSpec:
        return self.index.observation

    @property
    def action(self) -> ActionSpec:
        return self.index.action

    @property
    def provenance(self) -> Provenance:
        seeds = tuple(entry.seed for entry in self.index.episodes if entry.seed is not None)
        return Provenance(self.index.environment, seeds, self.index.source_format)

    def append(self, episode: dict[str, np.ndarray], seed: int | None = None, failed: bool = False) -> None:
        """Add an episode: `action` and every observation key, each with time as its first axis."""
        self.extend([LabelledEpisode(episode, seed, failed)])

    def extend(self, episodes: Iterable[LabelledEpisode], obsolete_names: tuple[str, ...] = ()) -> None:
        """Add episodes atomically. The same transaction deletes the directory entries `obsolete_names`."""
        with self._add_entries(obsolete_names) as (staging_directory, entries):
            for arrays, seed, failed in episodes:
                name = self._find_unused_name(entries)
                frame_count = self.write_episode(arrays, staging_directory / name)
                entries.append(EpisodeEntry(name, frame_count, seed, failed))

    def write_episode(self, episode: dict[str, np.ndarray], episode_directory: Path) -> int:
        """Write an episode for `commit_episode`, and return its frame count. Any process may call this."""
        frame_count = len(episode.get("action", ()))
        require(frame_count > 0, "An episode needs at least one action.")
        check_arrays(episode, self.get_array_specs(), "The episode", frame_count)
        episode_directory.mkdir()
        for key, spec in self.get_array_specs().items():
            if key.endswith("_color"):  # The cast to uint8 would destroy values from 0 to 1.
                check_color_range(np.asarray(episode[key]), f"The episode: '{key}'")
            write_array(episode_directory / key, np.asarray(episode[key], spec.dtype))
        (episode_directory / METADATA_FILE).write_bytes(msgspec.json.encode(GROUP_METADATA))
        return frame_count

    def commit_episode(self, episode_directory: Path, frame_count: int, seed: int) -> None:
        """Add an episode that `write_episode` wrote, by moving its directory into the store."""
        with self._add_entries() as (staging_directory, entries):
            name = self._find_unused_name(entries)
            episode_directory.rename(staging_directory / name)
            entries.append(EpisodeEntry(name, frame_count, seed))

    def read(self, episode_index: int) -> dict[str, np.ndarray]:
        """Return one episode's (T, ...) arrays. Raise for a missing or corrupt chunk, and for NaN."""
        entry = self.index.episodes[episode_index]
        arrays = {key: self.read_unchecked(episode_index, key) for key in self.get_array_specs()}
        check_arrays(arrays, self.get_array_specs(), str(self.path / entry.name), entry.frames)
        return arrays

    def read_unchecked(self, episode_index: int, key: str) -> np.ndarray:
        """Return one (T, ...) array, without the check for NaN."""
        entry = self.index.episodes[episode_index]
        spec = self.get_array_specs()[key]
        array_directory = self.path / entry.name / key
        with translate_read_errors(str(array_directory)):
            return read_array(array_directory, (entry.frames, *spec.shape), np.dtype(spec.dtype))

    def get_array_specs(self) -> dict[str, ArraySpec]:
        """Return the per-frame spec of each array in an episode."""
        return get_episode_array_specs(self.observation, self.action) | self.index.extras

    @contextmanager
    def _add_entries(self, obsolete_names: tuple[str, ...] = ()) -> Iterator[tuple[Path, list[EpisodeEntry]]]:
        """Yield a staging directory and a list for the entries of the episodes that the block writes there."""
        with stage_directory(self.path, lambda: obsolete_names) as staging_directory:
            stored_entries = self._read_index(self.path).index.episodes if is_nonempty_path(self.path) else ()
            require(
                stored_entries == self.index.episodes, f"{self.path} was changed by another program. Open it again."
            )
            entries: list[EpisodeEntry] = []
            yield staging_directory, entries
            index = replace(self.index, episodes=(*self.index.episodes, *entries))
            write_json(staging_directory / METADATA_FILE, GROUP_METADATA | {"attributes": {"tcfm": index}})
        self.index = index

    def _find_unused_name(self, new_entries: list[EpisodeEntry]) -> str:
        """Skip directories that the index does not list, since a user may have put them there."""
        latest_entries = new_entries or self.index.episodes
        first_index = int(latest_entries[-1].name.rpartition("_")[2]) + 1 if latest_entries else 0
        names = (f"episode_{episode_index:06d}" for episode_index in itertools.count(first_index))
        return next(name for name in names if not (self.path / name).exists())


@contextmanager
def lock_store(path: Path) -> Iterator[None]:
    """Lock a store's directory for writing, and recover what a killed writer left in it."""
    require(not path.is_file(), f"{path} is a file, not a tcfm episode store.")
    with lock_directory(path) as is_outermost:
        if is_outermost:  # In a nested lock, any journal belongs to this process.
            _recover_recording(path)
        yield


def recover_store(path: Path) -> None:
    """Before reading `path`, recover what a killed writer left. A live writer or a read-only disk prevents that."""
    recover_directory(path)
    if (path / JOURNAL_NAME).exists():
        with suppress(OutputLockedError, OSError), lock_store(path):
            pass


def _recover_recording(path: Path) -> None:
    """Save the episode that was being recorded when its process was killed, marked as failed."""
    if not (path / JOURNAL_NAME).exists():
        return
    if journal := read_journal(path, StoreIndex):
        index, seed, arrays = journal
        store = EpisodeStore._read_index(path) if is_nonempty_path(path) else EpisodeStore(path, index)
        # A recording that was to replace the store of another cell cannot join it.
        if not list_differences(store.index, index, ignore=("episodes", "version")):
            store.extend([LabelledEpisode(arrays, seed, failed=True)], obsolete_names=(JOURNAL_NAME,))
    (path / JOURNAL_NAME).unlink(missing_ok=True)


def replace_store(path: Path) -> AbstractContextManager[Path]:
    """Return a context with an empty directory for a new store, which replaces any at `path` once the block ends."""
    return stage_directory(path, lambda: list_store_entries(path))


def list_store_entries(path: Path) -> list[str]:
    """Return the names of everything in a store. Raise if deleting them would lose anything else."""
    if not is_nonempty_path(path):
        return list_dataset_entries(path, STORE_PATH_PATTERN.fullmatch)
    store = EpisodeStore._read_index(path)
    episode_names = {entry.name for entry in store.index.episodes}
    array_names = {*store.get_array_specs(), METADATA_FILE}

    def is_store_path(relative_path: str) -> bool:
        first_part, *other_parts = relative_path.split("/")
        is_indexed = first_part in episode_names and set(other_parts[:1]) <= array_names
        if first_part.startswith("episode_") and not is_indexed:
            return False
        return bool(STORE_PATH_PATTERN.fullmatch(relative_path))

    return list_dataset_entries(path, is_store_path)


def list_dataset_entries(path: Path, is_dataset_path: Callable[[str], object]) -> list[str]:
    """Return the names in the directory `path`, other than a writer's own. Raise for any user's file below it."""
    entries = [entry for entry in path.iterdir() if entry.name not in (LOCK_NAME, STAGING_NAME)]
    for entry in entries:
        for descendant in (entry, *entry.rglob("*")):
            relative_path = descendant.relative_to(path).as_posix()
            is_replaceable = descendant.name in (".DS_Store", JOURNAL_NAME) or is_dataset_path(relative_path)
            require(is_replaceable, f"{descendant} is not part of the dataset around it. Move it out first.")
    return [entry.name for entry in entries]


def is_nonempty_path(path: Path) -> bool:
    """Return whether `path` is a file, or a directory with entries that are not hidden."""
    return path.is_file() or any(path.glob("[!.]*"))
