"""Baselines for steering inside a sampler: per-step projection and gradient guidance."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from torch import Tensor

from ..flow.path import Velocity
from ..flow.solvers import SolverStep, solve_ode
from .control_problem import SteeringProblem, TensorFunction, compute_gradient, compute_squared_norm

MIN_REMAINING_TIME = 0.05  # Lower bound on the divisor 1 - t, which keeps the guidance finite at t = 1.


def sample_with_step_projection(solver_steps: Sequence[SolverStep], noise: Tensor, problem: SteeringProblem) -> Tensor:
    """Project the state after every solver step, as if it were a finished sample."""
    return solve_ode(solver_steps, noise, lambda x, _: problem.project(x))


def sample_with_gradient_guidance(
    solver_steps: Sequence[SolverStep], noise: Tensor, problem: SteeringProblem
) -> Tensor:
    """Add the gradients of the reward and of a quadratic penalty at the predicted endpoint to the velocity."""
    guided_steps = [
        replace(solver_step, velocity=partial(_compute_guided_velocity, solver_step.velocity, problem))
        for solver_step in solver_steps
    ]
    return solve_ode(guided_steps, noise)


def _compute_guided_velocity(compute_velocity: Velocity, problem: SteeringProblem, x: Tensor, t: Tensor) -> Tensor:
    velocity = compute_velocity(x, t)
    endpoint = x + (1 - t) * velocity
    if problem.compute_reward:
        reward_gradient = compute_gradient(problem.compute_reward, endpoint)
        velocity = velocity + problem.strength * reward_gradient * problem.generation_mask
    if problem.compute_residuals:
        correction = _compute_penalty_step(problem.compute_residuals, endpoint, problem.generation_mask)
        velocity = velocity - correction / (1 - t).clamp(min=MIN_REMAINING_TIME)
    return velocity


def _compute_penalty_step(
    compute_residuals: TensorFunction, endpoint: Tensor, generation_mask: Tensor | float
) -> Tensor:
    """Scale the penalty's gradient so that subtracting it reaches a single flat boundary exactly, with no tuning."""

    def compute_penalty(samples: Tensor) -> Tensor:
        return compute_residuals(samples).clamp(min=0).square().sum(dim=-1)

    gradient = compute_gradient(compute_penalty, endpoint) * generation_mask
    step_size = 2 * compute_penalty(endpoint) / (compute_squared_norm(gradient) + 1e-12)
    return step_size[:, None, None] * gradient
