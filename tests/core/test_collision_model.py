import numpy as np
import pytest

from tcfm.perception.arm import Arm


@pytest.mark.parametrize("arm_name", ["fr3", "spot"])
def test_spheres_cover_random_points_of_each_moving_box(arm_name):
    arm = Arm(arm_name)
    rng = np.random.default_rng(0)
    joints = rng.uniform(*arm.collision_model.joint_limits)
    opening = arm.geometry.max_opening / 2
    spheres = arm.collision_model.spheres
    frames = np.concatenate([arm.compute_frames(joints, opening), arm.compute_tool_pose(joints)[None]])[spheres.owners]
    centres = np.einsum("nij,nj->ni", frames[:, :3, :3], spheres.centres) + frames[:, :3, 3]
    for box, frame in list(zip(arm.boxes, arm.compute_box_frames(joints, opening), strict=True))[1:]:
        points = rng.uniform(*box, (200, 3))
        axes = rng.integers(3, size=200)
        points[np.arange(200), axes] = box[rng.integers(2, size=200), axes]
        distances = np.linalg.norm((points @ frame[:3, :3].T + frame[:3, 3])[:, None] - centres, axis=-1)
        assert (distances <= spheres.radii).any(axis=1).all()
