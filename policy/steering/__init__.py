"""Steering of a flow inside its sampler. The methods depend only on a velocity function, and not on the model."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch


def torch_function(function: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[Any], Any]:
    """Wrap a constraint function that is written in torch, so that it also accepts NumPy arrays.

    The check of each chunk and the safety filter evaluate constraints in NumPy.
    """

    @wraps(function)
    def wrapper(points: Any) -> Any:
        if torch.is_tensor(points):
            return function(points)
        return function(torch.from_numpy(points)).detach().numpy()

    return wrapper
