"""The compact head: residual FiLM blocks on the flattened chunk."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..config import HeadConfig
from .heads import Head, TimeEmbedding

MAX_TIME_FREQUENCY = 16  # Radians per unit of flow time.


class MlpHead(Head):
    """An MLP whose input is the flattened chunk, the time embedding and the prefix mask."""

    def __init__(self, horizon: int, action_dim: int, condition_dim: int, config: HeadConfig) -> None:
        super().__init__()
        self.width = config.channels[0]
        self.time = TimeEmbedding(config.time_features, MAX_TIME_FREQUENCY)
        self.input_projection = nn.Linear(horizon * action_dim + config.time_features + horizon, self.width)
        self.film = nn.Linear(condition_dim, 2 * self.width * len(config.channels))
        self.blocks = nn.ModuleList(nn.Linear(self.width, self.width) for _ in config.channels)
        self.output_projection = nn.Linear(self.width, horizon * action_dim)

    def precompute_conditioning(self, condition: Tensor, generation_mask: Tensor) -> list[Tensor]:
        """Return the prefix mask, then each block's FiLM gain, then each block's FiLM shift."""
        film_parameters = self.film(condition).split(self.width, dim=-1)
        prefix_mask = 1 - generation_mask.flatten(1)
        gains = [1 + gain for gain in film_parameters[::2]]
        return [prefix_mask, *gains, *film_parameters[1::2]]

    def forward(self, x: Tensor, t: Tensor, conditioning: list[Tensor]) -> Tensor:
        prefix_mask, *film_parameters = conditioning
        gains = film_parameters[: len(self.blocks)]
        shifts = film_parameters[len(self.blocks) :]
        inputs = torch.cat([x.flatten(-2), self.time(t[..., 0]), prefix_mask.expand(*x.shape[:-1])], dim=-1)
        hidden = self.input_projection(inputs)
        for block, gain, shift in zip(self.blocks, gains, shifts, strict=True):
            modulated = functional.layer_norm(hidden, (self.width,)) * gain + shift
            hidden = hidden + block(functional.silu(modulated))
        return self.output_projection(hidden).view(x.shape)
