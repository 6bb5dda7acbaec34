"""The `DatasetReader` interface to an episode store."""

import numpy as np

from ...core.specs import ArraySpec
from ..schema import DatasetSchema
from ..store import EpisodeStore
from .base import DatasetReader


class EpisodeStoreReader(DatasetReader):
    """Reads the arrays of `store`, including those of failed episodes."""

    layout = "tcfm episode store"
    has_specs = True

    def __init__(self, store: EpisodeStore) -> None:
        super().__init__(store.path)
        self.store = store
        self.source_format = store.index.source_format
        self.keys = list(store.get_array_specs())
        self.lengths = [entry.frames for entry in store.index.episodes]
        self.failed = {index for index, entry in enumerate(store.index.episodes) if entry.failed}
        self.declared_schema = DatasetSchema.from_specs(store.observation, store.action, store.provenance)

    def _get_array_spec(self, key: str) -> ArraySpec:
        return self.store.get_array_specs()[key]

    def _read(self, episode_index: int, key: str) -> np.ndarray:
        return self.store.read_unchecked(episode_index, key)
