from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tcfm.core.cell import Limits, load_cell
from tcfm.core.constraints import Box, Capsule, Cloud, Constraints, Sphere
from tcfm.core.errors import TcfmError
from tcfm.core.geometry.kinematics import predict_joints
from tcfm.core.hardware import Fault, RobotState
from tcfm.core.motion import to_matrix
from tcfm.core.safety.boundaries import BOX_MARGIN
from tcfm.core.safety.filter import SafetyFilter
from tcfm.perception.arm import Arm

PERIOD = 0.05
TOLERANCE_FACTOR = 1 + 1e-6
ARM = Arm("fr3")
TOOL_POINTS = ARM.compute_tool_points()
START_POSE = np.array([0.5, 0, 0.2, 1, 0, 0, 0])
START_JOINTS = np.array([0, -0.1, 0, -2.5, 0, 2.4, 0.785])
BOX = [0.3, -0.2, 0.1, 0.7, 0.2, 0.4]
WIDE_BOX = [0.1, -0.6, 0, 0.9, 0.6, 0.7]


def make_state(pose, joints=START_JOINTS, opening=0.08, force=None):
    for _ in range(4):
        joints = predict_joints(ARM.chain, joints, to_matrix(pose))
    return RobotState(0, pose, joints, opening, force)


def make_filter(limits=None, pose=START_POSE, constraints=None, table_height=0):
    cell = replace(
        load_cell("franka_sim"), limits=limits or Limits(BOX), home=START_POSE.tolist(), table_height=table_height
    )
    return SafetyFilter(cell, ARM.collision_model, make_state(pose), constraints)


def run_ideal_arm(safety_filter, action, tick_count, opening=0.08):
    """Return the states of an arm that is always at its target."""
    states = [make_state(safety_filter.poses[0], opening=opening)]
    for _ in range(tick_count):
        safety_filter.plan(np.array([action], float), states[-1])
        safety_filter.advance()
        states.append(make_state(safety_filter.poses[0], states[-1].joints, opening))
    return states


def get_box_corners(state):
    """Return (boxes, 8, 3) in the base frame."""
    corners = np.where(np.indices((2, 2, 2)).reshape(3, 8).T, ARM.boxes[:, 1:], ARM.boxes[:, :1])
    frames = ARM.compute_box_frames(state.joints, state.opening)
    return corners @ frames[:, :3, :3].mT + frames[:, None, :3, 3]


def assert_within_limits(limits, poses):
    """Check (n, 7) consecutive targets against the limits, with SciPy and independently of the filter."""
    rotations = Rotation.from_quat(poses[:, 3:])
    np.testing.assert_allclose(np.linalg.norm(poses[:, 3:], axis=1), 1)
    tool_points = np.array(
        [rotation.apply(TOOL_POINTS) + pose[:3] for rotation, pose in zip(rotations, poses, strict=True)]
    )
    assert (tool_points >= np.array(limits.box[:3]) - 1e-8).all()
    assert (tool_points <= np.array(limits.box[3:]) + 1e-8).all()
    linear_velocities = np.diff(poses[:, :3], axis=0) / PERIOD
    angular_velocities = (rotations[1:] * rotations[:-1].inv()).as_rotvec() / PERIOD
    for velocities, max_speed, max_acceleration in (
        (linear_velocities, limits.speed, limits.acceleration),
        (angular_velocities, limits.turn_speed, limits.turn_acceleration),
    ):
        accelerations = np.diff(velocities, axis=0, prepend=0, append=0) / PERIOD
        assert np.linalg.norm(velocities, axis=1).max() <= max_speed * TOLERANCE_FACTOR
        assert np.linalg.norm(accelerations, axis=1).max() <= max_acceleration * TOLERANCE_FACTOR


@pytest.mark.parametrize("seed", range(8))
def test_random_chunks_give_targets_within_limits(seed):
    rng = np.random.default_rng(seed)
    limits = Limits(BOX, *rng.uniform([0.05, 0.5, 0.3, 2], [0.6, 5, 2.5, 15]))
    safety_filter = make_filter(limits)
    commanded_poses = [START_POSE]
    measured_pose = START_POSE
    for tick in range(120):
        if tick % 30 == 0:
            mean_action = rng.normal(size=7) * 10.0 ** rng.integers(-2, 9)
            is_blocked = rng.random() < 0.2
        chunk = mean_action + rng.normal(size=(rng.integers(4), 7)) * 10.0 ** rng.integers(-4, 1)
        safety_filter.plan(chunk, make_state(measured_pose))
        if tick % 10 == 0:  # the whole plan is executed if no later plan replaces it
            assert_within_limits(limits, np.vstack([commanded_poses, safety_filter.poses[1:]]))
        assert np.linalg.norm(safety_filter.poses[1:, :3] - measured_pose[:3], axis=1).max() <= 0.03
        safety_filter.advance()
        commanded_poses.append(safety_filter.poses[0])
        measured_pose = measured_pose if is_blocked else commanded_poses[-2]
    assert_within_limits(limits, np.vstack([commanded_poses, safety_filter.poses[1:]]))
    assert np.ptp(np.array(commanded_poses)[:, :3], axis=0).max() > 0.02


