"""Detects wrapped angles and sign flips of rotations."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .issue_counter import IssueCounter

ANGLE_PERIODS = (2 * np.pi, 360.0)
WRAP_TOLERANCE = 0.1  # as a fraction of the period
MAX_SWITCH_VALUES = 4
UNIT_NORM_TOLERANCE = 0.01
HALF_REVOLUTION_TOLERANCE = 0.05
# A quaternion's largest component shrinks as the others grow, which keeps its norm error far below their energy.
# Beside a gripper command of ±1, the two are equal.
MAX_RELATIVE_NORM_ERROR = 0.2

type ColumnGroup = tuple[int, ...]


class DiscontinuityDetector:
    """Accumulates candidate discontinuities by episode, and selects among them once all episodes are added."""

    def __init__(self, column_count: int) -> None:
        self._max_magnitude = np.zeros(column_count)
        # Each candidate has, per episode index, a (T - 1,) mask of the steps at which it occurs.
        self._wraps: dict[tuple[int, float], dict[int, np.ndarray]] = defaultdict(dict)
        self._flips: dict[ColumnGroup, dict[int, np.ndarray]] = defaultdict(dict)
        self._fit_errors: dict[ColumnGroup, list[float]] = defaultdict(list)

    def add_episode(self, episode_index: int, values: np.ndarray) -> None:
        """Add (T, columns) floats, with NaN in place of non-finite values."""
        self._add_wraps(episode_index, values)
        if values.shape[1] >= 4:
            self._add_quaternion_flips(episode_index, sliding_window_view(values, 4, axis=1))
        if values.shape[1] >= 3:
            self._add_rotation_vector_flips(episode_index, sliding_window_view(values / np.pi, 3, axis=1))

    def find_flips(self, excluded_columns: Collection[int]) -> dict[ColumnGroup, IssueCounter]:
        """Return disjoint column groups whose sign flips. Of overlapping candidates, the best fit is kept."""
        candidates = sorted(self._flips, key=lambda group: (-len(group), float(np.mean(self._fit_errors[group]))))
        assigned_columns = set(excluded_columns)
        flips: dict[ColumnGroup, IssueCounter] = {}
        for group in candidates:
            if assigned_columns.isdisjoint(group):
                assigned_columns.update(group)
                flips[group] = self._count_steps(dict.fromkeys(group, self._flips[group]))
        return flips

    def find_wraps(self, excluded_columns: Collection[int]) -> IssueCounter:
        """Count the jumps of about one period, in columns that stay within one period in every episode."""
        return self._count_steps(
            {
                column: masks
                for (column, period), masks in self._wraps.items()
                if column not in excluded_columns and self._max_magnitude[column] < 1.01 * period
            }
        )

    def _add_wraps(self, episode_index: int, values: np.ndarray) -> None:
        self._max_magnitude = np.maximum(self._max_magnitude, np.nan_to_num(np.abs(values)).max(axis=0))
        jumps = np.abs(np.diff(values, axis=0))
        for period in ANGLE_PERIODS:
            errors = np.abs(jumps / period - 1)
            for column in np.flatnonzero((errors < WRAP_TOLERANCE).any(axis=0)).tolist():
                # A gripper command that switches between -3 and 3 is not an angle.
                is_switch = len(np.unique(values[:, column])) <= MAX_SWITCH_VALUES
                mask = errors[:, column] < (WRAP_TOLERANCE / 20 if is_switch else WRAP_TOLERANCE)
                if mask.any():
                    self._wraps[column, period][episode_index] = mask

    def _add_quaternion_flips(self, episode_index: int, windows: np.ndarray) -> None:
        squares = np.nan_to_num(windows) ** 2
        energy = squares.sum(axis=2)
        is_valid = np.isfinite(windows).all(axis=2) & (energy > 0)
        norm_error = np.where(is_valid, np.abs(energy - 1), 0)
        minor_energy = np.where(is_valid, energy - squares.max(axis=2), 0).sum(axis=0)
        is_quaternion = (norm_error < 2 * UNIT_NORM_TOLERANCE).all(axis=0)
        is_quaternion &= norm_error.sum(axis=0) < MAX_RELATIVE_NORM_ERROR * minor_energy
        self._add_flips(episode_index, windows, is_quaternion, norm_error[1:] + norm_error[:-1])

    def _add_rotation_vector_flips(self, episode_index: int, windows: np.ndarray) -> None:
        is_near_pi = np.abs(np.linalg.norm(windows, axis=2) - 1) < HALF_REVOLUTION_TOLERANCE
        negation_errors = np.linalg.norm(windows[1:] + windows[:-1], axis=2)
        # A single large column may as well be an Euler angle that wraps.
        is_oblique = np.abs(windows[1:]).max(axis=2) < 0.95
        self._add_flips(episode_index, windows, is_near_pi[1:] & is_near_pi[:-1] & is_oblique, negation_errors)

    def _add_flips(self, episode_index: int, windows: np.ndarray, is_candidate: np.ndarray, errors: np.ndarray) -> None:
        """Record the steps at which (T, window_count, width) unit vectors are negated, and their fit `errors`."""
        is_flip = is_candidate & ((windows[1:] * windows[:-1]).sum(axis=2) < -0.9)
        for start in np.flatnonzero(is_flip.any(axis=0)).tolist():
            group = tuple(range(start, start + windows.shape[2]))
            self._flips[group][episode_index] = is_flip[:, start]
            self._fit_errors[group] += errors[is_flip[:, start], start].tolist()

    def _count_steps(self, masks_by_column: dict[int, dict[int, np.ndarray]]) -> IssueCounter:
        steps: dict[int, np.ndarray] = {}
        for column, masks in masks_by_column.items():
            for episode_index, mask in masks.items():
                if episode_index not in steps:
                    steps[episode_index] = np.zeros((len(mask), len(self._max_magnitude)), bool)
                steps[episode_index][:, column] = mask
        counter = IssueCounter()
        for episode_index in sorted(steps):
            counter.add_episode(episode_index, steps[episode_index], first_frame=1)
        return counter
