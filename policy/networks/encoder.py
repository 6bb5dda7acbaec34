"""The observation encoder, from point clouds and robot state to the conditioning vector."""

import numpy as np
import torch
from torch import Tensor, nn

from ...core.actions import ActionLayout
from ...core.policy_spec import PolicySpec
from ...datasets.training_data import Demonstrations
from ..config import EncoderConfig
from .normalization import PointScaler, StateScaler
from .pointnet import PointNet

# Tool-relative points have three near-field features and a height, in addition to their offset.
EXTRA_TOOL_RELATIVE_CHANNELS = 4


def supports_tool_frame(policy_spec: PolicySpec) -> bool:
    """Return whether the specs declare enough for a policy that is invariant to horizontal translation."""
    action_spec = policy_spec.canonical_action
    has_metric_deltas = ActionLayout.from_spec(action_spec).is_base_frame_delta and action_spec.metres_per_unit
    view_frames = {view.frame for view in policy_spec.observation.views}
    return bool(has_metric_deltas and policy_spec.observation.tool_position and view_frames == {"base"})


class Encoder(nn.Module):
    """A PointNet per view and an MLP for the state, applied to each frame of the observation history.

    Attributes:
        tool_relative: Whether points are expressed relative to the tool's position.
        uses_tool_axes: Whether they are also expressed in the tool's axes.
        output_dim: Dimension of the conditioning vector.
    """

    _position_columns: Tensor
    _rotation_columns: Tensor
    _visible_columns: Tensor
    _non_rotation_mask: Tensor
    _state_from_heading: Tensor

    def __init__(self, policy_spec: PolicySpec, config: EncoderConfig) -> None:
        super().__init__()
        observation_spec = policy_spec.observation
        state_dim = len(observation_spec.state_names)
        self.tool_relative = config.tool_relative and supports_tool_frame(policy_spec)
        self.uses_tool_axes = config.tool_axes and self.tool_relative and observation_spec.tool_rotation is not None
        self._constants = config.constants
        self._ignores_tilt = policy_spec.ignores_tilt
        self._table_height = observation_spec.table_height or 0.0
        self._view_count = len(observation_spec.views)
        self.output_dim = policy_spec.chunking.history * (self._view_count + 1) * config.features

        position_columns = list(observation_spec.tool_position or ()) if self.tool_relative else []
        visible_columns = [column for column in range(state_dim) if column not in position_columns[:2]]
        self._register_indices("_position_columns", position_columns)
        self._register_indices("_rotation_columns", list(observation_spec.tool_rotation or ()))
        self._register_indices("_visible_columns", visible_columns)
        if policy_spec.ignores_tilt:
            rotation_selector = torch.eye(state_dim)[self._rotation_columns]
            # A tool that points down with heading (cos, sin) has the x axis (cos, sin, 0) and y axis (sin, -cos, 0).
            axes_from_heading = torch.tensor([[1.0, 0, 0, 0, -1, 0], [0, 1, 0, 1, 0, 0]])
            self.register_buffer("_non_rotation_mask", 1 - rotation_selector.sum(dim=0), persistent=False)
            self.register_buffer("_state_from_heading", axes_from_heading @ rotation_selector, persistent=False)

        channel_count = policy_spec.clouds.channels
        if self.tool_relative:
            channel_count += EXTRA_TOOL_RELATIVE_CHANNELS
        pointnet_count = min(1, self._view_count) if config.shared else self._view_count
        self.point_scaler = PointScaler(config.constants.min_state_scale)
        self.state_scaler = StateScaler(
            state_dim=len(visible_columns),
            min_scale=config.constants.min_state_scale,
            max_magnitude=config.constants.max_normalized_state,
        )
        self.pointnets = nn.ModuleList(PointNet(channel_count, config) for _ in range(pointnet_count))
        self.state_mlp = nn.Sequential(
            nn.Linear(len(visible_columns), config.features), nn.ReLU(), nn.Linear(config.features, config.features)
        )

    def select_visible_state(self, state: np.ndarray) -> np.ndarray:
        """Return the columns of (N, state_dim) states that the state MLP reads."""
        return self.remove_tilt(torch.as_tensor(state)).numpy()[:, self._visible_columns.tolist()]

    def fit_scalers(self, demonstrations: Demonstrations) -> None:
        """Fit the normalization of the state and the points."""
        self.state_scaler.fit(self.select_visible_state(demonstrations.state))
        if not self._view_count:
            return
        bounding_corners = []
        for block in demonstrations.clouds.iter_blocks():
            coordinates = block[..., :3].reshape(-1, 3).T.copy()
            bounding_corners += [coordinates.min(axis=1), coordinates.max(axis=1)]
        self.point_scaler.fit(np.vstack(bounding_corners))

    def forward(self, clouds: Tensor, state: Tensor) -> Tensor:
        """Encode a batch of observation histories.

        Args:
            clouds: (batch, history, views, points, channels) points in the base frame, in metres.
            state: (batch, history, state_dim) robot states.

        Returns:
            (batch, output_dim) conditioning vectors.
        """
        batch_size = state.shape[0]
        clouds = clouds.flatten(0, 1)
        state = state.flatten(0, 1)
        features = [self.state_mlp(self.state_scaler(state.index_select(1, self._visible_columns)))]
        if self._view_count:
            point_features = self._compute_point_features(clouds, state)
            for view_index in range(self._view_count):
                pointnet = self.pointnets[view_index % len(self.pointnets)]
                features.append(pointnet(point_features[:, view_index]))
        return torch.cat(features, dim=-1).reshape(batch_size, -1)

    def remove_tilt(self, state: Tensor) -> Tensor:
        """Return (..., state_dim) states whose tool points straight down, if the policy ignores tilt."""
        if not self._ignores_tilt:
            return state
        heading = state.index_select(-1, self._rotation_columns[:2])
        heading = heading / heading.square().sum(dim=-1, keepdim=True).sqrt().clamp(min=1e-6)
        return state * self._non_rotation_mask + (heading[..., None] * self._state_from_heading).sum(dim=-2)

    def compute_tool_from_base(self, state: Tensor) -> Tensor:
        """Return (batch, 3, 3) rotation matrices, whose rows are the tool's axes, from (batch, state_dim) states."""
        x_axis, y_axis = state.index_select(1, self._rotation_columns).split(3, dim=1)
        z_axis = x_axis.roll(-1, 1) * y_axis.roll(1, 1) - x_axis.roll(1, 1) * y_axis.roll(-1, 1)  # x × y
        return torch.stack([x_axis, y_axis, z_axis], dim=1)

    def _register_indices(self, name: str, indices: list[int]) -> None:
        # Indexing by a list would copy it to the device on each call, which a CUDA graph cannot capture.
        self.register_buffer(name, torch.tensor(indices, dtype=torch.long), persistent=False)

    def _compute_point_features(self, clouds: Tensor, state: Tensor) -> Tensor:
        """Return the PointNets' (batch, views, points, features) inputs."""
        # With channels first, each operation runs along the points and is vectorized.
        clouds = clouds.transpose(-1, -2).contiguous()
        xyz = clouds[:, :, :3]
        if self.tool_relative:
            features = self._compute_tool_relative_features(xyz, state)
        else:
            features = [self.point_scaler(xyz.transpose(-1, -2)).transpose(-1, -2)]
        if clouds.shape[2] > 3:
            features.append(2 * clouds[:, :, 3:] - 1)
        return torch.cat(features, dim=2).transpose(-1, -2)

    def _compute_tool_relative_features(self, xyz: Tensor, state: Tensor) -> list[Tensor]:
        constants = self._constants
        tool_position = state.index_select(1, self._position_columns)[:, None, :, None]
        offset = (xyz - tool_position) / constants.offset_unit
        if self.uses_tool_axes:
            offset = self.compute_tool_from_base(state)[:, None] @ offset
        distance = offset.square().sum(dim=2, keepdim=True).sqrt()
        # This feature has its highest resolution near the tool, where precision matters.
        near_field_offset = constants.near_field_gain * offset / (distance + constants.near_field_softening)
        height = (xyz[:, :, 2:] - self._table_height) / constants.height_unit - 1
        return [offset, near_field_offset, height]
