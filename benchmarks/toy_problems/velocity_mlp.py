"""A small velocity network for the toy problems, and its training loop."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from ...policy.flow import losses
from ...policy.flow.path import StraightPath
from ...policy.networks.heads import TimeEmbedding

BATCH_SIZE = 1000
LEARNING_RATE = 1e-2
TIME_FEATURE_COUNT = 8
MAX_TIME_FREQUENCY = 16

PointSampler = Callable[[int], Tensor]
"""Draws the given number of (1, dimension) points."""


class VelocityMlp(nn.Module):
    def __init__(self, dimension: int, width: int) -> None:
        super().__init__()
        self.time_embedding = TimeEmbedding(TIME_FEATURE_COUNT, MAX_TIME_FREQUENCY)
        hidden_layers = [nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()]
        self.layers = nn.Sequential(
            nn.Linear(dimension + TIME_FEATURE_COUNT, width), nn.SiLU(), *hidden_layers, nn.Linear(width, dimension)
        )

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return self.layers(torch.cat([x, self.time_embedding(t)], dim=-1))


def optimize_parameters(
    parameters: Iterable[Tensor], compute_loss: Callable[[], Tensor], update_count: int, learning_rate: float
) -> None:
    """Update `parameters` in place by Adam, with a cosine learning rate schedule.

    This calls torch's functional Adam. The class `torch.optim.Adam` imports Triton, which crashes a process that has
    loaded OSMesa, as the suite's workers have under MUJOCO_GL=osmesa.
    """
    parameters = list(parameters)
    first_moments = [torch.zeros_like(parameter) for parameter in parameters]
    second_moments = [torch.zeros_like(parameter) for parameter in parameters]
    step_counts = [parameter.new_zeros(()) for parameter in parameters]
    apply_adam = partial(
        adam, fused=True, amsgrad=False, beta1=0.9, beta2=0.999, weight_decay=0, eps=1e-8, maximize=False
    )
    for update_index in range(update_count):
        gradients = list(torch.autograd.grad(compute_loss(), parameters, materialize_grads=True))
        scheduled_rate = learning_rate * (1 + math.cos(math.pi * update_index / update_count)) / 2
        with torch.no_grad():
            apply_adam(parameters, gradients, first_moments, second_moments, [], step_counts, lr=scheduled_rate)


def train_velocity_mlp(
    sample_data: PointSampler, sample_noise: PointSampler, width: int, update_count: int
) -> VelocityMlp:
    """Train a network by rectified flow matching, and return it frozen."""
    network = VelocityMlp(dimension=sample_data(1).shape[-1], width=width)

    def compute_loss() -> Tensor:
        path = StraightPath(sample_noise(BATCH_SIZE), sample_data(BATCH_SIZE))
        return losses.compute_rectified_loss(network, path, path.uniform_times())

    optimize_parameters(network.parameters(), compute_loss, update_count, LEARNING_RATE)
    return network.requires_grad_(False)


def make_pool_sampler(pool: Tensor) -> PointSampler:
    """Return a sampler that draws rows of `pool` with replacement."""
    return lambda point_count: pool[torch.randint(len(pool), (point_count,))]
