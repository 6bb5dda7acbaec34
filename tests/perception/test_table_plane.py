import numpy as np
import pytest

from tcfm.perception.filters.table_plane import compute_heights, fit_table

POINT_COUNT = 5000
TRAY_HEIGHT = 0.018


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("noise_std", [0, 0.002])
def test_fit_table_separates_tilted_table_from_tray(seed, noise_std):
    rng = np.random.default_rng(seed)
    expected_plane = np.array([*rng.uniform(-0.02, 0.02, 2), 0.7 + rng.uniform(-0.015, 0.015)])
    x, y = rng.uniform(-0.5, 0.5, (2, POINT_COUNT))
    is_on_tray = x > 0.25
    z = expected_plane @ [x, y, np.ones(POINT_COUNT)]
    z[is_on_tray] += TRAY_HEIGHT
    points = np.stack([x, y, z + rng.normal(0, noise_std, POINT_COUNT)])

    plane, margin = fit_table(points.astype(np.float32), nominal_height=0.7, min_margin=0.004)

    keep_mask = abs(compute_heights(points, plane)) > margin
    np.testing.assert_allclose(plane, expected_plane, atol=0.003)
    assert keep_mask[is_on_tray].mean() > 0.97
    assert keep_mask[~is_on_tray].mean() < 0.002


def test_fit_table_returns_nominal_plane_without_points():
    plane, margin = fit_table(np.zeros((3, 0), np.float32), nominal_height=0.7, min_margin=0.004)
    assert plane.tolist() == [0, 0, 0.7]
    assert margin == 0.004
