"""FM-DD and FM-RE (arXiv 2508.13316): losses that train the last steps of a flow to end in a feasible set."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..flow.solvers import SolverStep, make_time_tensor
from .control_problem import TensorFunction


def compute_distance_loss(solver_steps: Sequence[SolverStep], x: Tensor, compute_distance: TensorFunction) -> Tensor:
    """Compute the FM-DD loss, the mean distance from the flow's endpoint to the feasible set.

    Gradients pass through the sum of the steps, and not through the network's inputs.

    Args:
        solver_steps: The Euler steps of the network that is being fine-tuned.
        x: (batch, horizon, action_dim) the state that the frozen network reaches before those steps.
        compute_distance: Maps samples to their differentiable distances from the feasible set.
    """
    for solver_step in solver_steps:
        x = x + solver_step.span * solver_step.velocity(x.detach(), make_time_tensor(x, solver_step.start))
    return compute_distance(x).mean()


def compute_exploration_loss(
    solver_steps: Sequence[SolverStep], x: Tensor, std: Tensor, oracle: TensorFunction, sample_count: int = 1
) -> Tensor:
    """Compute the FM-RE loss, whose gradient is the policy gradient of the oracle's score.

    Args:
        solver_steps: The Euler steps of the network that is being fine-tuned.
        x: (batch, horizon, action_dim) the state that the frozen network reaches before those steps.
        std: The standard deviation of the Gaussian exploration noise on each velocity.
        oracle: Maps samples to (batch,) feasibility scores. It need not be differentiable.
        sample_count: The number of concatenated copies of the observations in `x`. The baseline is the mean score
            over an observation's copies, or over the whole batch if there is one copy.
    """
    log_density = x.new_zeros(len(x))
    for solver_step in solver_steps:
        mean_velocity = solver_step.velocity(x, make_time_tensor(x, solver_step.start))
        distribution = torch.distributions.Normal(mean_velocity, std, validate_args=False)
        velocity = distribution.sample()
        log_density = log_density + distribution.log_prob(velocity).sum(dim=(1, 2)) / len(solver_steps)
        x = x + solver_step.span * velocity
    baseline_group_size = sample_count if sample_count > 1 else len(x)
    scores = oracle(x).float().view(baseline_group_size, -1)
    advantages = (scores - scores.mean(dim=0)).flatten()
    return -(advantages * log_density).mean()
