import numpy as np

from tcfm.core.geometry.transforms import make_transform
from tcfm.perception.camera import PinholeCamera
from tcfm.perception.unprojection import unproject


def test_unproject_applies_pinhole_formula_to_valid_unmasked_pixels_in_the_box():
    yaw_90_degrees = [[0, -1, 0], [1, 0, 0], [0, 0, 1]]
    camera = PinholeCamera(
        shape=(2, 4),
        intrinsics=np.array([[100, 0, 1], [0, 50, 0], [0, 0, 1.0]]),
        base_from_camera=make_transform(yaw_90_degrees, (1, 2, 3)),
    )
    depth = np.array([[0, np.nan, np.inf, -1], [1, 1, 9, 2]])
    skip_mask = np.array([[0, 0, 0, 0], [0, 1, 0, 0]], bool)
    points, pixel_indices = unproject(depth, camera, skip_mask, low=np.full(3, -10), high=np.full(3, 10))
    assert pixel_indices.tolist() == [4, 7]
    np.testing.assert_allclose(points.T, [[0.98, 1.99, 4], [0.96, 2.04, 5]], atol=1e-6)
