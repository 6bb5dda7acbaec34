import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from tcfm.core.constraints import Box, Capsule, Cloud, Sphere

SPHERE = Sphere((0.15, 0, 0.1), 0.04)
WALL_POINTS = np.array([(0.15, y, z) for y in np.linspace(-0.02, 0.02, 9) for z in np.linspace(0.08, 0.12, 9)])
STARTS, ENDS = np.random.default_rng(0).uniform((0, -0.1, 0), (0.3, 0.1, 0.2), (2, 40, 3))

for_each_solid = pytest.mark.parametrize(
    ("solid", "core_points"),
    [
        (SPHERE, np.array([SPHERE.centre])),
        (Capsule((0.1, 0, 0.1), (0.2, 0.05, 0.1), 0.02), np.linspace((0.1, 0, 0.1), (0.2, 0.05, 0.1), 600)),
        (Box((0.15, -0.02, 0.08), (0.1501, 0.02, 0.12)), WALL_POINTS),
        (Cloud(WALL_POINTS, 0.01), WALL_POINTS),
    ],
    ids=["sphere", "capsule", "box", "cloud"],
)


def compute_brute_force_distances(core_points):
    segments = zip(STARTS, ENDS, strict=True)
    return np.array([cdist(np.linspace(start, end, 500), core_points).min() for start, end in segments])


@for_each_solid
def test_segment_clearance_is_lower_bound(solid, core_points):
    distances = solid.compute_segment_clearance(STARTS, ENDS) + solid.radius
    assert (distances <= compute_brute_force_distances(core_points) + 1e-9).all()


@for_each_solid
def test_clearance_of_zero_length_segment_is_point_distance(solid, core_points):
    distances = solid.compute_segment_clearance(STARTS, STARTS) + solid.radius
    np.testing.assert_allclose(distances, cdist(STARTS, core_points).min(axis=1), atol=1e-3)


@for_each_solid
def test_segment_clearance_matches_between_numpy_and_torch(solid, core_points):
    actual = solid.compute_segment_clearance(torch.tensor(STARTS), torch.tensor(ENDS)) + solid.radius
    np.testing.assert_allclose(actual, solid.compute_segment_clearance(STARTS, ENDS) + solid.radius)


def test_sphere_segment_clearance_is_exact():
    distances = SPHERE.compute_segment_clearance(STARTS, ENDS) + SPHERE.radius
    np.testing.assert_allclose(distances, compute_brute_force_distances([SPHERE.centre]), atol=2e-4)
