"""Runs the column and view checks over a dataset, with one episode in memory at a time."""

import numpy as np

from ..analysis.action_lag import find_lag_issues
from ..analysis.idle_frames import MIN_IDLE_FRAMES, compute_absolute_steps, find_idle_frames
from ..analysis.sampling import count_sample_episodes
from ..conversion.columns import ActionConverter, StateConverter
from ..conversion.converter import get_workspace_box
from ..conversion.views import get_view_shape, resolve_calibration
from ..readers.base import DatasetReader
from ..readers.view_detection import describe_view_usage, list_view_keys
from ..schema import DatasetSchema, ViewSchema
from .column_checks import ColumnChecks
from .issue_counter import IssueCounter
from .issue_log import IssueLog
from .pauses import describe_resampling
from .view_checks import ViewChecks

# The robot is moving if its state's step exceeds both this fraction of the median step and the absolute minimum.
MOVING_STEP_FRACTION = 0.2
MIN_MOVING_STEP = 1e-4


class DatasetChecks:
    """Checks every key that a schema uses, and adds the issues to a log.

    Attributes:
        column_checks: The checks of `state` and `action`, for those that are readable.
        view_checks: The checks of each readable view, by view name.
        column_samples: For `state` and `action`, the (T, column_count) values of the first episodes.
    """

    def __init__(self, reader: DatasetReader, schema: DatasetSchema, log: IssueLog) -> None:
        self._reader = reader
        self._schema = schema
        self._log = log
        self._keys_by_section = get_column_keys(schema)
        self._idle_frames = IssueCounter()
        self._sample_episode_count = count_sample_episodes(reader.lengths)
        self.column_samples: dict[str, list[np.ndarray]] = {section: [] for section in self._keys_by_section}

        self.column_checks: dict[str, ColumnChecks] = {}
        for section, keys in self._keys_by_section.items():
            if not keys:
                message = f"There is no {section} under a known key, so it cannot be trained on as it is."
                log.add_issue("warning", f"no_{section}", "", message)
                continue
            with log.catch_read_errors(" + ".join(keys)):
                self.column_checks[section] = self._create_column_checks(section, keys)

        self.view_checks: dict[str, ViewChecks] = {}
        for view_name, view in schema.views.items():
            if not view.skip:
                with log.catch_read_errors(view.key):
                    self.view_checks[view_name] = self._create_view_checks(view_name, view)

        # Colours, masks and calibration have no checks of their own, but must be readable.
        checked_keys = {*self._keys_by_section["state"], *self._keys_by_section["action"]}
        checked_keys.update(view.key for view in schema.views.values())
        auxiliary_keys = get_used_keys(schema) - checked_keys
        self._auxiliary_keys = [key for key in reader.keys if key in auxiliary_keys]

    def validate_schema(self) -> None:
        """Raise for an invalid schema, which is an error in the arguments and not an issue of the dataset."""
        get_workspace_box(self._schema)
        if "action" in self.column_checks:
            ActionConverter(self._reader, self._schema.action)
        if "state" in self.column_checks:
            StateConverter(self._reader, self._schema.state)

    def check_episode(self, episode_index: int) -> None:
        """Read and check every key of one episode."""
        values_by_section = self._check_columns(episode_index)
        if "state" in values_by_section:
            is_robot_moving = _find_moving_steps(values_by_section["state"])
        else:
            is_robot_moving = np.ones(self._reader.lengths[episode_index] - 1, bool)
        for view_name, checks in self.view_checks.items():
            view = self._schema.views[view_name]
            with self._log.catch_read_errors(view.key):
                checks.add_episode(episode_index, self._read_view_frames(episode_index, view), is_robot_moving)
        for key in self._auxiliary_keys:
            with self._log.catch_read_errors(key):
                self._reader.read(episode_index, key)

    def report_issues(self) -> None:
        """Add the issues of the whole dataset to the log. Call this once, after checking every episode."""
        reader = self._reader
        log = self._log
        for column_checks in self.column_checks.values():
            log.issues += column_checks.iter_issues()
        for view_checks in self.view_checks.values():
            log.issues += view_checks.iter_issues()
        self._report_timing_issues()
        if reader.failed:
            message = f"{len(reader.failed)} of {len(reader.lengths)} episodes are marked as failed."
            log.add_issue("warning", "failed_episodes", "", message)
        if not reader.lengths or not reader.keys:
            log.add_issue("error", "damaged", "", f"{reader.path} has no episodes, or no arrays.")
        elif not self._schema.views:
            message = "There are no clouds or depth, so a policy would read the state alone."
            log.add_issue("note", "no_clouds", "", message)
        log.issues += describe_view_usage(reader, self._schema)

    def _report_timing_issues(self) -> None:
        """Report action lag and pauses."""
        log = self._log
        action_key = str(self._schema.action.key)
        states = self.column_samples["state"]
        actions = self.column_samples["action"]
        if states and actions:
            log.issues += find_lag_issues(states, actions, action_key, self._schema.action.lag)
        is_resampled_in_training = states and actions and self._schema.state.tool_position and not log.has_errors()
        if is_resampled_in_training:
            with log.catch_read_errors(action_key):
                log.issues += describe_resampling(self._reader, self._schema)
        elif self._idle_frames:
            message = (
                f"The robot is idle {self._idle_frames}, for {MIN_IDLE_FRAMES} or more consecutive frames. A policy "
                "can stall in such a pause. Training removes pauses once `tcfm import` is given state.tool_position. "
                "Without that, import with trim_idle=true."
            )
            log.add_issue("warning", "idle", action_key, message)

    def _check_columns(self, episode_index: int) -> dict[str, np.ndarray]:
        """Check an episode's `state` and `action`, and return those that are readable."""
        values_by_section = {}
        for section, checks in self.column_checks.items():
            with self._log.catch_read_errors(checks.key):
                values_by_section[section] = self._reader.read_columns(episode_index, self._keys_by_section[section])
                checks.add_episode(episode_index, values_by_section[section])
        if "state" in values_by_section and "action" in values_by_section:
            is_idle = find_idle_frames(values_by_section["state"], values_by_section["action"])
            self._idle_frames.add_episode(episode_index, is_idle)
        if len(values_by_section) == len(self.column_checks) and episode_index < self._sample_episode_count:
            for section, values in values_by_section.items():
                self.column_samples[section].append(values)
        return values_by_section

    def _read_view_frames(self, episode_index: int, view: ViewSchema) -> np.ndarray:
        frames = self._reader.read(episode_index, view.key)
        return frames[..., :3] if view.points else frames.reshape(-1, *get_view_shape(self._reader, view))

    def _create_column_checks(self, section: str, keys: list[str]) -> ColumnChecks:
        if section == "action":
            action = self._schema.action
            rotation_columns = action.rotation
            non_rotation_columns = list(action.translation or ())
            if action.gripper is not None:
                non_rotation_columns.append(action.gripper)
        else:
            rotation_columns = self._schema.state.rotation
            non_rotation_columns = self._schema.state.tool_position or []
        return ColumnChecks(
            section,
            key=" + ".join(keys),
            column_count=sum(map(self._reader.get_column_count, keys)),
            rotation_columns=rotation_columns or (),
            non_rotation_columns=non_rotation_columns,
        )

    def _create_view_checks(self, view_name: str, view: ViewSchema) -> ViewChecks:
        get_view_shape(self._reader, view)  # Raises for an array that cannot be a view.
        view = resolve_calibration(view)
        pose = view.camera_from_base if view.base_from_camera is None else view.base_from_camera
        if isinstance(pose, str) and pose in self._reader.keys:
            has_constant_pose = pose in self._reader.initial_pose_keys
        else:
            has_constant_pose = pose is not None
        return ViewChecks(view_name, view, has_constant_pose)


def get_column_keys(schema: DatasetSchema) -> dict[str, list[str]]:
    """Return the dataset keys of `state` and of `action`."""
    return {"state": schema.state.keys or [], "action": [schema.action.key] if schema.action.key else []}


def get_used_keys(schema: DatasetSchema) -> set[str]:
    """Return a set that contains every dataset key that the schema reads."""
    view_keys = list_view_keys(view for view in schema.views.values() if not view.skip)
    return set(view_keys).union(*get_column_keys(schema).values())


def _find_moving_steps(state: np.ndarray) -> np.ndarray:
    """Return (T - 1,) booleans that flag the steps in which the (T, state_dim) state changes."""
    steps = compute_absolute_steps(state).max(axis=1)
    median_step = np.median(steps) if len(steps) else 0.0
    return steps > max(MOVING_STEP_FRACTION * median_step, MIN_MOVING_STEP)
