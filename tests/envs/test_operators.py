"""The simulated operators, compared with recordings of real teleoperation."""

import h5py
import numpy as np
import pytest

from tcfm.envs.adapters.robosuite.env import RobosuiteEnv
from tcfm.envs.operators import base
from tcfm.envs.operators.selection import get_step_limit, start_operator
from tcfm.envs.tabletop.env import TabletopEnv

pytestmark = pytest.mark.slow


def run_operator(task, operator, seed):
    """Return whether the operator succeeds, and its (steps, 7) actions."""
    env = RobosuiteEnv(task) if task.startswith("robosuite/") else TabletopEnv(task, cameras=False)
    env.step_limit = get_step_limit(env, operator)
    env.reset(seed=seed)
    actions = []
    for action in start_operator(env, operator, seed):
        actions.append(action)
        _, is_over, success = env.step_physics(action)
        if success or is_over:
            break
    return success, np.array(actions)


def measure_statistics(actions):
    """Return the fractions of idle frames, of moving frames with one axis, and of moving frames before an idle one."""
    axis_counts = (np.abs(actions[:, :6]) > 1e-6).sum(axis=1)
    is_moving = axis_counts > 0
    idle_fraction = 1 - is_moving.mean()
    single_axis_fraction = (axis_counts[is_moving] == 1).mean()
    stop_fraction = (~is_moving[1:])[is_moving[:-1]].mean()
    return np.array([idle_fraction, single_axis_fraction, stop_fraction])


@pytest.mark.parametrize(
    ("task", "operator"),
    [
        ("robosuite/Can", "expert"),
        ("robosuite/Square", "keyboard"),
        ("robosuite/Stack", "spacemouse"),
        ("cube-place", "keyboard"),
        ("pour", "spacemouse"),
    ],
)
def test_operator_solves_task(task, operator):
    success, _ = run_operator(task, operator, seed=1)
    assert success


@pytest.mark.parametrize(
    ("operator", "file_name"), [("keyboard", "lift_keyboard_32.hdf5"), ("spacemouse", "lift_3.hdf5")]
)
def test_statistics_match_real_operator(public_data, operator, file_name):
    with h5py.File(public_data / "robosuite_human" / file_name) as file:
        real_actions = np.vstack([episode["actions"][:] for episode in file["data"].values()])
    simulated_actions = np.vstack([run_operator("robosuite/Lift", operator, seed)[1] for seed in range(3)])
    np.testing.assert_allclose(measure_statistics(simulated_actions), measure_statistics(real_actions), atol=0.12)


def test_missed_grasp_is_retried(monkeypatch):
    monkeypatch.setattr(base, "MISSED_GRASP_PROBABILITY", 1)
    success, actions = run_operator("robosuite/Lift", "keyboard", seed=0)
    assert success
    assert (np.diff(actions[:, 6]) > 0).sum() == 2


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("task=reach operator=keyboard", "needs a tabletop or robosuite task"),
        ("task=cube-place operator=keybaord", "Did you mean 'keyboard'?"),
        ("task=robosuite/Lfit", "task 'Lfit' is unknown"),
        ("task=robosuite/Door", "has no scripted plan"),
    ],
)
def test_unusable_operator_is_rejected(assert_command_fails, arguments, expected_message):
    assert_command_fails(f"collect {arguments} out=data.zarr", expected_message)
