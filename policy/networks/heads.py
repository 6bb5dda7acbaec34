"""The interface of a head, which is the same for every objective, and the time embedding."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn


class Head(nn.Module, ABC):
    """Maps a noisy chunk to an output of the same shape, FiLM-conditioned on the observation."""

    @abstractmethod
    def precompute_conditioning(self, condition: Tensor, generation_mask: Tensor) -> list[Tensor]:
        """Compute the tensors that do not depend on x or t. The first axis of each is the batch.

        Args:
            condition: (batch, condition_dim) output of the encoder.
            generation_mask: (batch, horizon, 1) floats, 0 on the prefix and 1 elsewhere.
        """

    @abstractmethod
    def forward(self, x: Tensor, t: Tensor, conditioning: list[Tensor]) -> Tensor:
        """Return the network's output, with the shape of `x`.

        Args:
            x: (..., batch, horizon, action_dim) noisy chunks, in normalized units.
            t: (..., batch, 1, 1) times, from 0 for noise to 1 for data.
            conditioning: The result of `precompute_conditioning`.
        """

    def bind_condition(self, condition: Tensor, generation_mask: Tensor) -> ConditionedHead:
        """Return this head as a function of x and t. The arguments are those of `precompute_conditioning`."""
        return ConditionedHead(self, self.precompute_conditioning(condition, generation_mask), generation_mask)


@dataclass(frozen=True)
class ConditionedHead:
    """A head that is bound to one batch of observations, and so is a function of x and t only."""

    head: Head
    conditioning: list[Tensor]
    generation_mask: Tensor

    def __call__(self, x: Tensor, t: Tensor) -> Tensor:
        return self.head(x, t, self.conditioning).float()

    def take_first(self, sample_count: int) -> ConditionedHead:
        """Return the head for the first `sample_count` observations of the batch."""
        conditioning = [tensor[:sample_count] for tensor in self.conditioning]
        return ConditionedHead(self.head, conditioning, self.generation_mask[:sample_count])

    def repeat(self, repeat_count: int) -> ConditionedHead:
        """Return the head for `repeat_count` concatenated copies of the batch."""
        conditioning = [torch.cat([tensor] * repeat_count) for tensor in self.conditioning]
        return ConditionedHead(self.head, conditioning, torch.cat([self.generation_mask] * repeat_count))


class TimeEmbedding(nn.Module):
    """Sines and cosines of a (..., 1) scalar, at frequencies from 1 to `fastest` radians per unit."""

    frequencies: Tensor
    phases: Tensor

    def __init__(self, embedding_dim: int, fastest: float) -> None:
        super().__init__()
        frequency_count = embedding_dim // 2
        self.register_buffer("frequencies", (fastest ** torch.linspace(0, 1, frequency_count)).repeat(2))
        self.register_buffer("phases", torch.tensor([0, torch.pi / 2]).repeat_interleave(frequency_count))

    def forward(self, t: Tensor) -> Tensor:
        return torch.sin(t * self.frequencies + self.phases)
