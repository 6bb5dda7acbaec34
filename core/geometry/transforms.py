"""Rigid transforms as 4 x 4 matrices, named for both frames: `point_in_base = base_from_camera @ point_in_camera`."""

import numpy as np
from numpy.typing import ArrayLike

from ..errors import require

RIGID_TOLERANCE = 0.01
MAX_DISTANCE = 20.0  # metres. A longer translation is assumed to be in another unit.


def make_transform(rotation: ArrayLike, position: ArrayLike) -> np.ndarray:
    """Return the (4, 4) transform of a (3, 3) rotation matrix and a (3,) position in metres."""
    transform = np.eye(4)
    transform[:3, :3] = rotation
    transform[:3, 3] = position
    return transform


def apply_transform(a_from_b: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return (N, 3) points of frame b in frame a."""
    return points @ a_from_b[:3, :3].T + a_from_b[:3, 3]


def look_at(eye: ArrayLike, target: ArrayLike, up: ArrayLike = (0.0, 0.0, 1.0)) -> np.ndarray:
    """Return the (4, 4) pose of a camera at `eye` that faces `target`, with x right, y down and z forward."""
    forward = np.subtract(target, eye, dtype=float)
    forward /= np.linalg.norm(forward)
    right = np.cross(forward, np.asarray(up))
    right /= np.linalg.norm(right)
    down = np.cross(forward, right)
    return make_transform(np.stack([right, down, forward], axis=1), eye)


def validate_rigid_transform(matrices: np.ndarray, parameter_name: str) -> np.ndarray:
    """Raise unless each matrix is a rotation and a translation in metres.

    Args:
        matrices: (..., 4, 4), or (..., 3, 4) without the last row.
        parameter_name: Names the matrices in error messages.

    Returns:
        The (..., 4, 4) transforms.
    """
    matrix_shape = matrices.shape[-2:]
    require(matrix_shape in ((3, 4), (4, 4)), f"{parameter_name} must be a 4 x 4 matrix, got shape {matrix_shape}.")
    require(np.isfinite(matrices).all(), f"{parameter_name} holds NaN or infinity.")
    transforms = np.zeros((*matrices.shape[:-2], 4, 4)) + np.eye(4)
    transforms[..., : matrix_shape[0], :] = matrices
    require(
        np.allclose(transforms[..., 3, :], [0, 0, 0, 1]),
        f"{parameter_name} must end in the row 0 0 0 1. Check that it is not transposed.",
    )
    rotations = transforms[..., :3, :3]
    is_orthonormal = np.allclose(rotations @ rotations.mT, np.eye(3), atol=RIGID_TOLERANCE)
    require(
        is_orthonormal and (np.linalg.det(rotations) > 0).all(),
        f"{parameter_name} is not rigid: it scales, shears or mirrors.",
    )
    distance = np.linalg.norm(transforms[..., :3, 3], axis=-1).max()
    require(distance < MAX_DISTANCE, f"{parameter_name} has a translation of {distance:.4g}. It must be in metres.")
    return transforms
