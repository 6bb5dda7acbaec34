"""Denoising diffusion with sample prediction and DDIM, as DP3 uses it (arXiv 2403.03954)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .config import DiffusionConfig
from .flow.path import StraightPath
from .networks.heads import ConditionedHead


def compute_cosine_schedule(level_count: int) -> np.ndarray:
    """Return (level_count,) ᾱ, the signal's fraction of the variance at each noise level."""
    curve = np.cos((np.arange(level_count + 1) / level_count + 0.008) / 1.008 * np.pi / 2) ** 2
    alphas = (curve[1:] / curve[:-1]).clip(min=0.001)
    return np.cumprod(alphas)


class DiffusionObjective:
    """Trains a head to predict the clean chunk, and samples it with DDIM."""

    def __init__(self, config: DiffusionConfig) -> None:
        self.config = config
        self.loss_weights = {"denoising": 1.0}
        self._alpha_bars = compute_cosine_schedule(config.levels)
        self._device_alpha_bars = torch.tensor(self._alpha_bars, dtype=torch.float32)

    def denoise(self, head: ConditionedHead, x: Tensor) -> Tensor:
        """Run DDIM from (batch, horizon, action_dim) noise. The prefix in `x` is left unchanged."""
        stride = self.config.levels // self.config.steps
        for level in range(stride * (self.config.steps - 1), -1, -stride):
            alpha_bar = float(self._alpha_bars[level])
            next_alpha_bar = float(self._alpha_bars[level - stride]) if level else 1.0
            predicted_sample = head(x, x.new_full((x.shape[0], 1, 1), self._convert_level_to_time(level)))
            predicted_noise = (x - alpha_bar**0.5 * predicted_sample) / (1 - alpha_bar) ** 0.5
            next_x = next_alpha_bar**0.5 * predicted_sample + (1 - next_alpha_bar) ** 0.5 * predicted_noise
            x = x + head.generation_mask * (next_x - x)
        return x

    def get_representative_step(self, step: int) -> int:
        """Return the first training step that computes the same loss terms as `step`."""
        return 0

    def compute_losses(self, head: ConditionedHead, path: StraightPath, step: int) -> dict[str, Tensor]:
        """Return the mean squared error of the predicted sample, at a random noise level."""
        levels = (path.uniform_times() * self.config.levels).long()
        # The result is kept, since a CUDA graph cannot capture a copy from the host.
        self._device_alpha_bars = self._device_alpha_bars.to(path.data.device)
        alpha_bars = self._device_alpha_bars[levels]
        noisy_data = alpha_bars.sqrt() * path.data + (1 - alpha_bars).sqrt() * path.noise
        x = path.data.lerp(noisy_data, head.generation_mask)
        error = head(x, self._convert_level_to_time(levels)) - path.data
        return {"denoising": (head.generation_mask * error).square().mean()}

    def _convert_level_to_time(self, level: Any) -> Any:
        """Convert an integer or a tensor of noise levels to the heads' time, which is 0 for noise and 1 for data."""
        return 1 - level / self.config.levels
