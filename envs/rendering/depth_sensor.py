"""Simulated depth cameras with noise, missing pixels and calibration error."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from ...core.geometry.transforms import make_transform
from ...core.specs import ViewSpec
from ...perception.camera import PinholeCamera
from ...perception.filters.self_filter import compute_robot_mask
from ..settings import Sensors
from .scene import Scene

# The self-filter's depth tolerance is this minimum, plus the calibration offset and a multiple of the noise.
MIN_SELF_FILTER_TOLERANCE = 0.001  # metres
SELF_FILTER_STD_MULTIPLE = 4.0
TYPICAL_TOOL_DISTANCES = {"fixed": 0.9, "wrist": 0.2}  # metres from the camera, by mount


class SimulatedCamera:
    """Produces one view's observation entries. Only a fixed camera has calibration error."""

    def __init__(self, view: ViewSpec, sensors: Sensors) -> None:
        self.view = view
        self.sensors = sensors
        is_fixed = view.mount == "fixed"
        self._calibration_offset = sensors.calibration_offset if is_fixed else 0.0
        self._calibration_angle = sensors.calibration_angle if is_fixed else 0.0
        self._true_from_reported = np.eye(4)
        self._noise_seed = 0

    def reset(self, rng: np.random.Generator) -> None:
        """Sample an episode's noise seed, and the direction of its calibration error."""
        direction, axis = (vector / np.linalg.norm(vector) for vector in rng.standard_normal((2, 3)))
        rotation = Rotation.from_rotvec(self._calibration_angle * axis).as_matrix()
        self._true_from_reported = make_transform(rotation, self._calibration_offset * direction)
        self._noise_seed = int(rng.integers(2**63))

    def read(self, scene: Scene, camera: PinholeCamera, step_index: int) -> dict[str, np.ndarray]:
        """Render the view's observation entries.

        Args:
            camera: The camera at its true pose.
            step_index: Seeds the noise, which therefore does not depend on which earlier steps were rendered.
        """
        capture = scene.capture(camera)
        depth = self._add_noise(capture.depth, step_index)
        robot_depth = capture.robot_depth
        if self._calibration_offset or self._calibration_angle:
            # The self-filter has access only to the reported calibration.
            camera = replace(camera, base_from_camera=camera.base_from_camera @ self._true_from_reported)
            robot_depth = scene.robot.draw(camera).depth
        entries = {
            "depth": depth,
            "robot_mask": compute_robot_mask(depth, robot_depth, *self._compute_self_filter_margins(camera)),
            "intrinsics": camera.intrinsics.astype(np.float32),
            "base_from_camera": camera.base_from_camera.astype(np.float32),
        }
        if self.view.color:
            entries["color"] = capture.render_colors()
        return {self.view.get_key(name): array for name, array in entries.items()}

    def _add_noise(self, depth: np.ndarray, step_index: int) -> np.ndarray:
        if not (self.sensors.noise or self.sensors.holes):
            return depth
        rng = np.random.default_rng([self._noise_seed, step_index])
        return add_depth_noise(depth, self.sensors.noise, self.sensors.holes, rng)

    def _compute_self_filter_margins(self, camera: PinholeCamera) -> tuple[float, int]:
        """Return the depth tolerance in metres and the search radius in pixels, from the camera's rated accuracy."""
        distance = TYPICAL_TOOL_DISTANCES[self.view.mount]
        noise_margin = SELF_FILTER_STD_MULTIPLE * self.sensors.noise * distance**2
        tolerance = MIN_SELF_FILTER_TOLERANCE + noise_margin + self._calibration_offset
        angular_error = self._calibration_offset / distance + self._calibration_angle
        return tolerance, int(np.ceil(camera.intrinsics[0, 0] * angular_error))


def add_depth_noise(depth: np.ndarray, noise_std: float, hole_fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Return a copy of a depth image with Gaussian noise and missing pixels.

    Args:
        depth: (H, W) metres, where 0 is no reading.
        noise_std: The standard deviation in metres at a range of 1 m. It grows with the square of the range.
        hole_fraction: The probability that a pixel is set to 0.
    """
    noisy_depth = depth + noise_std * depth**2 * rng.standard_normal(depth.shape, dtype=np.float32)
    valid_mask = rng.random(depth.shape, dtype=np.float32) >= hole_fraction
    return noisy_depth.clip(min=0) * valid_mask
