from dataclasses import replace

import numpy as np
import pytest

from tcfm.core.actions import ArmResponse
from tcfm.core.backend import ProcessedObservation
from tcfm.core.constraints import Constraints
from tcfm.core.execution import compute_execution_length
from tcfm.core.gripper import GripperSignals
from tcfm.core.policy import Policy
from tcfm.core.policy_spec import Chunking, CloudSettings, PolicySpec, ResamplingSettings
from tcfm.core.specs import ActionSpec, ObservationSpec

ACTION_SPEC = ActionSpec(
    names=("dx", "dy", "dz", "rx", "ry", "rz", "grip"),
    kind="delta",
    frame="base",
    translation=(0, 1, 2),
    metres_per_unit=0.05,
    gripper=6,
    gripper_closes="high",
    rate_hz=20,
    bounds=((-1.0, 1.0),) * 7,
    rotation=(3, 4, 5),
    radians_per_unit=0.5,
)
POLICY_SPEC = PolicySpec(
    ObservationSpec((), ("x", "y", "z"), tool_position=(0, 1, 2)),
    ACTION_SPEC,
    CloudSettings(points=1, color=False, wrist_radius=1, table_margin=0, background=False),
    Chunking(history=1, horizon=16, execute=2, max_prefix=4),
    controller_response=(ArmResponse(metres_per_unit=0.01, radians_per_unit=0.2),),
    resampling=ResamplingSettings(),
    operator_precision=0.006,
    gripper=GripperSignals(6, (-1, 1), closes_high=True),
)
OBSERVATION = {"state": np.zeros(3, np.float32)}


class ConstantBackend:
    """Returns 5 mm along x and 0.1 rad about z at each step after the prefix, and records the prefix."""

    def infer(self, observation_history, noise, prefix, prefix_length):
        self.prefix = prefix[:prefix_length]
        chunk = np.tile(np.array([0.005, 0, 0, 0, 0, 0.1, -1], np.float32), (len(noise), 1))
        chunk[:prefix_length] = self.prefix
        return chunk


def make_policy():
    return Policy(
        POLICY_SPEC,
        lambda observation, first: ProcessedObservation(np.zeros(0), observation["state"]),
        ConstantBackend(),
    )


def make_chunk(step_length, close_index):
    """Return a chunk that moves `step_length` metres per step, and closes the gripper at `close_index`."""
    chunk = np.tile([step_length, 0, 0, 0, 0, 0, -1.0], (16, 1))
    if close_index:
        chunk[close_index:, 6] = 1
    return chunk


def test_policy_returns_controller_commands():
    np.testing.assert_allclose(make_policy().act(OBSERVATION), [0.5, 0, 0, 0, 0, 0.5, -1], atol=1e-6)


def test_prefix_reaches_network_as_achieved_motion():
    policy = make_policy()
    chunk = policy.plan(OBSERVATION, prefix=[[3.0, 0, -0.2, 1, 0, 0, 1]])
    np.testing.assert_allclose(policy.backend.prefix, [[0.01, 0, -0.002, 0.2, 0, 0, 1]], atol=1e-7)
    np.testing.assert_allclose(chunk[0], [1, 0, -0.2, 1, 0, 0, 1], atol=1e-6)


def test_speed_constraint_applies_to_achieved_motion():
    policy = make_policy()
    policy.constrain(Constraints(speed=0.05, method="projection"))
    achieved_speeds = 20 * 0.01 * np.linalg.norm(policy.plan(OBSERVATION)[:, :3], axis=1)
    assert 0.04 < achieved_speeds.max() <= 0.05


def test_controller_response_round_trips_through_json():
    assert PolicySpec.from_metadata({"tcfm.card": POLICY_SPEC.to_json()}, "test") == POLICY_SPEC


@pytest.mark.parametrize(
    ("step_length", "close_index", "expected_length"),
    [(0.012, None, 2), (0.004, None, 5), (0.0, None, 14), (0.002, 4, 4), (0.0002, 4, 14)],
)
def test_execution_length_depends_on_distance_and_grasp(step_length, close_index, expected_length):
    assert compute_execution_length(make_chunk(step_length, close_index), POLICY_SPEC) == expected_length


@pytest.mark.parametrize(
    ("step_length", "close_index"), [(0.012, None), (0.004, None), (0.0, None), (0.002, 4), (0.0002, 4)]
)
def test_execution_length_is_constant_without_resampling(step_length, close_index):
    policy_spec = replace(POLICY_SPEC, resampling=None, operator_precision=None)
    assert compute_execution_length(make_chunk(step_length, close_index), policy_spec) == 2
