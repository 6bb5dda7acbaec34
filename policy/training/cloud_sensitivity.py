"""Checks of a trained policy: that its actions are finite, and that they depend on its point clouds."""

import numpy as np
import torch
from torch import Tensor

from ...datasets.training_data import Demonstrations
from ..model import PolicyModel

SENSITIVITY_SAMPLE_COUNT = 64
FINITE_CHECK_SAMPLE_COUNT = 8
MIN_CLOUD_SENSITIVITY = 0.1


def describe_low_cloud_sensitivity(model: PolicyModel, demonstrations: Demonstrations) -> str | None:
    """Return a warning if the policy seems to ignore its point clouds, and otherwise None."""
    if not model.policy_spec.observation.views or len(demonstrations.lengths) < 2:
        return None
    sensitivity = measure_cloud_sensitivity(model, demonstrations)
    if sensitivity >= MIN_CLOUD_SENSITIVITY:
        return None
    return (
        f"with another episode's clouds, the actions change by only {sensitivity:.0%} of their standard deviation. "
        "The policy may be replaying one path. Check that the objects are in the clouds, and that their positions "
        "vary between episodes."
    )


@torch.no_grad()
def measure_cloud_sensitivity(model: PolicyModel, demonstrations: Demonstrations) -> float:
    """Return the RMS change in the actions with another episode's clouds, relative to their standard deviation."""
    rng = np.random.default_rng(0)
    lengths = demonstrations.lengths
    episode_count = len(lengths)
    original_episodes = rng.integers(episode_count, size=SENSITIVITY_SAMPLE_COUNT)
    episode_offsets = rng.integers(1, episode_count, size=SENSITIVITY_SAMPLE_COUNT)
    episode_pairs = np.stack([original_episodes, (original_episodes + episode_offsets) % episode_count])
    # Both frames of a pair are at the same fraction of their episodes, so mainly the object positions differ.
    progress = rng.random(SENSITIVITY_SAMPLE_COUNT)
    episode_starts = np.cumsum(lengths) - lengths
    frame_indices = episode_starts[episode_pairs] + (progress * lengths[episode_pairs]).astype(int)
    history_indices = demonstrations.get_history_indices(model.policy_spec.chunking)[frame_indices]

    state = demonstrations.state[history_indices[0]]
    original_clouds, swapped_clouds = demonstrations.clouds[history_indices]
    difference = _sample_actions(model, original_clouds, state) - _sample_actions(model, swapped_clouds, state)
    demonstrated_actions = model.action_scaler(torch.as_tensor(demonstrations.actions, device=difference.device))
    action_variance = demonstrated_actions.var(dim=0).mean()
    return (difference.square().mean() / action_variance.clamp(min=1e-12)).sqrt().item()


@torch.no_grad()
def are_actions_finite(model: PolicyModel, demonstrations: Demonstrations) -> bool:
    """Return whether the model's actions are finite on a few evenly spaced frames."""
    frame_indices = np.linspace(0, len(demonstrations.state) - 1, FINITE_CHECK_SAMPLE_COUNT).astype(int)
    history_indices = demonstrations.get_history_indices(model.policy_spec.chunking)[frame_indices]
    observations = demonstrations.get_frames(history_indices)
    return bool(_sample_actions(model, observations.clouds, observations.state).isfinite().all())


def _sample_actions(model: PolicyModel, clouds: np.ndarray, state: np.ndarray) -> Tensor:
    """Return (batch, horizon, action_dim) normalized actions, with the same noise on every call and no prefix."""
    batch_size = len(state)
    chunk_shape = model.policy_spec.get_input_shapes()["noise"]
    noise = np.random.default_rng(0).standard_normal((batch_size, *chunk_shape), np.float32)
    inputs = {
        "clouds": clouds,
        "state": state,
        "noise": noise,
        "prefix": noise,
        "prefix_length": np.zeros(batch_size, np.int64),
    }
    device = model.action_scaler.scale.device
    return model.action_scaler(model(**{name: torch.as_tensor(array, device=device) for name, array in inputs.items()}))
