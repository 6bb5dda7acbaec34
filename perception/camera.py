"""The pinhole camera model, with OpenCV's conventions: x right, y down, z forward, and integer pixel centres."""

import math
from dataclasses import dataclass

import numpy as np

from ..core.errors import require
from ..core.specs import Observation, ViewSpec

MAX_WIDTH_PER_FOCAL_LENGTH = 20  # a shorter focal length is assumed to be normalised, not in pixels
MAX_PRINCIPAL_POINT_OFFSET = 0.15  # from the image's centre, as a fraction of its width or height


@dataclass(frozen=True)
class PinholeCamera:
    """A calibrated camera.

    Attributes:
        shape: (height, width) in pixels.
        intrinsics: (3, 3) in pixels.
        base_from_camera: (4, 4) in metres.
    """

    shape: tuple[int, int]
    intrinsics: np.ndarray
    base_from_camera: np.ndarray

    @classmethod
    def from_field_of_view(
        cls, shape: tuple[int, int], vertical_fov: float, base_from_camera: np.ndarray
    ) -> PinholeCamera:
        """Make a camera with square pixels and a centred principal point. `vertical_fov` is in radians."""
        height, width = shape
        focal_length = height / 2 / np.tan(vertical_fov / 2)
        intrinsics = np.array([[focal_length, 0, (width - 1) / 2], [0, focal_length, (height - 1) / 2], [0, 0, 1]])
        return cls(shape, intrinsics, base_from_camera)

    @classmethod
    def from_view(cls, view: ViewSpec, observation: Observation) -> PinholeCamera:
        """Read the camera of a depth view from one observation."""
        return cls(
            shape=(view.shape[0], view.shape[1]),
            intrinsics=observation[view.get_key("intrinsics")],
            base_from_camera=observation[view.get_key("base_from_camera")],
        )

    def subsample(self, stride: int) -> PinholeCamera:
        """Return the camera of `image[::stride, ::stride]`."""
        if stride == 1:
            return self
        height, width = self.shape
        return PinholeCamera(
            shape=(math.ceil(height / stride), math.ceil(width / stride)),
            intrinsics=np.diag([1 / stride, 1 / stride, 1]) @ self.intrinsics,
            base_from_camera=self.base_from_camera,
        )


def check_intrinsics(matrices: np.ndarray, image_shape: tuple[int, ...], parameter_name: str) -> None:
    """Raise for (..., 3, 3) intrinsics that are transposed, normalised, or not for a (height, width) `image_shape`."""
    height, width = image_shape[:2]
    requirement = f"{parameter_name} must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] in pixels"
    require(matrices.shape[-2:] == (3, 3), f"{requirement}, got shape {matrices.shape}.")
    require(np.isfinite(matrices).all(), f"{requirement}, got NaN or infinity.")
    require(np.allclose(matrices[..., 2, :], [0, 0, 1]), f"{requirement}. Check that it is not transposed.")
    focal_lengths = matrices[..., [0, 1], [0, 1]]
    require((focal_lengths > width / MAX_WIDTH_PER_FOCAL_LENGTH).all(), f"{requirement}: fx or fy is too small.")
    principal_points = matrices[..., :2, 2].reshape(-1, 2)
    offsets = (principal_points + 0.5) / [width, height] - 0.5
    cx, cy = principal_points[0]
    require(
        (np.abs(offsets) < MAX_PRINCIPAL_POINT_OFFSET).all(),
        f"{parameter_name} has the principal point ({cx:.4g}, {cy:.4g}), far from the centre of the {width} x {height} "
        "image. Check that it is not for another resolution.",
    )
