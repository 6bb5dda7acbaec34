import numpy as np
import pytest

from tcfm.core.backend import ProcessedObservation
from tcfm.core.errors import TcfmError
from tcfm.core.policy import Policy
from tcfm.core.policy_spec import Chunking, CloudSettings, PolicySpec
from tcfm.core.specs import ActionSpec, ObservationSpec


class EchoBackend:
    """Returns actions whose columns are the oldest state, the newest state, the index in the chunk, and noise."""

    def infer(self, observation_history, noise, prefix, prefix_length):
        oldest_state = observation_history.state[0, 0]
        newest_state = observation_history.state[-1, 0]
        return np.array([[oldest_state, newest_state, index, noise[index, 0]] for index in range(len(noise))])


def make_policy(history, horizon, execute):
    def preprocess(observation, first):
        return ProcessedObservation(np.zeros(0), observation["state"])

    policy_spec = PolicySpec(
        ObservationSpec((), ("step",)),
        ActionSpec(("oldest_state", "newest_state", "index", "noise")),
        CloudSettings(8, False, 0.2, 0.004, False),
        Chunking(history=history, horizon=horizon, execute=execute, max_prefix=horizon // 2),
    )
    return Policy(policy_spec, preprocess, EchoBackend())


def make_observation(state):
    return {"state": np.array([state])}


@pytest.mark.parametrize("skips_unneeded_observations", [False, True])
@pytest.mark.parametrize(("history", "horizon", "execute"), [(1, 1, 1), (1, 8, 4), (2, 7, 3), (4, 5, 2), (3, 3, 3)])
def test_act_plans_from_latest_consecutive_frames(history, horizon, execute, skips_unneeded_observations):
    policy = make_policy(history, horizon, execute)
    for step in range(13):
        is_skipped = skips_unneeded_observations and not policy.needs_observation
        action = policy.act(None if is_skipped else make_observation(step))
        plan_step = step - step % execute
        assert action[:3].tolist() == [max(0, plan_step - history + 1), plan_step, step % execute]


def test_reset_with_same_seed_repeats_first_action():
    policy = make_policy(history=2, horizon=4, execute=4)
    policy.reset(seed=1)
    expected = policy.act(make_observation(5))
    policy.reset(seed=2)
    policy.act(make_observation(9))
    policy.reset(seed=1)
    np.testing.assert_array_equal(policy.act(make_observation(5)), expected)


def test_reset_with_different_seed_changes_noise():
    policy = make_policy(history=2, horizon=4, execute=4)
    policy.reset(seed=1)
    first_noise = policy.act(make_observation(5))[3]
    policy.reset(seed=2)
    assert policy.act(make_observation(5))[3] != first_noise


@pytest.mark.parametrize(
    ("prefix", "expected_message"),
    [(np.zeros((3, 4)), "at most 2"), (np.zeros((1, 3)), "shape"), (np.full((1, 4), np.nan), "NaN")],
)
def test_plan_rejects_invalid_prefix(prefix, expected_message):
    with pytest.raises(TcfmError, match=expected_message):
        make_policy(history=1, horizon=4, execute=2).plan(make_observation(0.0), prefix)


def test_act_raises_for_non_finite_actions():
    with pytest.raises(TcfmError, match="NaN"):
        make_policy(history=1, horizon=4, execute=2).act(make_observation(np.nan))


def test_plan_discards_queued_actions():
    policy = make_policy(history=1, horizon=4, execute=4)
    policy.act(make_observation(6))
    policy.plan(make_observation(7))
    assert policy.act(make_observation(8))[:3].tolist() == [8, 8, 0]


def test_replanning_after_skipped_frames_restarts_history():
    policy = make_policy(history=2, horizon=8, execute=8)
    for step in range(4):
        policy.act(make_observation(step))
    policy.constrain(None)
    assert policy.act(make_observation(4))[:3].tolist() == [4, 4, 0]
