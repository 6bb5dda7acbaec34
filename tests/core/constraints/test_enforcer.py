"""A constrained `Policy` in closed loop with a simulated tool."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tcfm.core.backend import ProcessedObservation
from tcfm.core.constraints import Box, Cloud, Constraints, HalfSpace, Sphere
from tcfm.core.constraints.definition import BACKEND_INDEPENDENT_METHOD_NAMES
from tcfm.core.constraints.enforcer import BACKEND_INDEPENDENT_METHODS
from tcfm.core.errors import TcfmError
from tcfm.core.policy import Policy
from tcfm.core.policy_spec import Chunking, CloudSettings, PolicySpec
from tcfm.core.specs import ActionSpec, ObservationSpec
from tcfm.workflows.evaluation.constraint_metrics import list_violations

RATE_HZ = 20
METRES_PER_UNIT = 0.01
HORIZON = 8
TRACKING_GAIN = 0.65  # Deliberately differs from the gain that the default `lag` implies.

ACTION_SPEC = ActionSpec(
    names=("x", "y", "z", "grip"),
    kind="delta",
    frame="base",
    translation=(0, 1, 2),
    metres_per_unit=METRES_PER_UNIT,
    gripper=3,
    gripper_closes="high",
    rate_hz=RATE_HZ,
    bounds=((-1, 1),) * 4,
)
OBSERVATION_SPEC = ObservationSpec((), ("x", "y", "z"), tool_position=(0, 1, 2))
POLICY_SPEC = PolicySpec(
    OBSERVATION_SPEC,
    ACTION_SPEC,
    CloudSettings(8, False, 0.2, 0.004, False),
    Chunking(history=1, horizon=HORIZON, execute=2, max_prefix=4),
)
START = (0, 0, 0.1)
GOAL = np.array([0.3, 0, 0.1])
SPHERE = Sphere((0.15, 0, 0.1), 0.04)
WALL_POINTS = np.array([(0.15, y, z) for y in np.linspace(-0.02, 0.02, 9) for z in np.linspace(0.08, 0.12, 9)])
FORWARD_ACTIONS = np.float32([[1, 0, 0, 1]] * 3)


class GoalSeekingBackend:
    """Moves towards `GOAL` with the gripper closed, with noise on the translation."""

    def __init__(self, noise_std):
        self.noise_std = noise_std

    def infer(self, observation_history, noise, prefix, prefix_length):
        direction = (GOAL - observation_history.state[-1]) * 10
        action = np.append(direction / max(1, np.linalg.norm(direction)), 1)
        chunk = action + self.noise_std * noise * [1, 1, 1, 0]
        chunk[:prefix_length] = prefix[:prefix_length]
        return chunk.astype(np.float32)


def make_policy(constraints, noise_std=0.02, policy_spec=POLICY_SPEC):
    def preprocess(observation, first):
        return ProcessedObservation(np.zeros(0), observation["state"])

    policy = Policy(policy_spec, preprocess, GoalSeekingBackend(noise_std))
    policy.constrain(constraints)
    return policy


def set_constant_action(policy, action):
    policy.backend.infer = lambda *_: np.tile(np.float32(action), (HORIZON, 1))


def run_episode(policy, step_count=100, seed=0, start=START, floor_height=-np.inf):
    """Return the path and the actions of a tool that tracks its target with a first-order lag."""
    policy.reset(seed)
    target = np.array(start, float)
    path = [target]
    actions = []
    for _ in range(step_count):
        actions.append(policy.act({"state": path[-1]}))
        target = np.maximum(target + METRES_PER_UNIT * actions[-1][:3], [-np.inf, -np.inf, floor_height])
        path.append(path[-1] + TRACKING_GAIN * (target - path[-1]))
    return np.array(path), np.array(actions)


def interpolate_path(path):
    return np.vstack([np.linspace(start, end, 20) for start, end in pairwise(path)])


def is_outside_sphere(points):
    return np.linalg.norm(points - SPHERE.centre, axis=1) > SPHERE.radius


def test_every_backend_independent_method_has_an_implementation():
    assert list(BACKEND_INDEPENDENT_METHODS) == BACKEND_INDEPENDENT_METHOD_NAMES


@pytest.mark.parametrize(
    "constraints",
    [
        Constraints(keep_out=[SPHERE], tool_radius=0),
        Constraints(keep_out=[Box((0.12, -0.04, 0), (0.18, 0.04, 0.14))], tool_radius=0, speed=0.15, acceleration=1),
        Constraints(keep_out=[Cloud(WALL_POINTS, 0.04)], tool_radius=0),
        Constraints(oracles=[is_outside_sphere]),
    ],
    ids=["sphere", "box", "cloud", "oracle"],
)
def test_detour_reaches_goal_around_obstacle(constraints):
    path, _ = run_episode(make_policy(constraints))
    assert is_outside_sphere(interpolate_path(path)).all()
    np.testing.assert_allclose(path[-1], GOAL, atol=0.01)


@pytest.mark.parametrize("method", ["detour", "projection", "rejection", "stop"])
@pytest.mark.parametrize("seed", range(3))
def test_noisy_policy_satisfies_all_constraints(method, seed):
    speed, acceleration = np.random.default_rng(seed).uniform([0.1, 0.5], [0.25, 8])
    constraints = Constraints(
        keep_in=[Box((-0.03, -0.05, 0.05), (0.25, 0.05, 0.2)), HalfSpace((0, 0, 0.16), (0, 1, -1))],
        keep_out=[replace(SPHERE, radius=0.03)],
        functions=[lambda points: points[:, 1] - 0.04],
        speed=speed,
        acceleration=acceleration,
        tool_radius=0.01,
        method=method,
        candidates=3,
    )
    path, actions = run_episode(make_policy(constraints, noise_std=0.02 * 7**seed), step_count=50, seed=seed)

    points = interpolate_path(path)
    x, y, z = points.T
    assert is_outside_sphere(points).all()
    assert x.max() < 0.24
    assert y.min() > -0.04
    assert y.max() < 0.03
    assert z.min() > 0.06
    assert (y - (z - 0.16)).min() > 0.01 * 2**0.5
    velocities = METRES_PER_UNIT * RATE_HZ * actions[:, :3]
    accelerations = RATE_HZ * np.diff(velocities, axis=0, prepend=0)
    assert np.linalg.norm(velocities, axis=1).max() <= speed * 1.001
    assert np.linalg.norm(accelerations, axis=1).max() <= acceleration * 1.001
    assert list_violations(constraints, ACTION_SPEC, path, actions) == []
    if method in ("detour", "projection"):  # Standing still would satisfy the constraints too.
        assert path[-1, 0] > 0.05


def test_stop_halts_before_obstacle_with_gripper_closed():
    path, actions = run_episode(make_policy(Constraints(keep_out=[SPHERE], tool_radius=0.02, method="stop")))
    assert 0.07 < path[-1, 0] < 0.09
    assert (actions[:, 3] == 1).all()


def test_report_names_truncating_constraint():
    policy = make_policy(Constraints(keep_out=[SPHERE], tool_radius=0.02, method="stop"))
    run_episode(policy)
    assert policy.report.latest == "keep_out[0]"
    assert "plans cut short by keep_out[0]" in str(policy.report)


def test_clone_keeps_constraints_and_has_separate_report():
    policy = make_policy(Constraints(speed=0.1))
    run_episode(policy, step_count=2)
    clone = policy.clone()
    run_episode(clone, step_count=6)
    assert clone.constraints == policy.constraints
    assert (policy.report.plans, clone.report.plans) == (1, 3)


def test_constraints_set_during_episode_use_earlier_executed_actions():
    policy = make_policy(None, noise_std=0)
    path, _ = run_episode(policy, step_count=4)
    policy.constrain(Constraints(acceleration=0.5))
    assert policy.act({"state": path[-1]})[0] > 0.9  # From rest, the limit would allow only 0.125.


@pytest.mark.parametrize("normal", [(1, 0, 0), (0.8, 0.52, 0.3)])
@pytest.mark.parametrize(("method", "start_distance"), [("stop", 0.2), ("detour", 0.04)])
def test_oracle_applies_to_whole_tool_radius(normal, method, start_distance):
    plane_point = np.array([0.2, 0, 0.1])
    normal = np.array(normal)

    def is_feasible(points):
        return (points - plane_point) @ normal < 0

    policy = make_policy(Constraints(oracles=[is_feasible], tool_radius=0.03, method=method))
    path, _ = run_episode(policy, step_count=40, start=plane_point - start_distance * normal)
    assert is_feasible(path + 0.03 * normal).all()


def test_hold_compensates_drift_towards_obstacle():
    policy = make_policy(Constraints(keep_out=[SPHERE], tool_radius=0, method="stop"))
    position = np.array([0.1, 0, 0.1])
    for _ in range(100):
        position = position + METRES_PER_UNIT * policy.act({"state": position})[:3] + [0.0003, 0, 0]
        assert is_outside_sphere(position[None])


def test_hold_never_opens_gripper():
    policy = make_policy(Constraints(keep_in=[HalfSpace((0.1, 0, 0), (-1, 0, 0))], method="stop"))
    observation = {"state": GOAL * 0.315}
    closing_prefix = np.float32([[0, 0, 0, -1], [1, 0, 0, 1], [1, 0, 0, 1]])
    np.testing.assert_equal(policy.plan(observation, closing_prefix), [[0, 0, 0, -1]] + [[0, 0, 0, 1]] * 7)
    set_constant_action(policy, [1, 0, 0, -1])
    np.testing.assert_equal(policy.plan(observation), [[0, 0, 0, 1]] * HORIZON)


def test_tool_above_speed_limit_brakes_at_acceleration_limit():
    policy = make_policy(Constraints(speed=0.05, acceleration=0.5, method="stop"))
    set_constant_action(policy, [0.875, 0, 0, 1])
    chunk = policy.plan({"state": np.array(START)}, executed=FORWARD_ACTIONS)
    np.testing.assert_allclose(chunk[:, 0], np.linspace(0.875, 0, HORIZON), atol=1e-6)


def test_prefix_without_executed_actions_implies_steady_motion():
    chunk = make_policy(Constraints(acceleration=0.5)).plan({"state": np.array(START)}, prefix=FORWARD_ACTIONS)
    assert chunk[:, 0].min() > 0.9


def test_projection_does_not_route_through_table():
    policy_spec = replace(POLICY_SPEC, observation=replace(OBSERVATION_SPEC, table_height=0.1))
    sphere = Sphere((0.15, 0, 0.125), 0.04)
    policy = make_policy(Constraints(keep_out=[sphere], tool_radius=0, method="projection"), policy_spec=policy_spec)
    path, _ = run_episode(policy, floor_height=0.1)
    assert cdist(interpolate_path(path), [sphere.centre]).min() > sphere.radius


def test_coordinates_method_satisfies_box_and_speed_without_truncation():
    constraints = Constraints(keep_in=[Box((-0.1, -0.1, 0), (0.1, 0.1, 0.2))], speed=0.1, method="coordinates")
    policy = make_policy(constraints, noise_std=1)
    path, actions = run_episode(policy)
    assert not policy.report.cut
    assert 0.07 < path[:, 0].max() < 0.1
    assert np.linalg.norm(actions[:, :3], axis=1).max() <= 0.5


def test_inactive_constraints_only_clip_actions():
    distant_constraints = Constraints(keep_out=[Sphere((0, 1, 0), 0.1)], tool_radius=0)
    _, constrained_actions = run_episode(make_policy(distant_constraints), step_count=2)
    _, unconstrained_actions = run_episode(make_policy(None), step_count=2)
    np.testing.assert_equal(constrained_actions, unconstrained_actions.clip(-1, 1))


def test_detour_deflects_only_actions_after_prefix():
    prefix = FORWARD_ACTIONS[:2]
    policy = make_policy(Constraints(keep_out=[SPHERE], tool_radius=0))
    chunk = policy.plan({"state": np.array([0.04, 0, 0.1])}, prefix)
    np.testing.assert_equal(chunk[:2], prefix)
    assert np.abs(chunk[2:, 1:3]).max() > 0.3


def test_tool_starting_inside_margin_can_leave():
    path, _ = run_episode(make_policy(Constraints(keep_out=[SPHERE], tool_radius=0)), start=(0.108, 0, 0.1))
    assert is_outside_sphere(interpolate_path(path)).all()
    assert path[-1, 0] > 0.28


def test_list_violations_detects_tunnelling_and_excess_speed():
    constraints = Constraints(keep_out=[SPHERE], speed=0.1, tool_radius=0)
    violations = list_violations(constraints, ACTION_SPEC, np.array([START, GOAL]), np.ones((1, 4)))
    assert violations == ["speed", "keep_out[0]"]


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"keep_out": [Sphere((0, 0, 0.12), 0.04)], "tool_radius": 0}, r"already breaks keep_out\[0\]"),
        ({"method": "hardflow"}, "needs a flow policy in torch"),
        ({"functions": [lambda points: points[:, 0] * np.nan]}, r"functions\[0\] gave NaN"),
        ({"functions": [is_outside_sphere]}, "An oracle gives booleans"),
        ({"oracles": [lambda points: True]}, "one value for each"),
        ({"oracles": [lambda points: 1 / 0]}, "ZeroDivisionError"),
    ],
)
def test_unusable_constraints_raise_before_first_action(settings, expected_message):
    with pytest.raises(TcfmError, match=expected_message):
        run_episode(make_policy(Constraints(**settings)), step_count=1)
