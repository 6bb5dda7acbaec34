"""Conversion between the forms in which a state or an action stores a rotation.

Inside tcfm the forms are continuous. A rotation delta is a rotation vector in radians (`rotvec`), and an orientation
is the first two columns of its matrix, concatenated (`6d`).
"""

import re

import numpy as np
from scipy.spatial.transform import Rotation

from ..errors import require

FORM_WIDTHS = {"quaternion_xyzw": 4, "quaternion_wxyz": 4, "rotvec": 3, "6d": 6, "matrix": 9}
FORMS = f"{', '.join(FORM_WIDTHS)}, euler_xyz (any order; lowercase for fixed axes, uppercase for moving axes)"
UNIT_NORM_TOLERANCE = 0.02


def get_width(form: str) -> int:
    """Return the number of columns of a rotation form."""
    if _is_euler_form(form):
        return 3
    require(form in FORM_WIDTHS, f"Unknown rotation form '{form}'. Choices: {FORMS}.")
    return FORM_WIDTHS[form]


def has_angles(form: str) -> bool:
    """Return whether the form's values are angles, as those of rotation vectors and Euler angles are."""
    return get_width(form) == 3


def to_rotation(values: np.ndarray, form: str) -> Rotation:
    """Convert (N, width) values to N rotations. Angles are in radians, and a `matrix` is in row-major order."""
    values = np.array(values, float)
    if form == "rotvec":
        return Rotation.from_rotvec(values)
    if form.startswith("euler_"):
        return Rotation.from_euler(form.removeprefix("euler_"), values)
    if form.startswith("quaternion_"):
        norms = np.linalg.norm(values, axis=1)
        worst_norm = norms[np.abs(norms - 1).argmax()]
        require(
            abs(worst_norm - 1) < UNIT_NORM_TOLERANCE,
            f"These are not unit quaternions: one has length {worst_norm:.3g}.",
        )
        return Rotation.from_quat(values, scalar_first=form.endswith("wxyz"))
    if form == "6d":
        # A network's output is only approximately orthonormal. SciPy projects it to the nearest rotation.
        x_axes = values[:, :3]
        y_axes = values[:, 3:]
        matrices = np.stack([x_axes, y_axes, np.cross(x_axes, y_axes)], axis=2)
    else:
        matrices = values.reshape(-1, 3, 3)
    require((np.linalg.det(matrices) > 0).all(), "These are not rotation matrices: one is singular or mirrored.")
    return Rotation.from_matrix(matrices)


def matrix_to_6d(matrices: np.ndarray) -> np.ndarray:
    """Convert (..., 3, 3) rotation matrices to the (..., 6) `6d` form."""
    return matrices[..., :2].mT.reshape(*matrices.shape[:-2], 6)


def to_6d(rotation: Rotation) -> np.ndarray:
    """Convert N rotations to the (N, 6) `6d` form."""
    return matrix_to_6d(rotation.as_matrix())


def convert_form(values: np.ndarray, source_form: str, target_form: str) -> np.ndarray:
    """Convert (N, width) values between two forms. Angles are in radians."""
    if source_form == target_form:
        return values
    rotation = to_rotation(values, source_form)
    if target_form == "rotvec":
        return rotation.as_rotvec()
    if target_form.startswith("euler_"):
        return rotation.as_euler(target_form.removeprefix("euler_"), suppress_warnings=True)
    if target_form.startswith("quaternion_"):
        return rotation.as_quat(canonical=True, scalar_first=target_form.endswith("wxyz"))
    if target_form == "6d":
        return to_6d(rotation)
    return rotation.as_matrix().reshape(-1, 9)


def _is_euler_form(form: str) -> bool:
    has_repeated_axis = re.search(r"(.)\1", form)
    return bool(re.fullmatch(r"euler_([xyz]{3}|[XYZ]{3})", form)) and not has_repeated_axis
