"""Gripper transitions, whose timing is kept, and abandoned grasps, which are not imitated."""

from itertools import pairwise

import numpy as np

from ..analysis.trajectory import count_frames, find_runs

# Both are fractions of the signal's range in the data.
COMMAND_CHANGE_THRESHOLD = 0.02
MIN_OPENING_CHANGE_PER_SECOND = 0.25
MAX_TRANSITION_SECONDS = 2.0
UNMEASURED_TRANSITION_SECONDS = 0.3

MIN_ATTEMPT_SECONDS = 0.15
MAX_REGRASP_DISTANCE = 0.06  # metres between an abandoned grasp and the next, horizontally
# An empty gripper closes to within this fraction of its narrowest opening.
EMPTY_OPENING = 0.1
# A gripper that holds an object has achieved nothing if it opens this close to where it closed.
MAX_RETURN_DISTANCE = 0.02  # metres
MAX_RETURN_ANGLE = 0.2  # radians
MAX_EXCURSION = 0.06  # metres
MAX_APPROACH_SECONDS = 3.0


def find_transition_frames(
    closure_command: np.ndarray, opening: np.ndarray | None, period: float, margin_seconds: float
) -> np.ndarray:
    """Return a (T,) mask of the frames from each change of the command until the gripper has stopped moving."""
    is_transition = np.zeros(len(closure_command), bool)
    for change_index in np.flatnonzero(np.abs(np.diff(closure_command)) > COMMAND_CHANGE_THRESHOLD) + 1:
        frame_count = count_frames(UNMEASURED_TRANSITION_SECONDS, period)
        if opening is not None:
            following_openings = opening[change_index:][: count_frames(MAX_TRANSITION_SECONDS, period)]
            movements = find_runs(np.abs(np.diff(following_openings)) > MIN_OPENING_CHANGE_PER_SECOND * period)
            frame_count = movements[0].stop if movements else 0
        is_transition[change_index : change_index + frame_count + count_frames(margin_seconds, period)] = True
    return is_transition


def find_abandoned_grasps(
    closure_command: np.ndarray, opening: np.ndarray | None, poses: np.ndarray, period: float
) -> list[slice]:
    """Return the frames to skip for each grasp that achieved nothing and was tried again.

    Each slice starts after the frame of the approach that is nearest to the release, and stops at the release. What
    remains shows how to open an empty gripper and continue, but never how to close it at the wrong position.

    Args:
        closure_command: (T,) from 0 for open to 1 for closed.
        opening: (T,) from 0 for the narrowest opening in the data to 1 for the widest, if it is measured.
        poses: (T, 6) measured positions, and rotation vectors from the first frame's orientation.
    """
    skipped_runs = []
    previous_release = 0
    for attempt, next_attempt in pairwise(find_runs(closure_command > 0.5)):
        if attempt.start > 0 and _is_abandoned(attempt, next_attempt, opening, poses, period):
            approach_start = max(previous_release, attempt.start - count_frames(MAX_APPROACH_SECONDS, period))
            distances = np.linalg.norm(poses[approach_start : attempt.start, :3] - poses[attempt.stop, :3], axis=1)
            skipped_runs.append(slice(approach_start + int(distances.argmin()) + 1, attempt.stop))
        previous_release = attempt.stop
    return skipped_runs


def _is_abandoned(
    attempt: slice, next_attempt: slice, opening: np.ndarray | None, poses: np.ndarray, period: float
) -> bool:
    offsets = poses[attempt.start : attempt.stop + 1] - poses[attempt.start]
    regrasp_distance = np.linalg.norm(poses[next_attempt.start, :2] - poses[attempt.start, :2])
    if len(offsets) * period < MIN_ATTEMPT_SECONDS or regrasp_distance > MAX_REGRASP_DISTANCE:
        return False
    if opening is not None and opening[attempt].min() < EMPTY_OPENING:
        # A thin object also closes the gripper fully, but then every grasp of it does.
        return bool(opening[next_attempt.start :].min() > EMPTY_OPENING or _returns_to_start(offsets))
    return _returns_to_start(offsets)


def _returns_to_start(offsets: np.ndarray) -> bool:
    distances = np.linalg.norm(offsets[:, :3], axis=1)
    angles = np.linalg.norm(offsets[:, 3:], axis=1)
    return bool(
        distances[-1] < MAX_RETURN_DISTANCE and distances.max() < MAX_EXCURSION and angles.max() < MAX_RETURN_ANGLE
    )
