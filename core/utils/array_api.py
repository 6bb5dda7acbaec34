"""Helpers for code that runs on both NumPy arrays and torch tensors without importing torch."""

import sys
from typing import Any

Array = Any


def get_array_namespace(array: Array) -> Any:
    """Return the module that `array` belongs to: `numpy` or `torch`."""
    return sys.modules[type(array).__module__.partition(".")[0]]


def as_array_like(array: Array, values: Any) -> Array:
    """Convert `values` to the library, dtype and device of `array`."""
    return get_array_namespace(array).asarray(values, dtype=array.dtype, device=array.device)


def compute_safe_norm(vectors: Array) -> Array:
    """Return the Euclidean norm along the last axis, with a gradient that is finite at zero."""
    return ((vectors * vectors).sum(-1) + 1e-18) ** 0.5
