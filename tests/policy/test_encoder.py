"""The encoder: PointNet's pooling, and the removal of tilt that is only drift."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tcfm.core.cell import load_cell
from tcfm.core.geometry.rotations import to_6d
from tcfm.core.policy_spec import PolicySpec
from tcfm.datasets.analysis.tilt import is_tilt_drift
from tcfm.datasets.analysis.trajectory import Trajectory
from tcfm.policy.model import PolicyModel
from tcfm.policy.networks.pointnet import PointNet

CELL = load_cell("franka_sim")


def make_state(roll, heading):
    orientation = Rotation.from_euler("xz", [[np.pi + roll, heading]])
    return np.hstack([[[0.4, 0, 0.2]], to_6d(orientation), [[0.08]]], dtype=np.float32)


@pytest.mark.parametrize(("roll", "roll_command", "expected"), [(0.2, 0, True), (0.2, 0.01, False), (1.5, 0, False)])
def test_only_uncommanded_small_tilt_is_drift(roll, roll_command, expected):
    trajectory = Trajectory(make_state(roll, 1), np.array([[0.01, 0, 0, roll_command, 0, 0.02, -1]]))
    assert is_tilt_drift([trajectory], CELL.observation_spec, CELL.action_spec) == expected


def test_policy_that_ignores_tilt_acts_as_if_level(make_config):
    config = make_config("clouds.points=16", preset="tabletop")
    policy_spec = PolicySpec(CELL.observation_spec, CELL.action_spec, config.clouds, config.chunking)
    model = PolicyModel(policy_spec, config).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.05)
    leveling_model = PolicyModel(replace(policy_spec, ignores_tilt=True), config).eval()
    leveling_model.load_state_dict(model.state_dict())
    level_inputs, tilted_inputs = (
        model.make_example_inputs() | {"state": torch.tensor(make_state(roll, 1))[None]} for roll in (0, 0.3)
    )
    torch.testing.assert_close(leveling_model(**tilted_inputs), model(**level_inputs))
    assert not torch.allclose(model(**tilted_inputs), model(**level_inputs), atol=1e-4)


@pytest.mark.parametrize("layer_norm", [False, True])
def test_sparse_pooling_matches_dense_value_and_gradient(make_config, layer_norm):
    torch.manual_seed(0)
    pointnet = PointNet(7, replace(make_config().encoder, layer_norm=layer_norm)).double()
    points = torch.randn(5, 40, 7).double()
    output_gradient = torch.randn(5, 64).double()

    def compute_features_and_gradients(is_training):
        features = pointnet.train(is_training)(points)
        return [features, *torch.autograd.grad(features, list(pointnet.parameters()), output_gradient)]

    torch.testing.assert_close(compute_features_and_gradients(True), compute_features_and_gradients(False))
