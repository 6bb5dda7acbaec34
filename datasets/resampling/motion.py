"""The motion that the operator intended in each frame."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import uniform_filter1d

from ...core.actions import ArmColumns
from ..analysis.controller_response import AxisResponse, ControllerFit
from ..analysis.trajectory import Trajectory, count_frames

# Commands are pulsed if over this fraction of the moving frames follow or precede a frame that is almost idle.
PULSED_FRAME_FRACTION = 0.3
PULSE_EDGE_RATIO = 0.1
CONTACT_WINDOW_SECONDS = 0.15
# An axis is blocked if it achieves less than this fraction of the motion that it would in free space.
BLOCKED_MOTION_FRACTION = 0.3


def are_commands_pulsed(trajectories: Sequence[Trajectory], arm: ArmColumns) -> bool:
    """Return whether translation is commanded in on-off pulses, as a keyboard's is."""
    edge_count = 0
    moving_count = 0
    for trajectory in trajectories:
        magnitudes = np.linalg.norm(trajectory.actions[:, arm.translation], axis=1)
        is_moving = magnitudes[1:-1] > PULSE_EDGE_RATIO * magnitudes.max()
        has_idle_neighbour = np.minimum(magnitudes[:-2], magnitudes[2:]) < PULSE_EDGE_RATIO * magnitudes[1:-1]
        edge_count += int((is_moving & has_idle_neighbour).sum())
        moving_count += int(is_moving.sum())
    return edge_count > PULSED_FRAME_FRACTION * moving_count


def compute_commanded_motion(actions: np.ndarray, arm: ArmColumns, controller: ControllerFit) -> np.ndarray:
    """Return the (T, 6) metres and radians that (T, action_dim) commands achieve in free space, once settled."""
    motion = np.zeros((len(actions), 6))
    for axes, columns, response in _list_axis_groups(arm, controller):
        motion[:, axes] = response.gain * response.saturate_commands(actions[:, columns])
    return motion


def compute_achieved_motion(
    actions: np.ndarray, measured_motion: np.ndarray, arm: ArmColumns, controller: ControllerFit, period: float
) -> np.ndarray:
    """Return (T, 6) measured motion, replaced by the command on each axis that pushes against contact.

    Args:
        actions: (T, action_dim) commands.
        measured_motion: (T - 1, 6), or (T - 1, 3) if the orientation is not measured. Unmeasured motion is commanded.
    """
    commanded_motion = compute_commanded_motion(actions, arm, controller)
    motion = commanded_motion.copy()
    window_length = count_frames(CONTACT_WINDOW_SECONDS, period)
    for axes, columns, response in _list_axis_groups(arm, controller):
        if axes.stop > measured_motion.shape[1] or not len(measured_motion):
            continue
        direction = np.sign(commanded_motion[:-1, axes])
        predicted = direction * _average_ahead(response.predict_motion(actions[:-1, columns]), window_length)
        achieved = direction * _average_ahead(measured_motion[:, axes], window_length)
        is_blocked = (predicted > 0) & (achieved < BLOCKED_MOTION_FRACTION * predicted)
        motion[:-1, axes] = np.where(is_blocked, commanded_motion[:-1, axes], measured_motion[:, axes])
    return motion


def convert_motion_to_commands(
    motion: np.ndarray, actions: np.ndarray, arm: ArmColumns, controller: ControllerFit
) -> np.ndarray:
    """Return a copy of (N, action_dim) `actions` whose motion columns achieve the (N, 6) `motion`."""
    commands = actions.copy()
    for axes, columns, response in _list_axis_groups(arm, controller):
        commands[:, columns] = motion[:, axes] / response.gain
    return commands


def _list_axis_groups(arm: ArmColumns, controller: ControllerFit) -> list[tuple[slice, list[int], AxisResponse]]:
    groups = [(slice(0, 3), list(arm.translation), controller.translation)]
    if arm.rotation:
        groups.append((slice(3, 6), list(arm.rotation), controller.rotation))
    return groups


def _average_ahead(values: np.ndarray, window_length: int) -> np.ndarray:
    return uniform_filter1d(values, window_length, axis=0, mode="constant", origin=-(window_length // 2))
