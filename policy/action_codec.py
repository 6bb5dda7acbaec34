"""The transform between physical actions and the normalized units that the network and the sampler use."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from ..core.specs import ActionSpec
from .networks.normalization import ActionScaler

# μ-law expansion is exponential, so its input is clamped. The demonstrated range is ±1.
MAX_COMPRESSED_MAGNITUDE = 2


@contextmanager
def disable_autocast() -> Iterator[None]:
    """Compute in float32, since bfloat16 would round an action to about two decimal digits."""
    with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
        yield


@dataclass(frozen=True)
class MuLawCompression:
    """Compresses an action's motion columns logarithmically. It maps 0 to 0 and ±1 to ±1.

    Attributes:
        threshold: 1/μ, the normalized magnitude above which the map is approximately logarithmic.
        non_motion_projection: (action_dim, action_dim) projection onto the columns that are left unchanged.
    """

    threshold: float
    non_motion_projection: Tensor

    def compress(self, x: Tensor) -> Tensor:
        compressed = x.sign() * (1 + x.abs() / self.threshold).log() / math.log1p(1 / self.threshold)
        return self._restore_non_motion_columns(compressed, x)

    def expand(self, x: Tensor) -> Tensor:
        exponent = x.abs().clamp(max=MAX_COMPRESSED_MAGNITUDE) * math.log1p(1 / self.threshold)
        expanded = x.sign() * self.threshold * (exponent.exp() - 1)
        return self._restore_non_motion_columns(expanded, x)

    def _restore_non_motion_columns(self, transformed: Tensor, original: Tensor) -> Tensor:
        return transformed + (original - transformed) @ self.non_motion_projection


@dataclass(frozen=True)
class ActionCodec:
    """Normalizes a batch of action chunks, rotates them into the tool's axes, and compresses them.

    Attributes:
        scaler: The per-column normalization.
        tool_from_base: (batch, action_dim, action_dim) rotation of an action's vectors, or None to keep the base axes.
        compression: The μ-law compression, or None to keep the actions linear.
    """

    scaler: ActionScaler
    tool_from_base: Tensor | None = None
    compression: MuLawCompression | None = None

    def encode(self, actions: Tensor) -> Tensor:
        """Convert (batch, horizon, action_dim) base-frame actions from the spec's units to normalized units."""
        x = self.scaler(actions)
        with disable_autocast():
            if self.tool_from_base is not None:
                x = x @ self.tool_from_base.transpose(1, 2)
            if self.compression is not None:
                x = self.compression.compress(x)
        return x

    def decode(self, x: Tensor) -> Tensor:
        """Invert `encode`. The result is not clamped to the action bounds."""
        if self.compression is not None:
            x = self.compression.expand(x)
        if self.tool_from_base is not None:
            x = x @ self.tool_from_base
        return self.scaler.denormalize(x)

    def repeat(self, repeat_count: int) -> ActionCodec:
        """Return the codec for `repeat_count` concatenated copies of the batch."""
        if self.tool_from_base is None:
            return self
        return replace(self, tool_from_base=torch.cat([self.tool_from_base] * repeat_count))


class MotionColumns(nn.Module):
    """Constant matrices that separate an action's translation and rotation vectors from its other columns.

    Attributes:
        vector_selectors: (vector_count, 3, action_dim) matrices, each of which extracts one vector.
        non_motion_projection: (action_dim, action_dim) projection onto the other columns.
    """

    vector_selectors: Tensor
    non_motion_projection: Tensor

    def __init__(self, action_spec: ActionSpec) -> None:
        super().__init__()
        identity = torch.eye(action_spec.dimension)
        motion_rows = identity[action_spec.motion_columns]
        self.register_buffer("vector_selectors", motion_rows.view(-1, 3, action_spec.dimension), persistent=False)
        self.register_buffer("non_motion_projection", identity - motion_rows.sum(dim=0).diag(), persistent=False)

    def make_action_rotation(self, rotation: Tensor) -> Tensor:
        """Return (batch, action_dim, action_dim) matrices that apply a (batch, 3, 3) rotation to each vector."""
        per_vector = self.vector_selectors.transpose(1, 2) @ rotation[:, None] @ self.vector_selectors
        return per_vector.sum(dim=1) + self.non_motion_projection
