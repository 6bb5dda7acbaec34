"""GPU inference from a CUDA graph of the sampler."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...core.backend import ProcessedObservation, make_model_inputs
from ..devices import capture_cuda_graph
from ..model import PolicyModel
from .eager import EagerBackend
from .traced import benefits_from_tracing
from .tracing import trace_function


class CudaGraphBackend(EagerBackend):
    """A `Backend` that captures the whole sampler once and replays it, so that a chunk costs one launch."""

    @torch.no_grad()
    def __init__(self, model: PolicyModel, device: torch.device) -> None:
        super().__init__(model, device)
        example_inputs = model.make_example_inputs()
        # All inputs share one float32 buffer, so that they reach the device in one copy.
        self._host_buffer = torch.cat([tensor.flatten().float() for tensor in example_inputs.values()]).pin_memory()
        self._device_buffer = self._host_buffer.to(device)
        host_views = _split_buffer(self._host_buffer, example_inputs)
        self._host_inputs = {name: view.numpy() for name, view in host_views.items()}
        device_inputs = list(_split_buffer(self._device_buffer, example_inputs).values())
        # The graph reads constants that the trace owns, so the trace must stay referenced.
        self._sampler = trace_function(model, device_inputs) if benefits_from_tracing(model) else model
        self._graph, self._output = capture_cuda_graph(partial(self._sampler, *device_inputs), device)

    def infer(
        self, observation_history: ProcessedObservation, noise: np.ndarray, prefix: np.ndarray, prefix_length: int
    ) -> np.ndarray:
        """Sample one (horizon, action_dim) chunk. See `Backend.infer`."""
        for name, array in make_model_inputs(observation_history, noise, prefix, prefix_length).items():
            self._host_inputs[name][:] = array
        with torch.cuda.device(self.device):
            self._device_buffer.copy_(self._host_buffer, non_blocking=True)
            self._graph.replay()
            return self._output[0].cpu().numpy()


def _split_buffer(buffer: Tensor, example_inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return consecutive views of a flat buffer, with the names and shapes of `example_inputs`."""
    views = buffer.split([tensor.numel() for tensor in example_inputs.values()])
    return {name: view.view(example_inputs[name].shape) for name, view in zip(example_inputs, views, strict=True)}
