"""A policy that was trained on an imported file takes that file's observations and returns its actions."""

import json

import h5py
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tcfm.cli.main import main
from tcfm.core.errors import TcfmError
from tcfm.core.geometry.transforms import look_at
from tcfm.datasets.store import EpisodeStore
from tcfm.deploy import load_onnx
from tcfm.policy import load

pytestmark = pytest.mark.slow

FRAME_COUNT = 24
IMPORT_ARGUMENTS = [
    *("action.kind=delta", "action.frame=base", "action.translation=[0,1,2]", "action.gripper=6"),
    *("action.rotation=[3,4,5]", "action.rotation_form=euler_xyz", "action.radians_per_unit=0.0174533"),
    *("action.gripper_closes=high", "action.lag=0", "state.tool_position=[0,1,2]", "state.metres_per_unit=0.001"),
    *("state.rotation=[3,4,5,6]", "state.rotation_form=quaternion_xyzw", "views.front.metres_per_unit=0.001"),
]


def make_episode(rng):
    """Return arrays with millimetres, quaternions, Euler deltas in degrees and integer depth."""
    translations = rng.uniform(0.5, 1, (FRAME_COUNT, 3))
    angles = rng.uniform(0.5, 1.5, (FRAME_COUNT, 3))
    orientations = [Rotation.from_euler("x", np.pi)]
    for step_angles in angles[:-1]:
        orientations.append(Rotation.from_euler("xyz", step_angles, degrees=True) * orientations[-1])
    return {
        "actions": np.hstack([translations, angles, np.sign(np.arange(FRAME_COUNT) - 12.5)[:, None]]),
        "obs/robot0_eef_pos": 8 * (translations.cumsum(axis=0) - translations) + [400, 0, 100],
        "obs/robot0_eef_quat": Rotation.concatenate(orientations).as_quat(),
        "obs/robot0_gripper_qpos": rng.uniform(0, 0.04, (FRAME_COUNT, 2)),
        "obs/front_depth": rng.integers(800, 805, (FRAME_COUNT, 24, 24, 1), dtype=np.uint16),
    }


@pytest.fixture(scope="module")
def imported_run(tmp_path_factory):
    """Return the run directory, the file's first episode, and that episode as it was imported."""
    directory = tmp_path_factory.mktemp("source_format")
    episodes = [make_episode(np.random.default_rng(seed)) for seed in range(2)]
    camera = {
        "intrinsics": [[40, 0, 12], [0, 40, 12], [0, 0, 1]],
        "extrinsics": look_at((1, 0, 0.6), (0.4, 0, 0)).tolist(),
    }
    with h5py.File(directory / "demo.hdf5", "w") as file:
        for episode_index, episode in enumerate(episodes):
            group = file.create_group(f"data/demo_{episode_index}")
            group.update(episode)
            group.attrs["camera_info"] = json.dumps({"front": camera})
        file["data"].attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 20}})
    assert main(["import", f"data={directory}/demo.hdf5", f"out={directory}/first.zarr", *IMPORT_ARGUMENTS]) == 0
    assert main(["import", f"data={directory}/first.zarr", f"out={directory}/second.zarr", "trim_idle=true"]) == 0
    train_arguments = ["steps=5", "policy.clouds.points=16", "device=cpu"]
    assert main(["train", f"data={directory}/second.zarr", f"out={directory}/run", *train_arguments]) == 0
    assert main(["export", f"run={directory}/run"]) == 0
    return directory / "run", episodes[0], EpisodeStore.open(directory / "second.zarr").read(0)


def get_live_observation(episode, frame_index):
    return {key.removeprefix("obs/"): frames[frame_index] for key, frames in episode.items() if key != "actions"}


@pytest.mark.parametrize("load_policy", [load, load_onnx])
def test_source_observation_gives_source_actions(imported_run, load_policy):
    run_directory, source_episode, store_episode = imported_run
    policy = load_policy(run_directory)
    policy.reset(seed=0)
    store_chunk = policy.plan({key: frames[5] for key, frames in store_episode.items()}, store_episode["action"][5:7])
    policy.reset(seed=0)
    source_chunk = policy.plan(get_live_observation(source_episode, 5), source_episode["actions"][5:7])
    np.testing.assert_allclose(source_chunk[:2], source_episode["actions"][5:7], atol=1e-3)
    np.testing.assert_allclose(source_chunk[:, [0, 1, 2, 6]], store_chunk[:, [0, 1, 2, 6]], atol=1e-4)
    expected_angles = Rotation.from_rotvec(store_chunk[:, 3:6].astype(float)).as_euler("xyz", degrees=True)
    np.testing.assert_allclose(source_chunk[:, 3:6], expected_angles, atol=1e-3)


def test_translation_scale_is_fitted_without_being_declared(imported_run):
    policy_spec = load(imported_run[0]).card
    assert policy_spec.action.metres_per_unit is None
    assert policy_spec.controller_response[0].metres_per_unit == pytest.approx(0.008, rel=0.01)


def test_missing_source_key_raises(imported_run):
    observation = get_live_observation(imported_run[1], 0)
    del observation["robot0_eef_quat"]
    with pytest.raises(TcfmError, match="'obs/robot0_eef_quat' is missing"):
        load(imported_run[0]).act(observation)
