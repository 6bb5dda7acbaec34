"""Estimates which row's action causes the change from one state to the next."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..issues import DatasetIssue

CANDIDATE_LAGS = range(-3, 4)
# An arm has inertia, so this many previous state changes are also inputs of the regression.
HISTORY_LENGTH = 2
MAX_COLUMNS = 128
MIN_SAMPLE_COUNT = 20
MIN_CORRELATION = 0.6
MIN_TARGET_CORRELATION = 0.9
# A nonzero lag must reduce the unexplained variance to this fraction of that at lag 0, and further in small samples.
MAX_VARIANCE_RATIO = 0.9
MIN_UNEXPLAINED_FRACTION = 1e-4


@dataclass(frozen=True)
class LagEstimate:
    """The relation between a dataset's actions and its state changes.

    Attributes:
        lag: Row t + lag holds the action that leads from state t to state t + 1.
        kind: `delta` or `absolute`.
        gain: The state change for an action of 1, in state units.
        unexplained_fractions: For each candidate lag, the fraction of the state change's variance that the action and
            the previous changes do not predict.
    """

    lag: int
    kind: str
    gain: float
    unexplained_fractions: dict[int, float]

    def __str__(self) -> str:
        explanation = " (state[t] already includes action[t])" if self.lag == 1 else ""
        return (
            f"the change from state[t] to state[t+1] matches action[t{self.lag:+d}] better than action[t]{explanation}"
            f", leaving {self.unexplained_fractions[self.lag]:.1%} unexplained "
            f"against {self.unexplained_fractions[0]:.1%}"
        )


def find_lag_issues(
    states: list[np.ndarray], actions: list[np.ndarray], action_key: str, declared_lag: int | None
) -> Iterator[DatasetIssue]:
    """Yield a warning if the estimated lag is nonzero and differs from `declared_lag`."""
    estimate = estimate_action_lag(states, actions)
    if estimate and estimate.lag and estimate.lag != declared_lag:
        remedy = "The arm may just be slow to respond. If not, import" if estimate.lag < 0 else "Import"
        message = f"Actions lag: {estimate}. {remedy} with action.lag={estimate.lag}."
        yield DatasetIssue("warning", "lag", action_key, message)


def estimate_action_lag(states: list[np.ndarray], actions: list[np.ndarray]) -> LagEstimate | None:
    """Regress the state change on the action at each candidate lag, and select the lag with the least residual.

    Args:
        states: Each episode's (T, state_dim) states.
        actions: Each episode's (T, action_dim) actions.

    Returns:
        The estimate, or None if there are too few frames or no action column correlates with a state column.
    """
    windows = [
        _extract_windows(episode_states[:, :MAX_COLUMNS], episode_actions[:, :MAX_COLUMNS])
        for episode_states, episode_actions in zip(states, actions, strict=True)
    ]
    if not windows:
        return None
    positions, changes, commands = (np.concatenate(parts) for parts in zip(*windows, strict=True))
    is_finite = np.isfinite(changes).all(axis=(1, 2)) & np.isfinite(commands).all(axis=(1, 2))
    if is_finite.sum() < MIN_SAMPLE_COUNT:
        return None
    positions = positions[is_finite]
    changes = changes[is_finite]
    commands = commands[is_finite]

    column_pairs, is_target = _pair_columns(positions, changes[:, 0], commands)
    if not column_pairs:
        return None
    fractions_per_pair = []
    gains = []
    for action_column, state_column in column_pairs:
        offsets = commands[:, :, action_column]
        change = changes[:, 0, state_column]
        if is_target[action_column, state_column]:
            offsets = offsets - positions[:, None, state_column]
            gains.append(1.0)
        else:
            gains.append(change.std() / offsets.std())
        previous_changes = changes[:, 1:, state_column]
        fractions_per_pair.append(
            [_compute_unexplained_fraction(change, previous_changes, offset) for offset in offsets.T]
        )

    geometric_means = np.exp(np.log(fractions_per_pair).mean(axis=0))
    fractions = dict(zip(CANDIDATE_LAGS, geometric_means.tolist(), strict=True))
    best_lag = min(CANDIDATE_LAGS, key=fractions.__getitem__)
    max_ratio = min(MAX_VARIANCE_RATIO, 1 - 2 / np.sqrt(len(positions)))
    target_count = sum(is_target[pair] for pair in column_pairs)
    return LagEstimate(
        lag=best_lag if fractions[best_lag] < max_ratio * fractions[0] else 0,
        kind="absolute" if 2 * target_count > len(column_pairs) else "delta",
        gain=float(np.median(gains[:3])),
        unexplained_fractions=fractions,
    )


def _extract_windows(state: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the regression samples of one episode.

    Returns:
        (N, state_dim) states, (N, 1 + HISTORY_LENGTH, state_dim) state changes starting with the next one and going
        back in time, and (N, lag_count, action_dim) actions at each candidate lag.
    """
    t = np.arange(max(HISTORY_LENGTH, -CANDIDATE_LAGS[0]), len(state) - CANDIDATE_LAGS[-1])[:, None]
    history_indices = t - np.arange(HISTORY_LENGTH + 1)
    changes = state[history_indices + 1] - state[history_indices]
    return state[t[:, 0]], changes, actions[t + np.array(CANDIDATE_LAGS)]


def _pair_columns(
    positions: np.ndarray, next_changes: np.ndarray, commands: np.ndarray
) -> tuple[list[tuple[int, int]], np.ndarray]:
    """Pair each action column with the state column that it drives, if any.

    Returns:
        (action column, state column) pairs, and (action_dim, state_dim) booleans that flag position targets. A target
        correlates with the state's value, whereas a delta correlates with its change.
    """
    commands_per_lag = commands.swapaxes(0, 1)
    target_correlations = np.max([np.abs(_correlate_columns(lagged, positions)) for lagged in commands_per_lag], axis=0)
    delta_correlations = np.max([_correlate_columns(lagged, next_changes) for lagged in commands_per_lag], axis=0)
    current_commands = commands_per_lag[CANDIDATE_LAGS.index(0)]
    distances = np.array([np.abs(positions - column[:, None]).mean(axis=0) for column in current_commands.T])
    is_target = (target_correlations > MIN_TARGET_CORRELATION) & (distances < 0.5 * positions.std(axis=0))
    scores = np.where(is_target, 1 + target_correlations, delta_correlations)
    column_pairs = [
        (action_column, int(column_scores.argmax()))
        for action_column, column_scores in enumerate(scores)
        if column_scores.max() > MIN_CORRELATION
    ]
    return column_pairs, is_target


def _correlate_columns(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (A, B) correlations between the columns of (N, A) and (N, B) values."""
    return _standardize_columns(first).T @ _standardize_columns(second) / len(first)


def _standardize_columns(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-6)


def _compute_unexplained_fraction(change: np.ndarray, previous_changes: np.ndarray, offset: np.ndarray) -> float:
    regressors = np.column_stack([offset, previous_changes, np.ones(len(change))]).astype(float)
    residuals = change - regressors @ np.linalg.lstsq(regressors, change)[0]
    return float(residuals.var() / (change.var() + 1e-18) + MIN_UNEXPLAINED_FRACTION)
