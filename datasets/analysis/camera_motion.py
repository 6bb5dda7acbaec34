"""Detects camera motion from depth images."""

import numpy as np

from .sampling import select_spaced_indices

SAMPLE_FRAME_COUNT = 6
SAMPLE_PIXEL_COUNT = 1024
MIN_DEPTH_CHANGE = 0.005  # metres
MIN_SIGNAL_TO_NOISE = 3.0


def detect_camera_motion(depth: np.ndarray, metres_per_unit: float = 1.0) -> bool:
    """Return whether most pixels of (T, H, W) depth change. A moving robot changes a minority of a fixed view.

    Only a few frames are indexed, so `depth` may be an HDF5 dataset.
    """
    if len(depth) < 3:
        return False
    frames = [_sample_pixels(depth[index]) for index in select_spaced_indices(len(depth), SAMPLE_FRAME_COUNT)]
    change = max(_measure_change(frames[0], frame) for frame in frames[1:])
    if change * metres_per_unit <= MIN_DEPTH_CHANGE:
        return False
    initial_noise = _measure_change(frames[0], _sample_pixels(depth[1]))
    final_noise = _measure_change(frames[-1], _sample_pixels(depth[len(depth) - 2]))
    return change >= MIN_SIGNAL_TO_NOISE * min(initial_noise, final_noise)


def _sample_pixels(image: np.ndarray) -> np.ndarray:
    image = np.atleast_2d(image.squeeze())
    stride = max(1, int(np.sqrt(image.size / SAMPLE_PIXEL_COUNT)))
    return image[::stride, ::stride].astype(float)


def _measure_change(first: np.ndarray, second: np.ndarray) -> float:
    """Return the median absolute difference over the pixels that are valid in both images."""
    is_valid = (first > 0) & (second > 0) & np.isfinite(first) & np.isfinite(second)
    return float(np.median(np.abs(first[is_valid] - second[is_valid]))) if is_valid.any() else 0.0
