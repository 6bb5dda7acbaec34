"""Masks the robot in a depth image, using only its model and joint state."""

import numba
import numpy as np

from ..camera import PinholeCamera

NEAR_PLANE_DISTANCE = 1e-3  # metres
_CORNER_SELECTORS = np.indices((2, 2, 2)).reshape(3, 8).T  # (8, 3): 0 for a box's minimum and 1 for its maximum


@numba.njit(cache=True, nogil=True)
def compute_robot_mask(
    depth: np.ndarray, robot_depth: np.ndarray, depth_tolerance: float, pixel_tolerance: int
) -> np.ndarray:
    """Flag the pixels whose measured depth agrees with the rendered depth of the robot.

    Args:
        depth: (H, W) measured metres, with 0 for no reading.
        robot_depth: (H, W) of the robot's model alone, rendered from its joint state and the camera's calibration.
        depth_tolerance: The allowed depth error, in metres.
        pixel_tolerance: The allowed lateral error, in pixels.

    Returns:
        (H, W) booleans. Anything in front of the robot, such as a held object, is not flagged.
    """
    height, width = depth.shape
    mask = np.zeros((height, width), np.bool_)
    for v in range(height):
        for u in range(width):
            expected_depth = robot_depth[v, u]
            if expected_depth > 0:
                for row in range(max(v - pixel_tolerance, 0), min(v + pixel_tolerance + 1, height)):
                    for column in range(max(u - pixel_tolerance, 0), min(u + pixel_tolerance + 1, width)):
                        mask[row, column] |= abs(depth[row, column] - expected_depth) <= depth_tolerance
    return mask


def compute_box_mask(
    depth: np.ndarray, camera: PinholeCamera, base_from_boxes: np.ndarray, boxes: np.ndarray, margin: float
) -> np.ndarray:
    """Flag the pixels whose points lie in any of an arm's bounding boxes. This needs no meshes.

    Args:
        depth: (H, W) metres, with 0 for no reading.
        base_from_boxes: (B, 4, 4) each box's frame.
        boxes: (B, 2, 3) the minimum and maximum corners in those frames, in metres.
        margin: The padding on every side of each box, in metres.

    Returns:
        (H, W) booleans.
    """
    # These transforms act on (u * depth, v * depth, depth, 1).
    box_from_pixel = np.linalg.inv(base_from_boxes) @ camera.base_from_camera
    box_from_pixel[:, :3, :3] @= np.linalg.inv(camera.intrinsics)
    padded_boxes = boxes + np.array([[-margin], [margin]])
    pixel_bounds = _project_boxes(padded_boxes, np.linalg.inv(box_from_pixel), depth.shape)
    float_arrays = (np.ascontiguousarray(array, np.float32) for array in (depth, box_from_pixel, padded_boxes))
    return _mask_boxes(*float_arrays, pixel_bounds)


def _project_boxes(boxes: np.ndarray, pixel_from_box: np.ndarray, image_shape: tuple[int, ...]) -> np.ndarray:
    """Return (B, 2, 2) rectangles that contain the boxes' images: the first (u, v), and one past the last."""
    image_size = image_shape[::-1]
    corners = np.where(_CORNER_SELECTORS, boxes[:, 1:], boxes[:, :1])
    homogeneous_pixels = corners @ pixel_from_box[:, :3, :3].mT + pixel_from_box[:, None, :3, 3]
    corner_depths = homogeneous_pixels[..., 2]
    is_in_front = corner_depths > NEAR_PLANE_DISTANCE
    pixels = homogeneous_pixels[..., :2] / np.where(is_in_front, corner_depths, 1)[..., None]
    pixel_bounds = np.stack([pixels.min(axis=1), pixels.max(axis=1) + 1], axis=1)
    pixel_bounds[~is_in_front.all(axis=1)] = [[0, 0], image_size]  # a box across the near plane may cover any pixel
    pixel_bounds[~is_in_front.any(axis=1)] = 0
    return pixel_bounds.clip(0, image_size).astype(np.int64)


@numba.njit(cache=True, nogil=True)
def _mask_boxes(
    depth: np.ndarray, box_from_pixel: np.ndarray, boxes: np.ndarray, pixel_bounds: np.ndarray
) -> np.ndarray:
    mask = np.zeros(depth.shape, np.bool_)
    is_inside = np.empty(depth.shape[1], np.bool_)
    for box in range(len(boxes)):
        left = pixel_bounds[box, 0, 0]
        right = pixel_bounds[box, 1, 0]
        for v in range(pixel_bounds[box, 0, 1], pixel_bounds[box, 1, 1]):
            row_depth = depth[v, left:right]
            row_mask = mask[v, left:right]
            for u in range(right - left):
                is_inside[u] = row_depth[u] > 0
            for axis in range(3):
                u_step, v_step, ray_start, offset = box_from_pixel[box, axis]
                ray_start += v_step * np.float32(v) + u_step * np.float32(left)
                low = boxes[box, 0, axis]
                high = boxes[box, 1, axis]
                for u in range(right - left):
                    coordinate = (u_step * np.float32(np.int32(u)) + ray_start) * row_depth[u] + offset
                    is_inside[u] &= (coordinate >= low) & (coordinate <= high)
            for u in range(right - left):
                row_mask[u] |= is_inside[u]
    return mask
