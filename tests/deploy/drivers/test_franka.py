"""The Franka driver against its protocol simulator, in real time. All tests share one simulator."""

import os
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import franky
import numpy as np
import pytest

from tcfm.core.cell import load_cell
from tcfm.core.hardware import Fault
from tcfm.core.motion import TimedPath, apply_pose_delta
from tcfm.deploy.drivers.franka import Franka
from tcfm.deploy.simulators.franka import FrankaSimulator
from tcfm.deploy.simulators.simulation import Simulation
from tcfm.deploy.supervisor import Supervisor

pytestmark = [pytest.mark.realtime, pytest.mark.slow]


@pytest.fixture(scope="module")
def simulation():
    with closing(Simulation(load_cell("franka_sim"), None)) as simulation:
        yield simulation


@pytest.fixture
def connect_robot(simulation):
    with ExitStack() as stack:

        def connect(**settings):
            stack.close()  # The robot accepts one client at a time.
            robot = Franka(**simulation.cell.settings | settings)
            stack.callback(robot.close, False)
            return robot

        yield connect


def poll_state(robot, seconds, condition=lambda state: False):
    """Poll as the supervisor does, and return the first state that meets `condition`, or else the last."""
    deadline = time.monotonic() + seconds
    while not condition(state := robot.state()) and time.monotonic() < deadline:
        time.sleep(0.005)
    return state


def start_motion(robot, target_pose, seconds, closed=None):
    poses = np.array([robot.state().pose, target_pose])
    robot.follow(TimedPath(time.monotonic() + np.array([0, seconds]), poses, closed))


def request_gripper(robot, closed):
    start_motion(robot, robot.state().pose, 0.1, closed)


def test_enable_clears_a_reflex_whose_error_flags_have_cleared(simulation, connect_robot):
    robot = connect_robot()
    robot.enable()
    poll_state(robot, 0.1)
    simulation.simulator.call(FrankaSimulator.inject_fault, "reflex")
    with pytest.raises(Fault, match="cartesian_reflex"):
        poll_state(robot, 1)
    time.sleep(0.4)
    assert not robot._robot.has_errors
    robot.enable()
    poll_state(robot, 0.1)
    assert robot._robot.state.robot_mode.name == "Move"


def test_enable_names_each_mode_that_only_the_operator_can_end(simulation, connect_robot):
    robot = connect_robot()
    try:
        for fault, message in [("user_stop", "UserStopped"), ("guiding", "Guiding"), ("brakes", "Unlock the brakes")]:
            simulation.simulator.call(FrankaSimulator.inject_fault, fault)
            time.sleep(0.02)
            with pytest.raises(Fault, match=message):
                robot.enable()
    finally:
        simulation.simulator.call(FrankaSimulator.clear_operator_mode)


def test_unhomed_hand_is_homed_only_after_a_fault_has_announced_it(simulation, connect_robot):
    simulation.simulator.call(FrankaSimulator.inject_fault, "unhomed_hand")
    command_count = len(simulation.simulator.call(FrankaSimulator.get_gripper_commands))
    robot = connect_robot()
    with pytest.raises(Fault, match=r"max_width is 0\.000 m.*Acknowledging will home it.*Remove any object"):
        robot.enable()
    assert simulation.simulator.call(FrankaSimulator.get_gripper_commands)[command_count:] == []
    robot.enable()
    assert simulation.simulator.call(FrankaSimulator.get_gripper_commands)[command_count:] == ["kHoming"]
    assert robot.state().opening > 0.078


def test_failed_gripper_command_is_a_fault(simulation, connect_robot):
    robot = connect_robot()
    robot.enable()
    simulation.simulator.call(FrankaSimulator.inject_fault, "gripper_command")
    request_gripper(robot, closed=True)
    with pytest.raises(Fault, match="failed to grasp"):
        poll_state(robot, 3)


def test_slow_gripper_never_receives_two_grasps_in_a_row(simulation, connect_robot):
    command_count = len(simulation.simulator.call(FrankaSimulator.get_gripper_commands))
    robot = connect_robot()
    robot.enable()
    for closed in (True, False, True):
        request_gripper(robot, closed)
        assert poll_state(robot, 0.2).opening > 0.078
    openings = set()
    poll_state(robot, 8, lambda state: openings.add(round(state.opening, 3)) or state.opening < 0.002)
    assert 5 <= len(openings) <= 14  # About 0.9 s of travel, reported at 10 Hz.
    poll_state(robot, 0.5)
    robot.stop()
    robot.enable()
    request_gripper(robot, closed=True)
    poll_state(robot, 0.1)
    assert simulation.simulator.call(FrankaSimulator.get_gripper_commands)[command_count:] == ["kGrasp"]


def test_only_the_control_thread_has_the_highest_priority(connect_robot):
    robot = connect_robot()
    if os.sched_getscheduler(0) != os.SCHED_FIFO:
        pytest.skip("This user may not use real-time priorities.")
    robot.enable()
    priorities = [os.sched_getparam(int(task.name)).sched_priority for task in Path("/proc/self/task").iterdir()]
    assert [priority for priority in priorities if priority >= 50] == [99]


def test_moment_thresholds_are_independent_of_collision_force(simulation, connect_robot):
    connect_robot(collision_force=30).enable()
    assert simulation.simulator.call(FrankaSimulator.get_wrench_thresholds).tolist() == [30, 30, 30, 10, 10, 10]


