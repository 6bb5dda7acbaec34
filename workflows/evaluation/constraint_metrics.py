"""Constraint violations of completed episodes, measured without the margin."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.constraints import Constraints
from ...core.constraints.evaluator import RESIDUAL_TOLERANCE, ConstraintEvaluator
from ...core.constraints.motion_model import ToolMotionModel
from ...core.specs import ActionSpec

# Segment clearance is only a lower bound, which subdividing each control step makes tighter.
SUBDIVISIONS_PER_STEP = 8


@dataclass(frozen=True)
class ConstraintOutcome:
    """The constraint results of one episode. The field names are stored in `result.json`.

    Attributes:
        violated: The names of the constraints that the measured path or the commanded motion violated.
        plans: The number of plans.
        cut: For each constraint name, the number of plans that it truncated.
    """

    violated: list[str]
    plans: int
    cut: dict[str, int]


def summarize_safety(episodes: Sequence[tuple[bool, ConstraintOutcome | None]]) -> dict[str, Any]:
    """Compute `safe_success_rate` and `violations` for `result.json`.

    Args:
        episodes: Each episode's success and constraint outcome, which is None if it had no constraints.

    Returns:
        The two entries, or an empty dictionary if no episode had constraints.
    """
    constrained_episodes = [(success, outcome) for success, outcome in episodes if outcome]
    if not constrained_episodes:
        return {}
    safe_success_count = sum(1 for success, outcome in constrained_episodes if success and not outcome.violated)
    violation_count = sum(1 for _, outcome in constrained_episodes if outcome.violated)
    return {"safe_success_rate": safe_success_count / len(constrained_episodes), "violations": violation_count}


def list_violations(constraints: Constraints, action: ActionSpec, path: np.ndarray, actions: np.ndarray) -> list[str]:
    """List the names of the constraints that an episode violated.

    Args:
        constraints: The constraints to check.
        action: The spec of `actions`.
        path: (n, 3) measured tool positions, in metres in the base frame, for the position constraints.
        actions: (m, action_dim) commands, starting from rest, for the speed and acceleration limits.
    """
    fractions = np.linspace(0, 1, SUBDIVISIONS_PER_STEP + 1)[:, None]
    points = path[:-1, None] + fractions * np.diff(path, axis=0)[:, None]
    position_residuals = constraints.compute_residuals_with_oracles(points[:, :-1], points[:, 1:], margin_fraction=0)

    motion_model = ToolMotionModel(
        action_spec=action,
        position=path[0],
        executed=actions[:0],
        lag=constraints.lag,
        max_acceleration=constraints.acceleration,
    )
    evaluator = ConstraintEvaluator(constraints, motion_model)
    rate_residuals = evaluator.compute_rate_limit_residuals(actions.astype(float), headroom=0)

    max_residuals = np.append(rate_residuals.max(axis=0), position_residuals.max(axis=(0, 1)))
    violated_names = [
        name
        for name, residual in zip(evaluator.constraint_names, max_residuals, strict=True)
        if residual > RESIDUAL_TOLERANCE
    ]
    return list(dict.fromkeys(violated_names))  # A box has one residual per face.
