"""The paper's head: a 1-D U-Net along the chunk, with FiLM in every residual block."""

import math
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..config import HeadConfig
from .heads import Head, TimeEmbedding

MAX_GROUP_COUNT = 8
MAX_TIME_FREQUENCY = 100  # Radians per unit of flow time.


def _make_convolution_block(input_dim: int, output_dim: int, kernel_size: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv1d(input_dim, output_dim, kernel_size, padding=kernel_size // 2),
        nn.GroupNorm(math.gcd(MAX_GROUP_COUNT, output_dim), output_dim),
        nn.Mish(),
    )


class _ResidualBlock(nn.Module):
    """Two convolutions with FiLM between them, on (batch, channels, length) inputs."""

    def __init__(self, input_dim: int, output_dim: int, condition_dim: int, kernel_size: int) -> None:
        super().__init__()
        self.first_convolution = _make_convolution_block(input_dim, output_dim, kernel_size)
        self.film = nn.Linear(condition_dim, 2 * output_dim)
        self.second_convolution = _make_convolution_block(output_dim, output_dim, kernel_size)
        self.residual_projection = nn.Identity() if input_dim == output_dim else nn.Conv1d(input_dim, output_dim, 1)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        gain, shift = self.film(condition)[..., None].chunk(2, dim=1)
        modulated = self.first_convolution(x) * (1 + gain) + shift
        return self.second_convolution(modulated) + self.residual_projection(x)


class _Level(nn.Module):
    """The residual blocks at one resolution."""

    def __init__(self, input_dim: int, output_dim: int, block_count: int, condition_dim: int, kernel_size: int) -> None:
        super().__init__()
        input_dims = [input_dim] + [output_dim] * (block_count - 1)
        self.blocks = nn.ModuleList(_ResidualBlock(dim, output_dim, condition_dim, kernel_size) for dim in input_dims)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x, condition)
        return x


class UnetHead(Head):
    """A U-Net whose input channels are the action's columns and the prefix mask."""

    def __init__(self, horizon: int, action_dim: int, condition_dim: int, config: HeadConfig) -> None:
        super().__init__()
        channels = config.channels
        time_dim = config.time_features
        make_level = partial(
            _Level, block_count=config.blocks, condition_dim=condition_dim + time_dim, kernel_size=config.kernel
        )
        # Each level halves the length, so the horizon is padded to a multiple of the total stride.
        self.padding = -horizon % 2 ** (len(channels) - 1)
        self.time = nn.Sequential(
            TimeEmbedding(time_dim, MAX_TIME_FREQUENCY),
            nn.Linear(time_dim, 4 * time_dim),
            nn.Mish(),
            nn.Linear(4 * time_dim, time_dim),
        )
        self.down = nn.ModuleList(
            make_level(input_dim, output_dim) for input_dim, output_dim in pairwise([action_dim + 1, *channels])
        )
        self.downsample = nn.ModuleList(
            nn.Conv1d(width, width, kernel_size=3, stride=2, padding=1) for width in channels[:-1]
        )
        self.middle = make_level(channels[-1], channels[-1])
        self.up = nn.ModuleList(
            make_level(2 * input_dim, output_dim) for input_dim, output_dim in pairwise(reversed(channels))
        )
        self.upsample = nn.ModuleList(
            nn.ConvTranspose1d(width, width, kernel_size=4, stride=2, padding=1) for width in reversed(channels[:-1])
        )
        self.output_projection = nn.Sequential(
            _make_convolution_block(2 * channels[0], channels[0], config.kernel), nn.Conv1d(channels[0], action_dim, 1)
        )

    def precompute_conditioning(self, condition: Tensor, generation_mask: Tensor) -> list[Tensor]:
        """Return the observation features and the prefix mask. FiLM also depends on t, so it is computed per call."""
        return [condition, 1 - generation_mask]

    def forward(self, x: Tensor, t: Tensor, conditioning: list[Tensor]) -> Tensor:
        observation_features, prefix_mask = conditioning
        condition = torch.cat([self.time(t[..., 0]), observation_features.expand(*x.shape[:-2], -1)], dim=-1)
        condition = functional.mish(condition.flatten(0, -2))
        hidden = torch.cat([x, prefix_mask.expand(*x.shape[:-1], 1)], dim=-1).flatten(0, -3).transpose(1, 2)
        hidden = functional.pad(hidden, (0, self.padding))

        skip_connections = []
        for depth, level in enumerate(self.down):
            if depth > 0:
                hidden = self.downsample[depth - 1](hidden)
            hidden = level(hidden, condition)
            skip_connections.append(hidden)
        hidden = self.middle(hidden, condition)
        for level, upsample in zip(self.up, self.upsample, strict=True):
            hidden = upsample(level(torch.cat([hidden, skip_connections.pop()], dim=1), condition))

        output = self.output_projection(torch.cat([hidden, skip_connections.pop()], dim=1))
        horizon = x.shape[-2]
        return output[..., :horizon].transpose(1, 2).reshape(x.shape)
