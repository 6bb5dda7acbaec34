"""Cases for the calls that a control loop makes: policies, steering, a policy server, and a whole control step."""

import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...core.cell import Cell, load_cell
from ...core.constraints import Box, Constraints, Sphere
from ...core.constraints.definition import METHODS
from ...core.errors import require
from ...core.hardware import Frame, RobotState
from ...core.policy import Policy
from ...core.safety.filter import LOOK_AHEAD_SECONDS, SafetyFilter
from ...core.specs import Observation
from ...datasets.store import EpisodeStore
from ...deploy import connect, load_onnx
from ...perception.arm import Arm
from ...perception.observation import make_state_vector, make_view_observation
from ...policy import load
from .cases import Baseline, Case
from .fixtures import BASE_SIZE, EPISODE_LENGTH, WIDE_SIZE, Fixtures, read_first_frame
from .timing import measure_median_milliseconds

RUNTIMES = ("ONNX", "torch")
DP3_BASELINE_NAME = "`simple_dp3`, torch"
METAWORLD_INPUT_NAME = "MetaWorld's depth"
TRAINING_EPISODE_COUNT = 3
CAMERA_SHAPES = ((152, 202), (480, 640))
REFERENCE_COUNTS = (3, 30)

# The steering cases' geometry, in metres.
FIRST_SPHERE_DISTANCE = 0.06  # From the initial end-effector position, which is within one chunk's reach.
SPHERE_RADIUS = 0.02
SPHERE_SPACING = 0.1
KEEP_IN_HALF_WIDTH = 0.05


def make_policy_cases(fixtures: Fixtures) -> Iterator[Case]:
    """Yield cases for `act` and `plan` on each runtime, from point clouds and from depth images."""
    for size in (BASE_SIZE, WIDE_SIZE):
        train_keys = {
            "holdout": size.episode_count - TRAINING_EPISODE_COUNT,
            "policy.clouds.color": True,
            "policy.clouds.points": size.point_count,
        }
        input_name = f"{size.point_count:,} points, all used, {size.action_dim}-D"
        for case in _make_call_cases(fixtures, input_name, fixtures.get_store(size), train_keys):
            yield replace(case, is_tenfold=size == WIDE_SIZE)

    store_path = fixtures.get_demonstrations()
    yield from _make_call_cases(fixtures, METAWORLD_INPUT_NAME, store_path, {})
    observation = read_first_frame(store_path)
    paper_run = fixtures.get_run(store_path, {"policy": "paper"})
    dp3_run = fixtures.get_run(store_path, {"policy": "simple_dp3"})
    yield Case(
        interface="`plan`, torch",
        input=f"{METAWORLD_INPUT_NAME}, `paper`",
        timer=partial(time_plan, paper_run, "torch", observation),
        baseline=Baseline(DP3_BASELINE_NAME, partial(time_plan, dp3_run, "torch", observation)),
    )


def make_steering_cases(fixtures: Fixtures) -> Iterator[Case]:
    """Yield cases for `plan` with each steering method, and with each kind of reference guidance."""
    store_path = fixtures.get_demonstrations()
    run_directory = fixtures.get_trained_run()
    observation = read_first_frame(store_path)
    plan_timer = partial(time_plan, run_directory, "torch", observation)
    baseline = Baseline("no steering", plan_timer)

    tool_positions = EpisodeStore.open(store_path).read(0)["state"][:, :3].astype(float)
    initial_position = tool_positions[0]
    spheres = _place_spheres(tool_positions)
    box = Box(tuple(initial_position - KEEP_IN_HALF_WIDTH), tuple(initial_position + KEEP_IN_HALF_WIDTH))
    for method in METHODS:
        if method == "coordinates":  # This method does not support keep-out zones.
            constraints_by_name = {"a box and a speed": Constraints(keep_in=[box], speed=0.3, method=method)}
        else:
            constraints_by_name = {
                "a sphere": Constraints(keep_out=spheres[:1], tool_radius=0.01, method=method),
                "10 spheres": Constraints(keep_out=spheres, tool_radius=0.01, method=method),
            }
        for input_name, constraints in constraints_by_name.items():
            timer = partial(plan_timer, constraints=constraints)
            yield Case(f"`{method}`", input_name, timer, baseline, is_tenfold=len(constraints.keep_out) > 1)

    spg_run = fixtures.get_run(store_path, {"steps": 1, "tuning.method": "spg"}, init=run_directory)
    for interface, guided_run in (("RMG", run_directory), ("SPG", spg_run)):
        for reference_count in REFERENCE_COUNTS:
            references = fixtures.get_demonstrations(reference_count)
            yield Case(
                interface=interface,
                input=f"{reference_count} references",
                timer=partial(time_plan, guided_run, "torch", observation, references=references),
                baseline=baseline,
                is_tenfold=reference_count != REFERENCE_COUNTS[0],
            )


