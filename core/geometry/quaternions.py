"""Quaternions as (..., 4) arrays in the order x, y, z, w.

A control tick makes dozens of these calls on one pose each. SciPy's `Rotation` would spend that time on validation.
"""

import numpy as np

CONJUGATE_SIGNS = np.array([-1.0, -1, -1, 1])
MIN_NORM = 1e-30  # avoids 0 / 0 for the identity rotation


def _make_product_table() -> np.ndarray:
    """Return the (4, 4, 4) Hamilton products of each pair of the basis quaternions i, j, k and 1."""
    basis_vectors = np.eye(3)
    table = np.zeros((4, 4, 4))
    table[:3, :3, :3] = np.cross(basis_vectors[:, None], basis_vectors)
    table[:3, :3, 3] = -basis_vectors
    table[3] = np.eye(4)
    table[:, 3] = np.eye(4)
    return table


_PRODUCT_TABLE = _make_product_table()
# A rotation matrix is quadratic in its quaternion q: column a is q * (basis vector a) * conjugate(q).
_ROTATION_MATRIX_TABLE = np.einsum("iak,j,kjb->ijba", _PRODUCT_TABLE, CONJUGATE_SIGNS, _PRODUCT_TABLE)[..., :3, :3]


def multiply(second: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Return the (..., 4) unit quaternions of the rotation `first` followed by `second`."""
    return _normalize(np.einsum("...i,...j,ijk->...k", second, first, _PRODUCT_TABLE))


def from_rotation_vector(rotation_vectors: np.ndarray) -> np.ndarray:
    """Convert (..., 3) rotation vectors in radians to (..., 4) quaternions."""
    half_angles = np.maximum(_compute_norms(rotation_vectors) / 2, MIN_NORM)
    vector_parts = rotation_vectors * (np.sin(half_angles) / half_angles / 2)
    return np.concatenate([vector_parts, np.cos(half_angles)], axis=-1)


def to_rotation_vector(quaternions: np.ndarray) -> np.ndarray:
    """Convert (..., 4) quaternions to (..., 3) rotation vectors of at most π radians."""
    vector_parts = quaternions[..., :3]
    scalar_parts = quaternions[..., 3:]
    half_angle_sines = np.maximum(_compute_norms(vector_parts), MIN_NORM)
    angles = 2 * np.arctan2(half_angle_sines, np.abs(scalar_parts))
    return vector_parts * np.copysign(angles / half_angle_sines, scalar_parts)


def to_rotation_matrix(quaternions: np.ndarray) -> np.ndarray:
    """Convert (..., 4) quaternions to (..., 3, 3) rotation matrices."""
    unit_quaternions = _normalize(np.asarray(quaternions, float))
    return np.einsum("...i,...j,ijab->...ab", unit_quaternions, unit_quaternions, _ROTATION_MATRIX_TABLE)


def _compute_norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(vectors, dtype=float).sum(axis=-1, keepdims=True))


def _normalize(quaternions: np.ndarray) -> np.ndarray:
    return quaternions / _compute_norms(quaternions)
