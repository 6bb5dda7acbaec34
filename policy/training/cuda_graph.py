"""A training step's forward and backward passes as CUDA graphs, since launching its kernels dominates its time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..devices import capture_cuda_graph
from .batch_sampler import Batch
from .objective import LossTerms


@dataclass(frozen=True)
class _CapturedStep:
    """A graph, and the output tensors that each replay overwrites."""

    graph: torch.cuda.CUDAGraph
    terms: LossTerms
    gradients: Sequence[Tensor | None]


class CapturedBackward:
    """Holds one CUDA graph for each set of loss terms that training computes.

    Args:
        parameters: The tensors to differentiate with respect to.
        compute_loss: Maps a batch and a step to the total loss and its terms.
        example_batch: A batch with the shapes of all later batches.
        representative_steps: One training step for each set of loss terms.
    """

    def __init__(
        self,
        parameters: list[Tensor],
        compute_loss: Callable[[Batch, int], tuple[Tensor, LossTerms]],
        example_batch: Batch,
        representative_steps: set[int],
    ) -> None:
        self._parameters = parameters
        self._static_batch = example_batch.map_tensors(Tensor.clone)

        def compute_gradients(step: int) -> tuple[LossTerms, Sequence[Tensor | None]]:
            total_loss, terms = compute_loss(self._static_batch, step)
            detached_terms = {name: term.detach() for name, term in terms.items()}
            return detached_terms, torch.autograd.grad(total_loss, parameters, allow_unused=True)

        device = example_batch.state.device
        self._captured_steps = {}
        for step in sorted(representative_steps):
            graph, (terms, gradients) = capture_cuda_graph(partial(compute_gradients, step), device)
            self._captured_steps[step] = _CapturedStep(graph, terms, gradients)

    def replay(self, batch: Batch, representative_step: int) -> LossTerms:
        """Compute the gradients for `batch`, store them in the parameters' `grad`, and return the loss terms."""
        for static_tensor, tensor in zip(self._static_batch, batch, strict=True):
            if static_tensor is not None and tensor is not None:
                static_tensor.copy_(tensor)
        captured_step = self._captured_steps[representative_step]
        captured_step.graph.replay()
        for parameter, gradient in zip(self._parameters, captured_step.gradients, strict=True):
            parameter.grad = gradient
        return {name: term.clone() for name, term in captured_step.terms.items()}
