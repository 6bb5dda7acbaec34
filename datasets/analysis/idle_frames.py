"""Finds the frames in which neither the robot nor its command changes."""

import numpy as np
from scipy import ndimage

# The default horizon. A longer pause fills whole chunks, so the policy learns to stay in it.
MIN_IDLE_FRAMES = 8
# A column is stationary if its step is at most this fraction of its scale.
STATIONARY_STEP_FRACTION = 0.02


def find_idle_frames(state: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Flag the frames of each long pause, except for its last frame.

    A pause that ends the episode is not flagged, since it teaches the policy to stop.

    Args:
        state: (T, state_dim) states.
        actions: (T, action_dim) actions.

    Returns:
        (T,) booleans.
    """
    if len(state) <= MIN_IDLE_FRAMES:
        return np.zeros(len(state), bool)
    state_steps = compute_absolute_steps(state)
    is_state_stationary = _find_stationary_steps(state_steps, np.percentile(state_steps, 95, axis=0))
    is_action_stationary = _find_stationary_steps(compute_absolute_steps(actions), np.ptp(actions, axis=0))
    is_paused = ndimage.binary_opening(is_state_stationary & is_action_stationary, np.ones(MIN_IDLE_FRAMES))
    pause_labels, _ = ndimage.label(is_paused)
    return np.append((pause_labels > 0) & (pause_labels != pause_labels[-1]), False)


def compute_absolute_steps(values: np.ndarray) -> np.ndarray:
    """Return the (T - 1, D) absolute differences of (T, D) values. Non-finite values count as zero."""
    return np.abs(np.diff(np.nan_to_num(values, posinf=0, neginf=0), axis=0))


def _find_stationary_steps(steps: np.ndarray, column_scales: np.ndarray) -> np.ndarray:
    # The median is a lower bound on the scale, so that a joint with only sensor noise does not count as moving.
    thresholds = STATIONARY_STEP_FRACTION * np.maximum(column_scales, np.median(column_scales))
    return np.asarray((steps <= thresholds).all(axis=1))
