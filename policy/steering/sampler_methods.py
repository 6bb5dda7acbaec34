"""The steering methods that run inside the sampler, adapted to a policy's action chunks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from ...core.backend import Backend, InferenceRequest, ProcessedObservation
from ...core.constraints import Constraints
from ...core.constraints.evaluator import ConstraintEvaluator
from ...core.constraints.method_registry import METHODS
from ...core.constraints.methods import project_chunks, sample_unguided
from ...core.constraints.point_functions import evaluate_point_function
from ...core.errors import require
from ...core.utils.array_api import as_array_like
from ..flow.solvers import SolverStep
from ..model import SamplingContext
from .conicflow import ConicFlow
from .control_problem import SteeringProblem
from .guidance import sample_with_gradient_guidance, sample_with_step_projection
from .hardflow import HardFlow

Sampler = Callable[[Sequence[SolverStep], Tensor, SteeringProblem], Tensor]
"""Maps solver steps, the initial state and a problem to (batch, horizon, action_dim) samples."""

# The window and the iteration count are far smaller than the defaults, to limit the latency of a plan.
POLICY_CONICFLOW = ConicFlow(
    window_length=2, iterations=8, learning_rate=0.15, multiplier_updates=2, penalty_weight=1.0
)

SAMPLERS: dict[str, Sampler] = {
    "hardflow": HardFlow(),
    "conicflow_t": replace(POLICY_CONICFLOW, uses_terminal_rollout=True),
    "conicflow_h": replace(POLICY_CONICFLOW, uses_terminal_rollout=False),
    "gradient": sample_with_gradient_guidance,
    "step_projection": sample_with_step_projection,
}


@runtime_checkable
class SamplerBackend(Backend, Protocol):
    """A backend that exposes the solver steps of its sampler."""

    def prepare_sampler(
        self, observation_history: ProcessedObservation, noise: np.ndarray, prefix: np.ndarray, prefix_length: int
    ) -> tuple[SamplingContext, list[SolverStep], Tensor, Tensor]:
        """Encode the arguments of `Backend.infer`, without running the sampler.

        Returns:
            The context, the solver steps, and the noise and the prefix as (1, horizon, action_dim) tensors.
        """
        ...


@dataclass(frozen=True)
class SamplerMethod:
    """A `Method` that runs `SAMPLERS[name]` on a `SamplerBackend`."""

    name: str

    @torch.no_grad()
    def __call__(self, backend: Backend, request: InferenceRequest, evaluator: ConstraintEvaluator) -> np.ndarray:
        """Return one steered chunk, or the unguided chunk if it is feasible and there is no reward."""
        if not evaluator.constraints.reward:
            unguided_chunks = sample_unguided(backend, request, evaluator)
            if (evaluator.compute_steering_residuals(unguided_chunks.astype(float)) <= 0).all():
                return unguided_chunks
        if not isinstance(backend, SamplerBackend):
            raise TypeError(f"method={self.name} needs a SamplerBackend, got {type(backend).__name__}.")
        context, solver_steps, noise, prefix = backend.prepare_sampler(*request.backend_arguments)
        problem = _make_steering_problem(context, request.prefix_length, evaluator)
        samples = SAMPLERS[self.name](solver_steps, context.make_initial_value(noise, prefix), problem)
        return context.decode_final_value(samples, prefix).cpu().numpy()

    def check_compatibility(self, constraints: Constraints) -> None:
        """Reject a function without a gradient now, and not when the tool first approaches its boundary."""
        functions = {"reward": constraints.reward} if constraints.reward else {}
        if METHODS[self.name].differentiates_functions:
            functions |= {f"functions[{index}]": function for index, function in enumerate(constraints.functions)}
        with torch.enable_grad():
            for name, function in functions.items():
                probe_points = torch.full((2, 3), 0.3, requires_grad=True)
                require(
                    evaluate_point_function(function, name, probe_points).requires_grad,
                    f"{name} has no gradient in torch, which method={self.name} needs. Use differentiable operations.",
                )


def get_metres_per_sampler_unit(context: SamplingContext, evaluator: ConstraintEvaluator) -> float:
    """Return the displacement in metres that corresponds to one of the sampler's normalized units."""
    motion_model = evaluator.motion_model
    return motion_model.metres_per_unit * float(context.scaler.scale[motion_model.translation_columns].max())


def _make_steering_problem(
    context: SamplingContext, prefix_length: int, evaluator: ConstraintEvaluator
) -> SteeringProblem:
    """Express the constraints and the reward in the sampler's normalized units."""
    constraints = evaluator.constraints
    metres_per_sampler_unit = get_metres_per_sampler_unit(context, evaluator)

    def compute_residuals(x: Tensor) -> Tensor:
        chunks = context.scaler.clamp_straight_through(context.decode(x))
        return evaluator.compute_steering_residuals(chunks) / metres_per_sampler_unit

    def project(x: Tensor) -> Tensor:
        projected_chunks = project_chunks(context.decode(x).cpu().numpy(), prefix_length, evaluator)
        return context.encode(as_array_like(x, projected_chunks))

    def compute_reward(x: Tensor) -> Tensor:
        assert constraints.reward
        final_targets = evaluator.motion_model.compute_targets(context.decode(x))[..., -1, :]
        return evaluate_point_function(constraints.reward, "reward", final_targets)

    return SteeringProblem(
        compute_residuals=compute_residuals,
        project=project,
        compute_reward=compute_reward if constraints.reward else None,
        strength=constraints.strength,
        generation_mask=context.head.generation_mask,
    )
