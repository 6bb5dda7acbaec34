"""Enforcement of constraints: a steering method proposes chunks, and only actions that pass the check are returned."""

import copy
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..actions import ActionLayout
from ..backend import Backend, InferenceRequest, ProcessedObservation
from ..errors import require
from ..policy_spec import PolicySpec
from .definition import BACKEND_INDEPENDENT_METHOD_NAMES, Constraints
from .detour import sample_with_detour
from .evaluator import ConstraintEvaluator, require_steerable
from .methods import (
    Method,
    ValidatesConstraints,
    project_chunks,
    sample_in_feasible_coordinates,
    sample_unguided,
    sample_with_projection,
    sample_with_rejection,
)
from .motion_model import ToolMotionModel, make_braking_chunk
from .scale import check_zone_scale

BACKEND_INDEPENDENT_METHODS: dict[str, Method] = {
    "detour": sample_with_detour,
    "projection": sample_with_projection,
    "rejection": sample_with_rejection,
    "coordinates": sample_in_feasible_coordinates,
    "stop": sample_unguided,
}


@dataclass
class ConstraintStatistics:
    """The effect of the constraints on one episode's plans.

    Attributes:
        plans: The number of plans made under constraints.
        cut: For each constraint name, the number of plans that it truncated.
        latest: The name of the constraint that truncated the latest plan, or None.
        largest_residual: The largest residual of a plan before its truncation, in metres and without the margin.
    """

    plans: int = 0
    cut: dict[str, int] = field(default_factory=dict)
    latest: str | None = None
    largest_residual: float = 0.0

    def record_plan(self) -> None:
        self.plans += 1
        self.latest = None

    def record_truncation(self, constraint_name: str) -> None:
        self.latest = constraint_name
        self.cut[constraint_name] = self.cut.get(constraint_name, 0) + 1

    def __str__(self) -> str:
        return ", ".join(
            f"{truncation_count} of {self.plans} plans cut short by {constraint_name}"
            for constraint_name, truncation_count in self.cut.items()
        )


