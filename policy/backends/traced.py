"""CPU inference from a trace of the sampler."""

import numpy as np
import torch

from ...core.backend import ProcessedObservation
from ..model import PolicyModel
from .eager import EagerBackend
from .tracing import trace_function


def benefits_from_tracing(model: PolicyModel) -> bool:
    """Return whether the model's latency is dominated by the number of operations rather than by their size."""
    return model.config.head.kind == "mlp"


class TracedBackend(EagerBackend):
    """A CPU `Backend` that skips the operations whose results are the same for every chunk."""

    def __init__(self, model: PolicyModel, device: torch.device) -> None:
        super().__init__(model, device)
        self._traced_sampler = trace_function(model, list(model.make_example_inputs().values()))

    @torch.inference_mode()
    def infer(
        self, observation_history: ProcessedObservation, noise: np.ndarray, prefix: np.ndarray, prefix_length: int
    ) -> np.ndarray:
        """Sample one (horizon, action_dim) chunk. See `Backend.infer`."""
        inputs = self._make_input_tensors(observation_history, noise, prefix, prefix_length)
        return self._traced_sampler(*inputs.values())[0].numpy()
