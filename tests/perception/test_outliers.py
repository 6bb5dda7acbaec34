import numpy as np

from tcfm.perception.filters.outliers import compute_inlier_mask, compute_interior_mask


def test_inlier_mask_rejects_only_flying_pixels_and_isolated_readings():
    depth = np.tile(np.linspace(1, 1.05, 40, dtype=np.float32), (30, 1))
    depth[5:25, 10:20] = 0.6  # an object in front of a wall
    depth[5:25, 20] = 0.8  # flying pixels at its edge
    depth[27, 30] = 0.3  # an isolated reading
    depth += np.random.default_rng(0).normal(0, 0.001, depth.shape).astype(np.float32)
    expected_mask = np.ones(depth.shape, bool)
    expected_mask[5:25, 20] = False
    expected_mask[27, 30] = False

    inlier_mask = compute_inlier_mask(depth, np.arange(depth.size, dtype=np.int32), focal_length=600)

    np.testing.assert_equal(inlier_mask, expected_mask.ravel())


def test_interior_mask_rejects_wall_at_crop_side_and_keeps_object_that_extends_inwards():
    wall_points = np.linspace([0, 0.995, 0], [0.5, 0.995, 0.1], 50)
    object_points = np.linspace([0.8, 0.9, 0], [0.8, 0.999, 0], 50)
    points = np.ascontiguousarray(np.vstack([wall_points, object_points]).T, np.float32)
    interior_mask = compute_interior_mask(points, np.zeros(3, np.float32), np.ones(3, np.float32))
    assert interior_mask.tolist() == [False] * 50 + [True] * 50
