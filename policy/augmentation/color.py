"""Variation of each camera's exposure and white balance."""

import torch

from .base import AugmentationBatch, AugmentationSetup, Transform


class ColorJitter(Transform):
    """`augment.lighting`: multiplies each view's colours by log-normal gains that are constant over the history."""

    @classmethod
    def is_applicable(cls, setup: AugmentationSetup) -> bool:
        return bool(setup.config.lighting and setup.policy_spec.clouds.color)

    def __call__(self, batch: AugmentationBatch) -> None:
        colors = batch.clouds[..., 3:6, :]
        batch_size, _, view_count, _, _ = colors.shape
        brightness, tint = torch.randn(batch_size, 1, view_count, 4, 1, device=colors.device).split([1, 3], dim=-2)
        log_gains = self.config.lighting * (brightness + self.config.constants.color.tint_scale * tint)
        # A camera saturates, so the colours stay within [0, 1].
        colors.mul_(log_gains.exp()).clamp_(max=1)
