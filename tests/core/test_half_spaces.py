import numpy as np
import pytest

from tcfm.core.constraints import Box, Capsule, Sphere
from tcfm.core.safety.half_spaces import CONVEX_ZONE, HALF_SPACE, collect_half_spaces

SPHERE_COUNT = 500
CENTRES = np.random.default_rng(0).uniform(0, 0.6, (SPHERE_COUNT, 3))
ZONES = [Sphere((0.5, 0, 0.3), 0.1), Box((0.4, 0, 0), (0.5, 0.3, 0.3)), Capsule((0.3, 0.1, 0), (0.5, 0, 0.6), 0.05)]


def linearize_zone(zone):
    """Return one half-space per point of `CENTRES`, and the points' distances from the zone."""
    half_spaces = np.zeros(SPHERE_COUNT, HALF_SPACE)
    _, distances = collect_half_spaces(
        tool_half_spaces=np.zeros(0, HALF_SPACE),
        zones=np.array([(*zone.get_core_box(), zone.radius, 0, True, 0)], CONVEX_ZONE),
        local_centres=CENTRES,
        centres=CENTRES,
        radii=np.zeros(SPHERE_COUNT),
        owners=np.zeros(SPHERE_COUNT, int),
        base_from_tool=np.eye(4),
        reach=np.full(2, 10.0),
        output=half_spaces,
    )
    return half_spaces, distances[0]


@pytest.mark.parametrize("zone", ZONES)
def test_compiled_zone_distance_equals_shape_distance(zone):
    _, distances = linearize_zone(zone)
    np.testing.assert_allclose(distances, zone.distance(CENTRES) - zone.radius, atol=1e-6)


@pytest.mark.parametrize("zone", ZONES)
def test_half_space_normal_is_negative_distance_gradient(zone):
    half_spaces, _ = linearize_zone(zone)
    distance_changes = zone.distance(CENTRES - 1e-4 * half_spaces["normal"]) - zone.distance(CENTRES)
    np.testing.assert_allclose(distance_changes, 1e-4, atol=1e-5)
