"""Euclidean projection onto a feasible set, by sequential quadratic programming (SQP)."""

from collections.abc import Callable

import numba
import numpy as np

ResidualFunction = Callable[[np.ndarray], np.ndarray]
"""Maps (..., n) points to (..., m) residuals, which are non-positive for feasible points."""

FINITE_DIFFERENCE_STEP = 1e-6
FEASIBILITY_TOLERANCE = 1e-5
MAX_SQP_ITERATIONS = 6
# Only the first iterations minimize the distance to the original point. The others restore feasibility, because
# near a corner the minimization may never converge.
DISTANCE_ITERATIONS = 2
QP_REGULARIZATION = 1e-8  # Keeps the dual variables finite when the linearized constraints conflict.
MAX_QP_SWEEPS = 200
QP_CONVERGENCE_THRESHOLD = 1e-16  # On the summed squared updates of one sweep.


def project_points(
    compute_residuals: ResidualFunction, points: np.ndarray, bounds: tuple[float, float] = (-np.inf, np.inf)
) -> np.ndarray:
    """Find a locally nearest feasible point for each of `points`.

    Args:
        compute_residuals: Defines the feasible set.
        points: (batch, n) points to project.
        bounds: Lower and upper bounds on the coordinates, as scalars or (n,) arrays.

    Returns:
        (batch, n) points within `bounds`. A result is infeasible if no feasible point is near, so check it.
    """
    points = points.astype(float)
    x = points.clip(*bounds)
    low, high = (np.broadcast_to(bound, x.shape[1:]).astype(float) for bound in bounds)
    for iteration in range(MAX_SQP_ITERATIONS):
        residuals, jacobians = linearize_residuals(compute_residuals, x)
        is_refining_distance = 0 < iteration < DISTANCE_ITERATIONS
        if not is_refining_distance and not (residuals > FEASIBILITY_TOLERANCE).any():
            break
        anchors = points if iteration < DISTANCE_ITERATIONS else x
        offsets = residuals - (jacobians @ x[..., None])[..., 0]
        x = solve_qp(anchors, offsets, jacobians, low, high, QP_REGULARIZATION)
    return x


def linearize_residuals(compute_residuals: ResidualFunction, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (batch, m) residuals at (batch, n) points `x`, and their (batch, m, n) Jacobians.

    Forward differences take one batched call, which is faster than autograd at these sizes.
    """
    dimension = x.shape[-1]
    perturbations = FINITE_DIFFERENCE_STEP * np.eye(dimension + 1, dimension, -1)  # The first row is zero.
    residuals = compute_residuals(x[:, None] + perturbations)
    jacobians = (residuals[:, 1:] - residuals[:, :1]).mT / FINITE_DIFFERENCE_STEP
    return residuals[:, 0], np.ascontiguousarray(jacobians)


@numba.njit(cache=True)
def solve_qp(
    anchors: np.ndarray,
    offsets: np.ndarray,
    jacobians: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    regularization: float,
) -> np.ndarray:
    """Minimize ‖x - anchor‖² + ‖max(offset + jacobian·x, 0)‖² / regularization by Hildreth's dual coordinate ascent.

    Args:
        anchors: (batch, n) unconstrained minima.
        offsets: (batch, m) constant terms of the linear constraints.
        jacobians: (batch, m, n) their coefficients.
        low: (n,) lower bounds on x.
        high: (n,) upper bounds on x.
        regularization: The constraints become hard as this approaches zero.

    Returns:
        (batch, n) solutions.
    """
    solutions = anchors.copy()
    for x, offset, jacobian in zip(solutions, offsets, jacobians):  # noqa: B905 (numba does not support strict)
        duals = np.zeros(len(jacobian))
        bound_duals = np.zeros(len(x))
        squared_row_norms = (jacobian * jacobian).sum(axis=1)
        for _ in range(MAX_QP_SWEEPS):
            squared_update = 0.0
            for row in range(len(jacobian)):
                residual = offset[row] - regularization * duals[row]
                for column in range(len(x)):
                    residual += jacobian[row, column] * x[column]
                dual_change = max(-duals[row], residual / (squared_row_norms[row] + regularization))
                if dual_change:
                    duals[row] += dual_change
                    squared_update += dual_change * dual_change * squared_row_norms[row]
                    for column in range(len(x)):
                        x[column] -= dual_change * jacobian[row, column]
            for column in range(len(x)):
                unclipped = x[column] + bound_duals[column]
                clipped = min(max(unclipped, low[column]), high[column])
                squared_update += (clipped - x[column]) ** 2
                x[column] = clipped
                bound_duals[column] = unclipped - clipped
            if squared_update < QP_CONVERGENCE_THRESHOLD:
                break
    return solutions
