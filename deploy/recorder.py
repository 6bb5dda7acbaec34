"""Saves a cell's episodes in an episode store."""

import math
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from ..core.errors import require
from ..core.specs import ArraySpec, list_differences
from ..core.utils.signals import defer_signals
from ..datasets.frame_journal import JOURNAL_NAME, FrameJournal
from ..datasets.store import (
    EpisodeStore,
    LabelledEpisode,
    StoreIndex,
    is_nonempty_path,
    list_store_entries,
    replace_store,
)
from .cell_controller import CellController
from .control_loop import EpisodeLog

MAX_MEMORY_FRACTION = 0.4  # Saving an episode needs the same amount again.


class Recorder:
    """Checks before the first episode that episodes can be saved. Timestamps count from an episode's first tick.

    The caller must hold `lock_store(path)`.

    Args:
        path: The store to append to.
        env_config: The configuration that rebuilds a simulated cell as an environment. It is empty for a real cell.
        max_seconds: The longest episode.
        overwrite: Replace an existing store at the first save.

    Attributes:
        is_replacing: Whether the next save deletes an earlier store.
    """

    def __init__(
        self, path: Path, controller: CellController, env_config: dict[str, object], max_seconds: float, overwrite: bool
    ) -> None:
        self.store = EpisodeStore(path, _make_store_index(controller, env_config))
        self.is_replacing = overwrite and is_nonempty_path(path)
        self._journal: FrameJournal | None = None
        if self.is_replacing:
            list_store_entries(path)  # Raises if the path holds anything other than a store.
        elif is_nonempty_path(path):
            existing_store = EpisodeStore.open(path)
            differences = list_differences(existing_store.index, self.store.index, ("episodes", "version"))
            require(
                not differences,
                f"{path} was recorded in another cell, or not on a robot: {'; '.join(differences)[:300]}.",
            )
            self.store = existing_store
        _check_episode_fits_memory(self.store, controller.cell.rate_hz, max_seconds)

    @contextmanager
    def open_log(self, seed: int | None) -> Iterator[EpisodeLog]:
        """Yield an episode's log, whose frames also go to a journal on disk.

        Unless the block calls `save` or `discard`, the next program to open the store recovers the episode as failed.
        """
        with closing(FrameJournal(self.store.path, self.store.index, seed, self.store.get_array_specs())) as journal:
            self._journal = journal
            yield EpisodeLog(on_frame=journal.append)

    def save(self, log: EpisodeLog, seed: int | None, failed: bool) -> None:
        episodes = [LabelledEpisode(log.stack_frames(), seed, failed)]
        with defer_signals():
            self._close_journal()
            if not self.is_replacing:
                self.store.extend(episodes, obsolete_names=(JOURNAL_NAME,))
                return
            with replace_store(self.store.path) as staging_directory:
                new_store = EpisodeStore(staging_directory, self.store.index)
                new_store.extend(episodes)
            self.store.index = new_store.index
            self.is_replacing = False

    def discard(self) -> None:
        self._close_journal()
        (self.store.path / JOURNAL_NAME).unlink()

    def _close_journal(self) -> None:
        if self._journal is not None:
            self._journal.close()


def _make_store_index(controller: CellController, env_config: dict[str, object]) -> StoreIndex:
    cell = controller.cell
    time_keys = ["time", "command_time", *(f"{name}_time" for name in cell.cameras)]
    extras = dict.fromkeys(time_keys, ArraySpec((), "float64"))
    extras["joints"] = ArraySpec((len(controller.arm.joints),), "float32")
    return StoreIndex(cell.observation_spec, cell.action_spec, env_config, extras=extras)


def _check_episode_fits_memory(store: EpisodeStore, rate_hz: float, max_seconds: float) -> None:
    frame_bytes = sum(
        math.prod(spec.shape) * np.dtype(spec.dtype).itemsize for spec in store.get_array_specs().values()
    )
    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    capacity_seconds = MAX_MEMORY_FRACTION * memory_bytes / frame_bytes / rate_hz
    require(
        max_seconds <= capacity_seconds,
        f"An episode is held in memory, and this computer has room for seconds={capacity_seconds:.0f}, "
        f"got seconds={max_seconds:g}.",
    )
