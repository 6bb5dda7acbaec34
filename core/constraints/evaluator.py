"""Residuals and feasibility of action chunks."""

import numpy as np

from ..actions import ActionLayout
from ..errors import require
from ..policy_spec import PolicySpec
from ..utils.array_api import Array, as_array_like, compute_safe_norm, get_array_namespace
from .definition import Constraints
from .motion_model import ToolMotionModel, make_braking_chunk

# Steering aims for more clearance than the check requires, so that an approximate solution still passes.
STEERING_MARGIN_FRACTION = 1.0
CHECK_MARGIN_FRACTION = 0.5
STEERING_RATE_HEADROOM = 0.04  # Steering aims this fraction below the speed and acceleration limits.

RESIDUAL_TOLERANCE = 1e-6  # Metres.
# When the tool starts inside the margin, steering tolerates a residual that shrinks by this factor per action.
MARGIN_RECOVERY_DECAY = 0.9


def require_steerable(policy_spec: PolicySpec) -> None:
    """Raise if the policy's specs lack something that is needed to predict the tool's path from its actions."""
    action_spec = policy_spec.canonical_action
    layout = ActionLayout.from_spec(action_spec)
    requirements = {
        "the tool's position in the state": policy_spec.observation.tool_position,
        "delta actions in the base frame": action_spec.kind == "delta" and action_spec.frame == "base",
        "the actions' translation columns and unit": action_spec.translation and action_spec.metres_per_unit,
        "the control rate": action_spec.rate_hz,
        "every action column named as translation, rotation or gripper": not layout.undeclared_columns,
    }
    missing = ", ".join(requirement for requirement, is_met in requirements.items() if not is_met)
    require(
        not missing,
        f"Constraints need {missing}, which the policy's data did not have. Declare them with `tcfm import`.",
    )


