"""The optimal control problem that steering solves, and the numerical routines that its solvers share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..flow.solvers import SolverStep

TensorFunction = Callable[[Tensor], Tensor]

# Adam's moving averages adapt faster than usual, because a solve has only a few iterations.
ADAM_BETA1 = 0.8
ADAM_BETA2 = 0.99
ADAM_EPSILON = 1e-6


@dataclass(frozen=True, kw_only=True)
class SteeringProblem:
    """Minimize E / (2·strength) - reward(x₁) subject to residuals(x₁) ≤ 0, where E is the control energy.

    Samples are (batch, horizon, action_dim) tensors in the sampler's normalized units.

    Attributes:
        compute_residuals: Maps samples to (batch, m) residuals, in approximately the same units.
        project: Maps samples to the nearest feasible samples.
        compute_reward: Maps samples to (batch,) rewards.
        strength: λ, the weight of the reward relative to the control energy.
        generation_mask: 0 for the entries of the prefix, which must not change, and 1 for the others.
    """

    compute_residuals: TensorFunction | None = None
    project: TensorFunction = torch.clone
    compute_reward: TensorFunction | None = None
    strength: float = 1.0
    generation_mask: Tensor | float = 1.0


def compute_squared_norm(x: Tensor) -> Tensor:
    """Compute the (...,) squared norm of each (..., horizon, action_dim) sample."""
    return x.square().sum(dim=(-2, -1))


def compute_control_energy(
    solver_steps: Sequence[SolverStep], initial_state: Tensor, states: Sequence[Tensor] | Tensor
) -> Tensor:
    """Compute Σ‖u‖²·Δ for the control u that makes the flow pass through `states`.

    Args:
        solver_steps: The uncontrolled steps, each of duration Δ.
        initial_state: (batch, horizon, action_dim) the state before the first step.
        states: The controlled state after each step.

    Returns:
        (batch,) energies.
    """
    previous_states = [initial_state, *states[:-1]]
    step_energies = [
        compute_squared_norm(state - solver_step.advance(previous_state)) / solver_step.span
        for solver_step, previous_state, state in zip(solver_steps, previous_states, states, strict=True)
    ]
    return torch.stack(step_energies).sum(dim=0)


def compute_gradient(compute_cost: TensorFunction, x: Tensor) -> Tensor:
    """Compute the gradient of each sample's cost with respect to that sample, even under `torch.no_grad`."""
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        return torch.autograd.grad(compute_cost(x).sum(), x)[0]


def minimize_with_adam(
    compute_cost: TensorFunction,
    x: Tensor,
    iterations: int,
    learning_rate: float,
    generation_mask: Tensor | float = 1.0,
) -> Tensor:
    """Minimize a (batch,) cost over the unmasked entries of `x`, with a learning rate that decays linearly to zero.

    This does not use `torch.optim`, whose first call takes seconds and would stall a moving robot.
    """
    first_moment = torch.zeros_like(x)
    second_moment = torch.zeros_like(x)
    for iteration in range(iterations):
        gradient = compute_gradient(compute_cost, x) * generation_mask
        first_moment = first_moment.lerp(gradient, 1 - ADAM_BETA1)
        second_moment = second_moment.lerp(gradient.square(), 1 - ADAM_BETA2)
        unbiased_first_moment = first_moment / (1 - ADAM_BETA1 ** (iteration + 1))
        unbiased_second_moment = second_moment / (1 - ADAM_BETA2 ** (iteration + 1))
        direction = unbiased_first_moment / (unbiased_second_moment.sqrt() + ADAM_EPSILON)
        x = x - learning_rate * (1 - iteration / iterations) * direction
    return x
