"""Gymnasium spaces for observation and action specs."""

import numpy as np
from gymnasium import spaces

from ..core.errors import TcfmError
from ..core.specs import ActionSpec, ArraySpec, ObservationSpec

MAX_FLOAT_MAGNITUDE = 1e6
INTEGER_RANGES = {"bool": (0, 1), "uint8": (0, 255)}


def make_observation_space(spec: ObservationSpec) -> spaces.Dict:
    """Return a space with one box per observation array."""
    return spaces.Dict({key: _make_array_space(array_spec) for key, array_spec in spec.get_array_specs().items()})


def make_action_space(spec: ActionSpec) -> spaces.Box:
    """Return the box of `spec.bounds`."""
    low, high = np.array(spec.bounds, np.float32).T
    return spaces.Box(low, high)


def check_action(action: np.ndarray, spec: ActionSpec) -> None:
    """Raise `TcfmError` unless `action` is one finite value per column of `spec`. Bounds are not checked."""
    if np.shape(action) != (spec.dimension,) or not np.isfinite(action).all():
        raise TcfmError(f"An action must be {spec.dimension} finite numbers, got {action}.")


def _make_array_space(spec: ArraySpec) -> spaces.Box:
    low, high = INTEGER_RANGES.get(spec.dtype, (-MAX_FLOAT_MAGNITUDE, MAX_FLOAT_MAGNITUDE))
    return spaces.Box(low, high, spec.shape, np.dtype(spec.dtype).type)
