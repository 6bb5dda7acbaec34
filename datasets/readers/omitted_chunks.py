"""Distinguishes chunks that zarr omitted because they are all zeros from chunks that were lost.

The metadata records neither, so a missing chunk is accepted only if the remaining data implies that it is zero.
"""

import math

import numpy as np
import zarr

from ..analysis.action_lag import estimate_action_lag
from ..zarr_arrays import Region

# A state is stationary if it changes by at most this fraction of its 95th-percentile step.
STATIONARY_STEP_FRACTION = 0.05
MAX_SWITCH_VALUES = 4
MIN_VECTOR_WIDTH = 3


def is_zero_continuation(array: zarr.Array, region: Region) -> bool:
    """Return whether the rows before and after `region` are zero too, in columns that can plausibly be zero."""
    frame_slice, *columns = region
    width = math.prod(part.stop - part.start for part in columns)
    is_scalar_signal = array.dtype.kind == "b" or (array.ndim <= 2 and width < MIN_VECTOR_WIDTH)
    adjacent_indices = [index for index in (frame_slice.start - 1, frame_slice.stop) if 0 <= index < array.shape[0]]
    # A zero vector is not a valid state or view, whereas later columns and points may be unused or padding.
    if not (is_scalar_signal or (adjacent_indices and any(part.start for part in columns))):
        return False
    return not any(np.any(array[(index, *columns)]) for index in adjacent_indices)


def is_zero_command(actions: np.ndarray, state: np.ndarray, episode_ends: np.ndarray, frame_slice: slice) -> bool:
    """Return whether a slice of (frames, action_dim) actions can be zero, given the (frames, state_dim) states."""
    is_missing = np.zeros(len(actions), bool)
    is_missing[frame_slice] = True
    is_final = np.zeros(len(actions), bool)
    is_final[episode_ends - 1] = True
    stored_actions = actions[~is_missing]
    if not stored_actions.any():
        return False
    other_final_actions = actions[is_final & ~is_missing]
    if is_final[frame_slice].all() and len(other_final_actions):
        # No later state shows the effect of an episode's final action.
        return not other_final_actions.any()
    for column in stored_actions.T:
        values = np.unique(column)
        if not values[0] <= 0 <= values[-1] or (len(values) <= MAX_SWITCH_VALUES and 0 not in values):
            return False
    steps = np.abs(np.diff(state, axis=0, append=state[-1:])).max(axis=1)
    missing_steps = steps[is_missing & ~is_final]
    moving_step = np.percentile(steps[~is_final], 95) if len(missing_steps) else 0
    # The last row is exempt, since the state may already include the next action.
    if (missing_steps[: max(1, len(missing_steps) - 1)] > STATIONARY_STEP_FRACTION * moving_step).any():
        return False
    estimate = estimate_action_lag([state[~is_missing]], [stored_actions])
    return not estimate or estimate.kind == "delta"
