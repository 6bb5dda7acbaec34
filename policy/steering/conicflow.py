"""ConicFlow (arXiv 2610.14307): receding-horizon optimal control of a flow, with primal-dual updates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from ..flow.solvers import SolverStep, solve_ode, take_euler_step
from .control_problem import SteeringProblem, compute_control_energy, minimize_with_adam


@dataclass(frozen=True, kw_only=True)
class ConicFlow:
    """A sampler that optimizes a window of future states before each Euler step.

    Attributes:
        window_length: The number of steps whose states are optimized together.
        uses_terminal_rollout: Whether the reward and constraints apply to the uncontrolled rollout of the window's
            last state to t = 1 (RH-T), or to that state itself (RH-H).
        iterations: Adam iterations per multiplier update.
        learning_rate: Adam's initial learning rate.
        multiplier_updates: Updates of the Lagrange multipliers per step.
        penalty_weight: ρ of the augmented Lagrangian, which is also the multipliers' step size.
    """

    window_length: int = 4
    uses_terminal_rollout: bool = True
    iterations: int = 50
    learning_rate: float = 0.05
    multiplier_updates: int = 1
    penalty_weight: float = 10.0

    def __call__(self, solver_steps: Sequence[SolverStep], noise: Tensor, problem: SteeringProblem) -> Tensor:
        """Return the (batch, horizon, action_dim) samples that the controlled flow reaches from `noise`."""
        return self.compute_trajectory(solver_steps, noise, problem)[-1]

    def compute_trajectory(
        self, solver_steps: Sequence[SolverStep], noise: Tensor, problem: SteeringProblem
    ) -> list[Tensor]:
        """Compute the controlled (batch, horizon, action_dim) state after each of `solver_steps`."""
        solver_steps = [replace(solver_step, step=take_euler_step) for solver_step in solver_steps]
        x = noise
        multipliers = noise.new_zeros(())
        window_states = noise.new_zeros(0, *noise.shape)
        trajectory = []
        for step_index in range(len(solver_steps)):
            window_end = step_index + self.window_length
            window_steps = solver_steps[step_index:window_end]
            rollout_steps = solver_steps[window_end:] if self.uses_terminal_rollout else []
            window_states = _extend_without_control(window_steps, x, window_states)
            for _ in range(self.multiplier_updates):
                compute_cost = partial(self._compute_lagrangian, problem, x, window_steps, rollout_steps, multipliers)
                window_states = minimize_with_adam(
                    compute_cost, window_states, self.iterations, self.learning_rate, problem.generation_mask
                )
                if problem.compute_residuals:
                    residuals = problem.compute_residuals(solve_ode(rollout_steps, window_states[-1]))
                    multipliers = self._update_multipliers(multipliers, residuals)
            x = window_states[0]
            window_states = window_states[1:]
            trajectory.append(x)
        return trajectory

    def _update_multipliers(self, multipliers: Tensor, residuals: Tensor) -> Tensor:
        return (multipliers + self.penalty_weight * residuals).clamp(min=0)

    def _compute_lagrangian(
        self,
        problem: SteeringProblem,
        x: Tensor,
        window_steps: list[SolverStep],
        rollout_steps: list[SolverStep],
        multipliers: Tensor,
        window_states: Tensor,
    ) -> Tensor:
        """Compute the (batch,) augmented Lagrangian of the (window, batch, horizon, action_dim) states after `x`."""
        cost = compute_control_energy(window_steps, x, window_states) / (2 * problem.strength)
        terminal_state = solve_ode(rollout_steps, window_states[-1])
        if problem.compute_reward:
            cost = cost - problem.compute_reward(terminal_state)
        if problem.compute_residuals:
            updated_multipliers = self._update_multipliers(multipliers, problem.compute_residuals(terminal_state))
            cost = cost + updated_multipliers.square().sum(dim=-1) / (2 * self.penalty_weight)
        return cost


def _extend_without_control(window_steps: list[SolverStep], x: Tensor, window_states: Tensor) -> Tensor:
    """Warm-start a window by extending the previous solution to one state per step."""
    for solver_step in window_steps[len(window_states) :]:
        last_state = window_states[-1] if len(window_states) else x
        window_states = torch.cat([window_states, solver_step.advance(last_state)[None]])
    return window_states
