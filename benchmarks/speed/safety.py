"""Cases for the cost of the safety checks: one tick of the safety filter, and the observation checks."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.cell import Cell, load_cell
from ...core.constraints import Box, Capsule, Constraints, Sphere
from ...core.errors import require
from ...core.geometry.kinematics import predict_joints
from ...core.hardware import RobotState
from ...core.motion import to_matrix
from ...core.safety.filter import LOOK_AHEAD_SECONDS, SafetyFilter
from ...core.specs import Observation
from ...deploy import load_onnx
from ...perception.arm import Arm
from ...perception.pipeline import Pipeline
from .cases import Baseline, Case
from .fixtures import Fixtures, read_first_frame
from .inference import METAWORLD_INPUT_NAME, time_plan
from .timing import measure_call_milliseconds

# Joint positions in radians that put each simulated arm near its home pose. Inverse kinematics refines them.
INITIAL_JOINTS = {
    "franka_sim": (0, -0.1, 0, -2.5, 0, 2.4, 0.785),
    "spot_sim": (0, -1.1, 1.8, 0, 0.9, 0),
}
IK_CALL_COUNT = 4
GRIPPER_OPENING = 0.04  # In metres.

# The zones lie on a horizontal arc around the home position, which is open towards the arm. Lengths are in metres.
ZONE_COUNT = 10
ARC_RADIUS = 0.24
ARC_HALF_ANGLE = 2.0  # In radians.
ARC_HEIGHT = -0.03

# Every episode starts at home, because a long random walk would leave the zones and exceed the arm's reach.
EPISODE_COUNT = 25
COMMANDS_PER_EPISODE = 2
TICKS_PER_COMMAND = 20
# The standard deviations of the random commands, as fractions of the speed limits: (x, y, z, three rotations).
COMMAND_STD = np.array([1, 1, 0.3, 0.2, 0.2, 0.4])

CHECK_SAMPLE_COUNT = 1000


class FilterTick(NamedTuple):
    milliseconds: float
    is_blocked_by_zone: bool


def make_safety_cases(fixtures: Fixtures) -> Iterator[Case]:
    """Yield a case for the safety filter on each simulated arm, and one for the observation checks."""
    for robot in INITIAL_JOINTS:
        yield Case(
            interface="safety filter, one tick",
            input=f"`{robot}`, blocked among {ZONE_COUNT} keep-out zones",
            timer=partial(time_blocked_tick, robot, fixtures.seed),
            baseline=Baseline("no keep-out zones", partial(_time_tick_without_zones, robot, fixtures.seed)),
        )

    store_path = fixtures.get_demonstrations()
    run_directory = fixtures.get_run(store_path, export=True)
    observation = read_first_frame(store_path)
    yield Case(
        interface="observation checks",
        input=METAWORLD_INPUT_NAME,
        timer=partial(_time_observation_checks, run_directory, observation),
        baseline=Baseline("`plan`, ONNX", partial(time_plan, run_directory, "ONNX", observation)),
        is_part_of_baseline=True,
    )


def time_blocked_tick(robot: str, seed: int) -> float:
    """Return the median latency in milliseconds of the ticks in which a keep-out zone changes the command."""
    ticks = simulate_filter_ticks(robot, seed, has_zones=True)
    samples = [tick.milliseconds for tick in ticks if tick.is_blocked_by_zone]
    require(samples, f"With seed={seed}, no keep-out zone blocked {robot}. Use another seed.")
    return statistics.median(samples)


def simulate_filter_ticks(robot: str, seed: int, has_zones: bool) -> Iterator[FilterTick]:
    """Send piecewise-constant random commands through the filter, to an arm that tracks its targets exactly."""
    cell = load_cell(robot)
    arm = Arm(cell.arm)
    home_pose = np.array(cell.home, float)
    constraints = Constraints(keep_out=_place_zones(home_pose[:3]), tool_radius=0.01) if has_zones else None
    zone_names = constraints.names if constraints else ()
    home_state = _solve_state(arm, home_pose, np.array(INITIAL_JOINTS[robot], float))
    rng = np.random.default_rng(seed)
    for _ in range(EPISODE_COUNT):
        state = home_state
        safety_filter = SafetyFilter(cell, arm.collision_model, state, constraints)
        for actions in _sample_commands(cell, rng):
            start_time = time.perf_counter()
            safety_filter.plan(actions, state)
            safety_filter.advance()
            milliseconds = 1000 * (time.perf_counter() - start_time)
            yield FilterTick(milliseconds, is_blocked_by_zone=safety_filter.blocked_by in zone_names)
            state = _solve_state(arm, safety_filter.poses[0], state.joints)


def _sample_commands(cell: Cell, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the (lookahead_steps, 7) actions of each tick of one episode."""
    lookahead_steps = round(LOOK_AHEAD_SECONDS / cell.period)
    for _ in range(COMMANDS_PER_EPISODE):
        pose_delta = rng.normal(size=6) * cell.max_teleop_action[:6] * COMMAND_STD
        action = np.append(pose_delta, 1)  # The gripper is closed.
        yield from [np.tile(action, (lookahead_steps, 1))] * TICKS_PER_COMMAND


def _time_tick_without_zones(robot: str, seed: int) -> float:
    return statistics.median(tick.milliseconds for tick in simulate_filter_ticks(robot, seed, has_zones=False))


def _place_zones(home_position: np.ndarray) -> list[Sphere | Box | Capsule]:
    """Return spheres, boxes and capsules in alternation, on an arc around a (3,) position in the base frame."""
    zones: list[Sphere | Box | Capsule] = []
    for zone_index, angle in enumerate(np.linspace(-ARC_HALF_ANGLE, ARC_HALF_ANGLE, ZONE_COUNT)):
        centre = home_position + [ARC_RADIUS * np.cos(angle), ARC_RADIUS * np.sin(angle), ARC_HEIGHT]
        shapes: list[Sphere | Box | Capsule] = [
            Sphere(tuple(centre), 0.04),
            Box(tuple(centre - 0.03), tuple(centre + 0.03)),
            Capsule(tuple(centre), tuple(centre - [0, 0, 0.1]), 0.03),
        ]
        zones.append(shapes[zone_index % len(shapes)])
    return zones


def _solve_state(arm: Arm, pose: np.ndarray, joints: np.ndarray) -> RobotState:
    """Return the state with the end effector at a (7,) pose, by inverse kinematics from `joints`."""
    for _ in range(IK_CALL_COUNT):
        joints = predict_joints(arm.chain, joints, to_matrix(pose))
    return RobotState(time=0, pose=pose, joints=joints, opening=GRIPPER_OPENING)


def _time_observation_checks(run_directory: Path, observation: Observation) -> float:
    """Return the latency that the checks add to preprocessing.

    It is smaller than the drift of the machine's speed, so it is the median difference between consecutive calls.
    """
    policy_spec = load_onnx(run_directory).card
    run_checked = partial(Pipeline(policy_spec), observation, first=False)
    run_unchecked = partial(Pipeline(policy_spec, checks_units=False), observation, first=False)
    return statistics.median(
        measure_call_milliseconds(run_checked) - measure_call_milliseconds(run_unchecked)
        for _ in range(CHECK_SAMPLE_COUNT)
    )
