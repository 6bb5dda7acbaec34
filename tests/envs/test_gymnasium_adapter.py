"""Evaluation in a Gymnasium environment that is defined outside the package."""

import importlib
import json
import sys
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

from tcfm.cli.main import main
from tcfm.core.errors import TcfmError
from tcfm.core.specs import ActionSpec, BoundingBox, ObservationSpec
from tcfm.datasets.store import EpisodeStore
from tcfm.envs.adapters.mujoco import DepthCameraWrapper
from tcfm.perception.camera import PinholeCamera
from tcfm.perception.unprojection import unproject

pytestmark = pytest.mark.slow

MODULE_SOURCE = '''
import gymnasium
import mujoco
import numpy as np

from tcfm.envs.adapters.mujoco import DepthCameraWrapper

SCENE = """
<mujoco><worldbody>
  <camera name="top" pos="0 0 0.8" fovy="45"/>
  <geom type="box" size="0.5 0.5 0.01" pos="0 0 -0.01"/>
  <body name="ball" mocap="true"><geom size="0.03"/></body>
  <body name="robot"><joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 1 0"/>
    <geom type="box" size="0.015 0.015 0.01" pos="0 0 0.1"/><camera name="hand" pos="0.05 0 0.2"/></body>
</worldbody></mujoco>"""


class Reach(gymnasium.Env):
    action_space = gymnasium.spaces.Box(-1, 1, (3,))
    observation_space = gymnasium.spaces.Box(-1, 1, (3,))

    def __init__(self, success_key="success"):
        self.model = mujoco.MjModel.from_xml_string(SCENE)
        self.data = mujoco.MjData(self.model)
        self.success_key = success_key

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        angle = self.np_random.uniform(0, 2 * np.pi)
        self.data.qpos[:] = 0
        self.data.mocap_pos[0] = 0.18 * np.cos(angle), 0.18 * np.sin(angle), 0.03
        return self.observe(), {}

    def step(self, action):
        self.data.qpos += 0.01 * np.clip(action[:2], -1, 1)
        success = np.linalg.norm(self.data.mocap_pos[0, :2] - self.data.qpos) < 0.035
        return self.observe(), 0.0, success, False, {self.success_key: success}

    def observe(self):
        mujoco.mj_forward(self.model, self.data)
        return np.array([*self.data.qpos, 0.1], np.float32)


def make_reach(camera="top", **settings):
    return DepthCameraWrapper(Reach(**settings), {camera: (64, 64)}, robot_root="robot")


gymnasium.register("Reach-v0", make_reach, max_episode_steps=40)
gymnasium.register("NoSuccess-v0", make_reach, kwargs={"success_key": "done"})
gymnasium.register("OtherCamera-v0", make_reach, kwargs={"camera": "hand"})
gymnasium.register("Unwrapped-v0", Reach)
'''


