"""HardFlow (arXiv 2511.08425): after each solver step, move the predicted endpoint to the best feasible one."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from ..flow.solvers import SolverStep
from .control_problem import SteeringProblem, compute_squared_norm, minimize_with_adam


@dataclass(frozen=True, kw_only=True)
class HardFlow:
    """A sampler that corrects the state y after each step, which has duration Δ and ends at time s.

    With the predicted endpoint e, it finds the feasible z that minimizes s²‖z - e‖² / (2λΔ) - reward(z), and
    continues from y + s·(z - e). Without a reward, z is the projection of e.

    Attributes:
        iterations: Adam iterations per step, if there is a reward.
        learning_rate: Adam's initial learning rate.
    """

    iterations: int = 20
    learning_rate: float = 0.1

    def __call__(self, solver_steps: Sequence[SolverStep], noise: Tensor, problem: SteeringProblem) -> Tensor:
        """Return the (batch, horizon, action_dim) samples that the controlled flow reaches from `noise`."""
        return self.compute_trajectory(solver_steps, noise, problem)[-1]

    def compute_trajectory(
        self, solver_steps: Sequence[SolverStep], noise: Tensor, problem: SteeringProblem
    ) -> list[Tensor]:
        """Compute the controlled (batch, horizon, action_dim) state after each of `solver_steps`."""
        x = noise
        trajectory = []
        for solver_step, next_step in zip(solver_steps, [*solver_steps[1:], None], strict=True):
            x = solver_step.advance(x)
            endpoint = next_step.estimate_endpoint(x) if next_step else x
            best_endpoint = problem.project(self._maximize_reward(endpoint, solver_step, problem))
            x = x + solver_step.end * (best_endpoint - endpoint)
            trajectory.append(x)
        return trajectory

    def _maximize_reward(self, endpoint: Tensor, solver_step: SolverStep, problem: SteeringProblem) -> Tensor:
        compute_reward = problem.compute_reward
        if compute_reward is None:
            return endpoint
        energy_weight = solver_step.end**2 / (2 * problem.strength * solver_step.span)

        def compute_cost(z: Tensor) -> Tensor:
            return energy_weight * compute_squared_norm(z - endpoint) - compute_reward(z)

        return minimize_with_adam(compute_cost, endpoint, self.iterations, self.learning_rate, problem.generation_mask)
