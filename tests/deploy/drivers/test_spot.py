"""The Spot driver and camera against one protocol simulator, in real time."""

import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from bosdyn.client.robot_command import RobotCommandBuilder
from scipy.spatial import KDTree

from tcfm.core.cell import CameraSetup, load_cell
from tcfm.core.constraints import Constraints, Sphere
from tcfm.core.errors import TcfmError
from tcfm.core.hardware import Fault
from tcfm.core.motion import TimedPath, apply_pose_delta, get_rotation, to_matrix
from tcfm.deploy.camera_stream import CameraStream
from tcfm.deploy.drivers.spot import Spot
from tcfm.deploy.drivers.spot_camera import SpotCamera
from tcfm.deploy.simulators.simulation import Simulation
from tcfm.deploy.simulators.spot import SpotSimulator
from tcfm.deploy.supervisor import Supervisor
from tcfm.envs.tabletop.cameras import Renderer
from tcfm.perception.observation import make_view_observation

pytestmark = [pytest.mark.realtime, pytest.mark.slow]

HOME = np.array(load_cell("spot_sim").home)


def wait_for_fault(driver, expected_message, timeout=2.0):
    deadline = time.monotonic() + timeout
    with pytest.raises(Fault, match=expected_message):
        while time.monotonic() < deadline:
            driver.state()
            time.sleep(0.02)


def get_world(simulation):
    simulation.replica.synchronize()
    return simulation.replica.world


def move_to(driver, pose, seconds, closed=None):
    """Follow a path with smooth ends, and wait for the arm to settle."""
    start_time = time.monotonic()
    line = TimedPath(np.array([0.0, 1.0]), np.array([driver.state().pose, pose]))
    fractions = np.linspace(0, 1, 21)
    poses = np.array([line.at(np.sin(np.pi / 2 * fraction) ** 2)[0] for fraction in fractions])
    driver.follow(TimedPath(start_time + 0.02 + seconds * fractions, poses, closed))
    time.sleep(seconds + 0.2)


@pytest.fixture(scope="module")
def simulation():
    with closing(Simulation(load_cell("spot_sim"), "cube-place")) as simulation:
        yield simulation


@pytest.fixture(scope="module")
def shared_driver(simulation):
    driver = Spot(**simulation.cell.settings)
    yield driver
    driver.close(False)


@pytest.fixture
def driver(simulation, shared_driver):
    shared_driver.enable()
    yield shared_driver
    simulation.simulator.call(SpotSimulator.clear_faults)
    simulation.simulator.call(SpotSimulator.set_hand_force, np.zeros(3))
    simulation.simulator.call(SpotSimulator.set_body_disturbance, np.zeros(6))


@pytest.fixture
def driver_at_home(driver):
    if np.linalg.norm(driver.state().pose[:3] - HOME[:3]) > 0.1:
        move_to(driver, HOME, 1.0, closed=False)
    return driver


def test_supervisor_refuses_ready_motion_through_a_keep_out_zone(simulation):
    """This needs a stowed arm, so it precedes every test that enables the robot."""
    constraints = Constraints(keep_out=[Sphere((0.2, 0, 0.56), 0.02)], tool_radius=0)  # on the elbow's path
    with (
        closing(Supervisor(replace(simulation.cell, cameras={}), constraints)) as supervisor,
        pytest.raises(Fault, match=r"raises its arm.* keep_out\[0\] intersects"),
    ):
        supervisor.enable()
    assert simulation.simulator.call(SpotSimulator.get_status) == {"powered": False, "standing": False, "stowed": True}


def test_wrong_password_is_rejected_and_not_printed(simulation, monkeypatch, capfd):
    monkeypatch.setenv("TCFM_SIMULATED_SPOT_PASSWORD", "hunter2")
    with pytest.raises(TcfmError, match="InvalidLogin") as raised:
        Spot(**simulation.cell.settings)
    assert "hunter2" not in str(raised.value) + "".join(capfd.readouterr())


