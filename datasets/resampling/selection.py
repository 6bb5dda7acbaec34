"""Selects frames at even distances along a path."""

from itertools import pairwise

import numpy as np

# A step that is shorter than this fraction of its target length is extended by one more frame.
MIN_STEP_FRACTION = 0.5
SHORT_STEP_FRACTION = 0.25  # The threshold if the extended step would exceed the operator's fastest step.
SEARCH_BLOCK_FRAMES = 64


def compute_step_lengths(offsets: np.ndarray) -> np.ndarray:
    """Return (...) lengths of (..., 6) offsets in full steps. Translation and rotation proceed at the same time."""
    return np.linalg.norm(offsets.reshape(*offsets.shape[:-1], 2, 3), axis=-1).max(axis=-1)


def select_frames(
    path: np.ndarray, is_fixed: np.ndarray, approach_fraction: float, min_step: float, max_step: float
) -> np.ndarray:
    """Return the indices of the frames to keep, in order.

    Distances are chords, so jitter during a pause does not count as progress. A frame within `min_step` of the next
    fixed frame is dropped. Otherwise, the pose of a grasp would also be labelled with an open gripper and no motion.

    Args:
        path: (T + 1, 6) the pose before each frame and after the last, in units of a full step.
        is_fixed: (T,) frames that are all kept.
        approach_fraction: A step covers at most this fraction of the distance to the next fixed frame or the end.
        min_step: The minimum target length of a step.
        max_step: The length of the operator's fastest step.
    """
    selected_indices = []
    fixed_indices = np.flatnonzero(is_fixed).tolist()
    for previous_fixed_index, goal_index in pairwise([-1, *fixed_indices, len(is_fixed)]):
        frame_index = previous_fixed_index + 1
        while frame_index < goal_index:
            remaining_distance = compute_step_lengths(path[goal_index] - path[frame_index])
            target_length = float(np.clip(approach_fraction * remaining_distance, min_step, 1))
            next_index = _find_step_end(path, frame_index, goal_index, target_length, max_step)
            if next_index < goal_index or remaining_distance >= min_step:
                selected_indices.append(frame_index)
            frame_index = next_index
        selected_indices.append(goal_index)
    return np.array(selected_indices[:-1], int)


def _find_step_end(path: np.ndarray, start_index: int, goal_index: int, target_length: float, max_step: float) -> int:
    """Return the frame, up to `goal_index`, whose distance from `start_index` is approximately `target_length`."""
    for block_start in range(start_index + 1, goal_index + 1, SEARCH_BLOCK_FRAMES):
        block = path[block_start : min(block_start + SEARCH_BLOCK_FRAMES, goal_index + 1)]
        is_beyond = compute_step_lengths(block - path[start_index]) > target_length
        if is_beyond.any():
            first_beyond = block_start + int(is_beyond.argmax())
            length_within, length_beyond = compute_step_lengths(
                path[first_beyond - 1 : first_beyond + 1] - path[start_index]
            )
            min_length = target_length * (SHORT_STEP_FRACTION if length_beyond > max_step else MIN_STEP_FRACTION)
            return first_beyond - 1 if length_within >= min_length else first_beyond
    return goal_index


def limit_step_norms(steps: np.ndarray, max_norms: np.ndarray) -> np.ndarray:
    """Return (N, 6) steps within the (2,) limits on translation and rotation. Any excess moves to the next steps."""
    limited_steps = steps.reshape(-1, 2, 3).copy()
    if (np.linalg.norm(limited_steps, axis=-1) <= max_norms).all():
        return steps
    excess = np.zeros((2, 3))
    for step in limited_steps:
        requested_step = step + excess
        norms = np.linalg.norm(requested_step, axis=-1)
        step[:] = requested_step * (np.minimum(norms, max_norms) / np.maximum(norms, 1e-12))[:, None]
        excess = requested_step - step
    return limited_steps.reshape(-1, 6)
