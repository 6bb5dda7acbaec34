import numpy as np
import pytest

from tcfm.core.gripper import GripperSignals
from tcfm.core.policy_spec import Chunking, CloudSettings, PolicySpec
from tcfm.core.specs import ActionSpec, ObservationSpec
from tcfm.datasets.analysis.trajectory import Trajectory
from tcfm.workflows.evaluation.diagnosis import diagnose_failure

POLICY_SPEC = PolicySpec(
    ObservationSpec((), ("x", "y", "z", "opening"), tool_position=(0, 1, 2)),
    ActionSpec(("dx", "dy", "dz", "grip"), "delta", "base", (0, 1, 2), 1, 3, "high", 20),
    CloudSettings(1, False, 1, 0, False),
    Chunking(1, 1, 1, 0),
    gripper=GripperSignals(3, (-1, 1), closes_high=True, opening_column=3, opening_range=(0.04, 0.08)),
)
STEPS = np.arange(100)


def make_trajectory(stop_step, closed_steps, opening_by_step):
    """The end effector moves 3 mm per step until `stop_step`. The opening is interpolated between the given steps."""
    state = np.zeros((len(STEPS), 4))
    state[:, 0] = 0.003 * np.minimum(STEPS, stop_step)
    state[:, 3] = np.interp(STEPS, list(opening_by_step), list(opening_by_step.values()))
    actions = np.zeros((len(STEPS), 4))
    actions[:, 3] = np.where(np.isin(STEPS, closed_steps), 1, -1)
    return Trajectory(state, actions)


@pytest.mark.parametrize(
    ("stop_step", "closed_steps", "opening_by_step", "expected_steps"),
    [
        (40, [], {0: 0.08}, {"stalled": 36, "never_closed": 100}),
        (100, range(20, 100), {20: 0.08, 28: 0}, {"missed_grasp": 28}),
        (100, range(20, 100), {20: 0.08, 24: 0.04, 60: 0.04, 64: 0}, {"dropped": 60}),
        (100, range(20, 70), {20: 0.08, 24: 0.04, 70: 0.04, 74: 0.08}, {"released": 70}),
        (100, range(20, 100), {20: 0.08, 24: 0.04}, {"timed_out": 100}),
        (100, [*range(20, 50), *range(53, 100)], {20: 0.08, 24: 0.04}, {"timed_out": 100}),
        (50, range(20, 100), {20: 0.08, 24: 0.04}, {"stalled": 46}),
    ],
)
def test_diagnose_failure_finds_each_cause_at_its_step(stop_step, closed_steps, opening_by_step, expected_steps):
    findings = diagnose_failure(make_trajectory(stop_step, closed_steps, opening_by_step), POLICY_SPEC)
    assert {finding.cause: finding.step for finding in findings} == pytest.approx(expected_steps, abs=1)
