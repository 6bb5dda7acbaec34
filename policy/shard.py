"""One process's part of a training batch."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Shard:
    """Every `world_size`-th sample of the global batch, starting at `rank`.

    Random numbers are drawn for the global batch, so training does not depend on the number of processes.
    """

    rank: int = 0
    world_size: int = 1

    @property
    def sample_slice(self) -> slice:
        """The indices of this shard's samples in the global batch."""
        return slice(self.rank, None, self.world_size)

    def draw_normal_like(self, local_batch: Tensor) -> Tensor:
        """Return this shard's part of a standard normal global batch, with the shape of `local_batch`."""
        global_batch_size = len(local_batch) * self.world_size
        return torch.randn(global_batch_size, *local_batch.shape[1:], device=local_batch.device)[self.sample_slice]


SINGLE_PROCESS = Shard()
