"""The controller that scripted experts are written with.

A script is a generator of actions. Unlike a policy, it may read the poses of objects.
"""

from collections.abc import Callable, Generator, Iterator
from itertools import count, islice
from typing import TYPE_CHECKING, Protocol

import numpy as np
from scipy.spatial.transform import Rotation

from ...core.motion import apply_pose_delta, clip_delta_norms, compute_delta_norms, compute_pose_delta, get_rotation

if TYPE_CHECKING:
    from .world import World

Script = Iterator[np.ndarray]
# Returns the current (7,) target pose of the tool in the base frame.
Goal = Callable[[], np.ndarray]

# The tool orientation that points straight down.
DOWN = Rotation.from_euler("x", np.pi)

GAIN = 0.25  # The fraction of the remaining offset that one step covers.
SPEED_RANGE = (0.11, 0.16)  # m/s, sampled once per episode
ANGULAR_SPEED = 1.0  # rad/s
UNLIMITED_SPEED_FACTOR = 1000.0
ANGLE_TOLERANCE = 0.05  # radians

# A move with an approach height first aims at a perturbed goal, so that demonstrations contain corrections.
AIM_ERROR_STD = (0.025, 0.025, 0, 0, 0, 0.15)  # metres and radians
AIM_CORRECTION_DISTANCE = 0.025  # metres from the perturbed goal
# The tool stays above the goal by this multiple of the misalignment that exceeds the tolerance.
APPROACH_SLOPE = 2.5
ALIGNMENT_TOLERANCE = 0.004  # metres
MISALIGNMENT_PER_RADIAN = 0.06  # metres

# The gripper has stopped once it has moved by the minimum travel, and its opening changes by less than the threshold.
MIN_GRIPPER_TRAVEL = 0.003  # metres
GRIPPER_REST_THRESHOLD = 0.001  # metres per step


class PoseSource(Protocol):
    """The state that every script may read. Poses are (7,) in the base frame, and the opening is in metres."""

    @property
    def tool_pose(self) -> np.ndarray: ...

    @property
    def opening(self) -> float: ...

    def get_body_pose(self, body: str) -> np.ndarray: ...


