"""The depth rasterizer, compared with the exact geometry of primitive shapes."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tcfm.core.geometry.transforms import look_at
from tcfm.envs.rendering import meshes
from tcfm.envs.rendering.rasterizer import Rasterizer
from tcfm.perception.camera import PinholeCamera
from tcfm.perception.filters.self_filter import compute_robot_mask
from tcfm.perception.unprojection import unproject

HALF_SIZES = np.array([0.1, 0.2, 0.15])
RADIUS = 0.1
HALF_LENGTH = 0.2


def compute_box_distance(points):
    return (np.abs(points) - HALF_SIZES).max(axis=1)


def compute_sphere_distance(points):
    return np.linalg.norm(points, axis=1) - RADIUS


def compute_cylinder_distance(points):
    return np.maximum(np.hypot(points[:, 0], points[:, 1]) - RADIUS, np.abs(points[:, 2]) - HALF_LENGTH)


def compute_capsule_distance(points):
    axis_points = points.clip(-HALF_LENGTH, HALF_LENGTH) * [0, 0, 1]
    return np.linalg.norm(points - axis_points, axis=1) - RADIUS


# Each mesh, and the signed distance function of the exact shape.
SHAPES = {
    "box": (meshes.make_box(HALF_SIZES), compute_box_distance),
    "sphere": (meshes.make_ellipsoid(np.full(3, RADIUS)), compute_sphere_distance),
    "cylinder": (meshes.make_cylinder(RADIUS, HALF_LENGTH), compute_cylinder_distance),
    "capsule": (meshes.make_capsule(RADIUS, HALF_LENGTH), compute_capsule_distance),
}


def unproject_all(depth, camera):
    """Return the (N, 3) points of all pixels that have a reading."""
    return unproject(depth, camera, depth == 0, np.full(3, -np.inf), np.full(3, np.inf))[0].T


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shape_name", SHAPES)
def test_depth_lies_on_visible_surface_of_shape(shape_name, seed):
    mesh, compute_distance = SHAPES[shape_name]
    rng = np.random.default_rng(seed)
    rotation = Rotation.random(rng=rng)
    position = rng.normal(size=3)
    camera_position = position + Rotation.random(rng=rng).apply([0.7, 0, 0])
    camera = PinholeCamera.from_field_of_view((60, 90), 1.0, look_at(camera_position, position))
    depth = Rasterizer([mesh]).draw(camera, rotation.as_matrix()[None], position[None]).depth
    points = unproject_all(depth, camera)
    points_towards_camera = 0.9 * points + 0.1 * camera_position
    assert len(points) > 150
    assert np.abs(compute_distance(rotation.inv().apply(points - position))).max() < 0.0015
    assert compute_distance(rotation.inv().apply(points_towards_camera - position)).min() > 0


def test_plane_that_extends_behind_camera_fills_image():
    camera = PinholeCamera.from_field_of_view((48, 64), 1.0, look_at((0, 0, 1), (0.3, 0.3, 0)))
    depth = Rasterizer([meshes.make_rectangle(50, 50)]).draw(camera, np.eye(3)[None], np.zeros((1, 3))).depth
    assert (depth > 0).all()
    assert np.abs(unproject_all(depth, camera)[:, 2]).max() < 1e-4


def test_only_nearest_mesh_in_front_of_camera_is_visible():
    box = meshes.make_box(HALF_SIZES)
    camera = PinholeCamera.from_field_of_view((9, 9), 1.0, np.eye(4))
    positions = np.array([[0, 0, 2.0], [0, 0, 1], [0, 0, -1]])
    raster = Rasterizer([box] * 3).draw(camera, np.tile(np.eye(3), (3, 1, 1)), positions)
    mesh_indices = raster.face_indices // len(box.faces)
    assert raster.depth[4, 4] == pytest.approx(0.85)
    assert set(mesh_indices.flat) == {-1, 1}


@pytest.mark.parametrize(("pixel_radius", "expected_indices"), [(0, [3]), (1, [3, 5])])
def test_robot_mask_excludes_pixels_in_front_of_or_behind_robot(pixel_radius, expected_indices):
    robot_depth = np.array([[0, 0, 1.0, 1.0, 1.0, 0, 0]], np.float32)
    depth = np.array([[1.0, 2.0, 0.9, 1.005, 0, 1.0, 1.0]], np.float32)
    assert np.flatnonzero(compute_robot_mask(depth, robot_depth, 0.01, pixel_radius)).tolist() == expected_indices
