"""Unprojects a depth image to cropped base-frame points."""

import numba
import numpy as np

from .camera import PinholeCamera


def unproject(
    depth: np.ndarray, camera: PinholeCamera, skip_mask: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Convert a depth image to the base-frame points that lie within a box.

    Args:
        depth: (H, W) metres along the optical axis. Zero, negative and non-finite values are missing readings.
        skip_mask: (H, W) booleans, true for pixels to omit.
        low: (3,) the box's minimum corner, in metres.
        high: (3,) the box's maximum corner, in metres.

    Returns:
        The (3, N) float32 points in metres, and the (N,) flat index of each point's pixel.
    """
    ray_from_pixel = camera.base_from_camera[:3, :3] @ np.linalg.inv(camera.intrinsics)
    origin = camera.base_from_camera[:3, 3]
    float_arrays = (np.ascontiguousarray(array, np.float32) for array in (depth, ray_from_pixel, origin, low, high))
    return _unproject_pixels(*float_arrays, np.ascontiguousarray(skip_mask, bool))


@numba.njit(cache=True, nogil=True)
def _unproject_pixels(
    depth: np.ndarray,
    ray_from_pixel: np.ndarray,
    origin: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    skip_mask: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Process one image row and one axis at a time, so that the inner loops have no branches and are vectorised."""
    height, width = depth.shape
    points = np.empty((3, height * width), np.float32)
    pixel_indices = np.empty(height * width, np.int32)
    row_points = np.empty((3, width), np.float32)
    is_inside = np.empty(width, np.bool_)
    point_count = 0
    for v in range(height):
        for u in range(width):
            is_inside[u] = (depth[v, u] > 0) & (depth[v, u] < np.inf) & ~skip_mask[v, u]
        for axis in range(3):
            ray_step = ray_from_pixel[axis, 0]
            ray_start = ray_from_pixel[axis, 1] * np.float32(v) + ray_from_pixel[axis, 2]
            offset = origin[axis]
            min_coordinate = low[axis]
            max_coordinate = high[axis]
            for u in range(width):
                coordinate = (ray_step * np.float32(np.int32(u)) + ray_start) * depth[v, u] + offset
                row_points[axis, u] = coordinate
                is_inside[u] &= (coordinate >= min_coordinate) & (coordinate <= max_coordinate)
        for u in range(width):
            if is_inside[u]:
                for axis in range(3):
                    points[axis, point_count] = row_points[axis, u]
                pixel_indices[point_count] = v * width + u
                point_count += 1
    return points[:, :point_count].copy(), pixel_indices[:point_count]
