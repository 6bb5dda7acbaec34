"""The space that Spot sweeps when it stands up, raises its arm, stows it or sits, in the standing body's frame."""

from itertools import pairwise

import numpy as np

from ...perception.arm import Arm

READY_JOINTS = np.array([0, -0.9, 1.8, 0, -0.9, 0])
STOWED_JOINTS = np.array([0, -3.1, 3.1, 0, 0, 0])
SITTING_DROP = 0.4  # metres by which the body is lower when it sits, at most
CELL_SIZE = 0.04  # metres; each box is sampled at the centres of cells no larger than this
MAX_STEP = 0.03  # metres that a point moves between two samples of a motion
JOINT_REACHES = np.array([1.05, 1.05, 0.7, 0.3, 0.3, 0.15])  # metres from each joint's axis to any later point
# Half a cell's diagonal and half a step cover the sampling. The other 2 cm are for the controller's deviation.
SWEEP_RADIUS = 0.07


def sample_arm_motion(arm: Arm, start_joints: np.ndarray, goal_joints: np.ndarray, opening: float) -> np.ndarray:
    """Return (N, 3) points such that the arm stays within `SWEEP_RADIUS` of them between two joint configurations.

    The vendor does not document the path. This covers the two usual profiles: all joints arrive together, or all move
    at the same speed.
    """
    distances = goal_joints - start_joints
    arrival_travels = np.sort(np.abs([0, *distances]))[:, None]
    equal_speed_waypoints = start_joints + distances.clip(-arrival_travels, arrival_travels)
    configurations = [
        np.linspace(start, end, 2 + int(np.abs(end - start) @ JOINT_REACHES / MAX_STEP))
        for start, end in [(start_joints, goal_joints), *pairwise(equal_speed_waypoints)]
    ]
    return _sample_boxes(arm, np.vstack(configurations), opening, first_box=len(arm.geometry.links[0].boxes))


def sample_body_motion(arm: Arm, joints: np.ndarray, opening: float) -> np.ndarray:
    """Return (N, 3) such points for the body and the arm, between sitting and standing with fixed joint angles."""
    heights = np.linspace(-SITTING_DROP, 0, 2 + int(SITTING_DROP / MAX_STEP))
    points = _sample_boxes(arm, joints[None], opening, first_box=0)
    return (points + np.outer(heights, [0, 0, 1])[:, None]).reshape(-1, 3)


def _sample_boxes(arm: Arm, configurations: np.ndarray, opening: float, first_box: int) -> np.ndarray:
    """Return the (N, 3) cell centres of `arm.boxes[first_box:]` at each of (M, joints) configurations."""
    frames = np.array([arm.compute_box_frames(joints, opening) for joints in configurations])
    points = []
    for box_index in range(first_box, len(arm.boxes)):
        low, high = arm.boxes[box_index]
        cell_counts = np.ceil((high - low) / CELL_SIZE).astype(int)
        centres = low + (np.indices(cell_counts).reshape(3, -1).T + 0.5) * (high - low) / cell_counts
        points.append((centres @ frames[:, box_index, :3, :3].mT + frames[:, box_index, None, :3, 3]).reshape(-1, 3))
    return np.vstack(points)
