"""Spot's frames, and conversions between its geometry messages and arrays."""

from typing import Any

import numpy as np
from bosdyn.client import frame_helpers

from ...core.geometry import quaternions
from ...core.hardware import Fault
from ...core.motion import get_rotation_matrix

WRIST_FRAME = "arm0.link_wr1"
WRIST_FROM_HAND = np.array([0.19557, 0, 0, 0, 0, 0, 1])


def get_transform(snapshot: object, parent_frame: str, child_frame: str) -> np.ndarray:
    """Return the (4, 4) `parent_from_child` between any two frames of a snapshot."""
    transform = frame_helpers.get_a_tform_b(snapshot, parent_frame, child_frame)
    if transform is None:
        raise Fault(f"Spot does not report the frames '{parent_frame}' and '{child_frame}'.")
    return transform.to_matrix()


def transform_poses(parent_from_child: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """Express (N, 7) poses in the parent of their frame, whose own pose is the (7,) `parent_from_child`."""
    positions = poses[:, :3] @ get_rotation_matrix(parent_from_child).T + parent_from_child[:3]
    return np.hstack([positions, quaternions.multiply(parent_from_child[3:], poses[:, 3:])])


def read_vector(message: Any) -> np.ndarray:
    return np.array([message.x, message.y, message.z])


def write_vector(message: Any, vector: np.ndarray) -> None:
    message.x = vector[0]
    message.y = vector[1]
    message.z = vector[2]


def read_pose(message: Any) -> np.ndarray:
    return np.array([*read_vector(message.position), *read_vector(message.rotation), message.rotation.w])


def write_pose(message: Any, pose: np.ndarray) -> None:
    write_vector(message.position, pose[:3])
    write_vector(message.rotation, pose[3:6])
    message.rotation.w = pose[6]
