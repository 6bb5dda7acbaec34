"""Finds the range of the gripper's commands, and the state column that reports its opening."""

from collections.abc import Sequence

import numpy as np

from ...core.gripper import GripperSignals
from ...core.specs import ActionSpec, ObservationSpec
from .trajectory import Trajectory, count_frames, get_control_period

MIN_CORRELATION = 0.5
# The opening is compared with the command at each of these delays, since some grippers take a second to move.
DELAYS_SECONDS = (0.1, 0.3, 0.7)
OPENING_COLUMN_NAME = "gripper_opening"


def fit_gripper_signals(
    trajectories: Sequence[Trajectory], observation: ObservationSpec, action: ActionSpec
) -> GripperSignals | None:
    """Find the gripper's command range and opening column. Return None if there is no varying gripper command."""
    if action.gripper is None:
        return None
    commands = np.concatenate([trajectory.actions[:, action.gripper] for trajectory in trajectories])
    command_range = (float(commands.min()), float(commands.max()))
    if command_range[0] == command_range[1]:
        return None
    closes_high = None if action.gripper_closes is None else action.gripper_closes == "high"
    state = np.concatenate([trajectory.state for trajectory in trajectories])
    correlations = _correlate_with_command(state, commands, get_control_period(action))
    correlations[[*(observation.tool_position or ()), *(observation.tool_rotation or ())]] = 0
    column = int(np.abs(correlations).argmax())
    # An undeclared convention is treated as closing at the high command.
    opens_high = correlations[column] >= 0 if closes_high is False else correlations[column] < 0
    if OPENING_COLUMN_NAME in observation.state_names:
        column = observation.state_names.index(OPENING_COLUMN_NAME)
        opens_high = True
    elif abs(correlations[column]) < MIN_CORRELATION:
        return GripperSignals(action.gripper, command_range, closes_high)
    low = float(state[:, column].min())
    high = float(state[:, column].max())
    if low == high:
        return GripperSignals(action.gripper, command_range, closes_high)
    opening_range = (low, high) if opens_high else (high, low)
    return GripperSignals(action.gripper, command_range, closes_high, column, opening_range)


def _correlate_with_command(state: np.ndarray, commands: np.ndarray, period: float) -> np.ndarray:
    """Return each state column's strongest correlation with the delayed command."""
    standardized_state = (state - state.mean(axis=0)) / (state.std(axis=0) + 1e-9)
    standardized_commands = (commands - commands.mean()) / commands.std()
    correlations = np.array(
        [np.roll(standardized_commands, count_frames(delay, period)) @ standardized_state for delay in DELAYS_SECONDS]
    )
    return correlations[np.abs(correlations).argmax(axis=0), np.arange(state.shape[1])] / len(state)