def test_enable_reaches_the_ready_pose_within_the_predicted_sweep(simulation, shared_driver):
    motion = shared_driver.predict_enable_motion()
    shared_driver.enable()
    pose = shared_driver.state().pose
    np.testing.assert_allclose(pose[:3], [1.03, 0, 0.19], atol=0.015)
    np.testing.assert_allclose(to_matrix(pose)[:3, 2], [1, 0, 0], atol=0.03)

    arm = simulation.replica.world.arm
    trace = simulation.simulator.call(SpotSimulator.get_trace)[::5]
    frames = np.array([arm.compute_box_frames(sample[2:], sample[1]) for sample in trace])
    corners = arm.boxes @ frames[..., :3, :3].mT + frames[..., None, :3, 3]
    assert np.ptp(trace[:, 3]) > 2
    assert KDTree(motion.swept_points).query(corners.reshape(-1, 3))[0].max() < motion.radius
    assert shared_driver.predict_enable_motion() is None


def test_diagnostics_give_versions_and_no_identity(simulation, shared_driver):
    diagnostics = shared_driver.get_diagnostics()
    assert diagnostics["software version"] == "5.1.0"
    assert diagnostics["bosdyn-client version"].startswith("5.")
    assert not any(secret in str(diagnostics) for secret in ("127.0.0.1", "spot-00000000", "user"))


def test_path_is_followed_at_a_steady_speed(simulation, driver_at_home):
    times = time.monotonic() + 0.02 + np.linspace(0, 0.8, 5)
    poses = apply_pose_delta(driver_at_home.state().pose, np.outer(times - times[0], [0, 0.1, 0, 0, 0, 0]))
    driver_at_home.follow(TimedPath(times, poses))
    time.sleep(0.9)
    trace = simulation.simulator.call(SpotSimulator.get_trace)
    positions = [simulation.replica.world.arm.compute_tool_pose(sample[2:])[1, 3] for sample in trace[-150:]]
    sample_times = times[0] + np.arange(0.25, 0.76, 0.05)
    speeds = np.diff(np.interp(sample_times, trace[-150:, 0], positions)) / 0.05
    assert np.abs(speeds - 0.1).mean() < 0.02


def test_tool_and_the_self_filter_ignore_body_motion(simulation, driver_at_home):
    move_to(driver_at_home, apply_pose_delta(HOME, np.array([0, 0.05, 0, 0, 0, 0])), 0.2)
    position_before = get_world(simulation).tool_pose[:3]
    reported_before = driver_at_home.state().pose[:3]
    simulation.simulator.call(SpotSimulator.set_body_disturbance, np.array([0.015, 0, 0, 0, 0.035, 0]))
    time.sleep(0.6)
    world = get_world(simulation)
    state = driver_at_home.state()
    assert np.linalg.norm(world.tool_pose[:3] - position_before) < 0.003
    assert np.linalg.norm(state.pose[:3] - reported_before) < 0.003
    assert np.linalg.norm(world.arm.compute_tool_pose(state.joints)[:3, 3] - state.pose[:3]) > 0.02

    frame = Renderer(world).render_frame(simulation.cell.cameras["fixed"], 0, np.random.default_rng(0))
    mask = make_view_observation(simulation.cell, world.arm, "fixed", frame, state)["fixed_robot_mask"]
    is_robot = (np.abs(frame.color - 255 * np.array([0.95, 0.75, 0.1])) < 12).all(axis=-1) & (frame.depth > 0)
    assert is_robot.sum() > 1000
    assert mask[is_robot].mean() > 0.99


def test_displaced_body_is_a_fault(simulation, driver):
    simulation.simulator.call(SpotSimulator.set_body_disturbance, np.array([0, 0.04, 0, 0, 0, 0]))
    wait_for_fault(driver, r"body is 3\.\d cm")
    simulation.simulator.call(SpotSimulator.set_body_disturbance, np.zeros(6))
    time.sleep(0.4)


