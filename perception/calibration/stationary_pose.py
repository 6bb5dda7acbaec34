"""Selects the poses at which to capture calibration images while an operator moves the tool."""

from collections.abc import Sequence

import numpy as np

from ...core.motion import compute_delta_norms, compute_pose_delta, poses_from_states

STATIONARY_SECONDS = 0.5  # longer than a camera's latency, so that the image and the pose need no synchronisation
MAX_STATIONARY_MOTION = (0.0005, 0.002)  # metres and radians
MIN_POSE_SEPARATION = (0.03, 0.1)  # metres or radians


def find_new_stationary_pose(states: np.ndarray, captured_poses: Sequence[np.ndarray]) -> np.ndarray | None:
    """Return the tool's latest (7,) pose if the tool is stationary and away from every captured pose, or else None.

    Args:
        states: (N, state_dim) a cell's states during the last `STATIONARY_SECONDS`.
        captured_poses: The (7,) poses of the images that were already captured.
    """
    poses = poses_from_states(states)
    latest_pose = poses[-1]
    motion = compute_delta_norms(compute_pose_delta(poses, latest_pose))
    if not (motion <= MAX_STATIONARY_MOTION).all():
        return None
    for captured_pose in captured_poses:
        separation = compute_delta_norms(compute_pose_delta(captured_pose, latest_pose))
        if (separation < MIN_POSE_SEPARATION).all():
            return None
    return latest_pose
