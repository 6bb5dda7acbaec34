"""The static background: the parts of a scene that are the same in every demonstration, such as fixtures and bins."""

import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter

from ...core.policy_spec import VoxelMap

MIN_VOXEL_SIZE = 0.01  # metres
MAX_VOXELS_PER_AXIS = 256
MIN_EPISODES = 3
OCCUPANCY_FRACTION = 0.9  # a background voxel is occupied in more than this fraction of the episodes


class Background:
    """Looks up points in a voxel map."""

    def __init__(self, voxel_map: VoxelMap) -> None:
        self._low = np.array(voxel_map.low, np.float32)[:, None]
        self._voxel_size = np.float32(voxel_map.size)
        self._shape = voxel_map.shape
        voxel_count = math.prod(voxel_map.shape)
        packed_bits = zlib.decompress(voxel_map.occupied) if voxel_map.occupied else bytes(voxel_count // 8 + 1)
        self._is_occupied = np.unpackbits(np.frombuffer(packed_bits, np.uint8), count=voxel_count).view(bool)

    def compute_voxel_indices(self, points: np.ndarray) -> np.ndarray:
        """Return the (N,) flat voxel indices of (3, N) points. Those outside the map get an empty border voxel."""
        grid_coordinates = ((points - self._low) / self._voxel_size).astype(np.intp)
        return np.ravel_multi_index(tuple(grid_coordinates), self._shape, mode="clip")

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Return (N,) booleans, true for each of (3, N) points that is in an occupied voxel."""
        return self._is_occupied[self.compute_voxel_indices(points)]


def find_background(episodes: Iterable[Sequence[np.ndarray]]) -> VoxelMap | None:
    """Find the voxels in or next to which nearly every episode has a point.

    Args:
        episodes: For each episode, one or more (3, N) point sets from all of its views and some of its frames. An
            episode occupies a voxel only if each of its sets does.

    Returns:
        The voxel map, or None if there are too few episodes to distinguish what varies.
    """
    voxel_map = None
    episode_count = 0
    for point_sets in episodes:
        points = np.hstack(point_sets)
        if not points.size:
            continue
        if voxel_map is None:
            # The background is in every episode, so the first episode bounds it.
            voxel_map = _make_empty_map(points)
            grid = Background(voxel_map)
            votes = np.zeros(voxel_map.shape, np.int32)
        is_occupied = np.zeros((len(point_sets), votes.size), bool)
        for set_index, point_set in enumerate(point_sets):
            is_occupied[set_index, grid.compute_voxel_indices(point_set)] = True
        is_near_point = maximum_filter(is_occupied.reshape(-1, *votes.shape), size=(1, 3, 3, 3))
        votes += is_near_point.all(axis=0)
        episode_count += 1
    if voxel_map is None or episode_count < MIN_EPISODES:
        return None
    # The border stays empty, since it also receives the points outside the map.
    is_background = np.pad(votes[1:-1, 1:-1, 1:-1] > OCCUPANCY_FRACTION * episode_count, 1)
    return replace(voxel_map, occupied=zlib.compress(np.packbits(is_background).tobytes()))


def _make_empty_map(points: np.ndarray) -> VoxelMap:
    """Return a grid that contains (3, N) points, with padding for their neighbouring voxels and for the border."""
    low = points.min(axis=1).astype(float)
    extent = points.max(axis=1).astype(float) - low
    voxel_size = max(MIN_VOXEL_SIZE, float(extent.max()) / MAX_VOXELS_PER_AXIS)
    return VoxelMap(
        low=tuple((low - 2.5 * voxel_size).tolist()),
        size=voxel_size,
        shape=tuple((extent / voxel_size + 7).astype(int).tolist()),
        occupied=b"",
    )
