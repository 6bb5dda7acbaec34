"""Detection of discontinuous rotations in states and actions."""

import numpy as np
import pytest

from tcfm.datasets.inspection.column_checks import ColumnChecks

SIGNS = np.repeat([-1.0, 1.0], 10)[:, None]
# A quaternion whose sign flips, followed by two finger positions.
FLIPPING_STATE = np.hstack([SIGNS * [0.01, 0.8, 0.6, 0.01], np.tile([0.04, -0.04], (20, 1))])


def list_warnings(state, rotation_columns=()):
    checks = ColumnChecks("state", "state", state.shape[1], rotation_columns)
    checks.add_episode(0, state)
    return [issue.message for issue in checks.iter_issues() if issue.severity == "warning"]


def test_quaternion_flip_excludes_finger_columns():
    (warning,) = list_warnings(FLIPPING_STATE)
    assert "state.rotation to [0, 1, 2, 3]" in warning


def test_quaternion_flip_in_declared_rotation_is_not_reported():
    assert not list_warnings(FLIPPING_STATE, rotation_columns=[0, 1, 2, 3])


@pytest.mark.parametrize("noise_std", [0, 0.02])
def test_gripper_command_is_not_quaternion_flip(noise_std):
    noise = np.random.default_rng(0).normal(0, noise_std, (20, 3))
    assert not list_warnings(np.hstack([noise, 0.999 * SIGNS]))


def test_column_beyond_one_period_in_another_episode_is_not_angle():
    checks = ColumnChecks("action", "action", column_count=1)
    checks.add_episode(0, np.array([[5.0], [5.3], [5.6], [-0.1], [0.2]]))
    assert [issue.kind for issue in checks.iter_issues()] == ["angle_wrap"]
    checks.add_episode(1, np.array([[30.0], [0.0]]))
    assert not list(checks.iter_issues())
