"""Scripted plans for Lift, Stack, Can and Square. They read object poses, which policies do not observe."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.transform import Rotation

from ....core.motion import get_rotation
from ...tabletop.expert import ExpertController, PoseSource, Script

Controller = ExpertController[PoseSource]
# Returns the (6,) offset that remains to a goal: a translation in metres and a rotation vector in radians.
OffsetFunction = Callable[[], np.ndarray]

POSITION_TOLERANCE = 0.003  # metres along each axis
TRANSIT_TOLERANCE = 0.015
YAW_TOLERANCE = 0.05  # radians
CUBE_STACK_OFFSET = 0.047  # metres between the centres of the two cubes at the release
CAN_GRASP_HEIGHT = 0.018  # metres above its centre
# From the marker at the centre of its compartment, which is at the limit of the arm's reach.
CAN_RELEASE_OFFSET = np.array([-0.03, -0.04, 0.03])
CAN_TRANSIT_HEIGHT = 0.1  # metres above the release, which clears the bins' walls
NUT_HANDLE_OFFSET = np.array([0.062, 0, 0])
NUT_TRANSIT_HEIGHT = 0.135  # metres above the peg's centre. Its top is at 0.1.
NUT_RELEASE_HEIGHT = 0.04
# The yaw angles at which the nut fits the peg without its handle pointing away from the robot.
NUT_YAWS = np.radians([90, 180, 270])


def plan_lift(controller: Controller) -> Script:
    yield from _grasp_body(controller, "cube_main", np.zeros(3), symmetry=4)
    yield from _move_up(controller, 0.1)
    yield from controller.hold_pose()


def plan_stack(controller: Controller) -> Script:
    yield from _grasp_body(controller, "cubeA_main", np.zeros(3), symmetry=4)
    yield from _move_up(controller, 0.08)
    yield from _move_to(
        controller, _make_carry_goal(controller, "cubeA_main", "cubeB_main", [0, 0, CUBE_STACK_OFFSET + 0.035])
    )
    yield from _move_to(controller, _make_carry_goal(controller, "cubeA_main", "cubeB_main", [0, 0, CUBE_STACK_OFFSET]))
    yield from _release_body(controller)


def plan_can(controller: Controller) -> Script:
    yield from _grasp_body(controller, "Can_main", np.array([0, 0, CAN_GRASP_HEIGHT]), symmetry=None)
    yield from _move_up(controller, CAN_TRANSIT_HEIGHT + CAN_RELEASE_OFFSET[2])
    for height in (CAN_TRANSIT_HEIGHT, 0):
        goal = _make_carry_goal(controller, "Can_main", "VisualCan_main", CAN_RELEASE_OFFSET + [0, 0, height])
        yield from _move_to(controller, goal, TRANSIT_TOLERANCE)
    yield from _release_body(controller)


def plan_square(controller: Controller) -> Script:
    nut = "SquareNut_main"
    yield from _grasp_body(controller, nut, NUT_HANDLE_OFFSET, symmetry=2)
    yield from _move_up(controller, 0.16)
    yaw_errors = _wrap_angle(NUT_YAWS - _get_yaw(controller.world.get_body_pose(nut)), symmetry=1)
    target_yaw = NUT_YAWS[np.abs(yaw_errors).argmin()]
    hover_goal = _make_carry_goal(controller, nut, "peg1", [0, 0, NUT_TRANSIT_HEIGHT], target_yaw)
    yield from _move_to(controller, hover_goal, POSITION_TOLERANCE)
    yield from _move_to(
        controller, _make_carry_goal(controller, nut, "peg1", [0, 0, NUT_RELEASE_HEIGHT], target_yaw), TRANSIT_TOLERANCE
    )
    yield from _release_body(controller)


PLANS: dict[str, Callable[[Controller], Script]] = {
    "robosuite/Lift": plan_lift,
    "robosuite/Can": plan_can,
    "robosuite/Square": plan_square,
    "robosuite/Stack": plan_stack,
}


def _grasp_body(controller: Controller, body: str, point: np.ndarray, symmetry: int | None) -> Script:
    """Grasp a body at a (3,) point in its frame. `symmetry` counts its equivalent yaw angles, or is None if round."""

    def make_goal(is_descending: bool) -> OffsetFunction:
        def get_offset() -> np.ndarray:
            body_pose = controller.world.get_body_pose(body)
            offset = body_pose[:3] + get_rotation(body_pose).apply(point) - controller.pose[:3]
            if not is_descending:
                offset[2] = 0
            yaw = _wrap_angle(_get_yaw(body_pose) - _get_yaw(controller.pose), symmetry) if symmetry else 0
            return np.append(offset, [0, 0, yaw])

        return get_offset

    yield from _move_to(controller, make_goal(is_descending=False))
    yield from _move_to(controller, make_goal(is_descending=True))
    yield from controller.close_gripper()


def _make_carry_goal(
    controller: Controller,
    held_body: str,
    target_body: str,
    offset: np.ndarray | list[float],
    target_yaw: float | None = None,
) -> OffsetFunction:
    """Return the goal that puts a held body at `offset` metres from another body, and at `target_yaw` radians."""

    def get_offset() -> np.ndarray:
        held_pose = controller.world.get_body_pose(held_body)
        yaw = 0.0 if target_yaw is None else float(_wrap_angle(target_yaw - _get_yaw(held_pose), 1))
        tool_offset = Rotation.from_euler("z", yaw).apply(controller.pose[:3] - held_pose[:3])
        target_position = controller.world.get_body_pose(target_body)[:3] + offset + tool_offset
        return np.append(target_position - controller.pose[:3], [0, 0, yaw])

    return get_offset


def _move_up(controller: Controller, height: float) -> Script:
    goal_height = controller.pose[2] + height
    yield from _move_to(
        controller, lambda: np.array([0, 0, goal_height - controller.pose[2], 0, 0, 0]), TRANSIT_TOLERANCE
    )


def _release_body(controller: Controller) -> Script:
    yield from controller.open_gripper()
    yield from _move_up(controller, 0.08)
    yield from controller.hold_pose()


def _move_to(controller: Controller, goal: OffsetFunction, tolerance: float | None = None) -> Script:
    """Move until each axis is within `tolerance` metres. The default is the operator's own resolution."""
    max_error = tolerance or controller.resolution or POSITION_TOLERANCE

    def is_reached(offset: np.ndarray) -> bool:
        return np.abs(offset[:3]).max() < max_error and abs(offset[5]) < YAW_TOLERANCE

    yield from controller.move_until(goal, is_reached)


def _get_yaw(pose: np.ndarray) -> float:
    x_axis = get_rotation(pose).apply([1, 0, 0])
    return float(np.arctan2(x_axis[1], x_axis[0]))


def _wrap_angle(angles: np.ndarray | float, symmetry: int) -> np.ndarray:
    """Return the equivalent angles nearest to zero, for a shape that repeats `symmetry` times per revolution."""
    period = 2 * np.pi / symmetry
    return (np.asarray(angles) + period / 2) % period - period / 2
