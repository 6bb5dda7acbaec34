"""Pick up a screwdriver, and touch a 2 cm cube with its tip."""

from itertools import takewhile

import numpy as np
from scipy.spatial.transform import Rotation

from ..expert import DOWN, ExpertController, Script
from ..person import make_carry_goal, reach_goal
from ..props import STIFF_CONTACT, sample_placements
from ..task import Task
from ..world import Layout, World

# Lengths are in metres.
CUBE_HALF_SIZE = 0.01
HANDLE_HALF_WIDTH = 0.013
TIP_POSITION = (0, 0.11, HANDLE_HALF_WIDTH)  # The screwdriver's origin is at the centre of the handle's underside.
TOUCH_TILT = 0.4  # radians
PRESS_STEP_COUNT = 2
PRESS_MOTION = np.array([0, 0, -0.001, 0, 0, 0])

SHAFT_ATTRIBUTES = f'type="capsule" size="0.003" {STIFF_CONTACT} rgba="0.6 0.62 0.66 1"'
BODIES = f"""
<body name="screwdriver"><freejoint/>
  <geom type="box" size="{HANDLE_HALF_WIDTH} 0.04 {HANDLE_HALF_WIDTH}" pos="0 0 {HANDLE_HALF_WIDTH}" mass="0.06"
        condim="4" {STIFF_CONTACT} rgba="0.8 0.15 0.1 1"/>
  <geom fromto="0 0.04 {HANDLE_HALF_WIDTH} 0 0.102 {HANDLE_HALF_WIDTH}" mass="0.01" {SHAFT_ATTRIBUTES}/>
  <geom name="tip" fromto="0 0.106 {HANDLE_HALF_WIDTH} 0 0.11 {HANDLE_HALF_WIDTH}" mass="0.001" {SHAFT_ATTRIBUTES}/>
</body>
<body name="cube"><freejoint/>
  <geom name="cube" type="box" size="{CUBE_HALF_SIZE} {CUBE_HALF_SIZE} {CUBE_HALF_SIZE}" pos="0 0 {CUBE_HALF_SIZE}"
        mass="0.02" {STIFF_CONTACT} rgba="0.15 0.4 0.8 1"/>
</body>
"""


def sample_layout(rng: np.random.Generator) -> Layout:
    screwdriver, cube = sample_placements(rng, y_centres=(-0.16, 0.14), min_distance=0.17)
    return {"screwdriver": screwdriver, "cube": cube}


def is_tip_on_cube(world: World) -> bool:
    """Require the handle to be off the table, so that sliding the screwdriver into the cube does not count."""
    return world.is_lifted("screwdriver") and world.are_geoms_touching("tip", "cube")


def run_expert(controller: ExpertController) -> Script:
    world = controller.world
    grasp_point = (0, controller.rng.uniform(-0.008, 0.008), HANDLE_HALF_WIDTH + 0.002)
    orientation = controller.get_yaw_rotation("screwdriver") * Rotation.from_euler("z", np.pi / 2) * DOWN

    def get_grasp_pose() -> np.ndarray:
        return world.compute_grasp_pose(
            world.transform_to_base("screwdriver", grasp_point), orientation, HANDLE_HALF_WIDTH
        )

    yield from reach_goal(controller, get_grasp_pose, transit_height=0.06, descent_height=0.025, tolerance=0.005)
    yield from controller.close_gripper()
    touch_goal = make_carry_goal(
        controller, "screwdriver", TIP_POSITION, "cube", height=2 * CUBE_HALF_SIZE - 0.002, tilt=(-TOUCH_TILT, 0, 0)
    )
    approach = reach_goal(controller, touch_goal, transit_height=0.035, descent_height=0.012, tolerance=0.005)
    yield from takewhile(lambda _: not is_tip_on_cube(world), approach)
    # A light press maintains the contact.
    for _ in range(PRESS_STEP_COUNT):
        yield controller.make_action(PRESS_MOTION)
    yield from controller.hold_pose()


STAGES = {"screwdriver lifted": lambda world: world.is_lifted("screwdriver"), "tip on cube": is_tip_on_cube}
TASK = Task(
    bodies=BODIES,
    layout=sample_layout,
    stages=STAGES,
    expert=run_expert,
    seconds=16,
    demonstrations=32,
    robot="spot_sim",
)
