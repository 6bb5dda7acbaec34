"""The SQP projection for tensors, and a differentiable layer that is built on it."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from ...core.constraints.projection import ResidualFunction, linearize_residuals, project_points
from ...core.utils.array_api import Array, as_array_like

SampleResidualFunction = Callable[[Array], Array]
"""Maps (..., 1, dimension) NumPy arrays or tensors to (..., m) residuals."""

ACTIVE_CONSTRAINT_TOLERANCE = 1e-4


def project_samples(compute_residuals: SampleResidualFunction, x: Tensor) -> Tensor:
    """Return the nearest feasible point to each of the (batch, 1, dimension) samples `x`, without a gradient."""
    points = x.detach().flatten(1).cpu().numpy()
    projected_points = project_points(_accept_flat_points(compute_residuals, x), points)
    return as_array_like(x, projected_points).view(x.shape)


def project_differentiably(compute_residuals: SampleResidualFunction, x: Tensor) -> Tensor:
    """Project `x`, with the gradient restricted to the active boundaries. The gradient is exact where they are flat."""
    projected = project_samples(compute_residuals, x)
    points = projected.flatten(1).double().cpu().numpy()
    residuals, jacobians = linearize_residuals(_accept_flat_points(compute_residuals, x), points)
    is_active = residuals > -ACTIVE_CONSTRAINT_TOLERANCE
    normals = np.where(is_active[..., None], jacobians, 0)
    perturbation = (x - x.detach()).flatten(1)[..., None]  # Its value is zero, and its Jacobian is the identity.
    normal_component = as_array_like(x, np.linalg.pinv(normals)) @ (as_array_like(x, normals) @ perturbation)
    return projected + (perturbation - normal_component).view(x.shape)


def _accept_flat_points(compute_residuals: SampleResidualFunction, samples: Tensor) -> ResidualFunction:
    """Adapt `compute_residuals` to points whose last axis is one flattened row of `samples`."""
    return lambda points: compute_residuals(points.reshape(*points.shape[:-1], *samples.shape[1:]))