class ConstraintEnforcer:
    """Holds a policy's constraints and the episode state that they need, and applies them to each plan.

    Executed actions are recorded even without constraints, because constraints can be set during an episode.
    All actions are canonical.

    Attributes:
        constraints: The current constraints, or None.
        statistics: The statistics of the current episode.
    """

    def __init__(self, policy_spec: PolicySpec, methods: Mapping[str, Method], history_length: int) -> None:
        """Create an enforcer without constraints.

        Args:
            policy_spec: The specs of the policy.
            methods: The steering methods that the policy's backend supports, by name.
            history_length: The number of executed actions to keep for the motion model.
        """
        self.constraints: Constraints | None = None
        self._policy_spec = policy_spec
        self._methods = methods
        self._history_length = history_length
        self.start_episode()

    def start_episode(self) -> None:
        """Discard the episode state, and keep the constraints."""
        self.statistics = ConstraintStatistics()
        self._executed_actions: deque[np.ndarray] = deque(maxlen=self._history_length)
        self._action_count_since_plan = 0
        self._previous_chunk: np.ndarray | None = None
        self._previous_motion_model: ToolMotionModel | None = None

    def clone(self) -> ConstraintEnforcer:
        """Return an enforcer with the same constraints and an episode of its own."""
        clone = copy.copy(self)
        clone.start_episode()
        return clone

    def check_compatibility(self, constraints: Constraints) -> None:
        """Raise `TcfmError` if `constraints` cannot be applied to this policy and backend."""
        require_steerable(self._policy_spec)
        check_zone_scale(constraints, self._policy_spec)
        require(
            constraints.method in self._methods,
            f"method={constraints.method} runs inside the sampler, which needs a flow policy in torch. Use "
            f"runtime=torch on the machine that has the checkpoint, or one of: "
            f"{', '.join(BACKEND_INDEPENDENT_METHOD_NAMES)}.",
        )
        method = self._methods[constraints.method]
        if isinstance(method, ValidatesConstraints):
            method.check_compatibility(constraints)

    def set_constraints(self, constraints: Constraints | None) -> None:
        """Replace the constraints with ones that have passed `check_compatibility`, or remove them with None."""
        self.constraints = constraints
        self._previous_motion_model = None

    def warm_up(self) -> None:
        """Compile the solver and build any k-d trees, so that the first plan is not delayed."""
        if self.constraints is None:
            return
        from .projection import project_points  # numba is slow to import.

        project_points(lambda x: x, np.ones((1, 1)))
        self.constraints.compute_residuals_with_oracles(np.zeros((1, 3)), np.zeros((1, 3)), 0)

    def record_executed_actions(self, actions: np.ndarray) -> None:
        """Append (n, action_dim) `actions` to the history."""
        self._executed_actions.extend(actions[-self._history_length :].copy())
        self._action_count_since_plan += len(actions)

    def assume_executed_actions(self, prefix: np.ndarray) -> None:
        """Replace the history with `infer_executed_actions(prefix)`."""
        self._executed_actions = deque(self.infer_executed_actions(prefix), maxlen=self._history_length)

    def infer_executed_actions(self, prefix: np.ndarray) -> np.ndarray:
        """Return a substitute for unknown executed actions: steady motion as `prefix` starts, or else rest."""
        if len(prefix) or self._previous_chunk is None:
            return np.repeat(prefix[:1], self._history_length, axis=0)
        # Any part of the previous chunk may have run. Its most closed gripper command cannot drop a grasped object.
        action_spec = self._policy_spec.canonical_action
        if action_spec.gripper_closes == "low":
            most_closed_action = self._previous_chunk.min(axis=0)
        else:
            most_closed_action = self._previous_chunk.max(axis=0)
        return ActionLayout.from_spec(action_spec).make_hold_action(most_closed_action[None])

    def make_request(
        self, observation_history: ProcessedObservation, noise: np.ndarray, prefix: np.ndarray, prefix_length: int
    ) -> InferenceRequest:
        """Combine the arguments of `Backend.infer` with the tool's motion since the previous plan."""
        executed = np.array(self._executed_actions, np.float32).reshape(-1, noise.shape[-1])
        request = InferenceRequest(observation_history, noise, prefix, prefix_length, executed)
        if self.constraints is None:
            return request
        if self._previous_motion_model is None:
            return request._replace(first=True)
        contact_direction = self._make_motion_model(self.constraints, request).estimate_contact_direction(
            self._previous_motion_model, self._action_count_since_plan
        )
        return request._replace(blocked=contact_direction)

    def record_completed_request(self, request: InferenceRequest) -> None:
        """Make `request` the reference from which the next `make_request` estimates contact."""
        self._action_count_since_plan = 0
        if self.constraints is not None:
            self._previous_motion_model = self._make_motion_model(self.constraints, request)

    def infer_chunk(self, backend: Backend, request: InferenceRequest) -> np.ndarray:
        """Return a finite (horizon, action_dim) chunk that satisfies the constraints, if there are any."""
        if self.constraints is None:
            chunk = backend.infer(*request.backend_arguments)
        else:
            chunk = self._infer_constrained_chunk(self.constraints, backend, request)
        require(np.isfinite(chunk).all(), "The policy produced NaN or infinite actions. Its weights may be damaged.")
        self._previous_chunk = chunk.copy()
        return chunk

    def _make_motion_model(self, constraints: Constraints, request: InferenceRequest) -> ToolMotionModel:
        return ToolMotionModel.from_policy_spec(
            self._policy_spec,
            constraints,
            state=request.observation_history.state[-1],
            executed=request.executed,
            contact_direction=request.blocked,
        )

    def _infer_constrained_chunk(
        self, constraints: Constraints, backend: Backend, request: InferenceRequest
    ) -> np.ndarray:
        """Select the first candidate with the most feasible actions, and truncate it after them."""
        motion_model = self._make_motion_model(constraints, request)
        evaluator = ConstraintEvaluator(constraints, motion_model)
        if request.first:
            check_zone_scale(constraints, self._policy_spec, motion_model.position)
            constraints.check_position(motion_model.position, "The tool")

        candidates = self._methods[constraints.method](backend, request, evaluator).astype(np.float32)
        require(np.isfinite(candidates).all(), "The policy or its steering produced NaN or infinite actions.")
        candidates = candidates.clip(*motion_model.action_bounds)
        feasible_counts = evaluator.count_feasible_actions(candidates)
        chunk = candidates[feasible_counts.argmax()]
        feasible_count = int(feasible_counts.max())

        self.statistics.record_plan()
        if feasible_count == len(chunk):
            return chunk
        self._record_truncation(evaluator, chunk, feasible_count)
        return _truncate_and_brake(evaluator, chunk, feasible_count, request.prefix_length)

    def _record_truncation(self, evaluator: ConstraintEvaluator, chunk: np.ndarray, action_index: int) -> None:
        violated_index = evaluator.compute_violation_mask(chunk)[action_index].argmax()
        self.statistics.record_truncation(evaluator.constraint_names[violated_index])
        residuals = evaluator.compute_residuals(chunk.astype(float), margin_fraction=0)
        self.statistics.largest_residual = float(residuals.max(initial=self.statistics.largest_residual))


def _truncate_and_brake(
    evaluator: ConstraintEvaluator, chunk: np.ndarray, braking_index: int, prefix_length: int
) -> np.ndarray:
    """Brake from `braking_index`, and retreat if the tool would otherwise rest inside the margin."""
    braking_chunk = make_braking_chunk(evaluator.motion_model, chunk, braking_index, prefix_length)
    # An arm can settle further than the lag model predicts, so holding still is not enough to keep the clearance.
    if evaluator.has_lost_margin():
        retreating_chunk = project_chunks(braking_chunk[None], braking_index, evaluator)[0]
        if evaluator.is_feasible(retreating_chunk):
            return retreating_chunk
    return braking_chunk