class ExpertController[WorldType: PoseSource = World]:
    """Generates actions by proportional feedback on the measured tool pose.

    An offset or a motion is (6,): a base-frame translation in metres and a rotation vector in radians. An action is a
    motion followed by a gripper command, which is 1 to close and -1 to open.

    Attributes:
        period: The control period in seconds.
        resolution: A simulated operator's positioning resolution in metres, or None for the expert.
        speed_factor: Multiplies every speed limit. An operator sets its own speed, and needs the unclipped offset.
    """

    def __init__(
        self, world: WorldType, period: float, rng: np.random.Generator, resolution: float | None = None
    ) -> None:
        self.world = world
        self.period = period
        self.rng = rng
        self.resolution = resolution
        self.speed_factor = 1.0 if resolution is None else UNLIMITED_SPEED_FACTOR
        self._is_gripper_closed = False
        self._max_step_norms = self.compute_max_step_norms(rng.uniform(*SPEED_RANGE), ANGULAR_SPEED)

    @property
    def pose(self) -> np.ndarray:
        """The measured (7,) tool pose in the base frame."""
        return self.world.tool_pose

    def compute_max_step_norms(self, speed: float, angular_speed: float) -> np.ndarray:
        """Convert speed limits in m/s and rad/s to the (2,) limits on one step's translation and rotation."""
        return np.array([speed, angular_speed]) * self.period * self.speed_factor

    def get_yaw_rotation(self, body: str) -> Rotation:
        """Return the component of a body's orientation about the vertical axis."""
        yaw = get_rotation(self.world.get_body_pose(body)).as_euler("ZYX")[0]
        return Rotation.from_euler("z", yaw)

    def find_grasp_orientation(self, body: str, symmetry: int) -> Rotation:
        """Return the nearest downward tool orientation in which the fingers are parallel to a body's faces.

        Args:
            symmetry: The number of equivalent yaw angles of the body, such as 4 for a cube.
        """
        symmetry_rotations = Rotation.from_euler("z", 2 * np.pi * np.arange(symmetry)[:, None] / symmetry)
        candidates = symmetry_rotations * self.get_yaw_rotation(body) * DOWN
        angles = (candidates * get_rotation(self.pose).inv()).magnitude()
        return candidates[int(angles.argmin())]

    def move_until(
        self,
        get_offset: Callable[[], np.ndarray],
        should_stop: Callable[[np.ndarray], bool],
        shape_offset: Callable[[np.ndarray], np.ndarray] | None = None,
        max_step_norms: np.ndarray | None = None,
    ) -> Generator[np.ndarray, None, np.ndarray]:
        """Yield actions that each cover `GAIN` of the offset to a goal. Every move to a goal uses this primitive.

        Args:
            get_offset: Returns the current (6,) offset from the tool to the goal.
            should_stop: Returns whether the move ends at an offset.
            shape_offset: Returns the offset to steer along, for a path that is not straight.
            max_step_norms: From `compute_max_step_norms`. The default is the episode's own speed limit.

        Returns:
            The offset at which the move ended.
        """
        if max_step_norms is None:
            max_step_norms = self._max_step_norms
        while not should_stop(offset := get_offset()):
            if shape_offset is not None:
                offset = shape_offset(offset)
            yield self.make_action(clip_delta_norms(GAIN * offset, max_step_norms))
        return offset

    def move_to(self, goal: Goal, tolerance: float, approach_height: float = 0.0, rotates: bool = True) -> Script:
        """Move to a pose at the episode's speed. `person.reach_goal` also randomizes the speed and the path.

        Args:
            tolerance: The distance from the goal at which the move ends, in metres.
            approach_height: The tool stays up to this many metres above the goal until it is aligned. If positive,
                the move also starts with an aiming error, which it corrects near the goal.
            rotates: False keeps the current orientation.
        """
        axis_mask = np.ones(6) if rotates else np.repeat([1, 0], 3)
        aim_error = self.rng.normal(0, AIM_ERROR_STD * axis_mask)
        if approach_height <= 0:
            aim_error[:] = 0

        def get_offset() -> np.ndarray:
            pose = self.pose
            target_pose = goal()
            if np.linalg.norm((target_pose[:2] + aim_error[:2]) - pose[:2]) <= AIM_CORRECTION_DISTANCE:
                aim_error[:] = 0
            return compute_pose_delta(pose, apply_pose_delta(target_pose, aim_error)) * axis_mask

        def is_reached(offset: np.ndarray) -> bool:
            distance, angle = compute_delta_norms(offset)
            return distance < tolerance and angle < ANGLE_TOLERANCE

        def add_approach_height(offset: np.ndarray) -> np.ndarray:
            misalignment = np.linalg.norm(offset[:2]) + MISALIGNMENT_PER_RADIAN * compute_delta_norms(offset)[1]
            offset[2] += np.clip(APPROACH_SLOPE * (misalignment - ALIGNMENT_TOLERANCE), 0, approach_height)
            return offset

        yield from self.move_until(get_offset, is_reached, add_approach_height)

    def move_up(self, height: float) -> Script:
        """Raise the tool by at least two thirds of `height` metres."""
        target_pose = apply_pose_delta(self.pose, np.array([0, 0, height, 0, 0, 0]))
        yield from self.move_to(lambda: target_pose, tolerance=height / 3, rotates=False)

    def close_gripper(self) -> Script:
        """Close the gripper, and wait until it has stopped."""
        self._is_gripper_closed = True
        yield from self._wait_for_gripper(max_opening=np.inf)

    def open_gripper(self, sufficient_opening: float = np.inf) -> Script:
        """Open the gripper, and wait until it has stopped or its opening exceeds `sufficient_opening` metres."""
        self._is_gripper_closed = False
        yield from self._wait_for_gripper(max_opening=sufficient_opening)

    def hold_pose(self, step_count: int | None = None) -> Script:
        """Yield actions with no motion for `step_count` steps, or indefinitely."""
        return islice((self.make_action(np.zeros(6)) for _ in count()), step_count)

    def make_action(self, motion: np.ndarray) -> np.ndarray:
        """Append the current gripper command to a (6,) motion."""
        return np.append(motion, 1 if self._is_gripper_closed else -1)

    def _wait_for_gripper(self, max_opening: float) -> Script:
        initial_opening = self.world.opening
        while True:
            previous_opening = self.world.opening
            yield self.make_action(np.zeros(6))
            opening = self.world.opening
            has_moved = abs(opening - initial_opening) > MIN_GRIPPER_TRAVEL
            is_at_rest = abs(opening - previous_opening) < GRIPPER_REST_THRESHOLD
            if (has_moved and is_at_rest) or opening > max_opening:
                return
