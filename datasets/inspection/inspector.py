"""Inspects a dataset: checks every episode, previews the views and suggests a crop."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ..conversion.selection import select_subset
from ..issues import DatasetIssue
from ..readers.base import DatasetReader
from ..schema import DatasetSchema
from .crop import suggest_crop
from .dataset_checks import DatasetChecks, get_column_keys, get_used_keys
from .issue_log import IssueLog
from .preview import Crop, create_previews


@dataclass
class DatasetSummary:
    """The content of `tcfm inspect json=true`.

    Attributes:
        path: The dataset's path.
        layout: The name of its layout.
        episodes: The episode count.
        frames: The total frame count.
        rate_hz: The control rate, if it is known.
        keys: The per-frame shape and the dtype of each key in use.
        unused_keys: The other keys.
        suggested: The suggested crop.
        problems: The issues, most severe first.
    """

    path: str
    layout: str
    episodes: int
    frames: int
    rate_hz: float | None = None
    keys: dict[str, str] = field(default_factory=dict)
    unused_keys: list[str] = field(default_factory=list)
    suggested: Crop | None = None
    problems: list[DatasetIssue] = field(default_factory=list)

    @property
    def has_errors(self) -> bool:
        return any(issue.severity == "error" for issue in self.problems)


class DatasetInspector:
    """Inspects a dataset in steps. Call `check_episode` for every episode, and then `complete_summary`.

    Attributes:
        meanings: The schema that is applied.
        summary: The result. Its issues and its crop are set by `complete_summary`.
        column_samples: For `state` and `action`, the (T, column_count) values of the first episodes.
        clouds: For each view that provides points, preview frames as (N, 3) or (N, 6) arrays.
        images: For each uncalibrated depth view, preview frames as raw (H, W) arrays.
    """

    def __init__(self, reader: DatasetReader, schema: DatasetSchema) -> None:
        self.schema = schema
        self._reader = reader
        self._log = IssueLog()
        self._checks = DatasetChecks(reader, schema, self._log)
        # A reader may add an issue when a key is first described, which creating the checks does.
        self._log.issues[:0] = reader.select_issues(schema)
        self._log.issues += select_subset(reader, schema.filter_key)[1]
        self._checks.validate_schema()
        used_keys = get_used_keys(schema)
        self.summary = DatasetSummary(
            path=str(reader.path),
            layout=reader.layout,
            episodes=len(reader.lengths),
            frames=sum(reader.lengths),
            rate_hz=schema.rate_hz,
            keys=self._describe_keys(),
            unused_keys=[key for key in reader.keys if key not in used_keys],
        )
        self.column_samples = self._checks.column_samples
        self.clouds: dict[str, list[np.ndarray]] = {}
        self.images: dict[str, list[np.ndarray]] = {}

    def __iter__(self) -> Iterator[int]:
        """Run every step, and yield the index of each checked episode so that the caller can show progress."""
        for episode_index in range(self.summary.episodes):
            self.check_episode(episode_index)
            yield episode_index
        self.complete_summary()

    def check_episode(self, episode_index: int) -> None:
        """Read and check every key of one episode."""
        self._checks.check_episode(episode_index)

    def complete_summary(self) -> DatasetSummary:
        """Collect the issues, create the previews, suggest a crop, and return the summary."""
        self._checks.report_issues()
        previews = create_previews(self._reader, self.schema, self._checks.view_checks, self._log)
        self.clouds = previews.clouds
        self.images = previews.images
        self.summary.suggested = self._select_crop(previews.scene_points)
        self.summary.problems = self._log.list_by_severity()
        return self.summary

    def _describe_keys(self) -> dict[str, str]:
        descriptions = {}
        for section in self._checks.column_checks:
            keys = get_column_keys(self.schema)[section]
            start = 0
            for key in keys:
                stop = start + self._reader.get_column_count(key)
                column_range = f", {section} columns {start} to {stop - 1}" if len(keys) > 1 else ""
                descriptions[key] = self._describe_array(key) + column_range
                start = stop
        for view_name in self._checks.view_checks:
            key = self.schema.views[view_name].key
            descriptions[key] = self._describe_array(key)
        return descriptions

    def _describe_array(self, key: str) -> str:
        spec = self._reader.get_array_spec(key)
        return f"{' x '.join(map(str, spec.shape)) or 1} {spec.dtype}"

    def _select_crop(self, scene_points: list[np.ndarray]) -> Crop | None:
        """Return the simulator's own crop, or one that is fitted to points with a plausible scale."""
        declared_schema = self._reader.declared_schema
        if self._reader.has_specs and declared_schema.environment and declared_schema.workspace:
            return Crop(declared_schema.workspace, declared_schema.table_height)
        if not scene_points or any(issue.kind == "scale" for issue in self._log.issues):
            return None
        return suggest_crop(np.vstack(scene_points), self._get_tool_positions())

    def _get_tool_positions(self) -> np.ndarray | None:
        state = self.schema.state
        if not (state.tool_position and state.metres_per_unit and self.column_samples["state"]):
            return None
        positions = np.vstack(self.column_samples["state"]).take(state.tool_position, axis=1, mode="clip")
        return np.nan_to_num(positions) * state.metres_per_unit
