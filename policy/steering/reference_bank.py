"""Steering by reference demonstrations, which select one of the routes that a policy has learned."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...core.specs import ActionSpec
from ...datasets.training_data import Demonstrations
from ..flow.objective import FlowObjective
from ..flow.solvers import SolverStep
from ..model import PolicyModel, SamplingContext
from ..networks.fine_tuning_heads import AnchoredEstimate
from .control_problem import compute_squared_norm
from .reference_guidance import make_reference_guided_velocity

MAX_REFERENCE_EPISODES = 100
ENCODING_BATCH_SIZE = 64  # Frames.

# Frames are compared with a Gaussian kernel. Its bandwidth ℓ is this fraction of the root mean square distance
# between two reference frames, so that it does not depend on the scale of the features.
KERNEL_BANDWIDTH_FRACTION = 0.5
FULL_WEIGHT_SIMILARITY = 0.4  # The kernel value from which a reference frame gets full weight.

# The gain β of Reference-Mean Guidance decays linearly with flow time, so that the policy determines the final detail.
INITIAL_GUIDANCE_GAIN = 2.0
GUIDANCE_END_TIME = 0.9

# Root mean square differences between two chunks' motions, in the sampler's normalized units. Below the first, they
# follow the same route. Above the second, they follow different routes.
SAME_ROUTE_MAX_DIFFERENCE = 0.3
OTHER_ROUTE_MIN_DIFFERENCE = 0.45


class ReferenceMatches(NamedTuple):
    """For each observation, the most similar frame of each reference episode.

    Attributes:
        chunks: (batch, episodes, horizon, action_dim) the actions from that frame on, in the sampler's units.
        logits: (batch, episodes) -d² / (2ℓ²), where d is the feature distance to that frame.
    """

    chunks: Tensor
    logits: Tensor

    @property
    def similarity_weight(self) -> Tensor:
        """(batch, episodes, 1, 1) weights from 0, for an unrelated frame, to 1."""
        return (self.logits.exp() / FULL_WEIGHT_SIMILARITY).clamp(max=1)[..., None, None]


class ReferenceBank:
    """The encoded frames and action chunks of reference demonstrations."""

    @torch.no_grad()
    def __init__(self, model: PolicyModel, demonstrations: Demonstrations) -> None:
        """Encode the first `MAX_EPISODES` episodes of `demonstrations`, on the device of `model`."""
        self._model = model
        observation_spec = model.policy_spec.observation
        episode_lengths = demonstrations.lengths[:MAX_REFERENCE_EPISODES]
        frame_count = int(episode_lengths.sum())
        self._motion_mask = self._to_tensor(_make_motion_mask(model.policy_spec.canonical_action)).float()
        conditions, self._chunks = self._encode_frames(demonstrations, frame_count)

        # The encoder's features describe the scene, and the tool's position the progress. They have equal weight.
        self._position_columns = list(observation_spec.tool_position or range(len(observation_spec.state_names)))
        positions = self._to_tensor(demonstrations.state[:frame_count, self._position_columns])
        self._condition_bandwidth = _compute_bandwidth(conditions)
        self._position_bandwidth = _compute_bandwidth(positions)
        self._features = self._make_features(conditions, positions)

        # (episodes, max_length) frame indices. Shorter episodes repeat their last frame.
        start_indices = np.cumsum(episode_lengths) - episode_lengths
        step_indices = np.minimum(np.arange(episode_lengths.max()), episode_lengths[:, None] - 1)
        self._frame_indices = self._to_tensor(start_indices[:, None] + step_indices)

    def find_matches(self, context: SamplingContext) -> ReferenceMatches:
        """Find the most similar frame of each reference episode for each observation in `context`."""
        features = self._make_features(context.condition, context.state[:, self._position_columns])
        distances, step_indices = torch.cdist(features, self._features)[:, self._frame_indices].min(dim=2)
        frame_indices = self._frame_indices[:, 0] + step_indices
        return ReferenceMatches(chunks=self._chunks[frame_indices], logits=-(distances**2) / 2)

    def make_solver_steps(self, context: SamplingContext) -> list[SolverStep]:
        """Return the policy's solver steps, guided by SPG if it has a reference head, and otherwise by RMG."""
        solver_steps = self._model.make_solver_steps(context)
        matches = self.find_matches(context)
        if self._model.reference_head:
            spg_velocity = partial(self._compute_spg_velocity, context, matches)
            return [replace(solver_step, velocity=spg_velocity) for solver_step in solver_steps]
        return self._apply_reference_mean_guidance(solver_steps, matches, context.head.generation_mask)

    def predict_spg_endpoint(
        self, context: SamplingContext, matches: ReferenceMatches, x: Tensor, t: Tensor
    ) -> AnchoredEstimate:
        """Predict the flow's endpoint by Semi-Parametric Guidance (SPG), as an anchor and a refinement.

        Args:
            context: The encoded observations.
            matches: The references to attend to.
            x: (batch, horizon, action_dim) the flow's state.
            t: (batch, 1, 1) the flow time.
        """
        head = self._model.reference_head
        objective = self._model.objective
        assert head is not None
        assert isinstance(objective, FlowObjective)
        attended_chunk = head.attend(x, t, matches.chunks, matches.logits)
        mean_chunk = (matches.logits.softmax(dim=1)[..., None, None] * matches.chunks).sum(dim=1)
        refiner = head.bind_refiner(context.condition, context.head.generation_mask, attended_chunk, mean_chunk)
        refined_endpoint = x + self.get_remaining_time(t) * objective.make_velocity_field(refiner)(x, t)
        return head(x, t, attended_chunk, refined_endpoint)

    def score_route_difference(self, difference: Tensor, reference_std: Tensor | None = None) -> Tensor:
        """Score how clearly two chunks follow different routes.

        Args:
            difference: (batch, horizon, action_dim) the difference between the chunks.
            reference_std: (batch, horizon, action_dim) the standard deviation over the references. That much of
                the difference is attributed to the scene's layout, and not to the route.

        Returns:
            (batch, 1, action_dim) scores from 0 to 1 in the motion columns, and 0 in the others.
        """
        magnitude = self._compute_motion_rms(difference)
        if reference_std is not None:
            magnitude = magnitude - self._compute_motion_rms(reference_std)
        score = (magnitude - SAME_ROUTE_MAX_DIFFERENCE) / (OTHER_ROUTE_MIN_DIFFERENCE - SAME_ROUTE_MAX_DIFFERENCE)
        return score.clamp(0, 1) * self._motion_mask

    def get_remaining_time(self, t: Tensor) -> Tensor:
        """Return 1 - t, clamped to `flow.min_remaining` so that it can be a divisor."""
        return (1 - t).clamp(min=self._model.config.flow.min_remaining)

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self._model.action_scaler.scale.device)

    def _encode_frames(self, demonstrations: Demonstrations, frame_count: int) -> tuple[Tensor, Tensor]:
        """Return the conditioning vector and the normalized action chunk of each of the first frames."""
        policy_spec = self._model.policy_spec
        history_indices = demonstrations.get_history_indices(policy_spec.chunking)
        chunks = demonstrations.make_action_chunks(policy_spec.chunking, policy_spec.canonical_action)
        conditions = []
        encoded_chunks = []
        for frame_indices in np.array_split(np.arange(frame_count), math.ceil(frame_count / ENCODING_BATCH_SIZE)):
            clouds, state = map(self._to_tensor, demonstrations.get_frames(history_indices[frame_indices]))
            prefix_lengths = self._to_tensor(np.zeros_like(frame_indices))
            context = self._model.make_context(clouds, state, prefix_lengths)
            conditions.append(context.condition)
            encoded_chunks.append(context.encode(self._to_tensor(chunks[frame_indices])))
        return torch.cat(conditions), torch.cat(encoded_chunks)

    def _make_features(self, conditions: Tensor, positions: Tensor) -> Tensor:
        return torch.cat([conditions / self._condition_bandwidth, positions / self._position_bandwidth], dim=1)

    def _compute_motion_rms(self, chunks: Tensor) -> Tensor:
        """Compute the (batch, 1, 1) root mean square of the motion columns."""
        element_count = chunks.shape[1] * self._motion_mask.sum()
        return (compute_squared_norm(chunks * self._motion_mask) / element_count).sqrt()[:, None, None]

    def _apply_reference_mean_guidance(
        self, solver_steps: list[SolverStep], matches: ReferenceMatches, generation_mask: Tensor
    ) -> list[SolverStep]:
        similarity_weight = matches.similarity_weight.amax(dim=1) * generation_mask
        reference_std = matches.chunks.std(dim=1, correction=0)

        def compute_gain(t: Tensor, difference: Tensor) -> Tensor:
            scheduled_gain = INITIAL_GUIDANCE_GAIN * (1 - t / GUIDANCE_END_TIME)
            # A policy trained on few demonstrations ties its route to details of the scene, and undoes early
            # guidance. The gain therefore stays up for as long as the policy predicts another route.
            route_gain = self.score_route_difference(difference * generation_mask, reference_std)
            return similarity_weight * scheduled_gain.maximum(route_gain)

        guide_velocity = partial(
            make_reference_guided_velocity,
            references=matches.chunks,
            compute_gain=compute_gain,
            temperature=matches.chunks[0, 0].numel(),
            prior_logits=matches.logits,
        )
        return [replace(solver_step, velocity=guide_velocity(solver_step.velocity)) for solver_step in solver_steps]

    def _compute_spg_velocity(
        self, context: SamplingContext, matches: ReferenceMatches, x: Tensor, t: Tensor
    ) -> Tensor:
        anchor, refinement = self.predict_spg_endpoint(context, matches, x, t)
        return (anchor + refinement - x) / self.get_remaining_time(t) * context.head.generation_mask


def _make_motion_mask(action_spec: ActionSpec) -> np.ndarray:
    """Mark the translation columns, or all but the gripper's if the spec declares no translation."""
    columns = np.arange(action_spec.dimension)
    if action_spec.translation:
        return np.isin(columns, action_spec.translation)
    return columns != action_spec.gripper


def _compute_bandwidth(features: Tensor) -> Tensor:
    """Compute the kernel bandwidth for one of the two groups of (frames, feature_dim) features."""
    # Two frames' mean squared distance is twice the total variance, and each group supplies half of the sum.
    rms_distance = (4 * features.var(dim=0, correction=0).sum()).sqrt()
    return KERNEL_BANDWIDTH_FRACTION * rms_distance.clamp(min=1e-6)
