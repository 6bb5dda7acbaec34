from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tcfm.envs.tabletop.env import TabletopEnv
from tcfm.perception.calibration.camera_offset import measure_camera_offset

pytestmark = pytest.mark.slow

SEED_COUNT = 10


def measure_offset_after_move(env, seed, translation=(0, 0, 0), yaw=0.0):
    """Move the simulated camera, and register what it sees under its old calibration."""
    setup = env.cell.cameras["fixed"]
    moved_pose = setup.pose.copy()
    moved_pose[:3, 3] += translation
    moved_pose[:3, :3] = Rotation.from_euler("z", yaw).as_matrix() @ moved_pose[:3, :3]
    calibrated_cell = env.cell
    env.cell = replace(calibrated_cell, cameras={"fixed": replace(setup, pose=moved_pose)})
    observation = env.reset(seed=seed)[0] | {"fixed_base_from_camera": setup.pose}
    env.cell = calibrated_cell
    return measure_camera_offset(
        env.observation_spec.views[0], observation, env.world.arm, env.world.get_robot_state(0)
    )


@pytest.fixture(scope="module", params=["franka_sim", "spot_sim"])
def env(request):
    return TabletopEnv("cube-place", request.param)


def test_unmoved_camera_is_within_max_offset(env):
    for seed in range(SEED_COUNT):
        assert not measure_offset_after_move(env, seed).exceeds(env.cell.cameras["fixed"].max_offset)


@pytest.mark.parametrize("distance", [0.03, 0.1])
def test_offset_of_moved_camera_matches_its_translation(env, distance):
    for seed in range(SEED_COUNT):
        translation = distance * Rotation.random(rng=seed).apply([1, 0, 0])
        offset = measure_offset_after_move(env, seed, translation)
        assert offset.exceeds(env.cell.cameras["fixed"].max_offset)
        if distance < 0.1 or offset.translation is not None:  # 10 cm can take the arm out of the view
            np.testing.assert_allclose(offset.translation, -translation, atol=0.012)


@pytest.mark.parametrize("yaw", [0.05, -0.3])
def test_rotated_camera_exceeds_max_offset(env, yaw):
    assert measure_offset_after_move(env, 0, yaw=yaw).exceeds(env.cell.cameras["fixed"].max_offset)
