"""Protection of a Franka's joint limits and of its wrist's torque rating."""

from collections.abc import Sequence

import numpy as np

from ...core.errors import require
from ...core.hardware import Fault

WRIST_TORQUE = 11.5  # N m. Joints 5 to 7 are rated for 12.
REPULSION_DISTANCE = 0.08  # rad from a limit. The safety filter's targets stay further away, so tracking is unaffected.
FAULT_DISTANCE = 0.02  # rad from a limit
APPROACH_TOLERANCE = 0.002  # rad, above the noise of a joint at rest


def compute_rotational_error_clip(rotational_stiffness: float) -> float:
    """Return the clip per axis in radians, with which the spring's moment about all three is at most WRIST_TORQUE."""
    return WRIST_TORQUE / (np.sqrt(3) * rotational_stiffness)


class JointLimits:
    """Detects a joint that moves towards a limit while within FAULT_DISTANCE of it. Moving away is allowed."""

    def __init__(self, joint_low: Sequence[float], joint_high: Sequence[float]) -> None:
        for parameter_name, values in (("joint_low", joint_low), ("joint_high", joint_high)):
            require(len(values) == 7, f"{parameter_name} must be 7 numbers, got {len(values)}.")
        self._limits = np.array([joint_low, joint_high], float)
        require(
            (self._limits[1] - self._limits[0] > 2 * REPULSION_DISTANCE).all(),
            f"joint_low must be below joint_high by over {2 * REPULSION_DISTANCE:g} rad at every joint.",
        )
        self.reset()

    def get_tracker_arguments(self) -> dict[str, object]:
        """Configure franky's repulsion, stiffness * (exp(penetration) - 1), to reach WRIST_TORQUE at FAULT_DISTANCE."""
        return {
            "lower_joint_limits": self._limits[0],
            "upper_joint_limits": self._limits[1],
            "joint_limit_activation_distance": REPULSION_DISTANCE,
            "joint_limit_stiffness": WRIST_TORQUE / np.expm1(1 - FAULT_DISTANCE / REPULSION_DISTANCE),
            "joint_limit_max_torque": WRIST_TORQUE,
        }

    def reset(self) -> None:
        self._min_distances = np.full((2, 7), -np.inf)

    def check_angles(self, angles: np.ndarray) -> None:
        """Raise `Fault` for (7,) measured angles. Comparing angles, not speeds, also detects a slow drift."""
        distances = np.array([angles - self._limits[0], self._limits[1] - angles])
        for side_index, joint_index in np.argwhere(distances < self._min_distances):
            raise Fault(
                f"Joint {joint_index + 1} is at {angles[joint_index]:.3f} rad and approaching its limit, "
                f"{('joint_low', 'joint_high')[side_index]} = {self._limits[side_index, joint_index]:.3f} rad."
            )
        self._min_distances = np.clip(distances - APPROACH_TOLERANCE, self._min_distances, FAULT_DISTANCE)
