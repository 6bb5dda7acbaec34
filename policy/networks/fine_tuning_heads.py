"""Heads for fine-tuning. Each starts as a copy of the trained head, and initially gives the same output."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...core.policy_spec import PolicySpec
from .heads import ConditionedHead, Head, TimeEmbedding

HIDDEN_DIM = 64
POSITION_EMBEDDING_DIM = 12  # Per axis.
MAX_POSITION_FREQUENCY = 60  # Radians per metre.


def _make_zero_initialized_mlp(input_dim: int, output_dim: int) -> nn.Sequential:
    """Return a two-layer MLP whose initial output is zero."""
    output_layer = nn.Linear(HIDDEN_DIM, output_dim)
    nn.init.zeros_(output_layer.weight)
    nn.init.zeros_(output_layer.bias)
    return nn.Sequential(nn.Linear(input_dim, HIDDEN_DIM), nn.SiLU(), output_layer)


class FinalStepHead(nn.Module):
    """The head for the sampler's last step, which FM-DD and FM-RE train to satisfy constraints.

    Constraints are fixed in the base frame, so this head is also conditioned on the tool's absolute position.

    Attributes:
        log_exploration: (1, horizon, action_dim) log σ of FM-RE's exploration noise.
    """

    _position_columns: Tensor

    def __init__(self, head: Head, condition_dim: int, policy_spec: PolicySpec) -> None:
        super().__init__()
        self.head = copy.deepcopy(head).requires_grad_(True)
        self.register_buffer("_position_columns", torch.tensor(policy_spec.observation.tool_position), persistent=False)
        self.position_embedding = TimeEmbedding(POSITION_EMBEDDING_DIM, MAX_POSITION_FREQUENCY)
        self.position_mlp = _make_zero_initialized_mlp(3 * POSITION_EMBEDDING_DIM, condition_dim)
        self.log_exploration = nn.Parameter(
            torch.zeros(1, policy_spec.chunking.horizon, policy_spec.canonical_action.dimension)
        )

    def bind_condition(self, condition: Tensor, state: Tensor, generation_mask: Tensor) -> ConditionedHead:
        """Condition the head as `Head.bind_condition` does, and on the tool position in (batch, state_dim) `state`."""
        tool_position = state.index_select(1, self._position_columns)
        position_features = self.position_embedding(tool_position[..., None]).flatten(1)
        return self.head.bind_condition(condition + self.position_mlp(position_features), generation_mask)


class AnchoredEstimate(NamedTuple):
    """Semi-Parametric Guidance's estimate of the clean chunk, as the sum of two (batch, horizon, action_dim) terms.

    Attributes:
        anchor: b, an interpolation between x and the attended references.
        refinement: α·f, the refiner's gated correction.
    """

    anchor: Tensor
    refinement: Tensor


class ReferenceHead(nn.Module):
    """Semi-Parametric Guidance (arXiv 2605.10302): attention over replaceable references, followed by a refiner.

    The refiner f is the copied head, additionally conditioned on the attended chunk and on the references' mean.
    """

    def __init__(self, head: Head, condition_dim: int, chunk_dim: int) -> None:
        super().__init__()
        self.head = copy.deepcopy(head).requires_grad_(True)
        self.query = nn.Sequential(nn.Linear(chunk_dim + 1, HIDDEN_DIM), nn.SiLU(), nn.Linear(HIDDEN_DIM, HIDDEN_DIM))
        self.key = nn.Linear(chunk_dim, HIDDEN_DIM)
        self.gates = _make_zero_initialized_mlp(1, 2)
        self.reference_mlp = _make_zero_initialized_mlp(2 * chunk_dim, condition_dim)

    def attend(self, x: Tensor, t: Tensor, references: Tensor, logits: Tensor) -> Tensor:
        """Return the (batch, horizon, action_dim) attention-weighted mean of the references.

        Args:
            x: (batch, horizon, action_dim) noisy chunks.
            t: (batch, 1, 1) flow times.
            references: (batch, reference_count, horizon, action_dim) chunks, in normalized units.
            logits: (batch, reference_count) attention biases, higher where a reference's scene is more similar.
        """
        query = self.query(torch.cat([x.flatten(1), t[:, 0]], dim=1))
        scores = (self.key(references.flatten(2)) @ query[..., None])[..., 0] / HIDDEN_DIM**0.5
        attention = (scores + logits).softmax(dim=1)
        return (attention[..., None, None] * references).sum(dim=1)

    def bind_refiner(
        self, condition: Tensor, generation_mask: Tensor, attended: Tensor, mean: Tensor
    ) -> ConditionedHead:
        """Condition the refiner on the observation, the result of `attend` and the references' mean."""
        reference_features = torch.cat([attended.detach(), mean], dim=1).flatten(1)
        return self.head.bind_condition(condition + self.reference_mlp(reference_features), generation_mask)

    def forward(self, x: Tensor, t: Tensor, attended: Tensor, refined: Tensor) -> AnchoredEstimate:
        """Combine the attended chunk with `refined`, the refiner's estimate of the clean chunk.

        Both gates start at one half, where the two terms sum to `refined`.
        """
        gate, alpha = self.gates(t).sigmoid().split(1, dim=-1)
        anchor = x.lerp(attended, gate)
        return AnchoredEstimate(anchor, 2 * alpha * (refined - anchor.detach()))
