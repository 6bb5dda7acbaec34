"""Inference by calling the torch module directly."""

import numpy as np
import torch
from torch import Tensor

from ...core.backend import ProcessedObservation, make_model_inputs
from ..flow.solvers import SolverStep, solve_ode
from ..model import PolicyModel, SamplingContext
from ..steering.reference_bank import ReferenceBank


class EagerBackend:
    """A `Backend` that runs the model in eager mode, optionally guided by reference demonstrations."""

    def __init__(self, model: PolicyModel, device: torch.device, references: ReferenceBank | None = None) -> None:
        self.model = model.to(device)
        self.device = device
        self.references = references

    @torch.inference_mode()
    def infer(
        self, observation_history: ProcessedObservation, noise: np.ndarray, prefix: np.ndarray, prefix_length: int
    ) -> np.ndarray:
        """Sample one (horizon, action_dim) chunk. See `Backend.infer`."""
        if self.references is None:
            chunks = self.model(**self._make_input_tensors(observation_history, noise, prefix, prefix_length))
        else:
            context, solver_steps, noise_tensor, prefix_tensor = self.prepare_sampler(
                observation_history, noise, prefix, prefix_length
            )
            x = solve_ode(solver_steps, context.make_initial_value(noise_tensor, prefix_tensor))
            chunks = context.decode_final_value(x, prefix_tensor)
        return chunks[0].cpu().numpy()

    def prepare_sampler(
        self, observation_history: ProcessedObservation, noise: np.ndarray, prefix: np.ndarray, prefix_length: int
    ) -> tuple[SamplingContext, list[SolverStep], Tensor, Tensor]:
        """Prepare a flow policy's sampler for the arguments of `infer`, so that a steering method can run it.

        Returns:
            The context, the solver steps, and the noise and the prefix as (1, horizon, action_dim) tensors.
        """
        inputs = self._make_input_tensors(observation_history, noise, prefix, prefix_length)
        context = self.model.make_context(inputs["clouds"], inputs["state"], inputs["prefix_length"])
        solver_steps = (self.references or self.model).make_solver_steps(context)
        return context, solver_steps, inputs["noise"], inputs["prefix"]

    def _make_input_tensors(
        self, observation_history: ProcessedObservation, noise: np.ndarray, prefix: np.ndarray, prefix_length: int
    ) -> dict[str, Tensor]:
        arrays = make_model_inputs(observation_history, noise, prefix, prefix_length)
        return {name: torch.from_numpy(array).to(self.device) for name, array in arrays.items()}
