"""Raw robosuite files, recorded here as robosuite's own collection script records them."""

import json
import re
import shutil
import sys

import h5py
import numpy as np
import pytest

from tcfm.cli.main import main
from tcfm.datasets.store import EpisodeStore
from tcfm.envs.adapters.robosuite.config import DEFAULT_CONTROLLER, RobosuiteConfig
from tcfm.envs.adapters.robosuite.env import RobosuiteEnv
from tcfm.envs.adapters.robosuite.library import import_robosuite
from tcfm.envs.operators.selection import start_operator
from tcfm.policy import load
from tcfm.workflows.evaluation.rollout import run_policy_episode

pytestmark = pytest.mark.slow

RECORDED_PACKAGE_PATH = "/home/user/src/robosuite/robosuite"
FRAMES_AFTER_SUCCESS = 20
# A key pulse in a real file exceeds the controller's input range.
KEY_PULSE_SCALES = (3.75, 3.75, 3.75, 1, 1, 1, 1)


@pytest.fixture(scope="module")
def raw_recording(tmp_path_factory):
    """Return a file of two successful Lift episodes and a failed one, and the first one's live observations."""
    path = tmp_path_factory.mktemp("robosuite") / "demo.hdf5"
    env = RobosuiteEnv("robosuite/Lift")
    package_path = import_robosuite().__path__[0]
    observations = []
    with h5py.File(path, "w") as file:
        env_info = {"env_name": "Lift", "robots": ["Panda"], "controller_configs": DEFAULT_CONTROLLER}
        file.create_group("data").attrs.update(env="Lift", env_info=json.dumps(env_info))
        for seed, max_frame_count in enumerate([400, 400, 15]):
            env.reset(seed=seed)
            states = []
            actions = []
            solved_frame_count = 0
            for action in start_operator(env, "keyboard", seed):
                states.append(env.simulation.sim.get_state().flatten())
                is_key_pulse = np.abs(action[:3]).max() > 0.9
                actions.append(action * KEY_PULSE_SCALES if is_key_pulse else action)
                if seed == 0 and len(states) <= 60:
                    observations.append(env.observe())
                _, _, success = env.step_physics(actions[-1])
                if success:
                    solved_frame_count += 1
                if solved_frame_count == FRAMES_AFTER_SUCCESS or len(states) == max_frame_count:
                    break
            group = file.create_group(f"data/demo_{seed + 1}")
            group.update(states=states, actions=actions)
            group.attrs["model_file"] = env.simulation.sim.model.get_xml().replace(package_path, RECORDED_PACKAGE_PATH)
    return path, observations


@pytest.fixture(scope="module")
def raw_path(raw_recording):
    return raw_recording[0]


@pytest.fixture(scope="module")
def imported_store(raw_path):
    store_path = raw_path.parent / "lift.zarr"
    assert main(["import", f"data={raw_path}", f"out={store_path}"]) == 0
    return EpisodeStore.open(store_path)