@pytest.mark.parametrize("seed", range(8))
def test_chunks_within_the_limits_pass_unchanged(seed):
    rng = np.random.default_rng(seed)
    amplitudes = rng.uniform(-1, 1, 6) * np.repeat([0.002, 0.01], 3)
    frequencies = rng.uniform(0.2, 0.5, 6)
    actions = np.hstack([amplitudes * np.sin(frequencies * np.arange(40)[:, None]), -np.ones((40, 1))])
    safety_filter = make_filter()
    for tick in range(36):
        safety_filter.plan(actions[tick : tick + 4], make_state(safety_filter.poses[0]))
        np.testing.assert_allclose(safety_filter.steps[1:5], actions[tick : tick + 4, :6], atol=1e-15)
        safety_filter.advance()


def test_tool_slides_along_floor():
    states = run_ideal_arm(make_filter(), [0.002, 0, -0.004, 0, 0, 0, 0], 45)
    np.testing.assert_allclose(states[-1].pose[:3], [0.59, 0, 0.1 + TOOL_POINTS[:, 2].max() + BOX_MARGIN], atol=0.002)


def test_gripper_command_has_hysteresis():
    safety_filter = make_filter()
    commands = []
    for command in (0.1, 0.5, -0.1, -0.5, 0.1):
        safety_filter.plan(np.array([[0, 0, 0, 0, 0, 0, command]]), make_state(START_POSE))
        commands.append(safety_filter.closed)
    assert commands == [None, True, True, False, False]


@pytest.mark.parametrize(
    ("action", "pose", "expected_message"),
    [
        (np.nan, START_POSE, "NaN"),
        (0, START_POSE * [1, 1, 1, 2, 1, 1, 1], "quaternion"),
        (0, START_POSE + [0, 0.04, 0, 0, 0, 0, 0], "pushed"),
        (0, START_POSE - [0, 0, 0.097, 0, 0, 0, 0], "mm outside limits.box"),
    ],
)
def test_unfilterable_input_is_fault(action, pose, expected_message):
    with pytest.raises(Fault, match=expected_message):
        make_filter().plan(np.full((2, 7), action), replace(make_state(START_POSE), pose=pose))


def test_whole_hand_must_start_inside_box():
    with pytest.raises(TcfmError, match=r"5\.\d cm out"):
        make_filter(pose=START_POSE + [0, 0.15, 0, 0, 0, 0, 0])


@pytest.mark.parametrize(("direction", "expected_limit"), [(1, None), (-1, "the joint limit of link7")])
def test_yaw_stops_at_max_angle_from_home_or_joint_limit(direction, expected_limit):
    safety_filter = make_filter(Limits(BOX, turn_speed=2))
    final_state = run_ideal_arm(safety_filter, [0, 0, 0, 0, 0, 0.1 * direction, 0], 60)[-1]
    rotation = Rotation.from_quat(final_state.pose[3:]) * Rotation.from_quat(START_POSE[3:]).inv()
    assert safety_filter.blocked_by == expected_limit
    if expected_limit:
        assert 0.07 < 3.0159 - final_state.joints[6] < 0.12
    else:
        assert 150 < rotation.as_rotvec(degrees=True)[2] <= 160


@pytest.mark.parametrize(
    "zone",
    [
        Sphere((0.1, 0.25, 0.65), 0.05),
        Box((0, 0.2, 0.55), (0.2, 0.3, 0.8)),
        Capsule((0, 0.24, 0.6), (0.2, 0.24, 0.7), 0.03),
        Cloud(np.mgrid[0:0.2:0.02, 0.22:0.23, 0.55:0.8:0.02].reshape(3, -1).T, 0.02),
    ],
)
def test_zone_beside_elbow_stops_tool_that_is_far_from_it(zone):
    safety_filter = make_filter(Limits(WIDE_BOX, 0.25, 2), constraints=Constraints(keep_out=[zone], tool_radius=0))
    states = run_ideal_arm(safety_filter, [-0.003, 0.012, 0, 0, 0, 0, -1], 35)
    corners = np.array(list(map(get_box_corners, states)))
    edge_points = np.linspace(corners[..., None, :], corners[..., None, :, :], 7)
    assert 0 < zone.distance(edge_points).min() - zone.radius < 0.05
    assert safety_filter.blocked_by == "keep_out[0]"
    assert zone.distance(states[-1].pose[:3]) > 0.3


def test_link_inside_zone_is_fault():
    elbow_position = ARM.compute_frames(make_state(START_POSE).joints, 0)[4, :3, 3]
    with pytest.raises(Fault, match=r"link 'link[34]'.* breaks keep_out\[0\]"):
        make_filter(constraints=Constraints(keep_out=[Sphere(tuple(elbow_position), 0.1)], tool_radius=0))


