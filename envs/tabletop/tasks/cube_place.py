"""Pick up a 4 cm cube, and place it on an 8 cm pad. Each starts anywhere in its own 20 x 20 cm area."""

import numpy as np

from ..expert import ExpertController, Script
from ..props import MAX_POSITION_OFFSET, MAX_YAW, STIFF_CONTACT
from ..task import Task
from ..world import Layout, World

# Lengths are in metres.
CUBE_HALF_SIZE = 0.02
PAD_RADIUS = 0.04
PAD_HEIGHT = 0.02
AREA_Y_OFFSET = 0.15

BODIES = f"""
<body name="cube"><freejoint/>
  <geom type="box" size="{CUBE_HALF_SIZE} {CUBE_HALF_SIZE} {CUBE_HALF_SIZE}" mass="0.05" condim="4" {STIFF_CONTACT}
        rgba="0.85 0.2 0.15 1"/>
</body>
<body name="pad" mocap="true">
  <geom type="cylinder" size="{PAD_RADIUS} {PAD_HEIGHT / 2}" pos="0 0 {PAD_HEIGHT / 2}" rgba="0.15 0.4 0.8 1"/>
</body>
"""


def sample_layout(rng: np.random.Generator) -> Layout:
    (cube_x, cube_y), (pad_x, pad_y) = rng.uniform(-MAX_POSITION_OFFSET, MAX_POSITION_OFFSET, (2, 2))
    return {
        "cube": ((cube_x, cube_y - AREA_Y_OFFSET, CUBE_HALF_SIZE), rng.uniform(-MAX_YAW, MAX_YAW)),
        "pad": ((pad_x, pad_y + AREA_Y_OFFSET, 0), 0),
    }


def is_cube_lifted(world: World) -> bool:
    return world.is_touched("cube") and world.get_body_pose("cube")[2] > CUBE_HALF_SIZE + PAD_HEIGHT


def is_cube_on_pad(world: World) -> bool:
    offset = world.get_body_pose("cube")[:3] - world.get_body_pose("pad")[:3]
    is_centred = np.linalg.norm(offset[:2]) < PAD_RADIUS - 0.01
    is_resting = abs(offset[2] - PAD_HEIGHT - CUBE_HALF_SIZE) < 0.002
    return bool(is_centred and is_resting and world.opening > 3 * CUBE_HALF_SIZE and not world.is_touched("cube"))


def run_expert(controller: ExpertController) -> Script:
    world = controller.world
    orientation = controller.find_grasp_orientation("cube", symmetry=4)

    def get_grasp_pose() -> np.ndarray:
        return world.compute_grasp_pose(world.get_body_pose("cube")[:3], orientation, CUBE_HALF_SIZE)

    def get_release_pose() -> np.ndarray:
        target_position = world.get_body_pose("pad")[:3] + [0, 0, PAD_HEIGHT + CUBE_HALF_SIZE + 0.001]
        return controller.pose + np.append(target_position - world.get_body_pose("cube")[:3], np.zeros(4))

    yield from controller.move_to(get_grasp_pose, tolerance=0.005, approach_height=0.08)
    yield from controller.close_gripper()
    yield from controller.move_up(0.045)
    yield from controller.move_to(get_release_pose, tolerance=0.005, approach_height=0.04, rotates=False)
    yield from controller.open_gripper(sufficient_opening=0.07)
    yield from controller.move_up(0.08)
    yield from controller.hold_pose()


STAGES = {"cube lifted": is_cube_lifted, "cube on pad": is_cube_on_pad}
TASK = Task(bodies=BODIES, layout=sample_layout, stages=STAGES, expert=run_expert, seconds=16)
