"""The training loop: resuming, logging, divergence, the optimizer and data-parallel training."""

import subprocess
import sys
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tcfm.benchmarks.success import multimodality
from tcfm.cli.main import main
from tcfm.core.errors import TcfmError
from tcfm.core.specs import ActionSpec
from tcfm.datasets.preparation import prepare_training_data
from tcfm.datasets.store import EpisodeStore
from tcfm.policy.backends.factory import make_torch_policy
from tcfm.policy.checkpoint import Checkpoint
from tcfm.policy.training.cloud_sensitivity import describe_low_cloud_sensitivity
from tcfm.policy.training.optimizer import compute_ema_decay


@pytest.fixture(scope="module")
def finished_run(make_trainer, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("finished")
    list(make_trainer().run(run_directory))
    return run_directory


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_resumed_run_equals_uninterrupted_run(make_trainer, tmp_path, precision):
    overrides = ("training.checkpoint_every=15", f"training.precision={precision}")
    list(make_trainer(*overrides).run(tmp_path / "uninterrupted"))
    list(islice(make_trainer(*overrides).run(tmp_path / "resumed"), 22))
    trainer = make_trainer(*overrides)
    trainer.resume(Checkpoint(tmp_path / "resumed"))
    assert list(trainer.run(tmp_path / "resumed")) == list(range(16, 41))
    expected = Checkpoint(tmp_path / "uninterrupted")
    actual = Checkpoint(tmp_path / "resumed")
    torch.testing.assert_close(actual.read_tensors(""), expected.read_tensors(""), rtol=0, atol=0)
    assert actual.record.losses == expected.record.losses


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [("training.batch=8", "training.batch is 8, not 16"), ("flow.steps=3", "flow.steps is 3, not 2")],
)
def test_resume_rejects_different_config(make_trainer, finished_run, override, expected_message):
    with pytest.raises(TcfmError, match=expected_message):
        make_trainer(override).resume(Checkpoint(finished_run))


def test_resume_rejects_different_constant(make_trainer, finished_run):
    trainer = make_trainer()
    encoder_config = trainer.record.config.encoder
    encoder_config.constants = replace(encoder_config.constants, offset_unit=0.2)
    with pytest.raises(TcfmError, match=r"encoder\.constants\.offset_unit is 0\.2, not 0\.1"):
        trainer.resume(Checkpoint(finished_run))


def test_resume_rejects_different_seed(make_trainer, finished_run):
    with pytest.raises(TcfmError, match="seed is 1, not 0"):
        make_trainer(seed=1).resume(Checkpoint(finished_run))


def test_resume_rejects_different_data(make_trainer, finished_run, reach_dataset):
    trainer = make_trainer(source=replace(reach_dataset, episodes=reach_dataset.episodes[1:]))
    with pytest.raises(TcfmError, match="data differs"):
        trainer.resume(Checkpoint(finished_run))


def test_tensorboard_log_has_all_five_losses(finished_run):
    tags = EventAccumulator(str(finished_run / "tensorboard")).Reload().Tags()["scalars"]
    assert set(tags) == {f"loss/{term}" for term in ("rectified", "consistency", "multistep", "smooth", "action")}


def test_divergence_keeps_last_finite_checkpoint(make_trainer, tmp_path):
    trainer = make_trainer("training.checkpoint_every=10")
    with pytest.raises(TcfmError, match="diverged"):
        for step in trainer.run(tmp_path):
            if step == 15:
                trainer.model.head.output_projection.bias.data.fill_(torch.nan)
    assert Checkpoint(tmp_path).record.step == 10


def test_finish_raises_on_divergence(make_trainer):
    trainer = make_trainer()
    trainer.optimizer.weights[-1].data.fill_(torch.nan)
    with pytest.raises(TcfmError, match="diverged"):
        trainer.run_to_completion()


def test_ema_weight_of_initial_parameters_is_negligible_after_100_steps():
    decays = [compute_ema_decay(step, max_decay=0.9999) for step in range(1, 100)]
    assert np.prod(decays) < 1e-6


