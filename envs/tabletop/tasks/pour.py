"""Grasp a bowl by its handle, and pour all five of its beads onto a plate."""

import numpy as np

from ..expert import DOWN, ExpertController, Script
from ..person import make_carry_goal, make_grasp_goal, reach_goal, tilt_held_body
from ..props import STIFF_CONTACT, make_disc, make_wall, sample_placements
from ..task import Task
from ..world import Layout, World

# Lengths are in metres.
BEAD_NAMES = [f"bead{index}" for index in range(5)]
BEAD_RADIUS = 0.007
BEAD_RING_RADIUS = 0.014  # The beads start on a circle in the bowl.
BOWL_BOTTOM_RADIUS = 0.024
BOWL_TOP_RADIUS = 0.042
BOWL_HEIGHT = 0.03
PLATE_RADIUS = 0.07
FLOOR_THICKNESS = 0.004
WALL_THICKNESS = 0.003
HANDLE_POSITION = (0.068, 0, 0.024)
POUR_ANGLE = 1.25  # radians. The bowl's wall is horizontal at 0.96.
POUR_HEIGHT = 0.08  # At a lower height, the side of the tilted hand would collide with the plate.

BOWL_ATTRIBUTES = f'{STIFF_CONTACT} rgba="0.2 0.55 0.35 1"'
PLATE_ATTRIBUTES = f'{STIFF_CONTACT} rgba="0.95 0.95 0.98 1"'
BOWL_WALL = make_wall(
    bottom=(BOWL_BOTTOM_RADIUS, FLOOR_THICKNESS),
    top=(BOWL_TOP_RADIUS, BOWL_HEIGHT),
    thickness=WALL_THICKNESS,
    side_count=12,
    attributes=f'mass="0.002" {BOWL_ATTRIBUTES}',
)
PLATE_WALL = make_wall(
    bottom=(PLATE_RADIUS, FLOOR_THICKNESS),
    top=(PLATE_RADIUS + 0.008, 0.02),
    thickness=WALL_THICKNESS,
    side_count=16,
    attributes=PLATE_ATTRIBUTES,
)
BEAD_GEOM = f'<geom size="{BEAD_RADIUS}" mass="0.003" {STIFF_CONTACT} rgba="0.85 0.2 0.15 1"/>'
BEAD_BODIES = "".join(f'<body name="{name}"><freejoint/>{BEAD_GEOM}</body>' for name in BEAD_NAMES)
BODIES = f"""
<body name="bowl"><freejoint/>
  {make_disc(BOWL_BOTTOM_RADIUS + 0.004, 0, FLOOR_THICKNESS, f'mass="0.06" {BOWL_ATTRIBUTES}')}
  {BOWL_WALL}
  <geom type="box" size="0.024 0.012 0.009" pos="0.067 0 0.022" mass="0.008" condim="4" {BOWL_ATTRIBUTES}/>
</body>
<body name="plate" mocap="true">
  {make_disc(PLATE_RADIUS + 0.004, 0, FLOOR_THICKNESS, PLATE_ATTRIBUTES)}
  {PLATE_WALL}
</body>
{BEAD_BODIES}
"""


def sample_layout(rng: np.random.Generator) -> Layout:
    bowl, plate = sample_placements(rng, y_centres=(-0.13, 0.13), min_distance=0.2)
    layout = {"bowl": bowl, "plate": plate}
    (bowl_x, bowl_y, _), _ = bowl
    angles = rng.uniform(0, 2 * np.pi) + 2 * np.pi * np.arange(len(BEAD_NAMES)) / len(BEAD_NAMES)
    for name, angle in zip(BEAD_NAMES, angles, strict=True):
        x = bowl_x + BEAD_RING_RADIUS * np.cos(angle)
        y = bowl_y + BEAD_RING_RADIUS * np.sin(angle)
        layout[name] = ((x, y, FLOOR_THICKNESS + BEAD_RADIUS), 0.0)
    return layout


def count_beads_on_plate(world: World) -> int:
    bead_positions = np.array([world.get_body_pose(name)[:3] for name in BEAD_NAMES])
    x, y, z = world.transform_to_body("plate", bead_positions).T
    is_resting = np.abs(z - FLOOR_THICKNESS - BEAD_RADIUS) < 0.002
    return int(np.count_nonzero((np.hypot(x, y) < PLATE_RADIUS) & is_resting))


def run_expert(controller: ExpertController) -> Script:
    grasp_point = np.add(HANDLE_POSITION, [controller.rng.uniform(-0.005, 0.008), 0, 0])
    grasp_goal = make_grasp_goal(controller, "bowl", grasp_point, controller.get_yaw_rotation("bowl") * DOWN)
    yield from reach_goal(controller, grasp_goal, transit_height=0.06, descent_height=0.02)
    yield from controller.close_gripper()
    # Tilting forwards would take the Franka's wrist through its singularity, so the bowl rolls about its handle.
    rim_point = (0, -BOWL_TOP_RADIUS, BOWL_HEIGHT)
    pour_goal = make_carry_goal(controller, "bowl", rim_point, "plate", POUR_HEIGHT)
    yield from reach_goal(controller, pour_goal, transit_height=0, descent_height=0, tolerance=0.015)
    yield from tilt_held_body(controller, "bowl", rim_point, "plate", POUR_HEIGHT, POUR_ANGLE)
    yield from controller.hold_pose()


STAGES = {
    "bowl lifted": lambda world: world.is_lifted("bowl"),
    "a bead on the plate": lambda world: count_beads_on_plate(world) > 0,
    "all beads on the plate": lambda world: count_beads_on_plate(world) == len(BEAD_NAMES),
}
TASK = Task(bodies=BODIES, layout=sample_layout, stages=STAGES, expert=run_expert, seconds=20, demonstrations=30)
