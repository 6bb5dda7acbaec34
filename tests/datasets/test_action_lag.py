import numpy as np
import pytest

from tcfm.datasets.analysis.action_lag import estimate_action_lag
from tcfm.envs.collection import record_demonstration
from tcfm.envs.metaworld import MetaWorldEnv
from tcfm.envs.settings import Sensors


@pytest.mark.parametrize("lag", [-2, -1, 0, 1, 2])
@pytest.mark.parametrize("kind", ["delta", "absolute"])
def test_estimate_recovers_lag_and_kind(random_walk_episodes, lag, kind):
    states = [episode["state"][:, :6] for episode in random_walk_episodes]
    actions = [episode["action"][:, :6] for episode in random_walk_episodes]
    if kind == "absolute":
        actions = [deltas + state for deltas, state in zip(actions, states, strict=True)]
    estimate = estimate_action_lag(states, [np.roll(episode_actions, lag, axis=0) for episode_actions in actions])
    assert estimate.lag == lag
    assert estimate.kind == kind


@pytest.mark.slow
def test_estimate_recovers_lag_of_arm_with_inertia():
    episodes = [record_demonstration(MetaWorldEnv("pick-place", Sensors(1, 0)), seed) for seed in range(3)]
    states = [episode["state"] for episode in episodes]
    for lag in (-1, 0, 1):
        actions = [np.roll(episode["action"], lag, axis=0) for episode in episodes]
        assert estimate_action_lag(states, actions).lag == lag
