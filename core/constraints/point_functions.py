"""Evaluation of the functions, oracles and rewards that users supply."""

from collections.abc import Callable

import numpy as np

from ..errors import TcfmError, require
from ..utils.array_api import Array, as_array_like, compute_safe_norm, get_array_namespace

PointFunction = Callable[[Array], Array]
"""Maps (N, 3) points, in metres in the base frame, to (N,) values."""

SAMPLE_SPACING = 0.004  # Metres between the points at which a function is evaluated along a segment.
MAX_SEGMENT_SUBDIVISIONS = 128


def sample_segments(start: Array, end: Array) -> Array:
    """Return (..., n, 3) evenly spaced points on the segments from `start` to `end`, both (..., 3)."""
    max_length = compute_safe_norm(end - start).max().item()
    subdivision_count = min(MAX_SEGMENT_SUBDIVISIONS, int(max_length / SAMPLE_SPACING) + 1)
    fractions = as_array_like(start, np.linspace(0, 1, subdivision_count + 1))
    return start[..., None, :] + fractions[:, None] * (end - start)[..., None, :]


def evaluate_point_function(function: PointFunction, name: str, points: Array, *, is_oracle: bool = False) -> Array:
    """Call a user's function, and reject any result that could make an infeasible point appear feasible.

    Args:
        function: The function to call.
        name: Its name in error messages, such as "functions[0]".
        points: (..., 3) NumPy array or torch tensor, in metres in the base frame.
        is_oracle: Whether the result must be boolean. Otherwise it must be numeric.

    Returns:
        (...,) one value per point.
    """
    xp = get_array_namespace(points)
    flat_points = points.reshape(-1, 3) + 0  # Adding 0 copies, in case `function` modifies its argument.
    try:
        values = function(flat_points)
        if xp is np:
            values = np.asarray(values)
        shape = tuple(values.shape)
        is_finite = bool(xp.isfinite(values).all())
    except Exception as error:
        raise TcfmError(f"{name} failed on {xp.__name__} points: {type(error).__name__}: {error}") from error
    require(
        shape == (len(flat_points),),
        f"{name} must return one value for each of {len(flat_points)} points, got shape {shape}.",
    )
    require(is_finite, f"{name} gave NaN or infinity. It must return finite values.")
    require(
        (values.dtype == xp.bool) == is_oracle,
        f"{name} returned dtype {values.dtype}. An oracle gives booleans, and a function gives distances in metres.",
    )
    return values.reshape(points.shape[:-1])
