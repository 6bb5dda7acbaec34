"""Checks on states or actions, which accumulate their results one episode at a time."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..analysis.undeclared_columns import MAX_CONSTANT_RANGE
from ..issues import DatasetIssue
from .discontinuities import DiscontinuityDetector
from .issue_counter import IssueCounter


class ColumnChecks:
    """Finds non-finite values, zero frames, constant columns and discontinuous rotations."""

    def __init__(
        self,
        section: str,
        key: str,
        column_count: int,
        rotation_columns: Sequence[int] = (),
        non_rotation_columns: Sequence[int] = (),
    ) -> None:
        """Create the checks of one array.

        Args:
            section: `state` or `action`.
            key: The dataset key to name in issues.
            column_count: The width of the array.
            rotation_columns: The declared rotation, which an import makes continuous.
            non_rotation_columns: The columns that are declared to have another role.
        """
        self.key = key
        self._section = section
        self._minimum = np.full(column_count, np.inf)
        self._maximum = np.full(column_count, -np.inf)
        self._non_finite_frames = IssueCounter()
        self._zero_frames = IssueCounter()
        self._discontinuities = DiscontinuityDetector(column_count)
        self._has_rotation = bool(rotation_columns)
        self._declared_columns = {*rotation_columns, *non_rotation_columns}

    def add_episode(self, episode_index: int, values: np.ndarray) -> None:
        """Check an episode's (T, column_count) values."""
        is_finite = np.isfinite(values)
        self._non_finite_frames.add_episode(episode_index, ~is_finite)
        self._minimum = np.minimum(self._minimum, values.min(axis=0, where=is_finite, initial=np.inf))
        self._maximum = np.maximum(self._maximum, values.max(axis=0, where=is_finite, initial=-np.inf))
        values = np.where(is_finite, values, np.nan).astype(float)
        if self._section == "state" and values.shape[1] >= 3:
            # The first frame is exempt, since many episodes start at the origin.
            self._zero_frames.add_episode(episode_index, np.count_nonzero(values[1:], axis=1) == 0, first_frame=1)
        self._discontinuities.add_episode(episode_index, values)

    def iter_issues(self) -> Iterator[DatasetIssue]:
        """Yield the issues of all episodes added so far."""
        key = self.key
        if self._non_finite_frames:
            yield DatasetIssue("error", "nan", key, f"'{key}' holds NaN or infinity {self._non_finite_frames}.")
        if self._zero_frames:
            yield DatasetIssue("warning", "zero_frames", key, f"'{key}' is all zeros {self._zero_frames}.")
        yield from self._describe_discontinuities()
        if constant_columns := np.flatnonzero(np.abs(self._maximum - self._minimum) <= MAX_CONSTANT_RANGE).tolist():
            consequence = "returns exactly that value" if self._section == "action" else "learns nothing from them"
            message = f"'{key}' has constant columns: {constant_columns}. A policy {consequence}."
            yield DatasetIssue("note", "constant_columns", key, message)

    def _describe_discontinuities(self) -> Iterator[DatasetIssue]:
        flips = self._discontinuities.find_flips(self._declared_columns)
        if wraps := self._discontinuities.find_wraps(self._declared_columns.union(*flips)):
            advice = self._format_advice("If it is one of the end effector's three Euler angles", "to their columns")
            message = f"An angle in '{self.key}' wraps at pi, or by a full revolution, {wraps}. {advice}"
            yield DatasetIssue("warning", "angle_wrap", self.key, message)
        for columns, counter in flips.items():
            form = "quaternion" if len(columns) == 4 else "rotation vector"
            advice = self._format_advice("If it is the end effector's rotation", f"to {list(columns)}")
            message = f"A {form} in '{self.key}' flips its sign {counter}. {advice}"
            yield DatasetIssue("warning", "quaternion_flip", self.key, message)

    def _format_advice(self, condition: str, target: str) -> str:
        if self._has_rotation:
            return f"`tcfm import` converts only {self._section}.rotation, so make it continuous in the source data."
        return (
            f"{condition}, set {self._section}.rotation {target} and set {self._section}.rotation_form, "
            "so that `tcfm import` makes it continuous."
        )
