"""Device selection and the CUDA code paths. Tests that use the `gpu` fixture are skipped without a GPU."""

from itertools import islice

import numpy as np
import pytest
import torch

from tcfm.core.errors import TcfmError
from tcfm.policy import load
from tcfm.policy.backends.cuda_graph import CudaGraphBackend
from tcfm.policy.backends.tracing import trace_function
from tcfm.policy.checkpoint import Checkpoint
from tcfm.policy.devices import choose_device
from tcfm.policy.training.cuda_graph import CapturedBackward


def set_gpu_count(monkeypatch, gpu_count):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu_count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)


@pytest.mark.parametrize(("gpu_count", "expected_type"), [(0, "cpu"), (2, "cuda")])
def test_auto_device_is_gpu_if_available(monkeypatch, gpu_count, expected_type):
    set_gpu_count(monkeypatch, gpu_count)
    assert choose_device("auto").type == expected_type


@pytest.mark.parametrize("gpu_count", [0, 2])
def test_choose_device_rejects_missing_gpu(monkeypatch, gpu_count):
    set_gpu_count(monkeypatch, gpu_count)
    with pytest.raises(TcfmError, match=f"finds {gpu_count} CUDA devices"):
        choose_device(f"cuda:{gpu_count}")


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["default", "paper", "simple_dp3"])
def test_sampler_and_losses_use_no_host_tensors_or_values(make_trainer, preset):
    # The meta device has no data, so it rejects mixed devices and the reads that CUDA graph capture forbids.
    trainer = make_trainer("flow.steps=1", preset=preset)
    model = trainer.model.to("meta")
    inputs = [tensor.to("meta", torch.float32) for tensor in model.make_example_inputs().values()]
    sampler = trace_function(model, inputs) if preset == "default" else model
    assert sampler(*inputs).is_meta
    batch = trainer.batch_sampler.sample_batch(step=0).map_tensors(lambda tensor: tensor.to("meta"))
    assert all(term.is_meta for term in trainer.objective.compute_losses(batch, step=0).values())


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["default", "paper", "simple_dp3"])
def test_run_resumed_on_cuda_gives_same_actions_on_gpu_and_cpu(make_trainer, reach_dataset, tmp_path, gpu, preset):
    list(islice(make_trainer("training.checkpoint_every=15", preset=preset, device=gpu).run(tmp_path), 20))
    trainer = make_trainer(preset=preset, device=gpu)
    trainer.resume(Checkpoint(tmp_path))
    list(trainer.run(tmp_path))
    gpu_policy = load(tmp_path, gpu)
    cpu_policy = load(tmp_path, "cpu")
    assert isinstance(gpu_policy.backend, CudaGraphBackend)
    for seed, episode in enumerate(reach_dataset):
        observation = {key: frames[3] for key, frames in episode.items()}
        gpu_policy.reset(seed)
        cpu_policy.reset(seed)
        np.testing.assert_allclose(gpu_policy.plan(observation), cpu_policy.plan(observation), atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["default", "simple_dp3"])
def test_captured_backward_gives_eager_gradients(make_trainer, gpu, preset):
    trainer = make_trainer("training.precision=float32", preset=preset, device=gpu)
    batch = trainer.batch_sampler.sample_batch(step=0)
    example_batch = trainer.batch_sampler.sample_batch(step=1)
    weights = trainer.optimizer.weights
    captured_backward = CapturedBackward(weights, trainer.compute_weighted_loss, example_batch, {0})
    torch.cuda.manual_seed(5)
    captured_backward.replay(batch, representative_step=0)
    torch.cuda.manual_seed(5)
    total_loss, _ = trainer.compute_weighted_loss(batch, step=0)
    for weight, expected_gradient in zip(weights, torch.autograd.grad(total_loss, weights), strict=True):
        torch.testing.assert_close(weight.grad, expected_gradient, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["default", "simple_dp3"])
def test_run_resumed_with_cuda_graphs_matches_uninterrupted_run(make_trainer, tmp_path, gpu, preset):
    overrides = ("training.precision=float32", "training.checkpoint_every=21")
    uninterrupted = make_trainer(*overrides, preset=preset, device=gpu, is_trained=True)
    list(islice(make_trainer(*overrides, preset=preset, device=gpu).run(tmp_path), 25))
    resumed = make_trainer(*overrides, preset=preset, device=gpu)
    resumed.resume(Checkpoint(tmp_path))
    resumed.run_to_completion()
    torch.testing.assert_close(resumed.model.state_dict(), uninterrupted.model.state_dict(), rtol=0, atol=5e-3)
