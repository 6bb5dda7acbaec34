"""PointNet: the same MLP on every point, followed by max pooling over the points."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..config import EncoderConfig

# oneDNN compiles a kernel for each new shape, so the number of selected points is padded to a multiple of this.
POINT_COUNT_MULTIPLE = 256


class PointNet(nn.Module):
    """Encodes one view's point cloud as a feature vector."""

    def __init__(self, channel_count: int, config: EncoderConfig) -> None:
        super().__init__()
        self.point_mlp = nn.Sequential()
        for depth, (input_dim, output_dim) in enumerate(pairwise([channel_count, *config.widths]), start=1):
            is_last = depth == len(config.widths)
            # A bias in the last layer would only shift the maximum, which the projection's bias already does.
            self.point_mlp.append(nn.Linear(input_dim, output_dim, bias=config.layer_norm or not is_last))
            if config.layer_norm:
                self.point_mlp.append(nn.LayerNorm(output_dim))
            if not is_last:
                self.point_mlp.append(nn.ReLU(inplace=True))
        self.feature_projection = nn.Sequential(
            nn.Linear(config.widths[-1], config.features), nn.LayerNorm(config.features)
        )

    def forward(self, points: Tensor) -> Tensor:
        """Map (batch, points, channels) inputs to (batch, features)."""
        if self.training and points.device.type == "cpu":
            pooled = self._pool_with_sparse_backward(points)
        else:
            pooled = self.point_mlp(points).amax(dim=1)
        return self.feature_projection(pooled)

    def _pool_with_sparse_backward(self, points: Tensor) -> Tensor:
        """Compute the same maximum and gradient, but back-propagate only through each channel's argmax point."""
        batch_size, point_count, _ = points.shape
        points = points.contiguous()
        with torch.no_grad():
            # A channels-last max_pool2d finds the indices several times as fast as argmax does.
            feature_map = self.point_mlp(points).unsqueeze(2).permute(0, 3, 1, 2)
            argmax_indices = functional.max_pool2d(feature_map, (point_count, 1), return_indices=True)[1].flatten(1)
            argmax_indices += point_count * torch.arange(batch_size)[:, None]
            is_selected = torch.zeros(batch_size * point_count, dtype=torch.bool)
            is_selected.index_fill_(0, argmax_indices.flatten(), True)
            selected_indices = is_selected.nonzero()[:, 0]
            selected_indices = functional.pad(selected_indices, (0, -len(selected_indices) % POINT_COUNT_MULTIPLE))
            argmax_among_selected = (is_selected.cumsum(0) - 1).take(argmax_indices)
        selected_points = points.flatten(0, 1).index_select(0, selected_indices)
        return self.point_mlp(selected_points).gather(0, argmax_among_selected)
