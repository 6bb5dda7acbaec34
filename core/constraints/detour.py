"""Obstacle avoidance by deflecting a chunk. Projection alone tends to stall at an obstacle, or to pass under it."""

import numpy as np

from ..backend import Backend, InferenceRequest
from ..utils.array_api import compute_safe_norm
from .evaluator import ConstraintEvaluator
from .methods import project_chunks, sample_unguided
from .motion_model import ToolMotionModel

# The candidate directions, in radians: each angle from the chunk's heading, at each azimuth around that heading.
DEFLECTION_ANGLES = np.radians(np.arange(10, 100, 10))
DEFLECTION_AZIMUTHS = np.linspace(0, 2 * np.pi, 8, endpoint=False)
# Candidates are checked in this many batches, and the search stops early, because an oracle may be slow.
CANDIDATE_BATCH_COUNT = 4

# The cost of a deflection is its norm plus these unitless weights times the named components. The weights were tuned
# on development seeds of the constraints benchmark. Upward is preferred because there is free space above a table,
# and because training teaches the policy to descend again.
UPWARD_COST_WEIGHT = -0.5
DOWNWARD_COST_WEIGHT = 2.0
DIRECTION_CHANGE_COST_WEIGHT = 0.3  # Relative to the current motion, so that consecutive plans choose the same side.

# The vertical, tilted so that its cross product with a vertical heading is not zero.
UP_DIRECTION = np.array([1e-9, 0, 1])


def sample_with_detour(backend: Backend, request: InferenceRequest, evaluator: ConstraintEvaluator) -> np.ndarray:
    """Deflect the sample around any obstacles, and then project it for the other constraints (`method=detour`)."""
    chunks = sample_unguided(backend, request, evaluator)
    if evaluator.is_obstructed(chunks)[0]:
        deflected_chunks = _make_deflected_chunks(chunks[0], request.prefix_length, evaluator.motion_model)
        for batch in np.split(deflected_chunks, CANDIDATE_BATCH_COUNT):
            clear_chunks = batch[~evaluator.is_obstructed(batch)]
            if len(clear_chunks):
                chunks = np.concatenate([clear_chunks[:1], chunks])
                break
    return project_chunks(chunks, request.prefix_length, evaluator)


def _make_deflected_chunks(chunk: np.ndarray, prefix_length: int, motion_model: ToolMotionModel) -> np.ndarray:
    """Return (n, horizon, action_dim) copies of `chunk` that head in each candidate direction, cheapest first."""
    displacements = motion_model.get_displacements(chunk[prefix_length:]).astype(float)
    heading = _normalize(displacements.sum(axis=0))
    deflections = _make_deflections(heading)
    costs = _compute_deflection_costs(deflections, heading, _normalize(motion_model.last_displacement))

    forward_distances = displacements @ heading
    offsets = forward_distances[:, None] * deflections[costs.argsort(), None]
    chunks = np.repeat(chunk[None], len(deflections), axis=0)
    chunks[:, prefix_length:, motion_model.translation_columns] += offsets / motion_model.metres_per_unit
    return chunks.clip(*motion_model.action_bounds)


def _make_deflections(heading: np.ndarray) -> np.ndarray:
    """Return the (n, 3) differences between each candidate direction and the unit vector `heading`."""
    left = _normalize(np.cross(UP_DIRECTION, heading))
    up = np.cross(heading, left)
    lateral_directions = np.outer(np.cos(DEFLECTION_AZIMUTHS), left) + np.outer(np.sin(DEFLECTION_AZIMUTHS), up)
    angles = DEFLECTION_ANGLES[:, None, None]
    return (np.sin(angles) * lateral_directions + (np.cos(angles) - 1) * heading).reshape(-1, 3)


def _compute_deflection_costs(
    deflections: np.ndarray, heading: np.ndarray, current_direction: np.ndarray
) -> np.ndarray:
    upward = deflections[:, 2].clip(min=0)
    downward = -deflections[:, 2].clip(max=0)
    direction_change = compute_safe_norm(heading + deflections - current_direction)
    return (
        compute_safe_norm(deflections)
        + UPWARD_COST_WEIGHT * upward
        + DOWNWARD_COST_WEIGHT * downward
        + DIRECTION_CHANGE_COST_WEIGHT * direction_change
    )


def _normalize(vector: np.ndarray) -> np.ndarray:
    return vector / compute_safe_norm(vector)