def make_control_cases(fixtures: Fixtures) -> Iterator[Case]:
    """Yield cases for a whole control step, from two depth images to a filtered command."""
    from ...envs.tabletop.cameras import Renderer
    from ...envs.tabletop.env import TabletopEnv

    env = TabletopEnv("pot-and-lid")
    env.reset(seed=fixtures.seed)
    cell = load_cell("franka_sim")
    state = env.world.get_robot_state(0)
    rng = np.random.default_rng(fixtures.seed)
    for shape in CAMERA_SHAPES:
        cell = replace(cell, cameras={name: replace(setup, shape=shape) for name, setup in cell.cameras.items()})
        frames = {name: Renderer(env.world).render_frame(setup, 0, rng) for name, setup in cell.cameras.items()}

        # The weights do not matter, so the training data is this frame repeated.
        training_frame = _make_observation(cell, env.world.arm, frames, state) | {"action": env.get_expert_action()}
        store = EpisodeStore.create(fixtures.directory / f"frames of {shape}", cell.observation_spec, cell.action_spec)
        store.append({key: np.stack([value] * EPISODE_LENGTH) for key, value in training_frame.items()})
        tabletop_run = fixtures.get_run(store.path, {"policy": "tabletop"}, export=True)
        dp3_run = fixtures.get_run(store.path, {"policy": "simple_dp3"})

        height, width = shape
        yield Case(
            interface="depth to command, ONNX",
            input=f"two {width} x {height} frames, `tabletop`",
            timer=partial(_time_control_step, tabletop_run, "ONNX", cell, frames, state),
            baseline=Baseline(DP3_BASELINE_NAME, partial(_time_control_step, dp3_run, "torch", cell, frames, state)),
            is_tenfold=shape != CAMERA_SHAPES[0],
        )


def time_plan(
    run_directory: Path,
    runtime: str,
    observation: Observation,
    constraints: Constraints | None = None,
    references: Path | None = None,
) -> float:
    """Return the latency of `Policy.plan` in milliseconds. Only torch takes `constraints` and `references` here."""
    policy = _load_policy(run_directory, runtime, constraints, references)
    return measure_median_milliseconds(partial(policy.plan, observation))


def _make_call_cases(
    fixtures: Fixtures, input_name: str, store_path: Path, train_keys: Mapping[str, Any]
) -> Iterator[Case]:
    observation = read_first_frame(store_path)
    run_directory = fixtures.get_run(store_path, train_keys, export=True)
    dp3_run = fixtures.get_run(store_path, {**train_keys, "policy": "simple_dp3"})
    for method_name, time_method in (("act", _time_act), ("plan", time_plan)):
        baseline = Baseline(DP3_BASELINE_NAME, partial(time_method, dp3_run, "torch", observation))
        for runtime in RUNTIMES:
            timer = partial(time_method, run_directory, runtime, observation)
            yield Case(f"`{method_name}`, {runtime}", input_name, timer, baseline)
    yield Case(
        interface="`plan`, served",
        input=input_name,
        timer=partial(_time_remote_plan, run_directory, observation),
        baseline=Baseline("in the same process", partial(time_plan, run_directory, "ONNX", observation)),
    )


def _place_spheres(tool_positions: np.ndarray) -> list[Sphere]:
    """Return ten spheres in a row. The first is on the demonstrated (frame_count, 3) path."""
    distances = np.linalg.norm(tool_positions - tool_positions[0], axis=1)
    first_centre = tool_positions[np.argmax(distances > FIRST_SPHERE_DISTANCE)]
    return [Sphere(tuple(first_centre + [SPHERE_SPACING * index, 0, 0]), SPHERE_RADIUS) for index in range(10)]


def _load_policy(
    run_directory: Path, runtime: str, constraints: Constraints | None = None, references: Path | None = None
) -> Policy:
    policy = load_onnx(run_directory) if runtime == "ONNX" else load(run_directory, "cpu", constraints, references)
    policy.reset(seed=0)
    return policy


def _time_act(run_directory: Path, runtime: str, observation: Observation) -> float:
    """Return the mean latency of `Policy.act` over a chunk's executed actions, of which only the first plans."""
    policy = _load_policy(run_directory, runtime)
    action_count = policy.card.chunking.execute

    def execute_chunk() -> None:
        for _ in range(action_count):
            policy.act(observation)

    return measure_median_milliseconds(execute_chunk) / action_count


def _time_remote_plan(run_directory: Path, observation: Observation) -> float:
    command = [sys.executable, "-m", "tcfm.cli", "serve", f"run={run_directory}", "port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            first_line = server.stdout.readline()
            require(first_line, f"`tcfm serve run={run_directory}` exited before it printed its address.")
            policy = connect(first_line.split()[-1])
            return measure_median_milliseconds(partial(policy.plan, observation))
        finally:
            server.terminate()


def _time_control_step(
    run_directory: Path, runtime: str, cell: Cell, frames: dict[str, Frame], state: RobotState
) -> float:
    """Time the self-filter, preprocessing, inference and the safety filter in series. `deploy` overlaps them."""
    policy = _load_policy(run_directory, runtime)
    arm = Arm(cell.arm)
    safety_filter = SafetyFilter(cell, arm.collision_model, state)
    lookahead_steps = round(LOOK_AHEAD_SECONDS / cell.period)

    def run_control_step() -> None:
        chunk = policy.plan(_make_observation(cell, arm, frames, state))
        safety_filter.plan(chunk[:lookahead_steps], state)

    return measure_median_milliseconds(run_control_step)


def _make_observation(cell: Cell, arm: Arm, frames: dict[str, Frame], state: RobotState) -> dict[str, np.ndarray]:
    observation = {"state": make_state_vector(state)}
    for view_name, frame in frames.items():
        observation |= make_view_observation(cell, arm, view_name, frame, state)
    return observation
