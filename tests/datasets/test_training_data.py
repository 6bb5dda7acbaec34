"""Observation histories and action chunks at the boundaries of episodes."""

import numpy as np
import pytest

from tcfm.core.policy_spec import Chunking
from tcfm.core.specs import ActionSpec
from tcfm.datasets.spooled_array import SpooledArray
from tcfm.datasets.training_data import Demonstrations


def make_labelled_demonstrations(seed):
    """Return random episodes whose states and actions are (episode index, frame index), and a random chunking."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 12, size=5)
    labels = np.array([(episode, frame) for episode, length in enumerate(lengths) for frame in range(length)])
    chunking = Chunking(rng.integers(1, 5), rng.integers(1, lengths.max() + 1), 1, 0)
    return Demonstrations(clouds=SpooledArray(), state=labels, actions=labels, lengths=lengths), chunking


def test_episode_offsets_index_first_frames():
    demonstrations, _ = make_labelled_demonstrations(seed=0)
    assert demonstrations.state[demonstrations.episode_offsets].tolist() == [[episode, 0] for episode in range(5)]


@pytest.mark.parametrize("seed", range(10))
def test_history_is_clamped_to_its_episode(seed):
    demonstrations, chunking = make_labelled_demonstrations(seed)
    histories = demonstrations.state[demonstrations.get_history_indices(chunking)]
    for (episode, frame), history in zip(demonstrations.state, histories, strict=True):
        assert history.tolist() == [[episode, max(0, frame - lag)] for lag in reversed(range(chunking.history))]


@pytest.mark.parametrize("seed", range(10))
def test_action_chunk_is_clamped_to_its_episode(seed):
    demonstrations, chunking = make_labelled_demonstrations(seed)
    chunks = demonstrations.make_action_chunks(chunking, ActionSpec(("a", "b")))
    for (episode, frame), chunk in zip(demonstrations.state, chunks, strict=True):
        last_frame = demonstrations.lengths[episode] - 1
        assert chunk.tolist() == [[episode, min(last_frame, frame + offset)] for offset in range(chunking.horizon)]


def test_chunk_padding_stops_tool_and_keeps_gripper_command():
    actions = np.ones((3, 4), np.float32)
    spec = ActionSpec(("x", "y", "z", "grip"), "delta", translation=(0, 1, 2))
    demonstrations = Demonstrations(clouds=SpooledArray(), state=actions, actions=actions, lengths=np.array([3]))
    chunks = demonstrations.make_action_chunks(Chunking(1, 2, 1, 0), spec)
    assert chunks[2].tolist() == [[1, 1, 1, 1], [0, 0, 0, 1]]
