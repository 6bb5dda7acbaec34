import logging
from dataclasses import replace

import numpy as np
import pytest
import torch

from tcfm.core.errors import TcfmError
from tcfm.core.specs import ViewSpec
from tcfm.datasets.store import EpisodeStore
from tcfm.policy.checkpoint import Checkpoint
from tcfm.workflows import collect_demonstrations, export_policy, train_policy
from tcfm.workflows.options import load_preset

pytestmark = pytest.mark.slow

SHORT_TRAINING = {"steps": 1, "device": "cpu", "policy.clouds.points": 16, "policy.training.batch": 8}


@pytest.fixture(scope="module")
def rotation_store_path(tmp_path_factory, reach_dataset):
    """A store whose state includes the tool's rotation, and whose only view has no colour."""
    observation_spec = replace(
        reach_dataset.observation,
        views=(ViewSpec("fixed", (32,)),),
        state_names=("x", "y", "z", *(f"rotation_{index}" for index in range(6))),
        tool_rotation=tuple(range(3, 9)),
    )
    action_spec = replace(reach_dataset.action, rate_hz=20, gripper=3, gripper_closes="high")
    store = EpisodeStore.create(tmp_path_factory.mktemp("rotation") / "data.zarr", observation_spec, action_spec)
    for episode in reach_dataset.episodes:
        rotations = np.tile(np.float32([1, 0, 0, 0, 1, 0]), (len(episode["state"]), 1))
        state = np.hstack([episode["state"][:, :3], rotations])
        store.append({"state": state, "action": episode["action"], "fixed_points": episode["fixed_points"]})
    return store.path


def test_tool_rotation_selects_tabletop_preset_below_overrides(rotation_store_path, tmp_path):
    result = train_policy(data=rotation_store_path, out=tmp_path, **SHORT_TRAINING)
    expected = load_preset("tabletop", ["clouds.color=false", "clouds.points=16", "training.batch=8"])
    assert result.policy_config == expected.with_steps(1)


@pytest.mark.parametrize("policy", ["default", load_preset("default")], ids=["name", "object"])
def test_explicit_policy_disables_preset_selection(rotation_store_path, tmp_path, policy):
    result = train_policy(data=rotation_store_path, out=tmp_path, policy=policy, **SHORT_TRAINING)
    assert result.policy_config == load_preset("default", ["clouds.points=16", "training.batch=8"]).with_steps(1)


def test_training_logs_summary_without_printing(rotation_store_path, tmp_path, capsys, caplog):
    with caplog.at_level(logging.INFO, "tcfm"):
        train_policy(data=rotation_store_path, out=tmp_path, **SHORT_TRAINING)
    assert "1 steps on 6 episodes" in caplog.text
    assert capsys.readouterr() == ("", "")


def test_training_preserves_torch_random_state(rotation_store_path, tmp_path):
    expected_state = torch.get_rng_state()
    train_policy(data=rotation_store_path, out=tmp_path, seed=5, **SHORT_TRAINING)
    assert torch.equal(torch.get_rng_state(), expected_state)


def test_fine_tuning_rejects_policy_options(tmp_path):
    with pytest.raises(TcfmError, match="init= brings its own policy settings"):
        train_policy(data="data", out=tmp_path / "run", init="base", policy={"chunking": {"horizon": 16}})


def test_overwrite_replaces_run_and_deletes_its_export(store_copy, run_copy):
    collect_demonstrations(task="push", episodes=1, seed=9, out=store_copy, overwrite=True)
    train_policy(data=store_copy, out=run_copy, steps=2, overwrite=True)
    assert Checkpoint(run_copy).policy_spec.provenance.seeds == (9,)
    assert not (run_copy / "policy.onnx").exists()


def test_checkpoint_has_default_file_permissions(trained_run_directory, reach_store_path):
    expected_mode = (reach_store_path / "zarr.json").stat().st_mode
    assert (trained_run_directory / "checkpoint.safetensors").stat().st_mode == expected_mode


def test_repeated_export_writes_same_graph(run_copy):
    expected_graph = (run_copy / "policy.onnx").read_bytes()
    assert export_policy(run=run_copy).output_path.read_bytes() == expected_graph
