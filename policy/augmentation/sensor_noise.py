"""Transforms that perturb the observation and leave the actions unchanged."""

import numpy as np
import torch

from .base import AugmentationBatch, AugmentationSetup, GeometricTransform, Transform


class PointJitter(Transform):
    """`augment.jitter`: adds independent Gaussian noise to each point's coordinates."""

    def __call__(self, batch: AugmentationBatch) -> None:
        batch.xyz.add_(torch.randn_like(batch.xyz), alpha=self.config.jitter)


class ViewMixing(GeometricTransform):
    """`augment.view_mixing`: copies points near the tool from a fixed view into the wrist views.

    An object that enters a wrist camera's field of view is then within the training distribution.
    """

    def __init__(self, setup: AugmentationSetup) -> None:
        super().__init__(setup)
        mounts = [view.mount for view in setup.policy_spec.observation.views]
        self._fixed_view_index = 0
        self._wrist_view_indices: list[int] = []
        if "fixed" in mounts:
            self._fixed_view_index = mounts.index("fixed")
            self._wrist_view_indices = [index for index, mount in enumerate(mounts) if mount == "wrist"]

    def __call__(self, batch: AugmentationBatch) -> None:
        constants = self.config.constants.view_mixing
        radius = constants.max_radius * batch.draw_uniform() ** constants.radius_exponent
        radius = radius * batch.draw_mask(self.config.view_mixing)
        replaceable_points = batch.clouds[..., : int(constants.point_fraction * batch.clouds.shape[-1])]
        fixed_points = replaceable_points[:, :, self._fixed_view_index]
        offsets = fixed_points[..., :3, :] - batch.state[..., self.position_columns, None]
        is_near_tool = offsets.square().sum(dim=-2, keepdim=True) < radius[..., None, None] ** 2
        for view_index in self._wrist_view_indices:
            wrist_points = replaceable_points[:, :, view_index]
            replaceable_points[:, :, view_index] = torch.where(is_near_tool, fixed_points, wrist_points)


class StateNoise(GeometricTransform):
    """`augment.state_noise`: adds Gaussian noise to the state columns other than the tool's pose."""

    def __init__(self, setup: AugmentationSetup) -> None:
        super().__init__(setup)
        state = setup.demonstrations.state
        pose_columns = [*self.position_columns, *(setup.policy_spec.observation.tool_rotation or ())]
        noise_mask = ~np.isin(np.arange(state.shape[1]), pose_columns)
        max_std = self.config.state_noise * noise_mask * state.std(axis=0)
        self._max_std = torch.tensor(max_std, dtype=torch.float32, device=setup.device)

    @classmethod
    def is_applicable(cls, setup: AugmentationSetup) -> bool:
        return setup.allows_geometry and bool(setup.config.state_noise)

    def __call__(self, batch: AugmentationBatch) -> None:
        std = self._max_std * batch.draw_uniform()[..., None]
        batch.state += std * torch.randn_like(batch.state)
