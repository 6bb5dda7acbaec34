"""Detects outliers in a depth image. Farthest-point sampling would otherwise select them first."""

import numba
import numpy as np

MAX_DEPTH_GRADIENT = 7.0  # depth change per lateral distance, which is a surface inclined at 82° to the image plane
MIN_RELATIVE_JUMP = 0.01  # fraction of the depth, so that sensor noise is not mistaken for an edge
NEIGHBOR_RADIUS = 2  # pixels
MIN_NEIGHBORS = 3
BORDER_WIDTH = 0.02  # metres inside the sides of the crop box
MAX_CELLS_PER_AXIS = 256


def compute_inlier_mask(depth: np.ndarray, pixel_indices: np.ndarray, focal_length: float) -> np.ndarray:
    """Distinguish surface readings from isolated ones, and from the flying pixels at a depth discontinuity.

    Args:
        depth: (H, W) metres, with 0 for no reading.
        pixel_indices: (N,) flat indices of the readings to classify. Only these count as each other's neighbours.
        focal_length: In pixels.

    Returns:
        (N,) booleans, true for readings on a surface.
    """
    max_relative_jump = max(MAX_DEPTH_GRADIENT / focal_length, MIN_RELATIVE_JUMP)
    return _classify_pixels(np.ascontiguousarray(depth, np.float32), pixel_indices, max_relative_jump)


@numba.njit(cache=True, nogil=True)
def _classify_pixels(depth: np.ndarray, pixel_indices: np.ndarray, max_relative_jump: float) -> np.ndarray:
    height, width = depth.shape
    flat_depth = depth.ravel()
    is_candidate = np.zeros(height * width, np.bool_)
    for pixel in pixel_indices:
        is_candidate[pixel] = True
    is_inlier = np.zeros(len(pixel_indices), np.bool_)
    for i, pixel in enumerate(pixel_indices):
        v = int(np.uint32(pixel) // np.uint32(width))
        u = pixel - v * width
        reading = flat_depth[pixel]
        max_jump = np.float32(max_relative_jump) * reading
        if 0 < u < width - 1 and _is_flying(flat_depth[pixel - 1], reading, flat_depth[pixel + 1], max_jump):
            continue
        if 0 < v < height - 1 and _is_flying(flat_depth[pixel - width], reading, flat_depth[pixel + width], max_jump):
            continue
        start_column = max(u - NEIGHBOR_RADIUS, 0)
        end_column = min(u + NEIGHBOR_RADIUS + 1, width)
        neighbor_count = -1  # the loop also counts the pixel itself
        for row in range(max(v - NEIGHBOR_RADIUS, 0), min(v + NEIGHBOR_RADIUS + 1, height)):
            for neighbor in range(row * width + start_column, row * width + end_column):
                # Adding the boolean keeps the innermost loop free of branches.
                neighbor_count += is_candidate[neighbor] & (abs(flat_depth[neighbor] - reading) <= max_jump)
            if neighbor_count >= MIN_NEIGHBORS:
                is_inlier[i] = True
                break
    return is_inlier


@numba.njit(cache=True, nogil=True, inline="always")
def _is_flying(previous_reading: float, reading: float, next_reading: float, max_jump: float) -> bool:
    """Return whether a reading lies between its two neighbours' depths, further than `max_jump` from both."""
    near_reading = min(previous_reading, next_reading)
    far_reading = max(previous_reading, next_reading)
    return near_reading > 0 and reading - near_reading > max_jump and far_reading - reading > max_jump


@numba.njit(cache=True, nogil=True)
def compute_interior_mask(points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Distinguish objects at the side of the crop box from a wall that a calibration error has shifted into it.

    Args:
        points: (3, N) in metres, within the box.
        low: (3,) the box's finite minimum corner.
        high: (3,) the box's finite maximum corner.

    Returns:
        (N,) booleans, true for points that are further than `BORDER_WIDTH` from the sides, or next to such points.
    """
    x = points[0]
    y = points[1]
    is_interior = (
        (x > low[0] + BORDER_WIDTH)
        & (x < high[0] - BORDER_WIDTH)
        & (y > low[1] + BORDER_WIDTH)
        & (y < high[1] - BORDER_WIDTH)
    )
    if is_interior.all():
        return is_interior
    cells_per_metre = 1 / max(BORDER_WIDTH, (high[:2] - low[:2]).max() / MAX_CELLS_PER_AXIS)
    x_cells = ((x - low[0]) * cells_per_metre).astype(np.int32)
    y_cells = ((y - low[1]) * cells_per_metre).astype(np.int32)
    has_interior_point = np.zeros((x_cells.max() + 3, y_cells.max() + 3), np.bool_)  # padded by one cell per side
    for i in range(len(is_interior)):
        has_interior_point[x_cells[i] + 1, y_cells[i] + 1] |= is_interior[i]
    for i in range(len(is_interior)):
        if not is_interior[i]:
            is_interior[i] = has_interior_point[x_cells[i] : x_cells[i] + 3, y_cells[i] : y_cells[i] + 3].any()
    return is_interior
