"""The recording of demonstrations, and the rules that end or discard them."""

from itertools import repeat

import numpy as np
import pytest

from tcfm.core.errors import TcfmError
from tcfm.envs.collection import iterate_demonstrations
from tcfm.envs.metaworld import MetaWorldEnv
from tcfm.envs.success import SuccessTracker, filter_successes


@pytest.fixture(scope="module")
def door_demonstration():
    """Return the environment, the seed and the episode of one `door-open` demonstration."""
    env = MetaWorldEnv("door-open")
    return env, *next(iterate_demonstrations(env, first_seed=0))


@pytest.mark.slow
def test_recorded_actions_are_clipped_to_bounds(door_demonstration):
    _, _, episode = door_demonstration
    assert np.abs(episode["action"]).max() == 1


@pytest.mark.slow
def test_recorded_seed_reproduces_initial_state(door_demonstration):
    env, seed, episode = door_demonstration
    observation, _ = env.reset(seed=seed)
    np.testing.assert_equal(observation["state"], episode["state"][0])


@pytest.mark.slow
def test_replay_succeeds_12_steps_before_end(door_demonstration):
    env, seed, episode = door_demonstration
    env.reset(seed=seed)
    successes = [env.step_physics(action)[2] for action in episode["action"]]
    assert len(successes) - (successes.index(True) + 1) == 12


def test_tracker_counts_from_first_success_even_if_it_is_lost():
    tracker = SuccessTracker()
    completions = []
    for success in [False, True, *repeat(False, 12)]:
        tracker.record_step(success)
        completions.append(tracker.is_complete)
    assert completions == [*repeat(False, 13), True]


def test_success_resets_consecutive_failure_count():
    attempts = [*repeat(None, 29), "first", *repeat(None, 29), "second"]
    assert list(filter_successes(attempts, "reach", first_seed=100)) == [(129, "first"), (159, "second")]


def test_collection_raises_after_max_consecutive_failures(monkeypatch):
    monkeypatch.setattr("tcfm.envs.collection.record_demonstration", lambda env, seed: None)
    with pytest.raises(TcfmError, match="failed 30 times"):
        next(iterate_demonstrations(MetaWorldEnv("reach"), first_seed=0))
