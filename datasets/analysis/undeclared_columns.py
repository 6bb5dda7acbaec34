"""Classifies the state and action columns that have no role in the specs."""

import re
from collections.abc import Sequence

import numpy as np

from ...core.actions import ActionLayout
from ...core.specs import ActionSpec, ObservationSpec

MAX_CONSTANT_RANGE = 1e-6
MIN_FINGER_CORRELATION = 0.98
# A gripper's opening, like any vertical quantity, is invariant to rotation about the vertical axis.
INVARIANT_NAME_PATTERN = re.compile(r"opening|gripper_(q|width)|vertical", re.IGNORECASE)


def find_switch_columns(actions: np.ndarray, spec: ActionSpec) -> list[int]:
    """Return the undeclared columns of (T, action_dim) actions that take at most two values, as a gripper's do."""
    is_extreme = (actions == actions.min(axis=0)) | (actions == actions.max(axis=0))
    return [column for column in ActionLayout.from_spec(spec).undeclared_columns if is_extreme[:, column].all()]


def find_possibly_spatial_columns(
    state: np.ndarray, actions: np.ndarray, observation: ObservationSpec, action: ActionSpec
) -> list[str]:
    """List the undeclared columns that may change when the scene is rotated or translated.

    Examples are a second arm's motion, joint angles, velocities and object positions. Constant columns, and a single
    gripper's command and opening, are excluded.

    Args:
        state: (T, state_dim) states of all episodes.
        actions: (T, action_dim) actions of all episodes.
        observation: The spec of `state`.
        action: The spec of `actions`.

    Returns:
        A label for each column, such as `state 'joint_0'`.
    """
    action_columns = _select_varying_columns(actions, ActionLayout.from_spec(action).undeclared_columns)
    if (
        action.gripper is None
        and len(action_columns) == 1
        and action_columns[0] in find_switch_columns(actions, action)
    ):
        action_columns = []
    tool_columns = {*(observation.tool_position or ()), *(observation.tool_rotation or ())}
    state_columns = _select_varying_columns(
        state, [column for column in range(state.shape[1]) if column not in tool_columns]
    )
    unnamed_columns = [
        column for column in state_columns if not INVARIANT_NAME_PATTERN.search(observation.state_names[column])
    ]
    # An unnamed gripper has one column, or one per finger, and the fingers are highly correlated.
    may_be_gripper = len(unnamed_columns) == len(state_columns) <= 2
    if (
        unnamed_columns
        and may_be_gripper
        and np.abs(np.corrcoef(state[:, unnamed_columns].T)).min() > MIN_FINGER_CORRELATION
    ):
        unnamed_columns = []
    return [
        *(f"action '{action.names[column]}'" for column in action_columns),
        *(f"state '{observation.state_names[column]}'" for column in unnamed_columns),
    ]


def _select_varying_columns(values: np.ndarray, columns: Sequence[int]) -> list[int]:
    return [column for column in columns if np.ptp(values[:, column]) > MAX_CONSTANT_RANGE]
