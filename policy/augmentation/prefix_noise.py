"""Prefix conditioning: the choice of how many leading actions are provided, and errors in those actions."""

import numpy as np
import torch

from .base import AugmentationBatch, AugmentationSetup, Transform


class PrefixSampling(Transform):
    """`augment.prefix_share`: draws each sample's prefix length."""

    def __init__(self, setup: AugmentationSetup) -> None:
        super().__init__(setup)
        self._max_length = setup.policy_spec.chunking.max_prefix

    def __call__(self, batch: AugmentationBatch) -> None:
        # Lengths are uniform, so that long inference latencies are trained as well as short ones.
        length = (self._max_length * batch.draw_uniform()).ceil()
        batch.prefix_length = length * batch.draw_mask(self.config.prefix_share)


class PrefixNoise(Transform):
    """`augment.prefix_error`: adds correlated noise to the prefix, and cancels its sum in the remaining actions.

    On a robot, the prefix comes from an older plan. A policy trained only on exact prefixes amplifies their errors.
    """

    def __init__(self, setup: AugmentationSetup) -> None:
        super().__init__(setup)
        action_spec = setup.policy_spec.canonical_action
        motion_mask = np.isin(np.arange(action_spec.dimension), action_spec.motion_columns)
        max_std = self.config.prefix_error * motion_mask * setup.demonstrations.actions.std(axis=0)
        self._max_std = torch.as_tensor(max_std, dtype=torch.float32, device=setup.device)

    @classmethod
    def is_applicable(cls, setup: AugmentationSetup) -> bool:
        return bool(setup.config.prefix_error) and setup.policy_spec.canonical_action.kind == "delta"

    def __call__(self, batch: AugmentationBatch) -> None:
        assert batch.prefix_length is not None
        constants = self.config.constants.prefix_noise
        _, horizon, action_dim = batch.chunks.shape
        prefix_length = batch.prefix_length[..., None]
        steps = torch.arange(horizon, device=prefix_length.device)[:, None]
        steps_after_prefix = (steps - prefix_length).clamp(min=0)

        std = (self._max_std * batch.draw_uniform())[:, None] * (prefix_length > 0)
        last_error = std * batch.draw_normal(action_dim)[:, None]
        error_slope = std * batch.draw_normal(action_dim)[:, None]
        drift = constants.drift_scale * error_slope * (prefix_length - 1 - steps)
        white_noise = constants.white_noise_scale * std * torch.randn_like(batch.chunks)
        decaying_error = last_error * constants.retention_rate ** (steps_after_prefix + 1)
        error = torch.where(steps < prefix_length, last_error + drift + white_noise, decaying_error)

        # These weights rise from zero, so the correction is continuous, and they sum to one.
        rate = constants.recovery_rate
        correction_weights = steps_after_prefix * rate**2 * (1 - rate) ** (steps_after_prefix - 1)
        batch.chunks += error - correction_weights * error.sum(dim=1, keepdim=True)
