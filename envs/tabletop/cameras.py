"""Depth and colour cameras in a tabletop world, with the noise and missing pixels of real sensors."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from ...core.cell import CameraSetup
from ...core.geometry.transforms import make_transform
from ...core.hardware import Frame
from ...core.motion import to_matrix
from ...perception.camera import PinholeCamera
from ..rendering.depth_sensor import add_depth_noise
from ..rendering.scene import Scene
from .world import World

# Vertical fields of view.
FIXED_FIELD_OF_VIEW = np.radians(42)  # a RealSense D435's colour camera
WRIST_FIELD_OF_VIEW = np.radians(58)  # a RealSense D405
SPOT_FIELD_OF_VIEW = np.radians(44)  # With 171 x 224 square pixels, the horizontal field of view is 55.9°.
# Spot's hand depth sensor is in the palm. It is pitched 9° towards the pivoting jaw, and its rows are along that pivot.
SPOT_WRIST_FROM_CAMERA = make_transform(Rotation.from_euler("y", 1.41372).as_matrix(), np.array([0.135, 0, 0.008]))

DEPTH_NOISE_STD = 0.0015  # metres at a range of 1 m
HOLE_FRACTION = 0.03
COLOR_NOISE_AMPLITUDE = 8  # 8-bit levels in either direction


class Renderer:
    """Renders camera frames of a world in its current state."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.scene = Scene(world.model, world.data, robot_root="base")

    def render_frame(self, setup: CameraSetup, time: float, rng: np.random.Generator) -> Frame:
        """Render one of the cell's cameras. One without a `pose` is Spot's hand camera, which reports its own."""
        if setup.pose is None:
            tool_from_camera = np.linalg.inv(self._world.arm.hand_from_tool) @ SPOT_WRIST_FROM_CAMERA
            camera = self.make_wrist_camera(setup.shape, SPOT_FIELD_OF_VIEW, tool_from_camera)
            return replace(self.render(camera, setup.color, time, rng), mount_from_camera=tool_from_camera)
        if setup.mount == "wrist":
            camera = self.make_wrist_camera(setup.shape, WRIST_FIELD_OF_VIEW, setup.pose)
        else:
            camera = PinholeCamera.from_field_of_view(setup.shape, FIXED_FIELD_OF_VIEW, setup.pose)
        return self.render(camera, setup.color, time, rng)

    def make_wrist_camera(
        self, shape: tuple[int, int], field_of_view: float, tool_from_camera: np.ndarray
    ) -> PinholeCamera:
        """Return a camera at the tool's current pose. `field_of_view` is vertical, in radians."""
        base_from_camera = to_matrix(self._world.tool_pose) @ tool_from_camera
        return PinholeCamera.from_field_of_view(shape, field_of_view, base_from_camera)

    def render(self, camera: PinholeCamera, has_color: bool, time: float, rng: np.random.Generator) -> Frame:
        """Render a noisy frame with the timestamp `time` in seconds."""
        capture = self.scene.capture(camera)
        color = _add_color_noise(capture.render_colors(), rng) if has_color else None
        depth = add_depth_noise(capture.depth, DEPTH_NOISE_STD, HOLE_FRACTION, rng)
        return Frame(time, depth, camera.intrinsics, color)


def _add_color_noise(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add uniform noise to a uint8 image. The image is clipped first, so that the sum cannot overflow."""
    amplitude = COLOR_NOISE_AMPLITUDE
    noisy_image = image.clip(np.uint8(amplitude), np.uint8(255 - amplitude)) - amplitude
    noisy_image += rng.integers(2 * amplitude, size=image.shape, dtype=np.uint8)
    return noisy_image
