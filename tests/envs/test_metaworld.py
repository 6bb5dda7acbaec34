"""The MetaWorld environments, compared with Gymnasium's contract and with MuJoCo's own renderer."""

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tcfm.benchmarks.speed.osmesa_renderer import INSTALL_ADVICE, OsMesaDepthRenderer, has_osmesa
from tcfm.benchmarks.success.metaworld_groups import LEVELS, OUTSIDE_COMMON_34, get_difficulty
from tcfm.envs.metaworld import TASKS, MetaWorldEnv
from tcfm.envs.settings import Sensors

requires_osmesa = pytest.mark.skipif(not has_osmesa(), reason=INSTALL_ADVICE)
NOISY_SENSORS = Sensors(noise=0.002, holes=0.1, calibration_offset=0.01, calibration_angle=np.radians(1))
DEPTH_TOLERANCE = 0.002  # metres


@pytest.fixture(scope="module", params=TASKS)
def env(request):
    return gymnasium.make("tcfm.envs:tcfm/MetaWorld-v0", task=request.param).unwrapped


@pytest.fixture(scope="module")
def ideal_observation():
    return MetaWorldEnv("push").reset(seed=1)[0]


@pytest.fixture(scope="module")
def noisy_observation():
    return MetaWorldEnv("push", NOISY_SENSORS).reset(seed=1)[0]


@pytest.fixture(scope="module")
def surface_mask(ideal_observation):
    """Return the mask of the fixed view's pixels that show a surface within 3 m."""
    return (ideal_observation["fixed_depth"] > 0) & (ideal_observation["fixed_depth"] < 3)


def run_expert(env, seed, step_count):
    """Return the first and last observations of a partial expert episode."""
    first_observation, _ = env.reset(seed=seed)
    for _ in range(step_count):
        env.step_physics(env.get_expert_action())
    return first_observation, env.observe()


def test_difficulty_groups_have_published_sizes():
    difficulties = [get_difficulty(task) for task in TASKS]
    assert [difficulties.count(level) for level in LEVELS] == [28, 11, 6, 5]


def test_common_subset_has_34_tasks():
    assert len(set(TASKS).difference(OUTSIDE_COMMON_34)) == 34


@pytest.mark.slow
def test_env_passes_gymnasium_checker(env):
    check_env(env, skip_render_check=env.task != "reach", skip_close_check=env.task != "reach")


@pytest.mark.slow
def test_seed_determines_episode(env):
    observations = run_expert(env, seed=3, step_count=15)
    other_observations = run_expert(env, seed=4, step_count=15)
    np.testing.assert_equal(run_expert(env, seed=3, step_count=15), observations)
    assert (observations[0]["fixed_depth"] != other_observations[0]["fixed_depth"]).any()


@pytest.mark.slow
@requires_osmesa
def test_depth_is_within_2_mm_of_opengl(env):
    _, observation = run_expert(env, seed=5, step_count=25)
    views = env.observation_spec.views
    with OsMesaDepthRenderer(env.model, env.data, max(view.shape for view in views)) as opengl:
        for view in views:
            errors = np.abs(opengl.draw(env.get_camera(view)) - observation[view.get_key("depth")])
            assert np.mean(errors < DEPTH_TOLERANCE) > 0.99


@pytest.mark.slow
@requires_osmesa
@pytest.mark.parametrize("task", ["reach", "push", "pick-place", "pick-place-wall"])
def test_goal_marker_depth_matches_opengl(task):
    env = MetaWorldEnv(task, Sensors(fixed_size=480))
    observation, _ = env.reset(seed=2)
    camera = env.get_camera(env.observation_spec.views[0])
    with OsMesaDepthRenderer(env.model, env.data, camera.shape) as opengl:
        expected_depth = opengl.draw(camera)
        env.data.site("goal").xpos[2] = -5
        marker_mask = opengl.draw(camera) != expected_depth
    errors = np.abs(observation["fixed_depth"] - expected_depth)[marker_mask]
    assert marker_mask.sum() > 100
    assert np.mean(errors < DEPTH_TOLERANCE) > 0.97


def test_object_and_goal_poses_affect_only_depth():
    env = MetaWorldEnv("pick-place")
    initial_observation, _ = env.reset(seed=0)
    env.data.qpos[9] += 0.1  # the puck's x coordinate
    env.model.site("goal").pos[0] += 0.1
    mujoco.mj_forward(env.model, env.data)
    changed_keys = {key for key, array in env.observe().items() if not np.array_equal(array, initial_observation[key])}
    assert changed_keys == {"fixed_depth", "wrist_depth"}


def test_step_info_holds_only_success():
    env = MetaWorldEnv("pick-place")
    env.reset(seed=0)
    *_, info = env.step(np.zeros(4))
    assert set(info) == {"success"}


def test_hole_fraction_matches_setting(noisy_observation, surface_mask):
    assert np.mean(noisy_observation["fixed_depth"][surface_mask] == 0) == pytest.approx(0.1, abs=0.01)


def test_depth_noise_matches_setting(ideal_observation, noisy_observation, surface_mask):
    valid_mask = surface_mask & (noisy_observation["fixed_depth"] > 0)
    true_depths = ideal_observation["fixed_depth"][valid_mask]
    errors_at_1_m = (noisy_observation["fixed_depth"][valid_mask] - true_depths) / true_depths**2
    assert errors_at_1_m.std() == pytest.approx(0.002, rel=0.03)


def test_calibration_error_matches_settings(ideal_observation, noisy_observation):
    error = np.linalg.inv(ideal_observation["fixed_base_from_camera"]) @ noisy_observation["fixed_base_from_camera"]
    angle = np.arccos((np.trace(error[:3, :3]) - 1) / 2)
    assert np.linalg.norm(error[:3, 3]) == pytest.approx(0.01, abs=1e-5)
    assert np.degrees(angle) == pytest.approx(1, abs=0.01)


def test_robot_mask_covers_robot_despite_sensor_errors(ideal_observation, noisy_observation, surface_mask):
    robot_mask = surface_mask & (noisy_observation["fixed_depth"] > 0) & ideal_observation["fixed_robot_mask"]
    assert noisy_observation["fixed_robot_mask"][robot_mask].mean() > 0.99


def test_noise_is_independent_of_skipped_observations():
    env = MetaWorldEnv("push", NOISY_SENSORS)
    env.reset(seed=1)
    observations = [env.step(np.ones(4))[0] for _ in range(3)]
    env.reset(seed=1)
    env.step_physics(np.ones(4))
    env.step_physics(np.ones(4))
    np.testing.assert_equal(env.step(np.ones(4))[0], observations[-1])


def test_distractor_changes_only_small_image_region(ideal_observation):
    observation, _ = MetaWorldEnv("push", Sensors(distractor=True)).reset(seed=1)
    assert 30 < np.count_nonzero(observation["fixed_depth"] != ideal_observation["fixed_depth"]) < 1000
