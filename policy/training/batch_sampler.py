"""Random, augmented training batches."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...datasets.training_data import Demonstrations
from ..augmentation.annotations import AnnotationReader
from ..augmentation.base import AugmentationBatch
from ..augmentation.pipeline import make_augmentation_setup, make_transforms
from ..config import AugmentConfig
from ..frame_reader import FrameReader, select_points
from ..model import PolicyModel


class Batch(NamedTuple):
    """An augmented batch, in physical units and the base frame.

    Attributes:
        clouds: (batch, history, views, points, channels) point clouds.
        state: (batch, history, state_dim) robot states.
        chunks: (batch, horizon, action_dim) target actions.
        prefix_length: (batch,) number of leading actions that are provided to the network.
        mirror_flags: (batch, 1) floats, 1 for a mirrored sample. None if mirroring is disabled.
        frame_indices: (batch,) index of each sample's latest frame in the demonstrations.
    """

    clouds: Tensor
    state: Tensor
    chunks: Tensor
    prefix_length: Tensor
    mirror_flags: Tensor | None
    frame_indices: Tensor

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> Batch:
        """Return a batch with `function` applied to each tensor."""
        return Batch._make(None if tensor is None else function(tensor) for tensor in self)

    def select_samples(self, sample_slice: slice) -> Batch:
        """Return a view of some of the samples."""
        return self.map_tensors(lambda tensor: tensor[sample_slice])


class BatchSampler:
    """Draws frames from the demonstrations and augments them. Data that fits in memory stays on the device.

    Args:
        demonstrations: The training data.
        model: The model that is trained, which supplies the specs and the config.
        device: The device of the batches.
        augment_config: The augmentation settings, which can differ from those in the model's config.
    """

    def __init__(
        self, demonstrations: Demonstrations, model: PolicyModel, device: torch.device, augment_config: AugmentConfig
    ) -> None:
        policy_spec = model.policy_spec
        to_tensor = partial(torch.as_tensor, device=device)
        self._config = model.config
        self._point_count = augment_config.points
        self._device = device
        # With channels first, each operation runs along the points and is vectorized.
        self._clouds = FrameReader(demonstrations.clouds, device, lambda clouds: clouds.transpose(-1, -2).contiguous())
        self._state = to_tensor(demonstrations.state)
        self._history_indices = to_tensor(demonstrations.get_history_indices(policy_spec.chunking))
        self._chunks = to_tensor(demonstrations.make_action_chunks(policy_spec.chunking, policy_spec.canonical_action))
        self._frame_cdf = to_tensor(_compute_frame_cdf(demonstrations.lengths, model.config.training.start_emphasis))

        setup = make_augmentation_setup(
            policy_spec, augment_config, demonstrations, device, is_tool_relative=model.encoder.tool_relative
        )
        self._annotation_reader = AnnotationReader(setup) if setup.allows_geometry else None
        self.transforms = make_transforms(setup)

    def sample_batch(self, step: int, batch_count: int = 1) -> Batch:
        """Draw and augment `batch_count` concatenated batches, with the augmentation schedule of a training step."""
        uniform_values = self._frame_cdf.new_empty(batch_count * self._config.training.batch).uniform_()
        frame_indices = torch.searchsorted(self._frame_cdf, uniform_values)
        history_indices = self._history_indices[frame_indices]
        point_indices = torch.randperm(self._config.clouds.points, device=self._device)[: self._point_count]
        batch = AugmentationBatch(
            clouds=select_points(self._clouds[history_indices], point_indices),
            state=self._state[history_indices],
            chunks=self._chunks[frame_indices],
            frame_indices=frame_indices,
            progress=step / self._config.training.steps,
        )
        if self._annotation_reader is not None:
            batch.annotations = self._annotation_reader.read_batch(frame_indices, history_indices, point_indices)
        for transform in self.transforms:
            transform(batch)
        assert batch.prefix_length is not None
        return Batch(
            clouds=batch.clouds.transpose(-1, -2),
            state=batch.state,
            chunks=batch.chunks,
            prefix_length=batch.prefix_length[:, 0].long(),
            mirror_flags=batch.mirror_flags,
            frame_indices=frame_indices,
        )


def _compute_frame_cdf(episode_lengths: np.ndarray, start_emphasis: float) -> np.ndarray:
    """Return the (frame_count,) cumulative sampling distribution, which favours each episode's first frames."""
    indices_in_episode = np.concatenate([np.arange(length) for length in episode_lengths])
    cumulative_weights = np.cumsum(1 + start_emphasis * 0.5**indices_in_episode)
    return cumulative_weights / cumulative_weights[-1]
