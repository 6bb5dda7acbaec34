"""Training on data with state or action columns that have no declared role."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tcfm.core.policy_spec import Chunking
from tcfm.core.specs import ActionSpec
from tcfm.datasets.analysis.undeclared_columns import find_possibly_spatial_columns
from tcfm.datasets.spooled_array import SpooledArray
from tcfm.datasets.store import EpisodeStore
from tcfm.datasets.training_data import Demonstrations


def test_augmentation_keeps_two_identical_arms_identical(make_trainer, reach_dataset, caplog):
    action = replace(reach_dataset.action, names=(*reach_dataset.action.names, "dx2", "dy2", "dz2"))
    episodes = [episode | {"action": episode["action"][:, [0, 1, 2, 3, 0, 1, 2]]} for episode in reach_dataset.episodes]
    trainer = make_trainer("augment.prefix_error=0", source=replace(reach_dataset, action=action, episodes=episodes))
    chunks = trainer.batch_sampler.sample_batch(step=0).chunks
    torch.testing.assert_close(
        chunks[..., :3] / chunks[..., :3].abs().max(), chunks[..., 4:] / chunks[..., 4:].abs().max()
    )
    assert "action 'dx2', action 'dy2', action 'dz2'" in caplog.text


@pytest.mark.parametrize(
    ("names", "mixing", "expected"),
    [
        (["a"], [[1, 0]], []),
        (["a", "b"], [[1, 0], [-1, 0]], []),
        (["a", "b"], [[1, 0], [0, 1]], ["a", "b"]),
        (["gripper_opening", "b"], [[1, 0], [0, 1]], ["b"]),
        (["a", "b", "c"], [[1, 0], [0, 0], [0, 0]], []),
    ],
)
def test_state_columns_other_than_one_gripper_count_as_spatial(reach_dataset, names, mixing, expected):
    rng = np.random.default_rng(0)
    state = np.hstack([rng.normal(size=(50, 3)), rng.normal(size=(50, 2)) @ np.transpose(mixing)])
    observation = replace(reach_dataset.observation, state_names=("x", "y", "z", *names))
    columns = find_possibly_spatial_columns(
        state, reach_dataset.episodes[0]["action"], observation, reach_dataset.action
    )
    assert columns == [f"state '{name}'" for name in expected]


def test_joint_delta_chunks_stop_at_episode_end_with_gripper_held():
    actions = np.random.default_rng(0).uniform(0.01, 0.02, (10, 4)).astype(np.float32)
    actions[:, 3] = np.arange(10) > 4
    demonstrations = Demonstrations(SpooledArray(None), actions, actions, np.array([10]))
    chunks = demonstrations.make_action_chunks(Chunking(1, 4, 1, 0), ActionSpec(("q0", "q1", "q2", "grip"), "delta"))
    np.testing.assert_array_equal(chunks[-1], [actions[-1], *[[0, 0, 0, 1]] * 3])


@pytest.mark.slow
def test_metaworld_data_keeps_geometric_augmentation(reach_store_path):
    store = EpisodeStore.open(reach_store_path)
    episode = store.read(0)
    assert not find_possibly_spatial_columns(episode["state"], episode["action"], store.observation, store.action)
