"""Put the cup with the red stripe in a holder, then the plain cup in the striped one. Both start in the same area."""

import numpy as np

from ..expert import ExpertController, Script
from ..person import make_carry_goal, make_grasp_goal, reach_goal
from ..props import STIFF_CONTACT, VISUAL_ONLY, make_disc, make_wall, sample_placements
from ..task import Task
from ..world import Layout, World

# Lengths are in metres. A cup's foot fits the socket at the top of the holder or of another cup.
FOOT_RADIUS = 0.018
FOOT_HEIGHT = 0.016
SOCKET_TOP_RADIUS = 0.022  # The clearance is 4 mm as the foot enters.
SOCKET_BOTTOM_RADIUS = 0.02  # The clearance is 2 mm once the foot is seated.
WALL_THICKNESS = 0.004
WALL_SIDE_COUNT = 12
CUP_HEIGHT = 0.05
HOLDER_HEIGHT = 0.028
STRIPE_WIDTH = 0.004

CUP_RGBA = "0.75 0.85 0.9 1"
STRIPE_RGBA = "0.85 0.1 0.1 1"
CUP_ATTRIBUTES = f'{STIFF_CONTACT} friction="0.4" rgba="{CUP_RGBA}"'
HOLDER_ATTRIBUTES = f'{STIFF_CONTACT} friction="0.4" rgba="0.45 0.32 0.2 1"'


def make_socket(rim_height: float, attributes: str) -> str:
    bottom = (SOCKET_BOTTOM_RADIUS, rim_height - FOOT_HEIGHT)
    top = (SOCKET_TOP_RADIUS, rim_height)
    return make_wall(bottom, top, WALL_THICKNESS, WALL_SIDE_COUNT, attributes)


def make_cup(name: str, stripe_rgba: str) -> str:
    """Return a cup's MJCF. The plain cup has a stripe of its own colour, so that both have identical geometry."""
    outer_radius = SOCKET_TOP_RADIUS + WALL_THICKNESS
    floor_height = CUP_HEIGHT - FOOT_HEIGHT
    stripe = make_wall(
        bottom=(SOCKET_TOP_RADIUS - 0.0007, CUP_HEIGHT - STRIPE_WIDTH),
        top=(SOCKET_TOP_RADIUS - 0.0002, CUP_HEIGHT + 0.0002),
        thickness=WALL_THICKNESS + 0.0004,
        side_count=WALL_SIDE_COUNT,
        attributes=f'{VISUAL_ONLY} rgba="{stripe_rgba}"',
    )
    return f"""
    <body name="{name}"><freejoint/>
      {make_disc(FOOT_RADIUS, 0, FOOT_HEIGHT, f'mass="0.03" {CUP_ATTRIBUTES}')}
      {make_disc(outer_radius, FOOT_HEIGHT + 0.001, floor_height, f'mass="0.02" condim="4" {CUP_ATTRIBUTES}')}
      {make_socket(CUP_HEIGHT, f'mass="0.001" {CUP_ATTRIBUTES}')}
      {stripe}
    </body>"""


BODIES = f"""
{make_cup("striped", STRIPE_RGBA)}
{make_cup("plain", CUP_RGBA)}
<body name="holder" mocap="true">
  {make_disc(0.036, 0, HOLDER_HEIGHT - FOOT_HEIGHT, HOLDER_ATTRIBUTES)}
  {make_socket(HOLDER_HEIGHT, HOLDER_ATTRIBUTES)}
</body>
"""


def sample_layout(rng: np.random.Generator) -> Layout:
    striped, plain, holder = sample_placements(rng, y_centres=(-0.1, -0.1, 0.12), min_distance=0.11)
    return {"striped": striped, "plain": plain, "holder": holder}


def is_striped_cup_lifted_first(world: World) -> bool:
    return world.is_lifted("striped") and world.get_body_pose("plain")[2] < 0.005


def is_striped_cup_in_holder(world: World) -> bool:
    return world.is_seated("striped", "holder", HOLDER_HEIGHT - FOOT_HEIGHT) and not world.is_touched("striped")


def are_cups_stacked(world: World) -> bool:
    is_seated = world.is_seated("plain", "striped", CUP_HEIGHT - FOOT_HEIGHT)
    return is_seated and is_striped_cup_in_holder(world) and world.opening > 0.065 and not world.is_touched("plain")


def run_expert(controller: ExpertController) -> Script:
    yield from insert_cup(controller, "striped", support="holder", rim_height=HOLDER_HEIGHT)
    yield from insert_cup(controller, "plain", support="striped", rim_height=CUP_HEIGHT)
    yield from controller.move_up(0.06)
    yield from controller.hold_pose()


def insert_cup(controller: ExpertController, cup: str, support: str, rim_height: float) -> Script:
    """Pick up a cup, and release it in the socket of `support`, whose rim is `rim_height` metres above its origin."""
    grasp_point = (0, 0, controller.rng.uniform(0.028, 0.034))
    grasp_goal = make_grasp_goal(controller, cup, grasp_point, orientation=None)
    yield from reach_goal(controller, grasp_goal, transit_height=0.06, descent_height=0.032)
    yield from controller.close_gripper()
    yield from reach_goal(
        controller,
        make_carry_goal(controller, cup, (0, 0, 0), support, height=rim_height - FOOT_HEIGHT),
        transit_height=0.075 - rim_height + FOOT_HEIGHT,
        descent_height=FOOT_HEIGHT + 0.002,
        tolerance=0.003,
    )
    yield from controller.open_gripper(sufficient_opening=0.072)


STAGES = {
    "a cup lifted": lambda world: world.is_lifted("striped") or world.is_lifted("plain"),
    "striped cup first": is_striped_cup_lifted_first,
    "striped cup in holder": is_striped_cup_in_holder,
    "plain cup lifted": lambda world: world.is_lifted("plain"),
    "stacked": are_cups_stacked,
}
TASK = Task(bodies=BODIES, layout=sample_layout, stages=STAGES, expert=run_expert, seconds=30, demonstrations=101)
