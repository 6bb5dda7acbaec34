"""HardFlow and ConicFlow on the two-moons distribution (arXiv 2610.14307), with a reward for the upper moon."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...core.utils.array_api import Array, as_array_like, compute_safe_norm, get_array_namespace
from ...policy.flow.solvers import SolverStep, make_uniform_steps, take_euler_step
from ...policy.steering.conicflow import ConicFlow
from ...policy.steering.control_problem import SteeringProblem, compute_control_energy
from ...policy.steering.hardflow import HardFlow
from .tensor_projection import project_samples
from .velocity_mlp import make_pool_sampler, train_velocity_mlp

DATA_STD = 0.75
SOLVER_STEP_COUNT = 16
SAMPLE_COUNT = 512
REWARD_STRENGTH = 5.0
REWARD_BANDWIDTH = 0.35
REWARD_POINT_COUNT = 400

# Samples must stay outside a disc that covers the top of the upper moon, and right of a wall that removes its tip.
DISC_CENTRE = (-0.45, 1.1)
DISC_RADIUS = 0.35
WALL_X = -1.0
STEERING_MARGIN = 0.02


@dataclass(frozen=True)
class MethodResult:
    """One method's mean reward, mean control energy, fraction of feasible samples, and samples."""

    reward: float
    energy: float
    feasible_rate: float
    samples: list[tuple[float, float]]


def sample_moons(points_per_moon: int) -> Tensor:
    """Draw (2 · points_per_moon, 1, 2) points. The upper moon comes first."""
    angles = torch.linspace(0, torch.pi, points_per_moon)
    upper_moon = torch.stack([angles.cos(), angles.sin()], dim=1)
    lower_moon = torch.tensor([1, 0.5]) - upper_moon
    points = torch.cat([upper_moon, lower_moon]) + 0.05 * torch.randn(2 * points_per_moon, 2)
    return (DATA_STD * (points - points.mean(dim=0)) / points.std(dim=0))[:, None]


def compute_residuals(x: Array) -> Array:
    """Compute the (..., 2) residuals of the disc and the wall for (..., 1, 2) points."""
    disc_residuals = DISC_RADIUS - compute_safe_norm(x - as_array_like(x, DISC_CENTRE))
    wall_residuals = WALL_X - x[..., 0]
    return get_array_namespace(x).concatenate([disc_residuals, wall_residuals], axis=-1)


def compare_methods(seed: int) -> dict[str, dict[str, MethodResult]]:
    """Train a flow, and steer the same noise with each method. The keys are the problem's and the method's names."""
    torch.manual_seed(seed)
    network = train_velocity_mlp(make_pool_sampler(sample_moons(50_000)), _sample_noise, width=64, update_count=4000)
    solver_steps = make_uniform_steps(network, take_euler_step, SOLVER_STEP_COUNT)
    upper_moon = sample_moons(REWARD_POINT_COUNT)[:REWARD_POINT_COUNT, 0]
    noise = _sample_noise(SAMPLE_COUNT)

    def summarize_trajectory(trajectory: list[Tensor]) -> MethodResult:
        samples = trajectory[-1]
        return MethodResult(
            reward=_compute_reward(upper_moon, samples).mean().item(),
            energy=compute_control_energy(solver_steps, noise, trajectory).mean().item(),
            feasible_rate=(compute_residuals(samples) <= 0).all(dim=1).double().mean().item(),
            samples=np.round(samples[:, 0].double().numpy(), 2).tolist(),
        )

    reward_problem = SteeringProblem(compute_reward=partial(_compute_reward, upper_moon), strength=REWARD_STRENGTH)
    constrained_problem = replace(
        reward_problem,
        compute_residuals=_compute_steering_residuals,
        project=partial(project_samples, _compute_steering_residuals),
    )
    results = {}
    for problem_name, problem in {"reward": reward_problem, "reward and constraints": constrained_problem}.items():
        trajectories = _compute_trajectories(solver_steps, noise, problem)
        results[problem_name] = {name: summarize_trajectory(trajectory) for name, trajectory in trajectories.items()}
    return results


def _compute_trajectories(
    solver_steps: list[SolverStep], noise: Tensor, problem: SteeringProblem
) -> dict[str, list[Tensor]]:
    """Return each method's state after each solver step."""
    uncontrolled_states = [noise]
    for solver_step in solver_steps:
        uncontrolled_states.append(solver_step.advance(uncontrolled_states[-1]))
    multiplier_updates = 2 if problem.compute_residuals else 1
    methods: dict[str, HardFlow | ConicFlow] = {
        "HardFlow": HardFlow(iterations=50, learning_rate=0.05),
        "RH-T, window 4": ConicFlow(window_length=4, uses_terminal_rollout=True, multiplier_updates=multiplier_updates),
        "RH-H, window 8": ConicFlow(
            window_length=8, uses_terminal_rollout=False, multiplier_updates=multiplier_updates
        ),
    }
    trajectories = {name: method.compute_trajectory(solver_steps, noise, problem) for name, method in methods.items()}
    return {"uncontrolled": uncontrolled_states[1:]} | trajectories


def _compute_reward(upper_moon: Tensor, x: Tensor) -> Tensor:
    """Compute a (batch,) Gaussian of the distance from each sample to the nearest of the (n, 2) `upper_moon` points."""
    nearest_points = upper_moon[torch.cdist(x[:, 0].detach(), upper_moon).argmin(dim=1)]
    squared_distances = (x[:, 0] - nearest_points).square().sum(dim=1)
    return (-squared_distances / (2 * REWARD_BANDWIDTH**2)).exp()


def _compute_steering_residuals(x: Array) -> Array:
    return compute_residuals(x) + STEERING_MARGIN


def _sample_noise(point_count: int) -> Tensor:
    return DATA_STD * torch.randn(point_count, 1, 2)
