"""Semi-Parametric Guidance (SPG), which trains a head to follow reference demonstrations."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...core.errors import require
from ...datasets.training_data import Demonstrations
from ..config import AugmentConfig
from ..flow.path import StraightPath
from ..model import PolicyModel
from ..steering.control_problem import compute_squared_norm
from ..steering.reference_bank import ReferenceBank, ReferenceMatches
from .batch_sampler import Batch
from .objective import LossTerms, TrainingObjective

REFINER_LOSS_WEIGHT = 0.1
REFERENCES_PER_SAMPLE = 3
CANDIDATE_PROBABILITY = 0.6  # Probability that an episode is a candidate.
NEAREST_SELECTION_PROBABILITY = 0.9  # Otherwise references are selected uniformly.
REFERENCE_DROPOUT_PROBABILITY = 0.1

# Added to a cost, or subtracted from a logit, to exclude a reference. It is finite so that all can be excluded.
EXCLUSION_PENALTY = 1e3


class ReferenceObjective(TrainingObjective):
    """Trains the model's `reference_head`, with the other training episodes as each sample's references."""

    def __init__(self, model: PolicyModel, augment_config: AugmentConfig, demonstrations: Demonstrations) -> None:
        super().__init__(model, {"rectified": 1, "refiner": REFINER_LOSS_WEIGHT}, augment_config)
        episode_count = len(demonstrations.lengths)
        require(episode_count > 1, f"tuning.method=spg needs at least two episodes, got {episode_count}.")
        self._reference_bank = ReferenceBank(model, demonstrations)
        episode_by_frame = np.repeat(np.arange(episode_count), demonstrations.lengths)
        self._episode_by_frame = torch.as_tensor(episode_by_frame, device=model.action_scaler.scale.device)

    def compute_losses(self, batch: Batch, step: int) -> LossTerms:
        sample_count = self.model.config.training.noise_draws
        context = self.model.make_context(batch.clouds, batch.state, batch.prefix_length)
        matches = self._reference_bank.find_matches(context)
        path = context.make_training_path(batch.chunks, sample_count)
        context = context.repeat(sample_count)
        matches = ReferenceMatches(*(torch.cat([tensor] * sample_count) for tensor in matches))

        path = self._substitute_routes(path, matches, has_no_prefix=context.generation_mask[:, :1])
        episode_indices = self._episode_by_frame[batch.frame_indices].repeat(sample_count)
        references = _select_references(matches, path.data, episode_indices)
        t = path.uniform_times() ** self.model.config.flow.time_power
        anchor, refinement = self._reference_bank.predict_spg_endpoint(context, references, path.interpolate(t), t)

        generation_mask = context.head.generation_mask
        velocity_scale = generation_mask / self._reference_bank.get_remaining_time(t)
        return {
            "rectified": (velocity_scale * (anchor + refinement - path.data)).square().mean(),
            "refiner": (generation_mask * (anchor.detach() + refinement - path.data)).square().mean(),
        }

    def _substitute_routes(self, path: StraightPath, matches: ReferenceMatches, has_no_prefix: Tensor) -> StraightPath:
        """Replace some targets with the route that another episode took from a similar observation.

        Otherwise the observation determines the route, and the head learns to ignore the references. The other episode
        may then be selected as a reference, which is intended: such samples teach the head to copy.
        """
        sample_indices = torch.arange(len(path.data), device=path.data.device)
        episode_indices = torch.randint_like(sample_indices, matches.logits.shape[1])
        difference = matches.chunks[sample_indices, episode_indices] - path.data
        similarity = matches.similarity_weight[sample_indices, episode_indices]
        probability = self._reference_bank.score_route_difference(difference) * similarity * has_no_prefix
        return replace(path, data=path.data + difference * (path.uniform_times() < probability))


def _select_references(matches: ReferenceMatches, target_chunks: Tensor, episode_indices: Tensor) -> ReferenceMatches:
    """Select a few references for each sample.

    They are usually the candidates nearest to the target, since the head would learn to ignore random references. The
    sample's own episode is excluded, since its neighbouring chunks would reveal the target.

    Args:
        matches: Each episode's best match for each sample.
        target_chunks: (batch, horizon, action_dim) targets, in normalized units.
        episode_indices: (batch,) index of each sample's own episode.
    """
    episode_count = matches.logits.shape[1]
    random_costs = torch.rand_like(matches.logits)
    candidate_penalties = EXCLUSION_PENALTY * (random_costs > CANDIDATE_PROBABILITY)
    distance_costs = compute_squared_norm(matches.chunks - target_chunks[:, None]) + candidate_penalties
    selects_nearest = torch.rand_like(random_costs[:, :1]) < NEAREST_SELECTION_PROBABILITY
    costs = torch.where(selects_nearest, distance_costs, random_costs)
    is_own_episode = torch.arange(episode_count, device=episode_indices.device) == episode_indices[:, None]
    costs = costs.masked_fill(is_own_episode, torch.inf)

    selected_indices = costs.topk(min(REFERENCES_PER_SAMPLE, episode_count - 1), largest=False).indices
    is_dropped = torch.rand_like(selected_indices, dtype=random_costs.dtype) < REFERENCE_DROPOUT_PROBABILITY
    return ReferenceMatches(
        chunks=matches.chunks.take_along_dim(selected_indices[..., None, None], 1),
        logits=matches.logits.gather(1, selected_indices) - EXCLUSION_PENALTY * is_dropped,
    )