def test_stopped_arm_holds_against_a_load_and_reports_it(simulation, driver_at_home):
    driver_at_home.stop()
    time.sleep(0.1)
    position_before = get_world(simulation).tool_pose[:3]
    force = np.array([6.0, -9.0, -15.0])
    simulation.simulator.call(SpotSimulator.set_hand_force, force)
    time.sleep(0.5)
    assert np.linalg.norm(get_world(simulation).tool_pose[:3] - position_before) < 0.01
    np.testing.assert_allclose(driver_at_home.state().force, force, atol=2.5)


@pytest.mark.parametrize(("force", "expected_message"), [(45, "stalled"), (150, "cancelled")])
def test_trajectory_feedback_is_a_fault(simulation, driver_at_home, force, expected_message):
    driver_at_home.follow(
        TimedPath(time.monotonic() + np.array([0, 0.02]), np.array(2 * [driver_at_home.state().pose]))
    )
    time.sleep(0.05)
    simulation.simulator.call(SpotSimulator.set_hand_force, np.array([0, 0, force]))
    wait_for_fault(driver_at_home, expected_message)


def test_behavior_fault_is_named_and_cleared_if_spot_allows_it(simulation, driver):
    simulation.simulator.call(SpotSimulator.inject_fault, "lease_timeout")
    wait_for_fault(driver, "CAUSE_LEASE_TIMEOUT")
    driver.enable()
    target = apply_pose_delta(driver.state().pose, np.array([0, -0.02, 0, 0, 0, 0]))
    move_to(driver, target, 0.2)
    np.testing.assert_allclose(driver.state().pose[:3], target[:3], atol=0.005)
    simulation.simulator.call(SpotSimulator.inject_fault, "hardware")
    with pytest.raises(Fault, match=r"CAUSE_HARDWARE.*does not allow"):
        driver.enable()


def test_deployed_arm_is_enabled_in_place(simulation, driver_at_home):
    position_before = get_world(simulation).tool_pose[:3]
    simulation.simulator.call(SpotSimulator.inject_fault, "estop")
    wait_for_fault(driver_at_home, "e-stop")
    simulation.simulator.call(SpotSimulator.clear_faults)
    driver_at_home.enable()
    assert np.linalg.norm(get_world(simulation).tool_pose[:3] - position_before) < 0.02


def test_hand_camera_gives_aligned_compressed_color_and_sees_the_jaw(simulation, driver):
    setup = simulation.cell.cameras["wrist"]
    move_to(driver, driver.state().pose, 0.4, closed=True)
    with closing(SpotCamera(simulation.cell, setup, "hand_depth")) as camera:
        byte_count_before = simulation.simulator.call(SpotSimulator.get_sent_image_byte_count)
        frame = camera.read()
        byte_count = simulation.simulator.call(SpotSimulator.get_sent_image_byte_count) - byte_count_before
    assert frame.color.shape == (171, 224, 3)
    assert byte_count < 3 * frame.depth.size
    field_of_view = np.degrees(2 * np.arctan([112, 85.5] / frame.intrinsics.diagonal()[:2]))
    np.testing.assert_allclose(field_of_view, [55.9, 44], atol=0.2)
    np.testing.assert_allclose(frame.mount_from_camera[:3, 3], [0, 0, -0.085], atol=0.001)
    arm = simulation.replica.world.arm
    mask = make_view_observation(simulation.cell, arm, "wrist", frame, driver.state())["wrist_robot_mask"]
    is_jaw = (frame.depth > 0) & (frame.depth < 0.12)
    assert is_jaw.mean() > 0.25
    assert mask[is_jaw].all()