class ConstraintEvaluator:
    """Evaluates constraints on the path that a `ToolMotionModel` predicts for a chunk.

    Chunks are (..., horizon, action_dim) actions in the units of the canonical `ActionSpec`. Methods that are
    annotated with `Array` accept torch tensors too, and are differentiable.

    Attributes:
        constraint_names: The name for each residual column: the rate limits first, and then `Constraints.names`.
    """

    def __init__(self, constraints: Constraints, motion_model: ToolMotionModel) -> None:
        self.constraints = constraints
        self.motion_model = motion_model
        rate_limit_names = [name for name in ("speed", "acceleration") if getattr(constraints, name)]
        self.constraint_names = rate_limit_names + constraints.names
        self._rate_limit_count = len(rate_limit_names)
        self._tolerated_residuals_cache: dict[tuple[int, float], np.ndarray] = {}

    @classmethod
    def from_policy_spec(
        cls, policy_spec: PolicySpec, constraints: Constraints, state: np.ndarray, executed: np.ndarray
    ) -> ConstraintEvaluator:
        """Create an evaluator from the latest (..., state_dim) `state` and (..., n, action_dim) `executed` actions."""
        return cls(constraints, ToolMotionModel.from_policy_spec(policy_spec, constraints, state, executed))

    def compute_rate_limit_residuals(self, chunks: Array, headroom: float) -> Array:
        """Compute by how many metres each action's displacement exceeds the speed and acceleration limits.

        Args:
            chunks: (..., horizon, action_dim) actions.
            headroom: The fraction by which to tighten the limits.

        Returns:
            (..., horizon, n) residuals, with one column for each limit that is set.
        """
        xp = get_array_namespace(chunks)
        motion_model = self.motion_model
        displacements = motion_model.get_displacements(chunks)
        columns = [displacements[..., :0]]  # Gives the result its shape when no limit is set.
        if self.constraints.speed:
            max_length = (1 - headroom) * self.constraints.speed * motion_model.control_period
            columns.append(compute_safe_norm(displacements)[..., None] - max_length)
        if self.constraints.acceleration:
            last_displacement = as_array_like(chunks, motion_model.last_displacement)[..., None, :]
            first_change = displacements[..., :1, :] - last_displacement
            later_changes = displacements[..., 1:, :] - displacements[..., :-1, :]
            changes = xp.concatenate([first_change, later_changes], axis=-2)
            max_change = (1 - headroom) * motion_model.max_displacement_change
            columns.append(compute_safe_norm(changes)[..., None] - max_change)
        return xp.concatenate(columns, axis=-1)

    def compute_residuals(self, chunks: Array, margin_fraction: float) -> Array:
        """Compute the residual of each constraint for each action, leaving out the oracles.

        Args:
            chunks: (..., horizon, action_dim) actions.
            margin_fraction: The fraction of the margin to require. `STEERING_MARGIN_FRACTION` also tightens the
                rate limits by `STEERING_RATE_HEADROOM`.

        Returns:
            (..., horizon, len(constraint_names) - len(oracles)) residuals in metres.
        """
        xp = get_array_namespace(chunks)
        headroom = STEERING_RATE_HEADROOM if margin_fraction == STEERING_MARGIN_FRACTION else 0.0
        start, end = self.motion_model.predict_segments(chunks)
        position_residuals = xp.amax(self.constraints.compute_residuals(start, end, margin_fraction), 0)
        return xp.concatenate([self.compute_rate_limit_residuals(chunks, headroom), position_residuals], axis=-1)

    def compute_residuals_with_oracles(self, chunks: np.ndarray, margin_fraction: float) -> np.ndarray:
        """Extend `compute_residuals` by one column per oracle, to (..., horizon, len(constraint_names))."""
        residuals = self.compute_residuals(chunks, margin_fraction)
        if not self.constraints.oracles:
            return residuals
        start, end = self.motion_model.predict_segments(chunks)
        oracle_residuals = self.constraints.query_oracles(start, end, margin_fraction).max(axis=0)
        return np.concatenate([residuals, oracle_residuals], axis=-1)

    def compute_steering_residuals(self, chunks: Array) -> Array:
        """Compute the values that steering must make non-positive.

        Returns:
            (..., horizon · n) the flattened result of `compute_residuals`, less the allowance that lets a tool
            inside the margin leave it gradually.
        """
        residuals = self.compute_residuals(chunks, STEERING_MARGIN_FRACTION)
        allowance = self._compute_steering_allowance(horizon=chunks.shape[-2])[:, : residuals.shape[-1]]
        return (residuals - as_array_like(chunks, allowance)).reshape(*chunks.shape[:-2], -1)

    def is_obstructed(self, chunks: np.ndarray) -> np.ndarray:
        """Return (...,) booleans that are true for each chunk that enters the margin of an obstacle."""
        allowance = self._compute_steering_allowance(horizon=chunks.shape[-2])
        if oracle_count := len(self.constraints.oracles):
            # An oracle's residual is discrete, so it cannot follow a decaying allowance.
            allowance[:, -oracle_count:] = allowance[0, -oracle_count:]
        residuals = self.compute_residuals_with_oracles(chunks.astype(float), STEERING_MARGIN_FRACTION)
        position_violations = (residuals > allowance + RESIDUAL_TOLERANCE)[..., self._rate_limit_count :]
        return position_violations[..., self.constraints.obstacle_mask].any(axis=(-2, -1))

    def compute_violation_mask(self, chunks: np.ndarray) -> np.ndarray:
        """Flag each action that violates a constraint by more than braking immediately would.

        Returns:
            (..., horizon, len(constraint_names)) booleans.
        """
        residuals = self.compute_residuals_with_oracles(chunks.astype(float), CHECK_MARGIN_FRACTION)
        tolerated_residuals = self._compute_tolerated_residuals(chunks.shape[-2], CHECK_MARGIN_FRACTION)
        # The negation makes a NaN residual count as a violation.
        return ~(residuals <= tolerated_residuals + RESIDUAL_TOLERANCE)

    def is_feasible(self, chunk: np.ndarray) -> bool:
        """Return whether every action of a (horizon, action_dim) chunk passes the check."""
        return not self.compute_violation_mask(chunk).any()

    def count_feasible_actions(self, chunks: np.ndarray) -> np.ndarray:
        """Count the (...,) leading actions of each chunk that pass the check."""
        is_action_feasible = ~self.compute_violation_mask(chunks).any(axis=-1)
        return np.logical_and.accumulate(is_action_feasible, axis=-1).sum(axis=-1)

    def has_lost_margin(self) -> bool:
        """Return whether the tool would come to rest with less clearance than the check requires."""
        (tolerated_residuals,) = self._compute_tolerated_residuals(1, CHECK_MARGIN_FRACTION)
        return bool((tolerated_residuals[self._rate_limit_count :] > RESIDUAL_TOLERANCE).any())

    def _compute_steering_allowance(self, horizon: int) -> np.ndarray:
        """Compute the (horizon, len(constraint_names)) residuals that steering tolerates."""
        factors = np.empty((horizon, len(self.constraint_names)))
        factors[:] = MARGIN_RECOVERY_DECAY ** np.arange(horizon)[:, None]
        for column, name in enumerate(self.constraint_names[: self._rate_limit_count]):
            # A tool that is too fast needs time to brake, but the acceleration limit can always be met.
            factors[:, column] = 1.0 if name == "speed" else 0.0
        return factors * self._compute_tolerated_residuals(horizon, STEERING_MARGIN_FRACTION)

    def _compute_tolerated_residuals(self, horizon: int, margin_fraction: float) -> np.ndarray:
        """Compute the (horizon, len(constraint_names)) residuals that remain even if the tool brakes immediately."""
        key = (horizon, margin_fraction)
        if key not in self._tolerated_residuals_cache:
            zero_chunk = np.zeros((horizon, self.motion_model.action_spec.dimension))
            braking_chunk = make_braking_chunk(self.motion_model, zero_chunk, braking_index=0)
            residuals = self.compute_residuals_with_oracles(braking_chunk, margin_fraction)
            # Rate limits are compared per action, and positions with the deepest point of the braking path.
            residuals[:, self._rate_limit_count :] = residuals[:, self._rate_limit_count :].max(axis=0)
            self._tolerated_residuals_cache[key] = self.constraints.get_tolerated_residuals(residuals)
        return self._tolerated_residuals_cache[key]
