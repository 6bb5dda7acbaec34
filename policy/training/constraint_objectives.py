"""FM-DD and FM-RE, which train the head of the sampler's last step to satisfy constraints."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from ...core.constraints import Constraints
from ...core.constraints.evaluator import STEERING_MARGIN_FRACTION, ConstraintEvaluator
from ..config import AugmentConfig, TuningConfig
from ..flow import losses
from ..flow.solvers import SolverStep, make_time_tensor, solve_ode
from ..model import PolicyModel, SamplingContext
from ..steering.constraint_losses import compute_distance_loss, compute_exploration_loss
from ..steering.sampler_methods import get_metres_per_sampler_unit
from .batch_sampler import Batch
from .objective import LossTerms, TrainingObjective

# The tracking-lag model needs past actions, so the chunk's first action is repeated this many times.
ASSUMED_HISTORY_LENGTH = 8


@dataclass(frozen=True)
class _FinalStep:
    """The sampler's last step for a batch, after the frozen head has taken the earlier steps.

    Attributes:
        context: The encoded observations.
        solver_step: The last step, whose velocity field is trained.
        initial_x: (batch, horizon, action_dim) normalized chunks at the start of that step.
        evaluator: Evaluates the constraints from each sample's robot state.
        rectified_loss: The imitation loss at the start of that step.
    """

    context: SamplingContext
    solver_step: SolverStep
    initial_x: Tensor
    evaluator: ConstraintEvaluator
    rectified_loss: Tensor

    def compute_violation(self, x: Tensor) -> Tensor:
        """Return the (batch,) mean over each chunk of the largest constraint residual, in normalized units."""
        residuals = self.evaluator.compute_residuals(self._decode_actions(x), STEERING_MARGIN_FRACTION)
        return residuals.clamp(min=0).amax(dim=-1).mean(dim=-1) / get_metres_per_sampler_unit(
            self.context, self.evaluator
        )

    def compute_feasible_fraction(self, x: Tensor) -> Tensor:
        """Return the (batch,) fraction of feasible actions, which is a denser reward than one flag per chunk."""
        actions = self._decode_actions(x).double().cpu().numpy()
        residuals = self.evaluator.compute_residuals_with_oracles(actions, STEERING_MARGIN_FRACTION)
        return torch.as_tensor((residuals <= 0).all(axis=-1).mean(axis=-1), device=x.device)

    def _decode_actions(self, x: Tensor) -> Tensor:
        """Restore the prefix, which exploration noise changes, and convert to physical actions within bounds."""
        x = x.lerp(self.initial_x, 1 - self.context.head.generation_mask)
        return self.context.codec.scaler.clamp_straight_through(self.context.codec.decode(x))


class _ConstraintObjective(TrainingObjective):
    """The part that FM-DD and FM-RE have in common. The model must have a `final_step_head`."""

    samples_per_observation: ClassVar[int]

    def __init__(
        self, model: PolicyModel, augment_config: AugmentConfig, constraints: Constraints, tuning: TuningConfig
    ) -> None:
        super().__init__(model, {"rectified": 1, "constraint": tuning.weight}, augment_config, constraints)
        assert model.final_step_head is not None
        self._log_exploration = model.final_step_head.log_exploration
        self._log_exploration.data.fill_(math.log(tuning.exploration))

    def _prepare_final_step(self, batch: Batch) -> _FinalStep:
        assert self.constraints is not None
        sample_count = self.samples_per_observation
        context = self.model.make_context(batch.clouds, batch.state, batch.prefix_length)
        noise = context.make_training_path(batch.chunks, sample_count=1).noise
        frozen_steps = self.model.make_solver_steps(context)[:-1]
        initial_x = solve_ode(frozen_steps, noise).repeat(sample_count, 1, 1)

        path = context.make_training_path(batch.chunks, sample_count)
        context = context.repeat(sample_count)
        solver_step = self.model.make_solver_steps(context)[-1]
        past_actions = batch.chunks[:, :1].repeat(sample_count, ASSUMED_HISTORY_LENGTH, 1)
        evaluator = ConstraintEvaluator.from_policy_spec(
            self.model.policy_spec, self.constraints, context.state.cpu().numpy(), past_actions.cpu().numpy()
        )
        return _FinalStep(
            context=context,
            solver_step=solver_step,
            initial_x=initial_x,
            evaluator=evaluator,
            rectified_loss=losses.compute_rectified_loss(
                solver_step.velocity, path, make_time_tensor(path.data, solver_step.start)
            ),
        )


class DistanceObjective(_ConstraintObjective):
    """FM-DD: penalizes a differentiable distance from the feasible set."""

    samples_per_observation = 1

    def compute_losses(self, batch: Batch, step: int) -> LossTerms:
        final_step = self._prepare_final_step(batch)
        constraint_loss = compute_distance_loss(
            [final_step.solver_step], final_step.initial_x, final_step.compute_violation
        )
        return {"rectified": final_step.rectified_loss, "constraint": constraint_loss}


class ExplorationObjective(_ConstraintObjective):
    """FM-RE: rewards feasible samples with a policy gradient, so the constraints need no gradient."""

    samples_per_observation = 8  # Each sample's reward is compared with those of the same observation.

    def compute_losses(self, batch: Batch, step: int) -> LossTerms:
        final_step = self._prepare_final_step(batch)
        exploration_std = self._log_exploration.exp()
        constraint_loss = compute_exploration_loss(
            [final_step.solver_step],
            final_step.initial_x,
            exploration_std,
            final_step.compute_feasible_fraction,
            self.samples_per_observation,
        )
        return {"rectified": final_step.rectified_loss + exploration_std.square().mean(), "constraint": constraint_loss}
