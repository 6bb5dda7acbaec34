from dataclasses import replace

import numpy as np
import pytest

from tcfm.core.errors import TcfmError
from tcfm.core.hardware import Frame
from tcfm.core.policy_spec import PolicySpec
from tcfm.core.specs import ActionSpec, ObservationSpec, ViewSpec
from tcfm.envs.metaworld import MetaWorldEnv
from tcfm.envs.settings import Sensors
from tcfm.envs.tabletop.env import TabletopEnv
from tcfm.perception.filters.background import find_background
from tcfm.perception.observation import make_view_observation
from tcfm.perception.pipeline import Pipeline

DISTANT_CROP = [2, 2, 2, 3, 3, 3]
LARGE_VIEW = ViewSpec("front", (481, 641), color=True, shows_robot=True)
RED_CHANNEL = 0
BLUE_CHANNEL = 2


@pytest.fixture(scope="module")
def env():
    return MetaWorldEnv("pick-place", Sensors(color=True))


@pytest.fixture
def observation(env):
    return env.reset(seed=0)[0]


@pytest.fixture(scope="module")
def make_pipeline(make_config):
    config = make_config()

    def build_pipeline(observation_spec, voxel_map=None, **cloud_settings):
        clouds = replace(config.clouds, **cloud_settings)
        return Pipeline(PolicySpec(observation_spec, ActionSpec(("a",)), clouds, config.chunking, background=voxel_map))

    return build_pipeline


@pytest.fixture
def wall_observation():
    """`LARGE_VIEW` of a wall at one millimetre per pixel. Red and green encode each pixel's column and row."""
    row_indices, column_indices = np.indices(LARGE_VIEW.shape)
    color = np.dstack([column_indices % 256, row_indices % 256, np.zeros(LARGE_VIEW.shape)])
    return {
        "state": np.zeros(1),
        "front_depth": np.full(LARGE_VIEW.shape, 0.5, np.float32),
        "front_color": color.astype(np.uint8),
        "front_intrinsics": np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]]),
        "front_base_from_camera": np.eye(4),
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_pipeline_keeps_only_red_puck_and_blue_goal(env, make_pipeline, seed):
    observation, _ = env.reset(seed=seed)
    points = np.vstack(make_pipeline(env.observation_spec, color=True)(observation).clouds)
    is_on_puck = np.linalg.norm(points[:, :3] - env.data.body("obj").xpos, axis=1) < 0.03
    is_on_goal = np.linalg.norm(points[:, :3] - env.data.site("goal").xpos, axis=1) < 0.021
    dominant_channels = points[:, 3:6].argmax(axis=1)
    assert (is_on_puck | is_on_goal).all()
    assert set(dominant_channels[is_on_puck]) == {RED_CHANNEL}
    assert set(dominant_channels[is_on_goal]) == {BLUE_CHANNEL}


@pytest.mark.slow
def test_bin_that_fills_wrist_view_is_not_fitted_as_table(make_pipeline):
    env = MetaWorldEnv("bin-picking")
    pipeline = make_pipeline(env.observation_spec)
    env.reset(seed=1000)
    for _ in range(80):
        points = pipeline.extract_points(env.step(env.get_expert_action())[0])
        assert (abs(points[1] - 0.7) < 0.11).all()


@pytest.mark.slow
def test_empty_crop_raises_in_first_frame(env, observation, make_pipeline):
    with pytest.raises(TcfmError, match="crop is empty"):
        make_pipeline(env.observation_spec, crop=DISTANT_CROP)(observation)


@pytest.mark.slow
def test_empty_crop_is_filled_with_tool_position_in_later_frames(env, observation, make_pipeline):
    clouds = make_pipeline(env.observation_spec, crop=DISTANT_CROP)(observation, first=False).clouds
    assert (clouds[..., :3] == observation["state"][:3]).all()


@pytest.mark.slow
@pytest.mark.parametrize("view_name", ["fixed", "wrist"])
def test_all_zero_depth_raises_in_later_frames(env, observation, make_pipeline, view_name):
    observation[f"{view_name}_depth"] *= 0
    with pytest.raises(TcfmError, match=f"'{view_name}' has no readings"):
        make_pipeline(env.observation_spec)(observation, first=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("invalid_arrays", "expected_message"),
    [
        ({"state": np.full(5, np.nan)}, "'state' holds NaN"),
        ({"fixed_depth": np.ones((4, 4))}, "'fixed_depth' has shape"),
    ],
)
def test_invalid_array_raises_with_its_key(env, observation, make_pipeline, invalid_arrays, expected_message):
    with pytest.raises(TcfmError, match=expected_message):
        make_pipeline(env.observation_spec)(observation | invalid_arrays)


@pytest.mark.slow
def test_occluded_spot_hand_camera_is_filled_with_tool_position(make_pipeline):
    env = TabletopEnv("cube-place", "spot_sim")
    observation, _ = env.reset(seed=0)
    frame = Frame(
        time=0,
        depth=np.zeros_like(observation["wrist_depth"]),
        intrinsics=observation["wrist_intrinsics"],
        color=observation["wrist_color"],
        mount_from_camera=np.eye(4),
    )
    observation |= make_view_observation(env.cell, env.world.arm, "wrist", frame, env.world.get_robot_state(0))
    _, wrist_cloud = make_pipeline(env.observation_spec)(observation, first=False).clouds
    assert (wrist_cloud[:, :3] == observation["state"][:3]).all()


def test_subsampled_image_pairs_each_point_with_its_own_color(make_pipeline, wall_observation):
    (cloud,) = make_pipeline(ObservationSpec((LARGE_VIEW,), ("x",)), color=True)(wall_observation).clouds
    expected_pixels = (1000 * cloud[:, :2] + [320, 240]).round()
    np.testing.assert_allclose(255 * cloud[:, 3:5], expected_pixels % 256, atol=1e-3)


@pytest.mark.parametrize(
    ("cloud_settings", "expected_point_count"),
    [({}, 241 * 321), ({"min_pixels": 160 * 120}, 121 * 161), ({"min_pixels_per_point": 1024}, 481 * 641)],
)
def test_cloud_settings_determine_image_stride(make_pipeline, wall_observation, cloud_settings, expected_point_count):
    pipeline = make_pipeline(ObservationSpec((LARGE_VIEW,), ("x",)), points=256, **cloud_settings)
    assert pipeline.extract_points(wall_observation).shape[1] == expected_point_count


@pytest.mark.parametrize(("background_weight", "expected_fraction"), [(1.0, 0.5), (0.5, 0.2)])
def test_background_density_is_square_of_weight(make_pipeline, wall_observation, background_weight, expected_fraction):
    observation_spec = ObservationSpec((LARGE_VIEW,), ("x",))
    points = make_pipeline(observation_spec).extract_points(wall_observation)
    left_half = find_background([[points[:, points[0] < -0.01]]] * 3)
    (cloud,) = make_pipeline(observation_spec, left_half, background_weight=background_weight)(wall_observation).clouds
    assert cloud[:, -1].mean() == pytest.approx(expected_fraction, abs=0.07)
