"""Farthest-point sampling."""

import numba
import numpy as np
from scipy.spatial import KDTree

BLOCK_SIZE = 128  # consecutive points that share one bounding box
MAX_UNSORTED_SAMPLES = 1024  # for more samples, sorting the points spatially saves more time than it costs


def sample_farthest_points(points: np.ndarray, sample_count: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Select points so that each is the farthest from those before it, starting with point 0.

    Args:
        points: (3, N) coordinates.
        sample_count: The number of samples. If it exceeds N, the samples repeat.
        weights: (N,) factors for each point's distances. Points with a low weight are sampled sparsely.

    Returns:
        (sample_count,) indices. Each complete pass over more than `MAX_UNSORTED_SAMPLES` points is in input order.
    """
    points = np.ascontiguousarray(points, np.float32)
    point_count = points.shape[1]
    squared_weights = np.ones(point_count, np.float32) if weights is None else np.square(weights, dtype=np.float32)
    distinct_count = min(sample_count, point_count)
    if distinct_count <= MAX_UNSORTED_SAMPLES:
        return np.resize(_sample_blockwise(points, squared_weights, distinct_count), sample_count)
    if sample_count >= point_count:
        pass_count, remainder = divmod(sample_count, point_count)
        complete_passes = np.tile(np.arange(point_count), pass_count)
        return np.append(complete_passes, sample_farthest_points(points, remainder, weights))
    # Blocks can be skipped only if they are spatially compact. An unordered cloud would take quadratic time.
    order = KDTree(points.T, BLOCK_SIZE // 2, compact_nodes=False).indices
    order = np.append(0, order[order > 0])
    return order[_sample_blockwise(points.take(order, axis=1), squared_weights[order], sample_count)]


@numba.njit(cache=True, nogil=True, fastmath=True)
def _sample_blockwise(points: np.ndarray, squared_weights: np.ndarray, sample_count: int) -> np.ndarray:
    """Sample exactly, but skip each block that is too far from the latest sample for its distances to change.

    All distances here are squared. Consecutive pixels of a depth image are close together, so their blocks are compact.
    """
    block_count = -(-len(squared_weights) // BLOCK_SIZE)
    low, high, min_weights = _compute_block_bounds(points, squared_weights, block_count)
    # Non-negative floats have the same order as their bit patterns, and only integer maxima are vectorised.
    distance_bits = np.full(len(squared_weights), np.finfo(np.float32).max, np.float32).view(np.int32)
    max_distance_bits = np.full(block_count, distance_bits[0])
    box_distances = np.empty(block_count, np.float32)
    sample_indices = np.empty(sample_count, np.int64)
    latest_index = 0
    for iteration in range(sample_count):
        sample_indices[iteration] = latest_index
        box_distances[:] = 0
        for axis in range(3):
            coordinate = points[axis, latest_index]
            for block in range(block_count):
                signed_distance = max(low[axis, block] - coordinate, coordinate - high[axis, block])
                box_distances[block] += max(signed_distance, np.float32(0)) ** 2
        for block in range(block_count):
            if np.float32(min_weights[block] * box_distances[block]).view(np.int32) < max_distance_bits[block]:
                max_distance_bits[block] = _update_block(distance_bits, points, squared_weights, block, latest_index)
        block_start = BLOCK_SIZE * _find_argmax(max_distance_bits)
        latest_index = block_start + _find_argmax(distance_bits[block_start : block_start + BLOCK_SIZE])
    return sample_indices


@numba.njit(cache=True, nogil=True, fastmath=True, inline="always")
def _update_block(
    distance_bits: np.ndarray, points: np.ndarray, squared_weights: np.ndarray, block: int, sample_index: int
) -> np.int32:
    """Lower a block's distances to those from a new sample, and return the largest."""
    sample_x = points[0, sample_index]
    sample_y = points[1, sample_index]
    sample_z = points[2, sample_index]
    max_bits = np.int32(0)
    # Unsigned indices avoid the check for negative ones, which would prevent vectorisation.
    for i in range(np.uint64(block * BLOCK_SIZE), np.uint64(min((block + 1) * BLOCK_SIZE, len(distance_bits)))):
        dx = points[0, i] - sample_x
        dy = points[1, i] - sample_y
        dz = points[2, i] - sample_z
        distance = np.float32(squared_weights[i] * (dx * dx + dy * dy + dz * dz))
        distance_bits[i] = min(distance_bits[i], distance.view(np.int32))
        max_bits = max(max_bits, distance_bits[i])
    return max_bits


@numba.njit(cache=True, nogil=True, inline="always")
def _find_argmax(values: np.ndarray) -> int:
    """Return the first index of the maximum of non-negative integers, in two passes that can be vectorised."""
    max_value = np.int32(0)
    first_index = np.int32(len(values))
    for i in range(len(values)):
        max_value = max(max_value, values[i])
    for i in range(len(values)):
        first_index = min(first_index, np.int32(i) if values[i] == max_value else np.int32(len(values)))
    return int(first_index)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _compute_block_bounds(
    points: np.ndarray, weights: np.ndarray, block_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (3, block_count) low and high corners of the blocks, and their (block_count,) minimum weights."""
    low = np.empty((4, block_count), np.float32)
    high = np.empty((4, block_count), np.float32)
    for channel in range(4):
        values = points[channel] if channel < 3 else weights
        for block in range(block_count):
            min_value = values[block * BLOCK_SIZE]
            max_value = min_value
            for i in range(np.uint64(block * BLOCK_SIZE), np.uint64(min((block + 1) * BLOCK_SIZE, len(values)))):
                min_value = min(min_value, values[i])
                max_value = max(max_value, values[i])
            low[channel, block] = min_value
            high[channel, block] = max_value
    return low[:3], high[:3], low[3]
