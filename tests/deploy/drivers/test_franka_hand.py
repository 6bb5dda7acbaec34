"""The Franka Hand's timing in the fast simulation, and the driver's failures that need no protocol."""

import threading
import time
from types import SimpleNamespace

import franky
import numpy as np
import pytest

from tcfm.core.hardware import Fault
from tcfm.deploy.drivers import franka_hand
from tcfm.envs.tabletop.env import TabletopEnv


def test_fast_simulation_delays_queues_and_samples_the_gripper():
    env = TabletopEnv("cube-place", "franka_sim", cameras=False)
    env.reset(seed=5000)
    openings = []
    for gripper_command in [1] + [-1] * 79:
        env.step_physics(np.array([0, 0, 0, 0, 0, 0, gripper_command], float))
        openings.append(env.get_state()[-1])
    changed_steps = np.flatnonzero(np.abs(np.diff(openings)) > 0.002) + 1
    assert 0.8 <= changed_steps[0] * env.cell.period <= 1.0
    assert np.diff(changed_steps).min() * env.cell.period == pytest.approx(0.1)
    assert min(openings) < 0.002  # The close completes, although the open was requested one step later.
    assert openings[-1] > 0.078


@pytest.fixture
def gripper(monkeypatch):
    gripper = SimpleNamespace(state=SimpleNamespace(width=0.03, max_width=0.08, is_grasped=False))
    monkeypatch.setattr(franky, "Gripper", lambda address: gripper)
    return gripper


@pytest.fixture
def hand(gripper):
    hand = franka_hand.FrankaHand("unused", grip_force=40, max_opening=0.08, on_error=print)
    yield hand
    hand.disconnect()


def test_blocked_command_is_a_fault_after_the_timeout(gripper, hand, monkeypatch):
    monkeypatch.setattr(franka_hand, "COMMAND_TIMEOUT_SECONDS", 0.02)
    unblocked = threading.Event()
    gripper.move = lambda width, speed: unblocked.wait(5)
    hand.request(closed=False)
    time.sleep(0.15)
    with pytest.raises(Fault, match="has not completed a command"):
        hand.get_opening()
    unblocked.set()


def test_homing_to_an_unexpected_width_names_max_opening(gripper, hand):
    gripper.state.max_width = 0.06
    gripper.homing = lambda: True
    with pytest.raises(Fault, match="Acknowledging will home it"):
        hand.enable()
    with pytest.raises(Fault, match=r"0\.060 m, expected 0\.080 m.*settings\.max_opening"):
        hand.enable()
