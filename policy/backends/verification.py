"""Comparison of a traced, captured or exported backend with eager torch."""

import numpy as np
import torch

from ...core.backend import Backend, ProcessedObservation
from ..model import PolicyModel
from .eager import EagerBackend

MAX_BACKEND_ERROR = 1e-3


def measure_backend_error(model: PolicyModel, backend: Backend, device: torch.device) -> float:
    """Return the largest difference between the actions of `backend` and of eager `model`, in normalized units."""
    # The inputs differ from the example inputs, to detect an example value that became a constant of the graph.
    inputs = {name: -tensor[0].numpy() for name, tensor in model.make_example_inputs().items()}
    observation_history = ProcessedObservation(inputs["clouds"], inputs["state"])
    actual = backend.infer(observation_history, inputs["noise"], inputs["prefix"], 0)
    expected = EagerBackend(model, device).infer(observation_history, inputs["noise"], inputs["prefix"], 0)
    return float(np.abs((actual - expected) / model.action_scaler.scale.cpu().numpy()).max())
