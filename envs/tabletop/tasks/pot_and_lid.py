"""Put a 3 cm cube in a pot, then seat the lid, whose plug must enter the pot's opening."""

import numpy as np

from ..expert import DOWN, ExpertController, Script
from ..person import make_carry_goal, make_grasp_goal, reach_goal
from ..props import STIFF_CONTACT, make_disc, make_wall, sample_placements
from ..task import Task
from ..world import Layout, World

# Lengths are in metres.
ITEM_HALF_SIZE = 0.015
PLUG_RADIUS = 0.044
PLUG_HEIGHT = 0.008
POT_HEIGHT = 0.046
POT_TOP_RADIUS = 0.048  # The clearance is 4 mm as the plug enters, and 2.4 mm once it is seated.
POT_BOTTOM_RADIUS = 0.039
WALL_THICKNESS = 0.004
WALL_SIDE_COUNT = 16
HANDLE_HEIGHT = 0.028

POT_ATTRIBUTES = f'{STIFF_CONTACT} friction="0.4" rgba="0.45 0.48 0.52 1"'
LID_ATTRIBUTES = f'{STIFF_CONTACT} friction="0.4" rgba="0.2 0.4 0.7 1"'
POT_WALL = make_wall(
    bottom=(POT_BOTTOM_RADIUS, 0.002),
    top=(POT_TOP_RADIUS, POT_HEIGHT),
    thickness=WALL_THICKNESS,
    side_count=WALL_SIDE_COUNT,
    attributes=f'mass="0.015" {POT_ATTRIBUTES}',
)
BODIES = f"""
<body name="item"><freejoint/>
  <geom type="box" size="{ITEM_HALF_SIZE} {ITEM_HALF_SIZE} {ITEM_HALF_SIZE}" pos="0 0 {ITEM_HALF_SIZE}" mass="0.03"
        condim="4" {STIFF_CONTACT} rgba="0.9 0.5 0.1 1"/>
</body>
<body name="pot"><freejoint/>
  {make_disc(POT_BOTTOM_RADIUS + WALL_THICKNESS, 0, WALL_THICKNESS, f'mass="0.4" {POT_ATTRIBUTES}')}
  {POT_WALL}
</body>
<body name="lid"><freejoint/>
  {make_disc(PLUG_RADIUS, 0, PLUG_HEIGHT, f'mass="0.04" {LID_ATTRIBUTES}')}
  {make_disc(POT_TOP_RADIUS + 0.005, PLUG_HEIGHT, PLUG_HEIGHT + WALL_THICKNESS, f'mass="0.04" {LID_ATTRIBUTES}')}
  <geom type="box" size="0.025 0.011 0.014" pos="0 0 0.026" mass="0.02" condim="4" {STIFF_CONTACT}
        rgba="0.15 0.15 0.15 1"/>
</body>
"""


def sample_layout(rng: np.random.Generator) -> Layout:
    item, pot, lid = sample_placements(rng, y_centres=(-0.16, 0, 0.16), min_distance=0.16)
    return {"item": item, "pot": pot, "lid": lid}


def is_item_in_pot(world: World) -> bool:
    x, y, z = world.transform_to_body("pot", world.transform_to_base("item", (0, 0, ITEM_HALF_SIZE)))
    is_inside = np.hypot(x, y) < POT_BOTTOM_RADIUS and 0 < z < POT_HEIGHT - ITEM_HALF_SIZE
    return bool(is_inside and not world.is_touched("item"))


def is_lid_seated(world: World) -> bool:
    is_seated = world.is_seated("lid", "pot", POT_HEIGHT - PLUG_HEIGHT)
    return is_seated and is_item_in_pot(world) and world.opening > 0.035 and not world.is_touched("lid")


def run_expert(controller: ExpertController) -> Script:
    yield from put_item_in_pot(controller)
    yield from put_lid_on_pot(controller)
    yield from controller.move_up(0.06)
    yield from controller.hold_pose()


def put_item_in_pot(controller: ExpertController) -> Script:
    orientation = controller.find_grasp_orientation("item", symmetry=4)
    grasp_goal = make_grasp_goal(controller, "item", (0, 0, ITEM_HALF_SIZE + 0.002), orientation)
    yield from reach_goal(controller, grasp_goal, transit_height=0.07, descent_height=0.025)
    yield from controller.close_gripper()
    release_goal = make_carry_goal(controller, "item", (0, 0, 0), "pot", height=POT_HEIGHT - 0.002)
    yield from reach_goal(controller, release_goal, transit_height=0.025, descent_height=0.005, tolerance=0.008)
    yield from controller.open_gripper(sufficient_opening=0.045)


def put_lid_on_pot(controller: ExpertController) -> Script:
    grasp_point = (controller.rng.uniform(-0.006, 0.006), 0, HANDLE_HEIGHT)
    grasp_goal = make_grasp_goal(controller, "lid", grasp_point, controller.get_yaw_rotation("lid") * DOWN)
    yield from reach_goal(controller, grasp_goal, transit_height=0.055, descent_height=0.022, tolerance=0.005)
    yield from controller.close_gripper()
    release_goal = make_carry_goal(controller, "lid", (0, 0, 0), "pot", height=POT_HEIGHT - PLUG_HEIGHT)
    yield from reach_goal(
        controller, release_goal, transit_height=0.035, descent_height=PLUG_HEIGHT + 0.002, tolerance=0.003
    )
    yield from controller.open_gripper(sufficient_opening=0.06)


STAGES = {
    "item lifted": lambda world: world.is_lifted("item"),
    "item in pot": is_item_in_pot,
    "lid lifted": lambda world: world.is_lifted("lid"),
    "lid seated": is_lid_seated,
}
TASK = Task(bodies=BODIES, layout=sample_layout, stages=STAGES, expert=run_expert, seconds=30, demonstrations=70)
