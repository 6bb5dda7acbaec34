"""Conventions of ManiSkill and RoboTwin that apply to their files and to their live observations alike."""

import numpy as np

# These simulators put pixel centres at half-integer coordinates.
HALF_PIXEL_OFFSET = np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])
MANISKILL_CLOUD_KEY = "obs/pointcloud/xyzw"


def apply_simulator_conventions(key: str, values: np.ndarray) -> np.ndarray:
    """Return the (frames, ...) values of `key` with integer pixel centres, and NaN for missing points."""
    if key == MANISKILL_CLOUD_KEY:
        return np.where(values[..., 3:] == 0, np.nan, values)  # w = 0 marks a pixel that hit nothing
    if key.endswith("/intrinsic_cv"):
        return values - HALF_PIXEL_OFFSET
    return values