def test_table_stops_wrist_that_hangs_below_hand():
    pose = np.append([0.55, 0, 0.3], (Rotation.from_euler("y", -1.5) * Rotation.from_quat(START_POSE[3:])).as_quat())
    joints = np.array([0, 0.2, 0, -2.2, 0, 3.9, 0.785])
    cell = replace(load_cell("franka_sim"), limits=Limits([0.1, -0.6, 0.2, 0.9, 0.6, 0.7]), table_height=0.2)
    state = make_state(pose + [0, 0, 0.1, 0, 0, 0, 0], joints)
    safety_filter = SafetyFilter(cell, ARM.collision_model, state)
    link_boxes = slice(3, -5)
    for _ in range(50):
        safety_filter.plan(np.array([[0, 0, -0.005, 0, 0, 0, -1]]), state)
        safety_filter.advance()
        state = make_state(safety_filter.poses[0], state.joints)
        assert get_box_corners(state)[link_boxes, :, 2].min() > 0.2
    assert safety_filter.blocked_by == "the table"


@pytest.mark.parametrize(("opening", "expected_clearance"), [(0.0, 0.032), (0.04, 0.065)])
def test_held_object_keeps_clear_of_box_side(opening, expected_clearance):
    states = run_ideal_arm(make_filter(table_height=None), [0.005, 0, 0, 0, 0, 0, 1], 90, opening)
    assert 0.7 - states[-1].pose[0] == pytest.approx(expected_clearance + BOX_MARGIN, abs=0.002)


def test_load_slows_to_contact_speed_at_its_grasp_height():
    safety_filter = make_filter(Limits(WIDE_BOX, 0.25, 2))
    run_ideal_arm(safety_filter, [0, 0, 0.0125, 0, 0, 0, 1], 10, opening=0.04)
    heights = np.array(
        [state.pose[2] for state in run_ideal_arm(safety_filter, [0, 0, -0.0125, 0, 0, 0, 1], 40, opening=0.04)]
    )
    speeds = -np.diff(heights) / PERIOD
    assert speeds.max() > 0.2
    contact_speeds = speeds[heights[1:] < START_POSE[2]]
    assert contact_speeds.min() > 0.01
    assert contact_speeds.max() < 0.035


def test_moderate_contact_force_blocks_motion_into_contact():
    safety_filter = make_filter()
    safety_filter.plan(np.array([[0.001, 0, -0.002, 0, 0, 0, 1]]), make_state(START_POSE, force=np.array([0, 0, 25.0])))
    np.testing.assert_allclose(safety_filter.steps[1, :3], [0.001, 0, 0], atol=1e-6)
    assert safety_filter.blocked_by == "limits.force"


def test_second_consecutive_excessive_force_is_fault():
    safety_filter = make_filter()
    safety_filter.plan(np.zeros((1, 7)), make_state(START_POSE, force=np.array([0, 0, 50.0])))
    with pytest.raises(Fault, match="contact force is 50 N"):
        safety_filter.plan(np.zeros((1, 7)), make_state(START_POSE, force=np.array([0, 0, 50.0])))


@pytest.mark.parametrize("constraint_kind", ["keep_out", "oracles", "functions"])
def test_every_plan_brakes_before_constraint(constraint_kind):
    ball = Sphere((0.5, 0, 0.1), 0.04)
    constraints_by_kind = {
        "keep_out": ball,
        "oracles": lambda points: ball.distance(points) > ball.radius,
        "functions": lambda points: ball.radius - ball.distance(points),
    }
    start_pose = START_POSE + [0, 0, 0.1, 0, 0, 0, 0]
    safety_filter = make_filter(
        Limits(WIDE_BOX, 0.2, 1),
        start_pose,
        Constraints(**{constraint_kind: [constraints_by_kind[constraint_kind]]}, tool_radius=0),
    )
    rng = np.random.default_rng(0)
    limit_names = set()
    for _ in range(40):
        offset = ball.centre - safety_filter.poses[0, :3] + rng.normal(0, 0.01, 3)
        safety_filter.plan(np.array([[*offset, 0, 0, 0, -1]]), make_state(safety_filter.poses[0]))
        assert ball.distance(np.linspace(safety_filter.poses[:-1, :3], safety_filter.poses[1:, :3])).min() > ball.radius
        limit_names.add(safety_filter.blocked_by)
        safety_filter.advance()
    assert limit_names == {None, f"{constraint_kind}[0]"}
    assert safety_filter.poses[0, 2] < 0.17
    with pytest.raises(Fault, match="already breaks") as raised:
        safety_filter.plan(np.zeros((1, 7)), make_state(np.array([*ball.centre, 1, 0, 0, 0])))
    assert raised.value.constraint_name == f"{constraint_kind}[0]"