@pytest.fixture(scope="module")
def lift_run_directory(imported_store, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("lift")
    assert main(["train", f"data={imported_store.path}", f"out={run_directory}", "steps=400", "device=cpu"]) == 0
    return run_directory


def test_manual_block_runs(lift_run_directory, run_manual_blocks):
    shutil.copytree(lift_run_directory, "runs/lift")
    namespace = run_manual_blocks("robosuite.md")
    assert namespace["env"].observation_space.contains(namespace["observation"])
    namespace["env"].close()


def copy_with_edits(source_path, path, edit_attributes=None, edit_model=None):
    shutil.copy(source_path, path)
    with h5py.File(path, "r+") as file:
        if edit_attributes:
            file["data"].attrs["env_info"] = json.dumps(json.loads(file["data"].attrs["env_info"]) | edit_attributes)
        if edit_model:
            file["data/demo_2"].attrs["model_file"] = edit_model(file["data/demo_2"].attrs["model_file"])
    return path


def test_rendered_states_equal_live_observations(raw_recording, imported_store):
    _, live_observations = raw_recording
    episode = imported_store.read(0)
    for frame_index in (0, 30, 59):
        for key, expected in live_observations[frame_index].items():
            assert np.isclose(episode[key][frame_index], expected, atol=1e-4).mean() > 0.999, key


def test_import_finds_table_height(imported_store):
    assert imported_store.observation.table_height == pytest.approx(0.8 - 0.912)  # robosuite's table and pedestal


def test_import_crops_to_table(imported_store):
    workspace = imported_store.observation.workspace
    assert np.subtract(workspace.high, workspace.low).max() <= 0.8


def test_import_stores_task(imported_store):
    assert imported_store.index.environment["task"] == "robosuite/Lift"


def test_import_drops_failed_episode(imported_store):
    assert len(imported_store) == 2


def test_import_keeps_clipped_actions_until_12_frames_after_success(raw_path, imported_store):
    with h5py.File(raw_path) as file:
        recorded_actions = file["data/demo_1/actions"][:]
    actions = imported_store.read(0)["action"]
    assert len(actions) == len(recorded_actions) - FRAMES_AFTER_SUCCESS + 1 + 12
    np.testing.assert_allclose(actions, recorded_actions[: len(actions)].clip(-1, 1), atol=1e-6)


def test_eval_rebuilds_environment_of_imported_file(lift_run_directory):
    assert main(["eval", f"run={lift_run_directory}", "episodes=2", "step_limit=30", "device=cpu"]) == 0
    result = json.loads((lift_run_directory / "eval/result.json").read_text())
    assert result["task"] == "robosuite/Lift"
    assert result["step_limit"] == 30
    assert result["versions"]["robosuite"] == "1.5.1"
    assert all(bool(episode["failure"]) != episode["success"] for episode in result["per_episode"])


def test_policy_trained_on_imported_file_approaches_cube(lift_run_directory):
    env = RobosuiteEnv("robosuite/Lift")
    env.step_limit = 100
    positions = run_policy_episode(env, load(lift_run_directory, "cpu"), seed=0).states[:, :3]
    assert np.linalg.norm(positions - env.get_body_pose("cube_main")[:3], axis=1).min() < 0.05  # it starts 20 cm away


def test_inspect_reports_pauses_and_response(run_inspect, raw_path):
    summary = run_inspect(raw_path)
    messages = {problem["kind"]: problem["message"] for problem in summary["problems"]}
    assert "commands come in pulses. Training removes the pauses" in messages["pauses"]
    achieved_millimetres = float(re.search(r"moves the tool ([\d.]+) mm", messages["controller"])[1])
    assert achieved_millimetres == pytest.approx(12.6, rel=0.1)  # the step under a constant command of 1
    assert "idle" not in messages


@pytest.mark.parametrize(
    ("attributes", "expected_message"),
    [
        ({"env_name": "LiftMug"}, "task 'LiftMug' is unknown or not supported. Choices: Door, Lift"),
        ({"env_name": "Stack"}, "Correct the task and robot"),
        ({"robots": "Pandora"}, "robot 'Pandora' is unknown or not supported. Choices: IIWA"),
        ({"robots": ["Panda", "Panda"]}, "must have one robot"),
        ({"controller_configs": {"type": "JOINT_TORQUE"}}, "controller JOINT_TORQUE with delta actions"),
        ({"controller_configs": DEFAULT_CONTROLLER | {"control_delta": False}}, "with absolute actions"),
        ({"controller_configs": None}, "does not state its controller"),
    ],
)
def test_unsupported_file_is_rejected(assert_command_fails, raw_path, tmp_path, attributes, expected_message):
    path = copy_with_edits(raw_path, tmp_path / "demo.hdf5", edit_attributes=attributes)
    assert_command_fails(f"import data={path} out=lift.zarr", expected_message)


@pytest.mark.parametrize(
    "path_template", ["{outside}", "/x/models/assets/" + "../" * 20 + "{outside}", "models/assets/lost.png"]
)
def test_assets_are_read_only_from_robosuite(assert_command_fails, raw_path, tmp_path, path_template):
    texture_path = "/models/assets/textures/red-wood.png"
    outside_path = shutil.copy(import_robosuite().__path__[0] + texture_path, tmp_path / "outside.png")
    replacement = path_template.format(outside=outside_path)
    path = copy_with_edits(
        raw_path,
        tmp_path / "demo.hdf5",
        edit_model=lambda document: document.replace(RECORDED_PACKAGE_PATH + texture_path, replacement),
    )
    assert_command_fails(f"import data={path} out=lift.zarr", f"episode 1: The MJCF needs the asset '{replacement}'")


def test_included_file_is_rejected(assert_command_fails, raw_path, tmp_path):
    path = copy_with_edits(
        raw_path,
        tmp_path / "demo.hdf5",
        edit_model=lambda document: document.replace("<worldbody>", '<worldbody><include file="other.xml"/>'),
    )
    assert_command_fails(f"import data={path} out=lift.zarr", "includes another file")


def test_import_without_robosuite_names_extra(assert_command_fails, raw_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "robosuite", None)
    assert_command_fails(f"import data={raw_path} out=lift.zarr", '-m pip install "tcfm[robosuite]"')


def test_training_on_raw_file_suggests_import(assert_command_fails, raw_path):
    assert_command_fails(f"train data={raw_path} out=run", "holds simulator states only. Render them with `tcfm import")


def test_composite_controller_equals_part_controller():
    composite = import_robosuite().load_composite_controller_config(robot="Panda")
    config = RobosuiteConfig.from_make_arguments({"env_name": "PickPlaceCan", "controller_configs": composite})
    assert config.task == "robosuite/Can"
    assert config.make_action_spec() == RobosuiteConfig("robosuite/Can").make_action_spec()


def test_seed_determines_initial_state_without_changing_global_rng():
    env = RobosuiteEnv("robosuite/Stack")
    global_state = np.random.get_state()[1].copy()  # noqa: NPY002
    depth, other_depth, repeated_depth = (env.reset(seed=seed)[0]["agentview_depth"] for seed in (1, 2, 1))
    assert np.array_equal(depth, repeated_depth)
    assert not np.array_equal(depth, other_depth)
    np.testing.assert_equal(np.random.get_state()[1], global_state)  # noqa: NPY002


def test_real_file_of_old_version_is_imported(public_data, tmp_path):
    assert main(["import", f"data={public_data}/robosuite_human/lift_3.hdf5", f"out={tmp_path}/lift.zarr"]) == 0
    store = EpisodeStore.open(tmp_path / "lift.zarr")
    assert len(store) == 3
    assert sum(episode.frames for episode in store.index.episodes) == 349


def test_resumed_suite_reuses_result_of_file(raw_path, tmp_path):
    command = ["bench", "suite=robosuite", "suite.tasks=[]", f"data={raw_path}", f"out={tmp_path}", "workers=1"]
    command += ["suite.episodes=1", "suite.overrides=['steps=2']", "device=cpu"]
    assert main(command) == 0
    (result_path,) = tmp_path.glob("jobs/*/run/eval/result.json")
    result_path.write_text(json.dumps(json.loads(result_path.read_text()) | {"success_rate": 0.42}))
    assert main(command) == 0
    assert "| demo.hdf5 | 2 | 42 (" in (tmp_path / "table.md").read_text()


def test_crop_holds_door_handle_of_other_robot():
    env = RobosuiteEnv(RobosuiteConfig("robosuite/Door", robot="Sawyer"))
    env.reset(seed=0)
    workspace = env.observation_spec.workspace
    handle_position = env.get_body_pose("Door_latch")[:3]
    assert (np.add(workspace.low, 0.1) < handle_position).all()
    assert (handle_position < np.subtract(workspace.high, 0.1)).all()
