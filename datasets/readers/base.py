"""The interface of every reader: a dataset's unconverted arrays, and the schema that its files declare."""

import math
import re
from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np

from ...core.errors import require, require_choice
from ...core.source_format import SourceFormat
from ...core.specs import ArraySpec
from ..issues import DatasetIssue
from ..read_errors import translate_read_errors
from ..schema import DatasetSchema, ViewSchema
from .key_names import derive_view_name

MAX_ELEMENTS = 2**31  # in one array of one episode, or in one chunk
MAX_EPISODES = 10**7
MAX_COLUMNS = 100_000


class DatasetReader(ABC):
    """Reads one dataset layout. A subclass sets the attributes, and implements `_get_array_spec` and `_read`.

    Attributes:
        layout: The layout's name.
        path: The dataset's file or directory.
        keys: The names of the arrays that have one row per frame.
        lengths: The frame count of each episode.
        failed: The indices of the episodes that the dataset marks as failed.
        declared_schema: The keys to use, with the units and frames that the files or the layout specify.
        subsets: The episode indices of each named subset.
        initial_pose_keys: The keys of camera poses that are recorded only at the start of each episode.
        problems: The issues that the reader has found.
        needs_rendering: Whether the dataset holds simulator states in place of observations.
        is_live: Whether the reader holds a single observation for a trained policy.
        uses_world_frame: Whether the declared views are in a simulator's world frame.
        has_specs: Whether the arrays already have the keys and units of `ObservationSpec` and `ActionSpec`.
        source_format: The format from which such arrays were converted, if any.
    """

    layout: str
    needs_rendering = False
    is_live = False
    uses_world_frame = False
    has_specs = False
    source_format: SourceFormat | None = None

    def __init__(self, path: Path) -> None:
        self.path = path
        self.keys: list[str] = []
        self.lengths: list[int] = []
        self.failed: set[int] = set()
        self.subsets: dict[str, set[int]] = {}
        self.initial_pose_keys: set[str] = set()
        self.declared_schema = DatasetSchema()
        self.problems: list[DatasetIssue] = []
        self._spec_cache: dict[str, ArraySpec] = {}

    def get_array_spec(self, key: str) -> ArraySpec:
        """Return the shape and dtype of one frame. Raise if `key` is unknown, not numeric or too large."""
        if key not in self._spec_cache:
            require_choice(f"key in {self.path}:", key, self.keys)
            with translate_read_errors(self.format_key(key)):
                spec = self._get_array_spec(key)
            require(np.dtype(spec.dtype).kind in "biuf", f"{self.format_key(key)} holds {spec.dtype}, not numbers.")
            require(
                max(self.lengths, default=1) * math.prod(spec.shape) <= MAX_ELEMENTS,
                f"{self.format_key(key)} has over {MAX_ELEMENTS:,} numbers in one episode.",
            )
            self._spec_cache[key] = spec
        return self._spec_cache[key]

    def read(self, episode_index: int, key: str) -> np.ndarray:
        """Return one episode's (T, ...) values of `key`."""
        expected_shape = (self.lengths[episode_index], *self.get_array_spec(key).shape)
        source_name = f"{self.format_key(key)}, episode {episode_index}"
        with translate_read_errors(source_name):
            values = self._read(episode_index, key)
        require(
            values.shape == expected_shape,
            f"The dataset is damaged: {source_name} has shape {values.shape}, expected {expected_shape}.",
        )
        return values

    def get_frame_shape(self, key: str) -> tuple[int, ...]:
        """Return the shape of one frame. Readers for which `describe` is expensive take it from metadata."""
        return self.get_array_spec(key).shape

    def read_first_frame(self, key: str) -> np.ndarray:
        """Return the first frame of the first episode."""
        return self.read(0, key)[0]

    def select_issues(self, schema: DatasetSchema) -> list[DatasetIssue]:
        """Return the reader's issues, except for those that `schema` resolves."""
        state_keys = schema.state.keys or ()
        return [issue for issue in self.problems if issue.kind != "privileged_state" or issue.key in state_keys]

    def get_column_count(self, key: str) -> int:
        """Return the column count of `key`. Raise unless it holds a scalar or a vector per frame."""
        shape = self.get_array_spec(key).shape
        column_count = math.prod(shape)
        is_vector = column_count == max(shape, default=1)
        require(
            is_vector and 0 < column_count <= MAX_COLUMNS,
            f"{self.format_key(key)} has shape {(sum(self.lengths), *shape)}, "
            f"expected (frames, 1 to {MAX_COLUMNS:,} columns).",
        )
        return column_count

    def read_columns(self, episode_index: int, keys: list[str]) -> np.ndarray:
        """Return one episode's values of scalar or vector `keys`, concatenated as (T, column_count) float32."""
        with np.errstate(over="ignore"):
            arrays = [self.read(episode_index, key).reshape(-1, self.get_column_count(key)) for key in keys]
            return np.hstack(arrays).astype(np.float32)

    def add_view(self, key: str, view: ViewSchema) -> None:
        """Declare a view under a short name, or under its full key if the short name is in use."""
        view_name = derive_view_name(key)
        if view_name in self.declared_schema.views:
            view_name = re.sub(r"\W", "_", key)
        self.declared_schema.views[view_name] = view

    def format_key(self, key: str) -> str:
        """Return the phrase that identifies `key` in error messages."""
        return f"'{key}' in {self.path}"

    def _find_first_key(self, *candidates: str) -> str | None:
        return next((key for key in candidates if key in self.keys), None)

    @abstractmethod
    def _get_array_spec(self, key: str, /) -> ArraySpec: ...

    @abstractmethod
    def _read(self, episode_index: int, key: str, /) -> np.ndarray: ...


class SingleFrameReader(DatasetReader):
    """A reader of one episode with one frame, whose arrays are in memory."""

    def __init__(self, path: Path, arrays: dict[str, np.ndarray]) -> None:
        super().__init__(path)
        self._arrays = arrays
        self.keys = list(arrays)
        self.lengths = [1]

    def _get_array_spec(self, key: str) -> ArraySpec:
        return ArraySpec(self._arrays[key].shape, self._arrays[key].dtype.name)

    def _read(self, episode_index: int, key: str) -> np.ndarray:
        return self._arrays[key][None]
