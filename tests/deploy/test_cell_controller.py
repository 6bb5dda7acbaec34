"""The controller and the control loop on the protocol simulators. Tests are grouped by robot, to share a simulator."""

import os
import signal
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from tcfm.core.constraints import Constraints, Sphere
from tcfm.core.hardware import Fault
from tcfm.deploy.chunk_scheduler import ChunkScheduler
from tcfm.deploy.conformance import check_station
from tcfm.deploy.control_loop import EpisodeLog, run_episode
from tcfm.deploy.simulators.base import ProtocolSimulator
from tcfm.deploy.simulators.spot import SpotSimulator
from tcfm.workflows.operator import open_operator_console

pytestmark = [pytest.mark.realtime, pytest.mark.slow]


def run_scheduler(controller, scheduler, seconds, should_stop=lambda log: False):
    log = EpisodeLog()
    run_episode(controller, scheduler, seconds, log, should_stop)
    return log


def test_check_cameras_names_a_moved_camera(simulator_cache):
    controller = simulator_cache.connect_controller("franka_sim", image_shape=(240, 320))
    assert np.linalg.norm(controller.check_cameras()["fixed"].translation) < 0.012
    cameras = controller.cell.cameras
    shifted_setup = replace(cameras["fixed"], pose=cameras["fixed"].pose + np.outer([0, 0.04, 0, 0], [0, 0, 0, 1]))
    controller.cell = replace(controller.cell, cameras=cameras | {"fixed": shifted_setup})
    with pytest.raises(Fault, match=r"Camera 'fixed' has moved.* sees the arm [345]\d mm"):
        controller.check_cameras()


def test_safety_filter_enforces_constraints_that_the_policy_lacks(simulator_cache, make_constant_velocity_policy):
    # The hand's side, which reaches 0.104 m from the tool's point, meets the zone. The spheres that cover it take up
    # to 0.021 m more, and half of the margin 0.005 m.
    constraints = Constraints(keep_out=[Sphere((0.45, 0.19, 0.28), 0.04)], tool_radius=0.01, speed=0.08)
    controller = simulator_cache.connect_controller("franka_sim", constraints=constraints)
    scheduler = ChunkScheduler(make_constant_velocity_policy(controller.cell), controller.cell.period)
    log = run_scheduler(controller, scheduler, seconds=1.2)
    episode = log.stack_frames()
    assert 0.02 < episode["state"][:, 1].max() < 0.046
    assert list(log.blocked_ticks) == ["keep_out[0]"]
    assert episode["action"][:, 1].max() == pytest.approx(0.004)


def test_logged_actions_include_the_steps_of_skipped_ticks(simulator_cache, make_constant_velocity_policy):
    controller = simulator_cache.get_controller("franka_sim")
    initial_y = controller.get_state().pose[1]

    def stall_once(log):
        if log.ticks == 8:
            time.sleep(0.11)
        return False

    scheduler = ChunkScheduler(make_constant_velocity_policy(controller.cell), controller.cell.period)
    log = run_scheduler(controller, scheduler, seconds=1, should_stop=stall_once)
    assert log.late_ticks >= 1
    assert len(log.frames) == log.ticks
    time.sleep(0.6)
    displacement = controller.get_state().pose[1] - initial_y
    assert displacement == pytest.approx(log.stack_frames()["action"][:, 1].sum(), abs=0.004)


def test_slow_policy_is_spliced_without_a_pause(simulator_cache, make_constant_velocity_policy):
    controller = simulator_cache.get_controller("franka_sim")
    policy = make_constant_velocity_policy(controller.cell)
    scheduler = ChunkScheduler(policy, controller.cell.period, added_delay=0.15)
    actions = run_scheduler(controller, scheduler, seconds=1.5).stack_frames()["action"]
    assert scheduler.pauses == 0
    np.testing.assert_allclose(actions[:, 1], 0.005, atol=1e-6)
    np.testing.assert_allclose(policy.backend.prefixes[-1][:4], actions[-4:], atol=1e-6)


def test_spot_passes_conformance_checks_and_parks(simulator_cache):
    """The tutorial's test runs the same checks on the Franka."""
    controller = simulator_cache.connect_controller("spot_sim")
    assert len(list(check_station(controller))) == 6
    controller.park()
    status = controller.simulation.simulator.call(SpotSimulator.get_status)
    assert status == {"powered": False, "standing": False, "stowed": True}


def test_sigint_stops_spot_while_it_raises_its_arm(simulator_cache, wait_until):
    simulation = simulator_cache.get_simulation("spot_sim")

    def get_joint_angles():
        return simulation.simulator.call(ProtocolSimulator.get_trace)[-1, 2:]

    stowed_angles = get_joint_angles()

    def interrupt_when_arm_moves():
        wait_until(lambda: np.abs(get_joint_angles() - stowed_angles).max() >= 0.2, timeout=30)
        os.kill(os.getpid(), signal.SIGINT)

    with open_operator_console(replace(simulation.cell, simulator=None, cameras={}), None) as operator:
        threading.Thread(target=interrupt_when_arm_moves, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            operator.controller.enable()
        time.sleep(1.5)
        assert get_joint_angles()[1] < -1.5  # The shoulder's angle in the ready pose is -0.9.
