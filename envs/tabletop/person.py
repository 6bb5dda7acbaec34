"""Expert moves with the variation of a person at a teleoperation device.

A policy sees one frame, so each action depends only on the current poses. The random quantities (speed, path, pauses
and aiming errors) vary only the path to a goal that the cameras can see.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from ...core.motion import compute_delta_norms, compute_pose_delta, get_rotation
from .expert import GAIN, ExpertController, Goal, Script

# Sampled once per move.
SPEED_RANGE = (0.15, 0.24)  # m/s
ANGULAR_SPEED_RANGE = (0.9, 1.3)  # rad/s
TILT_SPEED_RANGE = (0.7, 1.1)  # rad/s
MAX_HEADING_OFFSET = 0.5  # radians between the initial direction of travel and the direction of the goal
MAX_EXTRA_HEIGHT = 0.02  # metres
AIM_ERROR_PROBABILITY = 0.6
AIM_ERROR_STD = 0.007  # metres
PAUSE_PROBABILITY = 0.4
PAUSE_DISTANCE_RANGE = (0.02, 0.2)  # horizontal metres from the goal
PAUSE_STEP_RANGE = (2, 7)  # The upper bound is exclusive.

HEIGHT_TOLERANCE = 0.003  # metres
ANGLE_TOLERANCE = 0.08  # radians
TILT_TOLERANCE = 0.05  # radians
MISALIGNMENT_PER_RADIAN = 0.04  # metres
# Within this horizontal distance of the goal, the path is straight and no longer waits for the transit height.
NEAR_DISTANCE = 0.04  # metres
HEADING_BLEND_DISTANCE = 0.15  # metres over which the heading offset decays to zero
# The aiming error is corrected at this height above the start of the final descent.
AIM_CORRECTION_HEIGHT = 0.012  # metres
# Horizontal motion and rotation slow from full speed to zero as the tool falls this far below the path.
HEIGHT_DEFICIT_RANGE = (0.012, 0.032)  # metres
# The descent slows to this fraction of the speed limit, over this distance above the final descent.
FINAL_DESCENT_SPEED_FRACTION = 0.4
DESCENT_BRAKING_DISTANCE = 0.06  # metres


class _ArcPath:
    """A randomized path that rises, curves horizontally towards the goal, and descends once it is aligned."""

    def __init__(
        self, rng: np.random.Generator, transit_height: float, descent_height: float, tolerance: float, max_step: float
    ) -> None:
        """Sample a path. `max_step` is the translation limit per step, and all lengths are in metres."""
        self._descent_height = descent_height
        self._tolerance = tolerance
        self._max_offset = max_step / GAIN
        self._heading_offset = rng.uniform(-MAX_HEADING_OFFSET, MAX_HEADING_OFFSET)
        self._transit_height = transit_height + rng.uniform(0, MAX_EXTRA_HEIGHT)
        self._aim_error = rng.normal(0, AIM_ERROR_STD, 2)
        if rng.random() >= AIM_ERROR_PROBABILITY:
            self._aim_error[:] = 0

    def is_reached(self, offset: np.ndarray) -> bool:
        """Return whether the tool is at the goal, given the (6,) offset to it."""
        is_aligned = np.linalg.norm(offset[:2]) < 1.5 * self._tolerance
        return is_aligned and abs(offset[2]) < HEIGHT_TOLERANCE and compute_delta_norms(offset)[1] < ANGLE_TOLERANCE

    def shape_offset(self, offset: np.ndarray) -> np.ndarray:
        """Modify the (6,) offset to the goal in place so that it points along the path, and return it."""
        distance = float(np.linalg.norm(offset[:2]))
        height = -offset[2]
        is_near = distance <= NEAR_DISTANCE
        if is_near and height <= self._descent_height + AIM_CORRECTION_HEIGHT:
            self._aim_error[:] = 0
        offset[:2] += self._aim_error

        misalignment = np.linalg.norm(offset[:2]) + MISALIGNMENT_PER_RADIAN * compute_delta_norms(offset)[1]
        path_height = self._compute_path_height(misalignment)
        if height < self._descent_height and misalignment < 2 * self._tolerance:
            # During the final descent, a small misalignment slows the tool but never reverses it.
            offset[2] += min(path_height, max(height, 0)) * 0.5
        else:
            offset[2] += path_height

        heading_offset = self._heading_offset * np.clip((distance - NEAR_DISTANCE) / HEADING_BLEND_DISTANCE, 0, 1)
        offset[:2] = Rotation.from_euler("z", heading_offset).apply(offset[:3])[:2]

        # Far from the goal, the tool rises before it moves horizontally.
        speed_fraction = 1 if is_near else np.interp(path_height - height, HEIGHT_DEFICIT_RANGE, [1, 0])
        offset[:2] *= speed_fraction * self._max_offset / max(self._max_offset, np.linalg.norm(offset[:2]))
        offset[3:] *= speed_fraction

        braking_heights = [self._descent_height, self._descent_height + DESCENT_BRAKING_DISTANCE]
        descent_fraction = np.interp(height, braking_heights, [FINAL_DESCENT_SPEED_FRACTION, 1])
        offset[2] = max(offset[2], -self._max_offset * descent_fraction)
        return offset

    def _compute_path_height(self, misalignment: float) -> float:
        """Return the path's height above the goal, which is piecewise linear in `misalignment`. Both are in metres."""
        misalignments = [self._tolerance / 2, self._tolerance * 1.25, 0.025, 0.07]
        heights = [0, self._descent_height + 0.003, self._descent_height + 0.018, self._transit_height]
        return np.interp(misalignment, misalignments, heights)


