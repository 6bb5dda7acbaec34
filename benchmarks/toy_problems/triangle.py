"""Four ways to sample from the triangle y ≥ 0, y₁ + y₂ ≤ 1. The result of each is known in closed form."""

import itertools

import numpy as np

from ...core.constraints.methods import draw_until_accepted
from ...core.constraints.projection import linearize_residuals, project_points, solve_qp

MAX_PROPOSALS_PER_SAMPLE = 1000


def compute_residuals(y: np.ndarray) -> np.ndarray:
    """Compute the (..., 3) residuals of (..., 2) points."""
    return np.concatenate([-y, y.sum(axis=-1, keepdims=True) - 1], axis=-1)


def minimize_penalty(points: np.ndarray, weight: float) -> np.ndarray:
    """Minimize ‖y - point‖² + weight·‖max(residuals(y), 0)‖² for each of (n, 2) `points`.

    The remaining violation decreases with `weight`, but never reaches zero.
    """
    offsets, jacobians = linearize_residuals(compute_residuals, np.zeros_like(points))  # The residuals are affine.
    upper_bounds = np.full(2, np.inf)
    return solve_qp(points, np.ascontiguousarray(offsets), jacobians, -upper_bounds, upper_bounds, 1 / weight)


def decode_feasible_coordinates(coordinates: np.ndarray) -> np.ndarray:
    """Map (..., 2) points of the unit square, read as y₁ + y₂ and y₁ / (y₁ + y₂), to the triangle."""
    total, first_fraction = np.moveaxis(coordinates, -1, 0)
    return total[..., None] * np.stack([first_fraction, 1 - first_fraction], axis=-1)


def sample_by_rejection(sample_count: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Return (sample_count, 2) accepted uniform proposals on [-1, 1]², and the acceptance rate."""

    def is_feasible(y: np.ndarray) -> bool:
        return bool(compute_residuals(y).max() <= 0)

    proposals = (rng.uniform(-1, 1, 2) for _ in itertools.count())
    draws = [draw_until_accepted(is_feasible, proposals, MAX_PROPOSALS_PER_SAMPLE) for _ in range(sample_count)]
    return np.array([draw[-1] for draw in draws]), sample_count / sum(map(len, draws))


def sample_by_projection(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the (sample_count, 2) projections of uniform proposals on [-1, 1]²."""
    return project_points(compute_residuals, rng.uniform(-1, 1, (sample_count, 2)))
