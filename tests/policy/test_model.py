"""The presets, the samplers and the invariances of the whole model."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tcfm.core.cell import load_cell
from tcfm.core.policy_spec import PolicySpec
from tcfm.policy.backends.factory import make_torch_policy
from tcfm.policy.diffusion import DiffusionObjective
from tcfm.policy.model import PolicyModel
from tcfm.policy.networks.heads import ConditionedHead


def record_head_call_times(model):
    """Sample one chunk, check that it is valid, and return the flow time of each call of the head."""
    times = []
    model.head.register_forward_hook(lambda module, inputs, output: times.append(inputs[1].item()))
    with torch.no_grad():
        chunk = model(**model.make_example_inputs())
    assert chunk.shape == (1, model.policy_spec.chunking.horizon, 4)
    assert chunk.isfinite().all()
    return times


@pytest.mark.parametrize(
    ("preset", "view_count", "min_millions", "max_millions"),
    [
        ("default", 2, 0.2, 0.4),
        ("paper", 2, 65, 80),
        ("dp3", 1, 245, 265),
        ("simple_dp3", 1, 7, 9),
        ("consistency_fm", 1, 7, 9),
    ],
)
def test_preset_has_expected_parameter_count(
    make_config, reach_dataset, preset, view_count, min_millions, max_millions
):
    config = make_config(preset=preset)
    observation_spec = replace(reach_dataset.observation, views=reach_dataset.observation.views[:view_count])
    with torch.device("meta"):
        model = PolicyModel(PolicySpec(observation_spec, reach_dataset.action, config.clouds, config.chunking), config)
    assert min_millions < sum(parameter.numel() for parameter in model.parameters()) / 1e6 < max_millions


@pytest.mark.parametrize(
    ("preset", "expected_call_count"),
    [("default", 9), ("paper", 120), ("dp3", 10), ("simple_dp3", 10), ("consistency_fm", 1)],
)
def test_preset_calls_head_expected_number_of_times(make_trainer, preset, expected_call_count):
    model = make_trainer("head.channels=[32,32,32]", preset=preset).policy_model
    assert len(record_head_call_times(model)) == expected_call_count


def test_default_sampler_stops_evaluating_before_singularity(make_trainer):
    assert max(record_head_call_times(make_trainer().policy_model)) == pytest.approx(0.8)


@pytest.mark.slow
@pytest.mark.parametrize("head", ["mlp", "unet"])
@pytest.mark.parametrize("objective", ["flow", "diffusion"])
def test_every_objective_and_head_preserves_prefix_and_constant_column(make_trainer, reach_dataset, objective, head):
    trainer = make_trainer(
        f"objective={objective}",
        f"head.kind={head}",
        "chunking.horizon=7",
        "chunking.history=2",
        "clouds.color=true",
        "training.steps=10",
        is_trained=True,
    )
    model = trainer.policy_model
    policy = make_torch_policy(model, trainer.device)
    observation = {key: frames[0] for key, frames in reach_dataset.episodes[0].items()}
    # The observation check accepts this value, but it is 500 times the column's scale and must be clamped.
    outlier_state = observation["state"] + np.float32([0, 0, 0, 10])
    prefix = reach_dataset.episodes[1]["action"][:3]
    head_input_prefixes = []
    model.head.register_forward_hook(lambda module, inputs, output: head_input_prefixes.append(inputs[0][0, :3]))

    chunk = policy.plan(observation | {"state": outlier_state}, prefix)

    np.testing.assert_equal(chunk[:3], prefix)
    assert all(torch.equal(x, model.action_scaler(torch.tensor(prefix))) for x in head_input_prefixes)
    assert (chunk[:, 3] == np.float32(0.3)).all()
    assert abs(chunk).max() < 20


def test_integer_bounds_do_not_round_constant_action(make_trainer, reach_dataset):
    source = replace(reach_dataset, action=replace(reach_dataset.action, bounds=((-2, 2),) * 4))
    model = make_trainer(source=source).policy_model
    assert model(**model.make_example_inputs())[0, -1, 3].item() == pytest.approx(0.3)


def test_default_policy_is_invariant_to_horizontal_translation(make_trainer):
    model = make_trainer(is_trained=True).policy_model
    inputs = model.make_example_inputs()
    original_actions = model(**inputs)
    inputs["clouds"][..., :2] += 0.4
    assert not torch.allclose(model(**inputs), original_actions, atol=1e-4)
    inputs["state"][..., :2] += 0.4
    torch.testing.assert_close(model(**inputs), original_actions, atol=1e-4, rtol=0)


def test_policy_with_tool_axes_is_equivariant_to_yaw(make_config):
    cell = load_cell("franka_sim")
    config = make_config("clouds.points=8", preset="tabletop")
    policy_spec = PolicySpec(cell.observation_spec, cell.action_spec, config.clouds, config.chunking)
    model = PolicyModel(policy_spec, config).eval()
    model.encoder.state_mlp[0].weight.data.zero_()  # The state MLP would otherwise see the heading.
    model.action_scaler.scale.fill_(0.001)
    inputs = model.make_example_inputs() | {"prefix": 0.001 * torch.randn(1, 16, 7)}
    inputs["state"][..., 3:9] = torch.tensor([0.6, 0.8, 0, 0.8, -0.6, 0])
    rotation = torch.tensor([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])
    expected = model(**inputs) @ torch.block_diag(rotation.T, rotation.T, torch.eye(1))
    for name, vector_count in {"clouds": 1, "state": 3, "prefix": 2}.items():
        inputs[name][..., : 3 * vector_count] @= torch.block_diag(*[rotation.T] * vector_count)
    torch.testing.assert_close(model(**inputs), expected, atol=1e-6, rtol=0)


def test_ddim_with_exact_denoiser_recovers_gaussian(make_config):
    objective = DiffusionObjective(replace(make_config().diffusion, steps=100))
    mean = 2
    std = 0.5

    def compute_posterior_mean(x, t, conditioning):
        level = (100 * (1 - t)).round()
        alpha_bar = torch.cos(((level + 1) / 100 + 0.008) / 1.008 * torch.pi / 2) ** 2
        gain = alpha_bar.sqrt() * std**2 / (std**2 * alpha_bar + 1 - alpha_bar)
        return mean + gain * (x - mean * alpha_bar.sqrt())

    noise = torch.tensor([-1.0, 0, 1]).view(3, 1, 1)
    samples = objective.denoise(ConditionedHead(compute_posterior_mean, [], torch.ones(3, 1, 1)), noise)
    torch.testing.assert_close(samples, mean + std * noise, atol=0.02, rtol=0)