def reach_goal(
    controller: ExpertController,
    goal: Goal,
    transit_height: float,
    descent_height: float = 0.02,
    tolerance: float = 0.004,
) -> Script:
    """Move up, across and down to a pose, with a random speed, path, pause and aiming error.

    Args:
        transit_height: The minimum height of the path above the goal while the goal is far, in metres.
        descent_height: The height of the final descent, which starts only when the tool is aligned, in metres.
        tolerance: The horizontal error that counts as aligned, in metres.
    """
    rng = controller.rng
    max_step_norms = controller.compute_max_step_norms(rng.uniform(*SPEED_RANGE), rng.uniform(*ANGULAR_SPEED_RANGE))
    path = _ArcPath(rng, transit_height, descent_height, tolerance, max_step=max_step_norms[0])
    pause_distance = rng.uniform(*PAUSE_DISTANCE_RANGE)
    if rng.random() >= PAUSE_PROBABILITY:
        pause_distance = 0

    def get_offset() -> np.ndarray:
        return compute_pose_delta(controller.pose, goal())

    def is_reached_or_pausing(offset: np.ndarray) -> bool:
        return path.is_reached(offset) or np.linalg.norm(offset[:2]) < pause_distance

    offset = yield from controller.move_until(get_offset, is_reached_or_pausing, path.shape_offset, max_step_norms)
    if not path.is_reached(offset):
        yield from controller.hold_pose(int(rng.integers(*PAUSE_STEP_RANGE)))
        yield from controller.move_until(get_offset, path.is_reached, path.shape_offset, max_step_norms)


def make_grasp_goal(controller: ExpertController, body: str, point: ArrayLike, orientation: Rotation | None) -> Goal:
    """Return the goal that puts the tool at a point on a body.

    Args:
        point: (3,) metres in the body's frame.
        orientation: The tool's orientation in the base frame. None keeps the current one, which suits a round body.
    """

    def get_target_pose() -> np.ndarray:
        quaternion = controller.pose[3:] if orientation is None else orientation.as_quat()
        return np.append(controller.world.transform_to_base(body, point), quaternion)

    return get_target_pose


def make_carry_goal(
    controller: ExpertController,
    held_body: str,
    point: ArrayLike,
    target_body: str,
    height: float,
    tilt: ArrayLike = (0, 0, 0),
) -> Goal:
    """Return the goal that brings a point of a held body above another body. The held body keeps its yaw.

    Args:
        point: (3,) metres in the frame of `held_body`.
        height: Metres above the origin of `target_body`.
        tilt: (3,) the held body's rotation vector from upright, in radians about its own axes.
    """

    def get_target_pose() -> np.ndarray:
        world = controller.world
        tool_pose = controller.pose
        target_orientation = controller.get_yaw_rotation(held_body) * Rotation.from_rotvec(tilt)
        rotation = target_orientation * get_rotation(world.get_body_pose(held_body)).inv()
        tool_offset = rotation.apply(tool_pose[:3] - world.transform_to_base(held_body, point))
        position = world.transform_to_base(target_body, (0, 0, height)) + tool_offset
        return np.append(position, (rotation * get_rotation(tool_pose)).as_quat())

    return get_target_pose


def tilt_held_body(
    controller: ExpertController, held_body: str, pivot: ArrayLike, target_body: str, height: float, angle: float
) -> Script:
    """Rotate a held body about its own x axis, while one of its points stays above another body.

    Args:
        pivot: (3,) the point that stays in position, in metres in the frame of `held_body`.
        height: Metres from the origin of `target_body` up to the pivot.
        angle: The final tilt from upright, in radians.
    """
    world = controller.world
    max_step_angle = controller.rng.uniform(*TILT_SPEED_RANGE) * controller.period
    while (remaining_angle := angle - world.get_tilt(held_body)) > TILT_TOLERANCE:
        step_angle = min(max_step_angle, GAIN * remaining_angle)
        rotation_vector = get_rotation(world.get_body_pose(held_body)).apply([step_angle, 0, 0])
        pivot_position = world.transform_to_base(held_body, pivot)
        pivot_error = world.transform_to_base(target_body, (0, 0, height)) - pivot_position
        translation = GAIN / 2 * pivot_error + np.cross(rotation_vector, controller.pose[:3] - pivot_position)
        yield controller.make_action(np.append(translation, rotation_vector))
