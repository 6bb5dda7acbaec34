"""Random commands through the safety filter, checked against MuJoCo's own geometry and contact forces."""

import copy
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import mujoco
import numpy as np
import pytest

from tcfm.core.constraints import Constraints, Sphere
from tcfm.core.hardware import Fault
from tcfm.core.safety.filter import SafetyFilter
from tcfm.envs.tabletop.env import TabletopEnv

pytestmark = pytest.mark.slow

SEQUENCE_COUNT = 100  # per scene, and each arm has two
TICK_COUNT = 30
DESCENT_TICK_COUNT = 60
MAX_GEOM_POINTS = 40


@dataclass
class WorstCase:
    """The worst values over all sequences of a scene, in metres, radians and newtons."""

    box_excess: float = -np.inf
    zone_clearance: float = np.inf
    joint_clearance: float = np.inf
    force: float = 0.0
    fault_count: int = 0


def sample_geom_points(model, geom):
    """Return (N, 3) points on a geom's convex hull or bounding box, in its own frame."""
    if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH:
        mesh = model.geom_dataid[geom]
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        directions = np.random.default_rng(0).normal(size=(3, MAX_GEOM_POINTS))
        return vertices[np.unique((vertices @ directions).argmax(axis=0))]
    if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_CYLINDER:
        radius, half_height, _ = model.geom_size[geom]
        angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
        return [
            [radius * np.cos(angle), radius * np.sin(angle), z] for angle in angles for z in (-half_height, half_height)
        ]
    return model.geom_aabb[geom, :3] + model.geom_aabb[geom, 3:] * np.array(list(product((-1, 0, 1), repeat=3)))