def test_ema_decay_saturates_at_max_decay():
    assert compute_ema_decay(step=10**7, max_decay=0.9999) == 0.9999


def test_soap_basis_change_keeps_weights_bounded_on_constant_inputs(make_trainer, reach_dataset):
    episode = reach_dataset.episodes[0]
    constant_arrays = {key: frames[:1].repeat(20, axis=0) for key, frames in episode.items() if key != "action"}
    trainer = make_trainer("training.steps=20", source=replace(reach_dataset, episodes=[episode | constant_arrays]))
    for _ in range(14):
        trainer.step()
    assert max(weight.abs().max() for weight in trainer.model.parameters()) < 5


@pytest.mark.slow
def test_default_preset_keeps_two_routes_separate(make_config):
    result = multimodality.measure_routes(make_config(), seed=0)
    assert result.between < 0.01
    assert (result.left, result.right) == pytest.approx((0.6, 0.4), abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("view_count", [0, 1])
def test_policy_fits_data_without_column_roles(make_trainer, reach_dataset, view_count):
    views = reach_dataset.observation.views[:view_count]
    source = replace(
        reach_dataset,
        observation=replace(reach_dataset.observation, views=views, tool_position=None),
        action=ActionSpec(reach_dataset.action.names),
    )
    trainer = make_trainer("training.steps=500", "training.learning_rate=0.01", source=source, is_trained=True)
    policy = make_torch_policy(trainer.policy_model, trainer.device)
    policy.reset(seed=0)
    expected = np.array([episode["action"][5] for episode in reach_dataset])
    actual = np.array(
        [policy.plan({key: frames[5] for key, frames in episode.items()})[0] for episode in reach_dataset]
    )
    assert abs(actual - expected).mean() < 0.5 * abs(expected - expected.mean(axis=0)).mean()


@pytest.mark.slow
def test_cloud_sensitivity_warns_only_if_policy_ignores_clouds(make_trainer, reach_dataset):
    model = make_trainer("training.steps=300", "training.learning_rate=0.01", is_trained=True).policy_model
    _, demonstrations = prepare_training_data(reach_dataset, model.policy_spec.clouds, model.policy_spec.chunking)
    assert describe_low_cloud_sensitivity(model, demonstrations) is None
    for pointnet in model.encoder.pointnets:
        pointnet.feature_projection[0].weight.zero_()
    assert "replaying one path" in describe_low_cloud_sensitivity(model, demonstrations)


@pytest.mark.slow
def test_clouds_on_disk_give_same_weights_as_clouds_in_memory(make_trainer, monkeypatch):
    expected = make_trainer(is_trained=True).policy_model.state_dict()
    monkeypatch.setattr("tcfm.datasets.spooled_array.MEMORY_BYTES", 100)
    torch.testing.assert_close(make_trainer(is_trained=True).policy_model.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.slow
def test_two_processes_give_same_weights_as_one(reach_dataset, tmp_path):
    store = EpisodeStore.create(tmp_path / "data.zarr", reach_dataset.observation, reach_dataset.action)
    for episode in reach_dataset:
        store.append(episode)
    # The eigenbasis of a rank-deficient covariance is arbitrary, so SOAP would amplify rounding differences.
    overrides = ["clouds.points=16", "flow.trajectory_every=2", "training.precision=float32", "training.soap_size=0"]
    train_arguments = ["train", f"data={tmp_path}/data.zarr", "steps=12", "device=cpu"]
    train_arguments += [f"policy.{override}" for override in overrides]
    assert main([*train_arguments, f"out={tmp_path}/one"]) == 0

    torchrun_options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command = [sys.executable, "-m", "torch.distributed.run", *torchrun_options, "-m", "tcfm.cli", *train_arguments]
    process = subprocess.run([*command, f"out={tmp_path}/two"], check=True, timeout=200, stderr=subprocess.PIPE)
    assert b"leaked" not in process.stderr
    expected = Checkpoint(tmp_path / "one").read_tensors("policy.")
    torch.testing.assert_close(Checkpoint(tmp_path / "two").read_tensors("policy."), expected, rtol=0, atol=1e-4)
