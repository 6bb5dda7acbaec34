"""The flow-matching objective: the losses that train a head, and the solver steps that sample it."""

import torch
from torch import Tensor

from ..config import FlowConfig
from ..networks.heads import ConditionedHead
from . import losses
from .path import StraightPath, Velocity
from .solvers import SOLVERS, SolverStep, make_uniform_steps, take_euler_step


class FlowObjective:
    """Trains and samples a head as a velocity field.

    Attributes:
        loss_weights: The weight of each loss term that is enabled.
    """

    def __init__(self, config: FlowConfig) -> None:
        self.config = config
        self.loss_weights: dict[str, float] = {name: weight for name, weight in vars(config.weights).items() if weight}

    def make_velocity_field(self, head: ConditionedHead) -> Velocity:
        """Wrap `head` as a velocity field. The field is zero on the prefix, so no solver stage changes the prefix."""

        def compute_velocity(x: Tensor, t: Tensor) -> Tensor:
            output = head(x, t)
            if self.config.predicts == "sample":
                output = (output - x) / (1 - t).clamp(min=self.config.min_remaining)
            return output * head.generation_mask

        return compute_velocity

    def make_solver_steps(self, head: ConditionedHead, final_head: ConditionedHead | None = None) -> list[SolverStep]:
        """Return the sampler's steps from t = 0 to 1. A `final_head`, fine-tuned on constraints, takes the last one."""
        config = self.config
        handover_time = config.solve_until
        if final_head is not None:
            handover_time = min(handover_time, config.constants.max_handover_time)
        solver_steps = make_uniform_steps(
            self.make_velocity_field(head), SOLVERS[config.solver], config.steps, end=handover_time
        )
        if handover_time < 1:
            solver_steps += make_uniform_steps(
                self.make_velocity_field(final_head or head), take_euler_step, 1, start=handover_time
            )
        return solver_steps

    def get_representative_step(self, step: int) -> int:
        """Return the first training step that computes the same loss terms as `step`."""
        return min(step % self.config.trajectory_every, 1)

    def compute_losses(self, head: ConditionedHead, path: StraightPath, step: int) -> dict[str, Tensor]:
        """Return the unweighted loss terms that are scheduled for a training step."""
        terms = {}
        if "rectified" in self.loss_weights:
            t = path.uniform_times() ** self.config.time_power
            terms["rectified"] = losses.compute_rectified_loss(self.make_velocity_field(head), path, t)
        if step % self.config.trajectory_every == 0:
            path = path.take_first(self.config.trajectory_batch)
            terms |= self._compute_trajectory_losses(self.make_velocity_field(head.take_first(len(path.data))), path)
        return terms

    def _compute_trajectory_losses(self, velocity: Velocity, path: StraightPath) -> dict[str, Tensor]:
        config = self.config
        constants = config.constants
        terms = {}
        if "consistency" in self.loss_weights:
            min_time = constants.min_consistency_time
            t = min_time + (config.solve_until - min_time) * path.uniform_times()
            terms["consistency"] = losses.compute_consistency_loss(
                velocity,
                path,
                t,
                delta=config.consistency_gap,
                alpha=config.consistency_alpha,
                segment_count=config.segments,
            )
        if "multistep" in self.loss_weights:
            times = config.solve_until * path.uniform_times(2, config.multistep_draws)
            start_time, end_time = torch.sort(times, dim=0).values
            terms["multistep"] = losses.compute_multistep_loss(
                velocity, path, start_time, end_time, constants.multistep_step_count
            )
        if "smooth" in self.loss_weights:
            terms["smooth"] = losses.compute_smoothness_loss(
                velocity, path, config.solve_until, constants.smooth_interval_count
            )
        if "action" in self.loss_weights:
            terms["action"] = losses.compute_action_loss(velocity, path, constants.action_step_count)
        return terms
