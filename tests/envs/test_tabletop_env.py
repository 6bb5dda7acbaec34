"""The tabletop environment, and the perception checks that need its models and cameras."""

from dataclasses import replace
from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tcfm.core.backend import stack_observations
from tcfm.core.geometry.transforms import look_at
from tcfm.core.policy_spec import PolicySpec
from tcfm.envs.rendering.scene import Scene
from tcfm.envs.tabletop.arms import find_franka_model_path
from tcfm.envs.tabletop.env import TabletopEnv
from tcfm.perception.arm import Arm
from tcfm.perception.camera import PinholeCamera
from tcfm.perception.filters.self_filter import compute_box_mask
from tcfm.perception.initial_state import check_initial_state, summarize_initial_states
from tcfm.perception.pipeline import Pipeline
from tcfm.workflows.evaluation.rollout import run_expert_episode

pytestmark = pytest.mark.slow

FRANKA_TOOL_OFFSET = 0.1034  # metres along the hand's z axis


@pytest.fixture(scope="module")
def env():
    return TabletopEnv()


@pytest.fixture(scope="module")
def franka_model():
    """Return franky-sim's FR3 with its visual meshes."""
    model_path = find_franka_model_path()
    document = ElementTree.parse(model_path).getroot()
    # A `Scene` needs at least one geom that is not the robot's.
    ElementTree.SubElement(document.find("worldbody"), "geom", size="0.01")
    document.find("compiler").set("meshdir", str(model_path.with_name("meshes")))
    return mujoco.MjModel.from_xml_string(ElementTree.tostring(document, "unicode"))


@pytest.fixture(scope="module")
def check_observation(env, make_config):
    """Return a function that lists how an observation differs from the initial states of 20 seeds."""
    config = make_config(preset="tabletop")
    policy_spec = PolicySpec(env.observation_spec, env.action_spec, config.clouds, config.chunking)
    pipeline = Pipeline(policy_spec)
    first_frames = stack_observations([pipeline(env.reset(seed=seed)[0]) for seed in range(20)])
    policy_spec = replace(policy_spec, starts=summarize_initial_states(policy_spec.observation, first_frames))
    return lambda observation: check_initial_state(policy_spec, pipeline(observation))


def set_random_configuration(model, data, rng):
    """Pose the FR3 at random. Return its (7,) joint angles, its gripper opening and its (3,) tool position."""
    joint_angles = rng.uniform(*model.jnt_range[:7].T)
    opening = rng.uniform(0, 0.08)
    data.qpos = np.append(joint_angles, [opening / 2, opening / 2])
    mujoco.mj_kinematics(model, data)
    hand = data.body("hand")
    return joint_angles, opening, hand.xpos + FRANKA_TOOL_OFFSET * hand.xmat[2::3]


@pytest.mark.parametrize("robot", ["franka_sim", "spot_sim"])
def test_expert_solves_cube_place(robot):
    assert run_expert_episode(TabletopEnv("cube-place", robot), seed=4)


@pytest.mark.filterwarnings("ignore")
def test_env_passes_gymnasium_checker(env):
    check_env(env, skip_render_check=True)


def test_forward_kinematics_match_franka_model(franka_model):
    data = mujoco.MjData(franka_model)
    arm = Arm("fr3")
    rng = np.random.default_rng(0)
    for _ in range(10):
        joint_angles, _, tool_position = set_random_configuration(franka_model, data, rng)
        np.testing.assert_allclose(arm.compute_tool_pose(joint_angles)[:3, 3], tool_position, atol=1e-5)


def test_collision_boxes_mask_franka_meshes_but_not_background(franka_model):
    data = mujoco.MjData(franka_model)
    mujoco.mj_forward(franka_model, data)
    scene = Scene(franka_model, data, robot_root="base")
    arm = Arm("fr3")
    rng = np.random.default_rng(0)
    for _ in range(10):
        joint_angles, opening, tool_position = set_random_configuration(franka_model, data, rng)
        box_frames = arm.compute_box_frames(joint_angles, opening)
        for distance in (1.0, 0.15):
            camera_position = tool_position + distance * rng.choice([-0.6, 0.6], 3)
            camera = PinholeCamera.from_field_of_view((120, 160), 1.0, look_at(camera_position, tool_position))
            depth = scene.robot.draw(camera).depth
            assert compute_box_mask(depth, camera, box_frames, arm.boxes, 0.002)[depth > 0].mean() > 0.99
            assert not compute_box_mask(np.full_like(depth, 3), camera, box_frames, arm.boxes, 0.002).any()


def test_initial_state_check_accepts_new_seed(env, check_observation):
    observation, _ = env.reset(seed=99)
    assert check_observation(observation) == []


def test_initial_state_check_reports_distant_tool_and_moved_camera(env, check_observation):
    observation, _ = env.reset(seed=99)
    observation["fixed_base_from_camera"][2, 3] += 0.07
    observation["state"][0] += 0.15
    messages = check_observation(observation)
    assert "the tool is 15 cm" in messages[0]
    assert "camera or the table" in messages[1]
