"""Undistortion of a RealSense's colour image, and of the depth that is aligned to it."""

import platform

import numba
import numpy as np
import pyrealsense2 as rs


class Undistortion:
    """Resamples images to the pinhole camera that has the same focal lengths and principal point."""

    def __init__(self, intrinsics: rs.intrinsics) -> None:
        rows, columns = np.indices((intrinsics.height, intrinsics.width))
        x = (columns - intrinsics.ppx) / intrinsics.fx
        y = (rows - intrinsics.ppy) / intrinsics.fy
        rays = np.stack([x, y, np.ones_like(x)], axis=-1).reshape(-1, 3).tolist()
        # librealsense's own projection covers each of its distortion models.
        pixels = np.array([rs.rs2_project_point_to_pixel(intrinsics, ray) for ray in rays], np.float32)
        pixels = pixels.clip(0, np.array([intrinsics.width - 1, intrinsics.height - 1], np.float32))
        self._source_pixels = pixels.reshape(*rows.shape, 2)
        self._nearest_pixels = self._source_pixels.round().astype(int)
        # The SSE version of `align` applies only this one model to the depth. The portable version applies all.
        self._is_depth_distorted = (
            platform.machine() != "x86_64" or intrinsics.model == rs.distortion.modified_brown_conrady
        )

    def undistort_color(self, color: np.ndarray) -> np.ndarray:
        """Resample an (H, W, 3) uint8 image."""
        return _sample_bilinear(color, self._source_pixels)

    def undistort_aligned_depth(self, depth: np.ndarray) -> np.ndarray:
        """Resample (H, W) depth from `rs.align`, without interpolating across edges."""
        if not self._is_depth_distorted:
            return depth
        return depth[self._nearest_pixels[..., 1], self._nearest_pixels[..., 0]]


@numba.njit(cache=True, nogil=True)
def _sample_bilinear(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Sample an (H, W, channels) uint8 image at (H, W, 2) x and y coordinates that lie within it."""
    height, width, channel_count = image.shape
    result = np.empty_like(image)
    for row in range(height):
        for column in range(width):
            left = min(int(pixels[row, column, 0]), width - 2)
            top = min(int(pixels[row, column, 1]), height - 2)
            x_weight = pixels[row, column, 0] - left
            y_weight = pixels[row, column, 1] - top
            for channel in range(channel_count):
                upper = (1 - x_weight) * image[top, left, channel] + x_weight * image[top, left + 1, channel]
                lower = (1 - x_weight) * image[top + 1, left, channel] + x_weight * image[top + 1, left + 1, channel]
                result[row, column, channel] = (1 - y_weight) * upper + y_weight * lower + 0.5
    return result
