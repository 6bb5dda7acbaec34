"""The straight probability path from noise to data."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..shard import SINGLE_PROCESS, Shard

Velocity = Callable[[Tensor, Tensor], Tensor]
"""v(x, t), for x of shape (..., batch, horizon, action_dim) and t of shape (..., batch, 1, 1)."""


@dataclass(frozen=True)
class StraightPath:
    """x_t = (1 - t)·noise + t·data.

    Attributes:
        noise: (batch, horizon, action_dim) value at t = 0.
        data: (batch, horizon, action_dim) value at t = 1.
        shard: The part of the global batch that these tensors hold.
    """

    noise: Tensor
    data: Tensor
    shard: Shard = SINGLE_PROCESS

    @property
    def velocity(self) -> Tensor:
        """u = dx_t/dt, which is constant along the path."""
        return self.data - self.noise

    def interpolate(self, t: Tensor) -> Tensor:
        """Return x_t for (..., batch, 1, 1) times."""
        return torch.lerp(self.noise, self.data, t)

    def take_first(self, global_sample_count: int) -> StraightPath:
        """Return this shard's part of the first `global_sample_count` samples of the global batch."""
        sample_count = global_sample_count // self.shard.world_size
        return StraightPath(self.noise[:sample_count], self.data[:sample_count], self.shard)

    def uniform_times(self, *leading_shape: int) -> Tensor:
        """Draw (*leading_shape, batch, 1, 1) times from U[0, 1)."""
        global_batch_size = len(self.data) * self.shard.world_size
        times = torch.rand(*leading_shape, global_batch_size, 1, 1, device=self.data.device)
        return times[..., self.shard.sample_slice, :, :]