class Scene:
    """An arm at its start, or just after its expert has grasped `load_name`."""

    def __init__(self, robot, task, load_name):
        self.env = TabletopEnv(task, robot, cameras=False)
        self.env.reset(seed=0)
        self.world = self.env.world
        self.load_name = load_name
        model = self.world.model
        if load_name:
            self._lift_load()
        body_names = [model.body(body).name for body in model.geom_bodyid]
        is_robot = model.body_rootid[model.geom_bodyid] == model.body_rootid[model.jnt_bodyid[0]]
        is_load = np.isin(body_names, [load_name])
        # The filter cannot avoid undeclared obstacles, so collisions are disabled for all of them but the table.
        is_obstacle = ~is_robot & ~is_load & (model.geom_bodyid > 0)
        model.geom_contype[is_obstacle] = 0
        model.geom_conaffinity[is_obstacle] = 0
        is_hand = is_robot & (model.geom_bodyid >= model.jnt_bodyid[self.world.joints.stop - 1])
        geoms = np.flatnonzero((is_robot & (model.geom_bodyid >= model.jnt_bodyid[0])) | is_load)
        point_sets = [sample_geom_points(model, geom) for geom in geoms]
        self.points = np.vstack(point_sets)
        self.point_geoms = np.repeat(geoms, list(map(len, point_sets)))
        self.is_hand = (is_hand & ~np.char.endswith(body_names, "link7"))[self.point_geoms]
        self.is_load = is_load[self.point_geoms]
        self.initial_data = copy.copy(self.world.data)
        self.initial_points = self.get_points()

    def _lift_load(self):
        """Run the expert until the load is 4 mm above its initial height."""
        initial_height = self.env.definition.layout(np.random.default_rng(0))[self.load_name][0][2]
        while self.world.get_body_pose(self.load_name)[2] <= initial_height + 0.004:
            assert not self.env.step_physics(self.env.get_expert_action())[1]

    def get_points(self):
        """Return the (N, 3) sampled points of the arm and its load, in the base frame."""
        data = self.world.data
        rotations = data.geom_xmat[self.point_geoms].reshape(-1, 3, 3)
        return np.einsum("nij,nj->ni", rotations, self.points) + data.geom_xpos[self.point_geoms]

    def sample_limits(self, rng):
        """Return a cell whose box is a little larger than the hand and its load, and a zone near some link."""
        cell = self.env.cell
        pose = self.world.tool_pose
        padding = max(0.11, 1.1 * cell.limits.load_radius) + 0.03
        low = pose[:3] - padding - rng.uniform(0, 0.15, 3)
        high = pose[:3] + [padding, padding, 0.22] + rng.uniform(0, 0.15, 3)
        low[2] = 0 if self.load_name or rng.random() < 0.5 else rng.uniform(0.05, 0.15)
        while True:
            centre = rng.choice(self.initial_points) + rng.normal(0, 0.1, 3)
            radius = rng.uniform(0.01, 0.06)
            if 0.05 < np.linalg.norm(self.initial_points - centre, axis=1).min() - radius < 0.15:
                break
        constraints = Constraints(keep_out=[Sphere(tuple(centre), radius)], tool_radius=0)
        return replace(cell, limits=replace(cell.limits, box=[*low, *high])), constraints

    def run_random_sequence(self, rng, worst_case):
        """Send piecewise constant random commands from the initial state, within random limits."""
        self._reset()
        safety_filter = None
        while not safety_filter:
            cell, constraints = self.sample_limits(rng)
            with suppress(Fault):  # the zone is where a jaw would go if it opened
                safety_filter = self._make_filter(cell, constraints)
        commands = []
        for tick in range(TICK_COUNT):
            if tick == 0 or rng.random() < 0.06:
                command = rng.normal([0, 0, -0.5, 0, 0, 0], [1, 1, 1, 0.5, 0.5, 2]) * (rng.random(6) < 0.7)
            commands.append(command)
        self._run_commands(safety_filter, cell, constraints.keep_out[0], commands, worst_case)

    def run_descent(self, worst_case):
        """Drive straight at the box's floor at full speed. A random sequence is often too short to reach it."""
        self._reset()
        cell = self.env.cell
        distant_zone = Sphere((0, 0, 3), 0.01)
        safety_filter = self._make_filter(cell, Constraints(keep_out=[distant_zone], tool_radius=0))
        commands = np.tile([0, 0, -1, 0, 0, 0], (DESCENT_TICK_COUNT, 1))
        self._run_commands(safety_filter, cell, distant_zone, commands, worst_case)

    def _reset(self):
        mujoco.mj_copyData(self.world.data, self.world.model, self.initial_data)

    def _make_filter(self, cell, constraints):
        return SafetyFilter(cell, self.world.arm.collision_model, self.world.get_robot_state(0), constraints)

    def _run_commands(self, safety_filter, cell, zone, commands, worst_case):
        """Execute one (6,) teleoperation command per tick, and record the measured motion in `worst_case`."""
        world = self.world
        joint_limits = world.model.jnt_range[world.joints]
        force = np.zeros(3)
        for command in commands:
            action = np.append(command * cell.max_teleop_action[:6], 1 if self.load_name else -1)
            try:
                safety_filter.plan(action[None], replace(world.get_robot_state(0), force=force))
            except Fault as error:
                worst_case.fault_count += 1
                print(error)
                return
            self.env._controller.follow_segment(
                safety_filter.poses[0], safety_filter.poses[1], safety_filter.closed, cell.period, 5
            )
            safety_filter.advance()
            force = world.compute_external_force()
            points = self.get_points()
            is_held = bool(self.load_name) and world.is_touched(self.load_name)
            confined_points = points[self.is_hand | (self.is_load & is_held)]
            excess = np.maximum(cell.limits.box[:3] - confined_points, confined_points - cell.limits.box[3:])
            distances = np.linalg.norm(points[~self.is_load | is_held] - zone.centre, axis=1)
            joint_clearances = (joint_limits - world.data.qpos[world.joints, None]) * [-1, 1]
            worst_case.box_excess = max(worst_case.box_excess, excess.max())
            worst_case.zone_clearance = min(worst_case.zone_clearance, distances.min() - zone.radius)
            worst_case.joint_clearance = min(worst_case.joint_clearance, joint_clearances.min())
            worst_case.force = max(worst_case.force, np.linalg.norm(force))


@pytest.mark.parametrize(
    ("robot", "task", "load_name"),
    [
        ("franka_sim", "cube-place", None),
        ("franka_sim", "cup-stack", "striped"),
        ("spot_sim", "cube-place", None),
        ("spot_sim", "cube-place", "cube"),
    ],
)
def test_random_commands_keep_measured_arm_within_limits(robot, task, load_name):
    scene = Scene(robot, task, load_name)
    worst_case = WorstCase()
    for seed in range(SEQUENCE_COUNT):
        scene.run_random_sequence(np.random.default_rng(seed), worst_case)
    scene.run_descent(worst_case)
    print(worst_case)
    assert -0.002 < worst_case.box_excess <= 0.002
    assert 0 < worst_case.zone_clearance < 0.04
    assert worst_case.joint_clearance > 0
    assert worst_case.force < scene.env.cell.limits.force
    assert worst_case.fault_count == 0
