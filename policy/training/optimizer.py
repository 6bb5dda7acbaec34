"""AdamW with its learning-rate schedule, and the exponential moving average (EMA) of the weights."""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from ..checkpoint import Checkpoint
from ..model import PolicyModel
from .soap import SoapPreconditioner

WARM_UP_FRACTION = 0.05
MAX_GRADIENT_NORM = 1.0
ADAM_BETA1 = 0.9
ADAM_BETA2 = 0.99
ADAM_EPSILON = 1e-8


def compute_learning_rate_factor(step: int, total_steps: int) -> float:
    """Return the factor on the peak learning rate: a linear warm-up times a cosine decay to zero."""
    warm_up_factor = min(1.0, (step + 1) / (WARM_UP_FRACTION * total_steps))
    return warm_up_factor * (1 + math.cos(math.pi * step / total_steps)) / 2


def compute_ema_decay(step: int, max_decay: float) -> float:
    """Return a decay that averages over about the last tenth of the steps so far, until it reaches `max_decay`."""
    return min(max_decay, step / (step + 10))


class _AdamState(NamedTuple):
    """Adam's state for one tensor. The field names are checkpoint keys."""

    exp_avg: Tensor
    exp_avg_sq: Tensor
    step: Tensor


class Optimizer:
    """Updates a model's trainable parameters and their EMA.

    Attributes:
        ema_model: A frozen copy of the model that holds the EMA.
        weights: The trainable parameters.
    """

    def __init__(self, model: PolicyModel) -> None:
        self.model = model
        self.config = model.config.training
        self.ema_model = copy.deepcopy(model).eval().requires_grad_(False)
        self.weights: list[Tensor] = []
        self._ema_weights: list[Tensor] = []
        for weight, ema_weight in zip(model.parameters(), self.ema_model.parameters(), strict=True):
            if weight.requires_grad:
                self.weights.append(weight)
                self._ema_weights.append(ema_weight)

        # Checkpoints store the state by index: first the weights that Adam updates directly, then the SOAP updates.
        direct_weights = [weight for weight in self.weights if not self._uses_soap(weight)]
        self._preconditioners = [SoapPreconditioner(weight) for weight in self.weights if self._uses_soap(weight)]
        self._adam_tensors = direct_weights + [preconditioner.update for preconditioner in self._preconditioners]
        self._adam_states = [
            _AdamState(exp_avg=torch.zeros_like(tensor), exp_avg_sq=torch.zeros_like(tensor), step=tensor.new_zeros(()))
            for tensor in self._adam_tensors
        ]
        self._soap_adam_states = self._adam_states[len(direct_weights) :]

    @torch.no_grad()
    def apply_gradients(self, step: int) -> None:
        """Update the weights and the EMA from the parameters' `grad`, and then clear it."""
        learning_rate = self.config.learning_rate * compute_learning_rate_factor(step, self.config.steps)
        torch.nn.utils.clip_grad_norm_(self.weights, MAX_GRADIENT_NORM, foreach=True)
        for preconditioner, state in zip(self._preconditioners, self._soap_adam_states, strict=True):
            preconditioner.rotate_gradient(step, state.exp_avg, state.exp_avg_sq)
        self._run_adamw(learning_rate)
        for preconditioner in self._preconditioners:
            preconditioner.apply_update(decay_fraction=learning_rate * self.config.weight_decay)
        torch._foreach_lerp_(self._ema_weights, self.weights, 1 - compute_ema_decay(step, self.config.ema))
        for weight in self.weights:
            weight.grad = None

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors that exact resuming needs in addition to the EMA. They are not copies."""
        tensors = dict(self.model.state_dict(prefix="live."))
        for index, state in enumerate(self._adam_states):
            tensors |= {f"adam.{index}.{name}": tensor for name, tensor in state._asdict().items()}
        for index, preconditioner in enumerate(self._preconditioners):
            tensors[f"soap.{index}.basis"] = preconditioner.basis
            tensors[f"soap.{index}.covariance"] = preconditioner.covariance
        return tensors

    def restore_state(self, checkpoint: Checkpoint) -> None:
        """Load the EMA and the tensors of `get_state` from a checkpoint."""
        self.ema_model.load_state_dict(checkpoint.load_model().state_dict())
        self.model.load_state_dict(checkpoint.read_tensors("live."))
        for index, state in enumerate(self._adam_states):
            for name, tensor in checkpoint.read_tensors(f"adam.{index}.").items():
                getattr(state, name).copy_(tensor)
        for index, preconditioner in enumerate(self._preconditioners):
            for name, tensor in checkpoint.read_tensors(f"soap.{index}.").items():
                getattr(preconditioner, name).copy_(tensor)

    def _uses_soap(self, weight: Tensor) -> bool:
        return weight.dim() == 2 and weight.numel() <= self.config.soap_size

    def _run_adamw(self, learning_rate: float) -> None:
        tensors = []
        gradients = []
        states = []
        for tensor, state in zip(self._adam_tensors, self._adam_states, strict=True):
            if tensor.grad is not None:
                tensors.append(tensor)
                gradients.append(tensor.grad)
                states.append(state)
        # torch's `AdamW` class imports the compiler, which takes a quarter of a run's start-up time.
        adamw(
            params=tensors,
            grads=gradients,
            exp_avgs=[state.exp_avg for state in states],
            exp_avg_sqs=[state.exp_avg_sq for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state.step for state in states],
            fused=True,
            amsgrad=False,
            beta1=ADAM_BETA1,
            beta2=ADAM_BETA2,
            lr=learning_rate,
            weight_decay=self.config.weight_decay,
            eps=ADAM_EPSILON,
            maximize=False,
        )