def test_body_camera_is_located_in_the_latched_frame(simulation, driver, wait_until):
    setup = CameraSetup("", (240, 424), "fixed")
    cell = replace(simulation.cell, cameras={"front": setup})
    simulation.simulator.call(SpotSimulator.set_body_disturbance, np.array([0, 0, 0, 0, 0.04, 0]))
    with closing(SpotCamera(cell, setup, "frontleft_depth")) as camera:
        wait_until(lambda: get_rotation(get_world(simulation).body_pose).as_rotvec()[1] > 0.03)
        frame = camera.read()
    arrays = make_view_observation(cell, simulation.replica.world.arm, "front", frame, driver.state())
    expected = to_matrix(get_world(simulation).body_pose) @ frame.mount_from_camera
    np.testing.assert_allclose(arrays["front_base_from_camera"], expected, atol=0.012)


@pytest.mark.parametrize(
    ("overrides", "settings", "expected_message"),
    [
        ({}, {"color_source": "hand_color_image"}, "aligned with hand_color_in_hand_depth_frame"),
        ({"shape": (96, 128)}, {}, r"needs shape: \[171, 224\]"),
        ({"shape": (240, 424), "mount": "fixed"}, {"source": "frontleft_depth"}, "No colour image is aligned"),
    ],
)
def test_wrong_camera_settings_are_refused(simulation, overrides, settings, expected_message):
    with pytest.raises(TcfmError, match=expected_message):
        SpotCamera(simulation.cell, replace(simulation.cell.cameras["wrist"], **overrides), **settings)


def test_blocked_hand_camera_is_not_frozen(simulation, driver):
    setup = replace(simulation.cell.cameras["wrist"], color=False, max_age=0.4)
    simulation.simulator.call(SpotSimulator.inject_fault, "blocked_camera")
    with closing(CameraStream("wrist", setup, SpotCamera(simulation.cell, setup))) as stream:
        stream.wait_for_first_frame()
        time.sleep(0.5)
        assert not stream.get_latest_frame().depth.any()


@pytest.fixture
def driver_with_cube(simulation, driver):
    if get_world(simulation).get_body_pose("cube")[2] < 0.05:
        simulation.reset_objects(0)
        world = get_world(simulation)
        cube_pose = world.get_body_pose("cube")
        grasp_pose = world.compute_grasp_pose(cube_pose[:3], get_rotation(cube_pose) * get_rotation(HOME), 0.02)
        lifted_pose = apply_pose_delta(grasp_pose, np.array([0, 0, 0.2, 0, 0, 0]))
        move_to(driver, lifted_pose, 1.0, closed=False)
        move_to(driver, grasp_pose, 0.5)
        move_to(driver, grasp_pose, 0.4, closed=True)
        move_to(driver, lifted_pose, 0.5)
    assert get_world(simulation).is_lifted("cube")
    return driver


def test_parking_with_an_item_is_refused_and_leaves_no_stow_pending(simulation, driver_with_cube):
    with pytest.raises(Fault, match="holds an item"):
        driver_with_cube.close(True)
    assert driver_with_cube.predict_park_motion().is_blocked_by_item
    # A grasp that Spot detects only after the driver's own check stalls the stow.
    with pytest.raises(Fault, match="holds an item"):
        driver_with_cube._move_to_named_position(RobotCommandBuilder.arm_stow_command(), "stowed")
    assert simulation.simulator.call(SpotSimulator.get_arm_mode) == "FREEZE"


def test_lost_connection_neither_drops_the_item_nor_stows(simulation, driver_with_cube, wait_until):
    simulation.simulator.call(SpotSimulator.inject_fault, "outage")
    wait_until(lambda: not simulation.simulator.call(SpotSimulator.get_status)["powered"], timeout=8.0)
    world = get_world(simulation)
    assert world.is_lifted("cube")
    assert not simulation.simulator.call(SpotSimulator.get_status)["stowed"]
    assert world.tool_pose[2] < 0.1  # the arm has come down with the body
    wait_for_fault(driver_with_cube, "connection to Spot is lost.*an empty arm stows")
