"""A visual distractor for MetaWorld: a box on the table that is unrelated to the task."""

import numpy as np
from scipy.spatial.transform import Rotation

from ...core.geometry.transforms import look_at
from ...perception.camera import PinholeCamera
from ...perception.unprojection import unproject
from . import meshes
from .scene import Layer, Scene

# Lengths are in metres, and positions are in the base frame.
HALF_SIZES = np.array([0.025, 0.025, 0.03])
COLOR = np.array([230, 190, 40])
MIN_POSITION = (-0.35, 0.45)
MAX_POSITION = (0.35, 0.9)
SUFFICIENT_CLEARANCE = 0.1
CANDIDATE_COUNT = 32

# Obstacles are the points in this box that an overhead camera sees above or below the table top.
MIN_OBSTACLE_HEIGHT = 0.005
OBSTACLE_BOX_LOW = np.array([-1, 0.3, -0.2])
OBSTACLE_BOX_HIGH = np.array([1, 0.97, 1])
OVERHEAD_CAMERA = PinholeCamera.from_field_of_view(
    (128, 128), np.radians(30), look_at((0, 0.65, 2), (0, 0.65, 0), up=(0, 1, 0))
)


def sample_distractor(scene: Scene, rng: np.random.Generator) -> Layer:
    """Return a box at the first random position with sufficient clearance, or else at the one with the most."""
    depth = scene.world.draw(OVERHEAD_CAMERA).depth
    points, _ = unproject(depth, OVERHEAD_CAMERA, depth == 0, OBSTACLE_BOX_LOW, OBSTACLE_BOX_HIGH)
    obstacle_positions = points[:2, np.abs(points[2]) > MIN_OBSTACLE_HEIGHT].T
    candidates = rng.uniform(MIN_POSITION, MAX_POSITION, size=(CANDIDATE_COUNT, 2))
    distances = np.linalg.norm(candidates[:, None] - obstacle_positions, axis=-1)
    clearances = distances.min(axis=1, initial=SUFFICIENT_CLEARANCE)
    positions = np.array([[*candidates[clearances.argmax()], HALF_SIZES[2]]])
    rotations = Rotation.from_rotvec([[0, 0, rng.uniform(0, np.pi)]]).as_matrix()
    return Layer([meshes.make_box(HALF_SIZES)], [COLOR], lambda: (rotations, positions))