def test_diagnostics_report_the_payload_and_end_effector_without_the_address(simulation, connect_robot):
    robot = connect_robot(payload_mass=0.001, payload_centre=[0.05, 0, 0.03])
    robot.enable()
    poll_state(robot, 0.05)
    diagnostics = robot.get_diagnostics()
    assert diagnostics["model"] == "fr3"
    assert diagnostics["payload mass"] == "0.001 kg"
    assert "0.1034" in diagnostics["end effector in Desk (F_T_EE)"]
    assert simulation.cell.settings["address"] not in str(diagnostics)


def test_flange_as_end_effector_shifts_the_pose_and_shows_in_the_diagnostics(simulation, connect_robot):
    robot = connect_robot()
    flange_from_hand = robot._robot.state.F_T_EE.matrix
    hand_height = robot.state().pose[2]
    simulation.simulator.call(FrankaSimulator.set_end_effector, np.eye(4))
    try:
        assert poll_state(robot, 0.1).pose[2] - hand_height == pytest.approx(0.1034, abs=0.002)
        description = robot.get_diagnostics()["end effector in Desk (F_T_EE)"]
        assert "translation [0.0, 0.0, 0.0]" in description.replace("-", "")
    finally:
        simulation.simulator.call(FrankaSimulator.set_end_effector, flange_from_hand)


def test_supervisor_refuses_to_enable_with_flange_as_end_effector(simulation):
    with closing(Supervisor(replace(simulation.cell, cameras={}))) as supervisor:
        flange_from_hand = supervisor._robot._robot.state.F_T_EE.matrix
        simulation.simulator.call(FrankaSimulator.set_end_effector, np.eye(4))
        try:
            with pytest.raises(Fault, match=r"reported pose is .* 45° from.* in Desk"):
                supervisor.enable()
        finally:
            simulation.simulator.call(FrankaSimulator.set_end_effector, flange_from_hand)


def test_joint_that_approaches_its_limit_is_a_fault_and_can_retreat(simulation, connect_robot):
    """The elbow is stronger than the repulsion, and no other joint can extend the reach."""
    joint_high = list(simulation.cell.settings["joint_high"])
    joint_high[3] = simulation.simulator.call(FrankaSimulator.get_trace)[-1, 2 + 3] + 0.1
    robot = connect_robot(joint_high=joint_high)
    robot.enable()
    home_pose = robot.state().pose
    start_motion(robot, apply_pose_delta(home_pose, np.array([0.15, 0, 0, 0, 0, 0])), 0.4)
    with pytest.raises(Fault, match=r"Joint 4 .* joint_high"):
        poll_state(robot, 1)
    robot.stop()
    robot.enable()
    start_motion(robot, home_pose, 0.3)
    retreat_angle = joint_high[3] - 0.07
    assert poll_state(robot, 2, lambda state: state.joints[3] < retreat_angle).joints[3] < retreat_angle


def test_wrist_spring_is_below_the_torque_rating_and_the_limit_repulsion(connect_robot, monkeypatch):
    arguments = {}
    monkeypatch.setattr(franky, "CartesianImpedanceTracker", lambda robot, **keywords: arguments.update(keywords))
    connect_robot(stiffness=[1500, 100]).enable()
    spring_torque = np.linalg.norm(arguments["rotational_stiffness"] * arguments["rotational_error_clip"])
    assert spring_torque < 12
    penetration = 1 - 0.02 / arguments["joint_limit_activation_distance"]
    repulsion = min(arguments["joint_limit_stiffness"] * np.expm1(penetration), arguments["joint_limit_max_torque"])
    assert spring_torque - 1e-9 <= repulsion < 12


def test_pressing_on_the_table_reports_an_upward_force_and_raises_a_reflex_at_the_threshold(connect_robot):
    robot = connect_robot(collision_force=100, collision_torque=80)
    robot.enable()
    assert np.linalg.norm(robot.state().force) < 1
    start_motion(robot, np.array([0.36, 0, 0.03, 1, 0, 0, 0]), 0.6)
    poll_state(robot, 3, lambda state: state.pose[2] < 0.035)
    start_motion(robot, np.array([0.36, 0, -0.005, 1, 0, 0, 0]), 0.6)
    poll_state(robot, 0.6)
    poll_state(robot, 3, lambda state: abs(state.force[2]) > 5)
    assert 10 < poll_state(robot, 0.6).force[2] < 30  # 1500 N/m over about 14 mm

    robot = connect_robot(collision_force=30)
    robot.enable()
    start_motion(robot, np.array([0.36, 0, -0.03, 1, 0, 0, 0]), 0.3)
    with pytest.raises(Fault, match="cartesian_reflex"):
        poll_state(robot, 2)
    robot.enable()
    start_motion(robot, np.array([0.45, 0, 0.2, 1, 0, 0, 0]), 0.4)
    assert poll_state(robot, 3, lambda state: state.pose[2] > 0.15).pose[2] > 0.15


def test_joint_at_its_hard_limit_raises_a_reflex(simulation, connect_robot):
    """This leaves the wrist at its limit, so it is the last test."""
    robot = connect_robot(joint_high=[*simulation.cell.settings["joint_high"][:6], 4.0])
    robot.enable()
    fractions = np.linspace(0, 1, 9)
    poses = apply_pose_delta(robot.state().pose, np.outer(fractions, [0, 0, 0, 0, 0, -4]))
    robot.follow(TimedPath(time.monotonic() + 2 * fractions, poses))
    with pytest.raises(Fault, match="joint_position_limits_violation"):
        poll_state(robot, 4)