@pytest.fixture(scope="module")
def lab_module(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lab")
    (directory / "lab_reach.py").write_text(MODULE_SOURCE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory)
        yield importlib.import_module("lab_reach")
    del sys.modules["lab_reach"]


@pytest.fixture(scope="module")
def reach_run_directory(lab_module, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reach")
    env = lab_module.make_reach()
    observation_spec = ObservationSpec(
        env.views, ("x", "y", "z"), (0, 1, 2), BoundingBox((-0.3, -0.3, 0), (0.3, 0.3, 0.2)), 0
    )
    action_spec = ActionSpec(("dx", "dy", "dz"), "delta", "base", (0, 1, 2), rate_hz=20)
    store = EpisodeStore.create(directory / "data.zarr", observation_spec, action_spec)
    for seed in range(8):
        observation, _ = env.reset(seed=seed)
        frames = []
        for _ in range(20):
            offset = env.unwrapped.data.mocap_pos[0, :2] - env.unwrapped.data.qpos
            action = np.append(offset / max(np.linalg.norm(offset), 0.02), 0)
            frames.append(observation | {"action": action})
            observation = env.step(action)[0]
        store.append({key: np.array([frame[key] for frame in frames]) for key in frames[0]}, seed)
    train_arguments = ["steps=250", "policy.clouds.points=32", "device=cpu"]
    assert main(["train", f"data={store.path}", f"out={directory}/run", *train_arguments]) == 0
    return directory / "run"


def run_evaluation(run_directory, output_directory, *arguments):
    command = ["eval", f"run={run_directory}", "env=lab_reach:Reach-v0", f"out={output_directory}", "device=cpu"]
    assert main([*command, *arguments]) == 0
    return json.loads((output_directory / "result.json").read_text())


def test_policy_succeeds_with_any_worker_count(reach_run_directory, tmp_path):
    result = run_evaluation(reach_run_directory, tmp_path / "serial", "episodes=10", "workers=1")
    assert result["successes"] >= 9
    assert result["step_limit"] == 40
    assert result["expert_success_rate"] is None
    assert result == run_evaluation(reach_run_directory, tmp_path / "parallel", "episodes=10", "workers=2")


def test_report_caps_failure_traces_and_animations(reach_run_directory, tmp_path):
    result = run_evaluation(reach_run_directory, tmp_path, "episodes=12", "step_limit=5")
    assert [episode["steps"] for episode in result["per_episode"]] == [5] * 12
    assert result["per_episode"][0]["failure"] == [{"cause": "timed_out", "step": 5}]
    report = (tmp_path / "report.html").read_text()
    assert report.count("was still moving when the episode ended.") == 12
    assert report.count("gripper traces") == 10
    assert report.count("Animation of a failure") == 3


@pytest.mark.parametrize(
    ("env_id", "expected_message"),
    [
        ("lab_reach:NoSuccess-v0", "must report info['success'] from every step, got the keys ['done']"),
        ("lab_reach:OtherCamera-v0", "lacks the policy's keys top_depth"),
        ("lab_reach:Unwrapped-v0", "must return a dictionary observation"),
        ("lab_reach:Raech-v0", "Did you mean: `Reach`?"),
        ("no_such_lab:Reach-v0", "No module named 'no_such_lab'"),
    ],
)
def test_unusable_environment_is_rejected(assert_command_fails, reach_run_directory, env_id, expected_message):
    command = f"eval run={reach_run_directory} env={env_id} out=result device=cpu workers=1"
    assert_command_fails(command, expected_message)


@pytest.mark.parametrize(("camera_name", "expected_mount"), [("top", "fixed"), ("hand", "wrist")])
def test_wrapper_depth_lies_on_scene_surfaces(lab_module, camera_name, expected_mount):
    env = lab_module.make_reach(camera_name)
    env.reset(seed=0)
    observation = env.step(np.ones(3))[0]
    (view,) = env.views
    assert view.mount == expected_mount
    assert env.observation_space.contains(observation)
    depth = observation[view.get_key("depth")]
    mask = observation[view.get_key("robot_mask")]
    bounds = (np.full(3, -np.inf), np.full(3, np.inf))
    scene_points = unproject(depth, PinholeCamera.from_view(view, observation), mask, *bounds)[0].T
    ball_distances = np.abs(np.linalg.norm(scene_points - env.unwrapped.data.mocap_pos[0], axis=1) - 0.03)
    assert np.minimum(np.abs(scene_points[:, 2]), ball_distances).max() < 1e-3
    robot_points = unproject(depth, PinholeCamera.from_view(view, observation), ~mask, *bounds)[0].T
    assert (np.abs(robot_points - [0.01, 0.01, 0.1]).max(axis=0) <= [0.0151, 0.0151, 0.0101]).all()


def test_wrapper_lists_cameras_for_unknown_name(lab_module):
    with pytest.raises(TcfmError, match="Choices: hand, top"):
        DepthCameraWrapper(gymnasium.make("Unwrapped-v0"), {"front": (8, 8)}, robot_root="robot")


def test_manual_block_registers_wrapped_environment(lab_module, run_manual_blocks, monkeypatch):
    scene = lab_module.SCENE.replace('"top"', '"front"').replace('"robot"', '"panda_base"')
    monkeypatch.setattr(lab_module, "SCENE", scene)
    monkeypatch.setitem(sys.modules, "my_lab.envs", SimpleNamespace(ReachEnv=lab_module.Reach))
    monkeypatch.setitem(gymnasium.registry, "Reach-v0", gymnasium.registry["Reach-v0"])
    del gymnasium.registry["Reach-v0"]
    run_manual_blocks("environments.md")
    observation, _ = gymnasium.make("Reach-v0").reset(seed=0)
    assert observation["front_depth"].shape == (160, 160)
    assert observation["hand_depth"].shape == (96, 96)
