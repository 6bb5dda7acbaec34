"""Applies a schema to a reader, which gives episodes in the units and frames of the specs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...core.errors import require
from ...core.policy_spec import Provenance
from ...core.source_format import SourceFormat
from ...core.specs import ActionSpec, BoundingBox, ObservationSpec, check_arrays, get_episode_array_specs
from ...core.utils.parallel import map_in_thread
from ..analysis.idle_frames import find_idle_frames
from ..issues import DatasetIssue
from ..readers.base import DatasetReader
from ..readers.view_detection import describe_view_usage
from ..schema import DatasetSchema
from .columns import ActionConverter, StateConverter, require_positive_or_unset
from .live import describe_source_format
from .missing_fields import find_missing_view_fields
from .selection import select_episodes
from .views import ViewConverter, extract_points

MAX_LAG = 100


class ConvertedDataset:
    """An `EpisodeSource` that converts each episode as it is read.

    Values whose unit or frame is undeclared pass through unchanged. Depth without calibration is omitted.

    Attributes:
        schema: The schema that is applied.
        source_indices: The reader's index of each selected episode.
        seeds: The seed of each selected episode, where it is known.
        problems: The issues to report to the user.
    """

    def __init__(
        self, reader: DatasetReader, schema: DatasetSchema, trim_idle: bool = False, keep_failed: bool = False
    ) -> None:
        """Validate `schema` against the reader's arrays.

        Args:
            reader: The dataset to convert.
            schema: The keys to read, with their units and frames.
            trim_idle: Whether to remove long pauses.
            keep_failed: Whether to include the episodes that are marked as failed.
        """
        self.schema = schema
        self._reader = reader
        self._trim_idle = trim_idle
        self._lag = schema.action.lag or 0
        for issue in reader.problems:
            require(issue.severity != "error", issue.message)
        require(abs(self._lag) <= MAX_LAG, f"action.lag must be from {-MAX_LAG} to {MAX_LAG}, got {self._lag}.")
        require_positive_or_unset("rate_hz", schema.rate_hz)

        self._action_converter = ActionConverter(reader, schema.action)
        self._state_converter = StateConverter(reader, schema.state)
        self.source_indices, selection_issues = select_episodes(reader, schema.filter_key, self._lag, keep_failed)
        self._view_converters, view_issues = self._create_view_converters()
        # A reader may add an issue when a key is first described, so its issues are collected after the converters'.
        self.problems = [
            *reader.select_issues(schema),
            *selection_issues,
            *view_issues,
            *describe_view_usage(reader, schema),
        ]

        self.action: ActionSpec = replace(self._action_converter.spec, rate_hz=schema.rate_hz)
        self.observation = ObservationSpec(
            views=tuple(converter.spec for converter in self._view_converters),
            state_names=self._state_converter.names,
            tool_position=self._state_converter.position,
            workspace=get_workspace_box(schema),
            table_height=schema.table_height,
            tool_rotation=self._state_converter.rotation,
        )
        seeds = schema.seeds or []
        has_seed_per_episode = len(seeds) == len(reader.lengths)
        self.seeds = [seeds[index] if has_seed_per_episode else None for index in self.source_indices]
        self.provenance = Provenance(schema.environment or {}, tuple(seeds), self._describe_source_format())

    def __len__(self) -> int:
        return len(self.source_indices)

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        return map_in_thread(self.read, self.source_indices)

    def read(self, source_index: int) -> dict[str, np.ndarray]:
        """Return the converted (T, ...) arrays of the reader's episode `source_index`."""
        state = self._state_converter.read(source_index)
        actions = self._action_converter.read(source_index)
        frame_indices = self._select_frames(state, actions)
        arrays = {"state": state}
        for converter in self._view_converters:
            arrays |= converter.read(source_index)
        if len(frame_indices) < len(state):
            arrays = {key: frames[frame_indices] for key, frames in arrays.items()}
        arrays["action"] = actions[frame_indices + self._lag]
        expected_specs = get_episode_array_specs(self.observation, self.action)
        check_arrays(arrays, expected_specs, f"{self._reader.path}, episode {source_index}", len(frame_indices))
        return arrays

    def check_workspace_has_points(self) -> None:
        """Raise if the workspace contains no point of the first frame, which indicates a wrong unit or frame."""
        workspace = self.observation.workspace
        if not (workspace and self._view_converters):
            return
        first_frame = {key: frames[0] for key, frames in self.read(self.source_indices[0]).items()}
        points = np.vstack([extract_points(view, first_frame)[:, :3] for view in self.observation.views])
        is_inside = ((points >= workspace.low) & (points <= workspace.high)).all(axis=1)
        require(is_inside.any(), f"The crop is empty: no view has a point in {workspace}.")

    def _select_frames(self, state: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return the indices of the observations that have an action after the lag and are not trimmed."""
        frame_indices = np.arange(max(0, -self._lag), len(state) - max(0, self._lag))
        # The idle thresholds depend on the remaining frames, so one pass can leave pauses that `inspect` reports.
        while self._trim_idle:
            is_idle = find_idle_frames(state[frame_indices], actions[frame_indices + self._lag])
            if not is_idle.any():
                break
            frame_indices = frame_indices[~is_idle]
        return frame_indices

    def _create_view_converters(self) -> tuple[list[ViewConverter], list[DatasetIssue]]:
        converters = []
        issues = []
        for view_name, view in self.schema.views.items():
            if view.skip:
                continue
            if view.depth and (missing_fields := find_missing_view_fields(self._reader, view_name, view)):
                missing_keys = ", ".join(field.key for field in missing_fields)
                message = f"The depth in '{view.depth}' is left out until `tcfm import` is given {missing_keys}."
                issues.append(DatasetIssue("note", "uncalibrated", "", message))
            else:
                converters.append(ViewConverter(self._reader, view_name, view, self._state_converter))
        return converters, issues

    def _describe_source_format(self) -> SourceFormat | None:
        declared_schema = self._reader.declared_schema
        is_schema_unchanged = all(
            getattr(self.schema, section) == getattr(declared_schema, section)
            for section in ("action", "state", "views")
        )
        if self._reader.has_specs and is_schema_unchanged:
            return self._reader.source_format
        return describe_source_format(
            self._reader,
            state=self.schema.state,
            views={view.name: self.schema.views[view.name] for view in self.observation.views},
            action_rotation=self._action_converter.source_rotation,
            episode_indices=self.source_indices,
        )


def get_workspace_box(schema: DatasetSchema) -> BoundingBox | None:
    """Return the validated `workspace` of a schema, if it has one."""
    return None if schema.workspace is None else BoundingBox.from_corners(schema.workspace, "workspace")
