import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tcfm.core.geometry.kinematics import apply_step, integrate_steps
from tcfm.core.motion import apply_pose_delta, clip_delta_norms, compute_pose_delta, get_rotation_matrix, to_matrix
from tcfm.core.safety.stopping_path import limit_step

POSE_COUNT = 50


@pytest.fixture
def poses():
    """Random poses. About half of the quaternions are negated and slightly longer than 1."""
    rng = np.random.default_rng(0)
    quaternions = Rotation.random(POSE_COUNT, rng).as_quat() * rng.choice([-1.0005, 1], (POSE_COUNT, 1))
    return np.hstack([rng.normal(size=(POSE_COUNT, 3)), quaternions])


@pytest.fixture(params=[0, 1e-12, 1e-4, 1, np.pi - 1e-6, 5])
def deltas(request):
    """Unit translations in random directions, with a rotation by the parameter's angle about each direction."""
    directions = Rotation.random(POSE_COUNT, rng=1).apply([1, 0, 0])
    return np.hstack([directions, request.param * directions])


def test_rotation_matrix_matches_scipy(poses):
    np.testing.assert_allclose(get_rotation_matrix(poses), Rotation.from_quat(poses[:, 3:]).as_matrix(), atol=1e-14)


def test_apply_pose_delta_normalizes_quaternions(poses, deltas):
    np.testing.assert_allclose(np.linalg.norm(apply_pose_delta(poses, deltas)[:, 3:], axis=1), 1, atol=1e-14)


def test_apply_pose_delta_matches_scipy(poses, deltas):
    expected = Rotation.from_rotvec(deltas[:, 3:]) * Rotation.from_quat(poses[:, 3:])
    np.testing.assert_allclose(get_rotation_matrix(apply_pose_delta(poses, deltas)), expected.as_matrix(), atol=1e-14)


def test_apply_pose_delta_is_identical_for_single_and_batched_poses(poses, deltas):
    np.testing.assert_array_equal(apply_pose_delta(poses[0], deltas[0]), apply_pose_delta(poses, deltas)[0])


def test_compute_pose_delta_inverts_apply_pose_delta_by_the_shortest_rotation(poses, deltas):
    expected = np.hstack([deltas[:, :3], Rotation.from_rotvec(deltas[:, 3:]).as_rotvec()])
    np.testing.assert_allclose(compute_pose_delta(poses, apply_pose_delta(poses, deltas)), expected, atol=1e-12)


def test_compiled_pose_integration_matches_apply_pose_delta(deltas):
    expected = [np.array([0.5, 0, 0.2, 1, 0, 0, 0])]
    for delta in deltas:
        expected.append(apply_pose_delta(expected[-1], delta))
    np.testing.assert_allclose(integrate_steps(expected[0], deltas), expected, atol=1e-12)


def test_compiled_transform_step_matches_apply_pose_delta(poses, deltas):
    expected = to_matrix(apply_pose_delta(poses[0], deltas[0]))
    np.testing.assert_allclose(apply_step(to_matrix(poses[0]), deltas[0]), expected, atol=1e-12)


def test_compiled_step_limit_matches_clip_delta_norms(deltas):
    max_norms = np.array([0.5, 2.0])
    expected = clip_delta_norms(deltas[0], max_norms)
    np.testing.assert_allclose(limit_step(deltas[0], np.zeros(6), max_norms), expected, atol=1e-14)
