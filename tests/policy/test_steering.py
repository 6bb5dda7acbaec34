"""The steering methods on flows whose solutions are known in closed form."""

from functools import partial

import numpy as np
import pytest
import torch

from tcfm.benchmarks.toy_problems.tensor_projection import project_samples
from tcfm.core.constraints.method_registry import list_method_names
from tcfm.core.utils.array_api import get_array_namespace
from tcfm.policy.flow.solvers import make_uniform_steps, solve_ode, take_euler_step
from tcfm.policy.steering.conicflow import ConicFlow
from tcfm.policy.steering.constraint_losses import compute_distance_loss, compute_exploration_loss
from tcfm.policy.steering.control_problem import SteeringProblem, compute_control_energy
from tcfm.policy.steering.guidance import sample_with_gradient_guidance, sample_with_step_projection
from tcfm.policy.steering.hardflow import HardFlow
from tcfm.policy.steering.reference_guidance import make_reference_guided_velocity
from tcfm.policy.steering.sampler_methods import SAMPLERS

REFERENCE_POINTS = torch.tensor([[2.0, 0], [-1, 1.5], [0, -0.5], [0.5, 0.5]])
make_conicflow = partial(ConicFlow, window_length=2, iterations=25, learning_rate=0.1, multiplier_updates=2)


def compute_gaussian_velocity(x, t):
    """Compute the exact velocity of the flow between two independent standard normal distributions."""
    return (2 * t - 1) / (t**2 + (1 - t) ** 2) * x


def sample_noise(sample_count):
    return torch.randn(sample_count, 1, 2, generator=torch.Generator().manual_seed(0))


def compute_triangle_residuals(x):
    points = x[..., 0, :]
    return get_array_namespace(x).concatenate([-points, points.sum(-1)[..., None] - 1], axis=-1)


def sample_with_rmg(noise, gain):
    references = REFERENCE_POINTS[None, :, None]
    velocity = make_reference_guided_velocity(compute_gaussian_velocity, references, lambda *_: gain, temperature=1)
    return solve_ode(make_uniform_steps(velocity, take_euler_step, 100), noise)


def compute_loss_gradient(compute_loss):
    """Differentiate a loss with respect to a constant velocity of 0.5, which acts from x = 0 for one unit of time."""
    torch.manual_seed(0)
    velocity = torch.tensor(0.5, requires_grad=True)
    solver_steps = make_uniform_steps(lambda x, t: velocity.expand_as(x), take_euler_step, 1)
    return torch.autograd.grad(compute_loss(solver_steps, torch.zeros(200_000, 1, 1)), velocity)[0]


def test_every_sampler_method_has_an_implementation():
    assert list(SAMPLERS) == list_method_names(lambda method: method.runs_in_sampler)


def test_rmg_with_zero_gain_equals_unguided_flow():
    noise = sample_noise(8000)
    expected = solve_ode(make_uniform_steps(compute_gaussian_velocity, take_euler_step, 100), noise)
    torch.testing.assert_close(sample_with_rmg(noise, gain=0), expected, rtol=0, atol=0)


def test_rmg_with_unit_gain_samples_references_uniformly():
    samples = sample_with_rmg(sample_noise(8000), gain=1)
    distances, nearest_indices = (samples - REFERENCE_POINTS).norm(dim=-1).min(dim=1)
    assert distances.quantile(0.999) < 1e-3
    np.testing.assert_allclose(nearest_indices.bincount() / len(samples), 1 / 4, atol=0.02)


@pytest.mark.parametrize(
    ("sampler", "tolerance"),
    [
        pytest.param(HardFlow(), 1e-5, id="hardflow"),
        pytest.param(sample_with_step_projection, 1e-5, id="step_projection"),
        pytest.param(make_conicflow(uses_terminal_rollout=True), 0.02, id="conicflow_t"),
        pytest.param(make_conicflow(uses_terminal_rollout=False), 0.02, id="conicflow_h"),
        pytest.param(sample_with_gradient_guidance, 0.1, id="gradient"),
    ],
)
def test_sampler_moves_samples_into_feasible_set(sampler, tolerance):
    solver_steps = make_uniform_steps(compute_gaussian_velocity, take_euler_step, 6)
    noise = sample_noise(100)
    problem = SteeringProblem(
        compute_residuals=compute_triangle_residuals, project=partial(project_samples, compute_triangle_residuals)
    )
    unguided_residuals = compute_triangle_residuals(solve_ode(solver_steps, noise)).amax(dim=1)
    steered_residuals = compute_triangle_residuals(sampler(solver_steps, noise, problem)).amax(dim=1)
    assert unguided_residuals.median() > 0.3
    assert steered_residuals.quantile(0.9) < tolerance


def test_conicflow_matches_closed_form_optimal_control():
    # With zero velocity and the reward -‖x - 1‖² / 2, the optimal control is constant: λ / (1 + λ) · (1 - x₀).
    solver_steps = make_uniform_steps(lambda x, t: 0 * x, take_euler_step, 4)
    noise = sample_noise(5)
    problem = SteeringProblem(compute_reward=lambda x: -(x - 1).square().sum(dim=(1, 2)) / 2, strength=3)
    expected_control = 0.75 * (1 - noise)

    conicflow = ConicFlow(window_length=4, iterations=80, learning_rate=0.1)
    trajectory = conicflow.compute_trajectory(solver_steps, noise, problem)

    torch.testing.assert_close(trajectory[-1], noise + expected_control, atol=0.02, rtol=0)
    energy = compute_control_energy(solver_steps, noise, trajectory)
    torch.testing.assert_close(energy, expected_control.square().sum(dim=(1, 2)), atol=0.05, rtol=0.02)


def test_distance_loss_gradient_is_one_outside_half_line():
    assert compute_loss_gradient(partial(compute_distance_loss, compute_distance=torch.relu)) == pytest.approx(
        1, abs=1e-3
    )


@pytest.mark.parametrize("sample_count", [1, 100])
def test_exploration_loss_gradient_is_normal_density_at_boundary(sample_count):
    compute_loss = partial(
        compute_exploration_loss, std=torch.tensor(1.0), oracle=lambda x: x[:, 0, 0] <= 0, sample_count=sample_count
    )
    assert compute_loss_gradient(compute_loss) == pytest.approx(np.exp(-0.125) / np.sqrt(2 * np.pi), abs=0.01)
