"""The interface between the training loop and what it optimizes, and the standard imitation objective."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from ...core.constraints import Constraints
from ...core.policy_spec import PolicySpec
from ...datasets.training_data import Demonstrations
from ..config import AugmentConfig, PolicyConfig
from ..model import PolicyModel
from ..shard import SINGLE_PROCESS, Shard
from .batch_sampler import Batch
from .distributed import wrap_data_parallel

LossTerms = dict[str, Tensor]
"""Unweighted scalar losses, by name."""


@dataclass(frozen=True)
class TrainingSetup:
    """The settings and data from which an objective is constructed."""

    policy_spec: PolicySpec
    demonstrations: Demonstrations
    config: PolicyConfig
    device: torch.device
    shard: Shard


class TrainingObjective(ABC):
    """A model and the losses that train it.

    Attributes:
        supports_bfloat16: Whether the losses may be computed under autocast.
        supports_cuda_graphs: Whether the losses stay on the device, so that a CUDA graph can capture them.
        model: The model, on the training device. The parameters that require gradients are trained.
        loss_weights: The weight of each loss term.
        augment_config: The augmentation of the batches.
        constraints: The constraints that the model learns, if any.
    """

    supports_bfloat16: ClassVar[bool] = False
    supports_cuda_graphs: ClassVar[bool] = False

    def __init__(
        self,
        model: PolicyModel,
        loss_weights: Mapping[str, float],
        augment_config: AugmentConfig,
        constraints: Constraints | None = None,
    ) -> None:
        self.model = model
        self.loss_weights = loss_weights
        self.augment_config = augment_config
        self.constraints = constraints

    @abstractmethod
    def compute_losses(self, batch: Batch, step: int) -> LossTerms:
        """Return the loss terms of this process's part of a batch, at a training step."""


ObjectiveFactory = Callable[[TrainingSetup], TrainingObjective]


class ImitationObjective(TrainingObjective):
    """Trains every weight on the demonstrated actions, with the model's flow or diffusion losses."""

    supports_bfloat16 = True
    supports_cuda_graphs = True

    def __init__(self, setup: TrainingSetup, model: PolicyModel) -> None:
        super().__init__(model.to(setup.device), model.objective.loss_weights, setup.config.augment)
        self._loss_module: nn.Module = _ImitationLoss(model, setup.shard)
        if setup.shard != SINGLE_PROCESS:
            self._loss_module = wrap_data_parallel(self._loss_module, setup.device)

    @classmethod
    def from_scratch(cls, setup: TrainingSetup) -> ImitationObjective:
        """Return the objective for a new model, whose normalization is fitted on the demonstrations."""
        model = PolicyModel(setup.policy_spec, setup.config)
        model.fit_scalers(setup.demonstrations)
        return cls(setup, model)

    def compute_losses(self, batch: Batch, step: int) -> LossTerms:
        return self._loss_module(batch, step)


class _ImitationLoss(nn.Module):
    """The losses as a module, since `DistributedDataParallel` synchronizes gradients only through `forward`."""

    def __init__(self, model: PolicyModel, shard: Shard) -> None:
        super().__init__()
        self.model = model
        self._shard = shard

    def forward(self, batch: Batch, step: int) -> LossTerms:
        context = self.model.make_context(batch.clouds, batch.state, batch.prefix_length, batch.mirror_flags)
        return self.model.compute_losses(context, batch.chunks, step, self._shard)
