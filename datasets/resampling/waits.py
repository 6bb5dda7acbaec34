"""Distinguishes a wait that the task requires, such as for a cup to empty, from an operator's hesitation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ..analysis.trajectory import count_frames

MIN_PAUSE_SECONDS = 0.25

# A pause is a wait if it recurs in this fraction of the episodes, at the same stage, height and tilt.
RECURRENCE_FRACTION = 0.8
MIN_RECURRING_EPISODES = 2
MAX_HEIGHT_DIFFERENCE = 0.04  # metres
MAX_TILT_DIFFERENCE = 0.35  # radians
# Operators also hesitate at the same positions, so a wait must be long, or be where the path reverses.
MIN_WAIT_SECONDS = 1.5
MIN_REVERSAL_WAIT_SECONDS = 0.5
REVERSAL_LENGTH = 0.025  # metres of path on either side
ROTATION_RADIUS = 0.05  # metres of path per radian
MAX_REVERSAL_COSINE = -0.7

MIN_POINT_DISPLACEMENT = 0.01  # metres
SPACING_MULTIPLE = 2.5
MIN_MOVED_POINTS = 3
SCENE_CHECK_SECONDS = 0.1


@dataclass(frozen=True)
class Pause:
    """A run of frames in which neither the end effector nor the gripper moves.

    Attributes:
        stage: The number of gripper transitions before it.
        height: The end effector's height, in metres.
        tilt: The angle of the end effector's z axis from straight down, in radians.
        is_wait_candidate: Whether it would be a wait if it recurred in the other episodes.
    """

    frames: slice
    stage: int
    height: float
    tilt: float
    is_wait_candidate: bool


def is_wait_candidate(frames: slice, poses: np.ndarray, period: float) -> bool:
    """Return whether a pause is long enough to be a wait. `poses` is (T, 6) positions and rotation vectors."""
    seconds = (frames.stop - frames.start) * period
    if seconds >= MIN_WAIT_SECONDS:
        return True
    if seconds < MIN_REVERSAL_WAIT_SECONDS:
        return False
    offsets = (poses - poses[frames.start]) * np.repeat([1, ROTATION_RADIUS], 3)
    distances = np.linalg.norm(offsets, axis=1)
    earlier_indices = np.flatnonzero(distances[: frames.start] > REVERSAL_LENGTH)
    later_indices = frames.stop + np.flatnonzero(distances[frames.stop :] > REVERSAL_LENGTH)
    if not (len(earlier_indices) and len(later_indices)):
        return False
    previous_index = earlier_indices[-1]
    next_index = later_indices[0]
    dot_product = -offsets[previous_index] @ offsets[next_index]
    return bool(dot_product < MAX_REVERSAL_COSINE * distances[previous_index] * distances[next_index])


def find_recurring_waits(episode_pauses: Sequence[Sequence[Pause]]) -> list[list[Pause]]:
    """Return, for each episode, the pauses that nearly every episode has."""
    episode_candidates = [[pause for pause in pauses if pause.is_wait_candidate] for pauses in episode_pauses]
    descriptors = np.array(
        [
            (episode_index, pause.stage, pause.height, pause.tilt)
            for episode_index, candidates in enumerate(episode_candidates)
            for pause in candidates
        ]
    ).reshape(-1, 4)
    required_count = max(MIN_RECURRING_EPISODES, RECURRENCE_FRACTION * len(episode_pauses))

    def is_recurring(pause: Pause) -> bool:
        differences = np.abs(descriptors[:, 1:] - [pause.stage, pause.height, pause.tilt])
        is_similar = (differences <= [0, MAX_HEIGHT_DIFFERENCE, MAX_TILT_DIFFERENCE]).all(axis=1)
        return len(np.unique(descriptors[is_similar, 0])) >= required_count

    return [[pause for pause in candidates if is_recurring(pause)] for candidates in episode_candidates]


def find_scene_motion(frames: slice, read_clouds: Callable[[int], np.ndarray], period: float) -> slice:
    """Return the first part of a pause, up to where the scene looks as it does at the pause's end.

    Args:
        read_clouds: Returns the (views, points, channels) clouds of a frame.
    """
    # The arm may still be settling in the first frame.
    stride = count_frames(SCENE_CHECK_SECONDS, period)
    final_clouds = read_clouds(frames.stop - 1)
    motion_stop = frames.start
    for frame_index in range(frames.start + 1, frames.stop - 1, stride):
        if not any(map(_do_clouds_differ, read_clouds(frame_index), final_clouds, strict=True)):
            break
        motion_stop = min(frame_index + stride, frames.stop)
    # One frame that differs is sensor noise.
    return slice(frames.start, motion_stop if motion_stop > frames.start + 1 + stride else frames.start)


def _do_clouds_differ(cloud: np.ndarray, other_cloud: np.ndarray) -> bool:
    """Return whether two (points, channels) clouds differ by more than two samplings of one scene would."""
    trees = [KDTree(np.unique(points[:, :3], axis=0)) for points in (cloud, other_cloud)]
    if min(tree.n for tree in trees) < 2:
        return False
    for tree, other_tree in (trees, trees[::-1]):
        spacing = np.percentile(other_tree.query(other_tree.data, k=2)[0][:, 1], 90)
        threshold = max(MIN_POINT_DISPLACEMENT, SPACING_MULTIPLE * spacing)
        if (other_tree.query(tree.data)[0] > threshold).sum() >= MIN_MOVED_POINTS:
            return True
    return False
