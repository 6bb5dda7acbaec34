"""Fine-tuning on new data: the policy spec, the normalization and the digest of the constraints."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tcfm.core.constraints import Cloud, Constraints
from tcfm.core.constraints.serialization import compute_constraints_digest
from tcfm.core.errors import TcfmError
from tcfm.core.policy_spec import Provenance
from tcfm.core.specs import ORIENTATION_NAMES
from tcfm.datasets.preparation import prepare_fine_tuning_data, prepare_training_data
from tcfm.perception.initial_state import check_initial_state
from tcfm.perception.pipeline import Pipeline
from tcfm.policy.backends.factory import make_torch_policy
from tcfm.policy.checkpoint import Checkpoint
from tcfm.policy.config import TuningConfig
from tcfm.policy.training.fine_tuning import FineTuner


@pytest.mark.slow
def test_fine_tuning_learns_new_value_of_constant_column(tmp_path, make_trainer, reach_dataset):
    list(make_trainer().run(tmp_path))
    base = Checkpoint(tmp_path)
    episodes = [
        episode | {"action": episode["action"] + np.float32([0, 0, 0, 50])} for episode in reach_dataset.episodes
    ]
    training_data = prepare_fine_tuning_data(base.policy_spec, replace(reach_dataset, episodes=episodes))
    fine_tuner = FineTuner(base, *training_data, TuningConfig("all", learning_rate=4e-3), steps=80, device="cpu")
    fine_tuner.run_to_completion()
    policy = make_torch_policy(fine_tuner.policy_model.eval(), torch.device("cpu"))
    policy.reset(seed=0)
    chunk = policy.plan({key: frames[0] for key, frames in episodes[0].items()})
    np.testing.assert_allclose(chunk[:, 3], 50.3, atol=10)
    with pytest.raises(TcfmError, match="The data varies grip"):
        FineTuner(base, *training_data, TuningConfig("spg"), device="cpu")


def test_fine_tuning_spec_describes_both_datasets(make_config, reach_dataset):
    def make_source(offset, task):
        pointing_down = np.tile(np.float32([1, 0, 0, 0, -1, 0]), (20, 1))
        episodes = [
            episode
            | {
                "state": np.hstack([episode["state"] + offset, pointing_down]),
                "fixed_points": episode["fixed_points"] + offset,
            }
            for episode in reach_dataset.episodes
        ]
        state_names = (*reach_dataset.observation.state_names, *ORIENTATION_NAMES)
        observation = replace(reach_dataset.observation, state_names=state_names, tool_rotation=tuple(range(4, 10)))
        return replace(reach_dataset, observation=observation, episodes=episodes, provenance=Provenance({"task": task}))

    def list_initial_state_warnings(policy_spec, source):
        return check_initial_state(
            policy_spec, Pipeline(policy_spec)({key: frames[0] for key, frames in source.episodes[0].items()})
        )

    config = make_config("clouds.points=16")
    old_source = make_source(0.0, "reach")
    new_source = make_source(0.5, "push")
    base_policy_spec, _ = prepare_training_data(old_source, config.clouds, config.chunking)
    policy_spec, _ = prepare_fine_tuning_data(base_policy_spec, new_source)
    assert len(list_initial_state_warnings(base_policy_spec, new_source)) == 2
    assert list_initial_state_warnings(policy_spec, new_source) == []
    assert list_initial_state_warnings(policy_spec, old_source) == []
    assert policy_spec.provenance.environment == {"task": "push"}


def test_constraints_digest_depends_only_on_content():
    def compute_digest(height=0.1, last_point=0.0):
        points = np.zeros((5000, 3))
        points[2500] = last_point
        constraints = Constraints(
            keep_out=[Cloud(points, 0.01)], functions=[lambda points: points[:, 2] - height], tool_radius=0
        )
        return compute_constraints_digest(constraints)

    assert compute_digest() == compute_digest()
    assert len({compute_digest(), compute_digest(height=0.101), compute_digest(last_point=0.001)}) == 3
