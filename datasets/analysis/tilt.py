"""Recognises data in which the end effector's tilt is only the controller's drift."""

from collections.abc import Sequence

import numpy as np

from ...core.actions import ActionLayout
from ...core.specs import ActionSpec, ObservationSpec
from .trajectory import Trajectory

MAX_DRIFT_ANGLE = 0.7  # radians from pointing straight down


def compute_tilt(state: np.ndarray, observation: ObservationSpec) -> np.ndarray:
    """Return the (...) radians between the end effector's z axis and straight down. Zero if it is not measured."""
    if not observation.tool_rotation:
        return np.zeros(state.shape[:-1])
    x_axis, y_axis = np.split(state[..., observation.tool_rotation], 2, axis=-1)
    return np.arccos(np.clip(-np.cross(x_axis, y_axis)[..., 2], -1, 1))


def is_tilt_drift(trajectories: Sequence[Trajectory], observation: ObservationSpec, action: ActionSpec) -> bool:
    """Return whether the end effector points down and the operator never commands roll or pitch.

    A policy cannot act on such a tilt. It would only use it to identify each demonstration and memorise their noise.
    """
    layout = ActionLayout.from_spec(action)
    if not (observation.tool_rotation and layout.is_base_frame_delta) or layout.undeclared_columns:
        return False
    tilt_columns = [column for arm in layout.arms for column in arm.rotation[:2]]
    return all(
        not trajectory.actions[:, tilt_columns].any()
        and compute_tilt(trajectory.state, observation).max() < MAX_DRIFT_ANGLE
        for trajectory in trajectories
    )
