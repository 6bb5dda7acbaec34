"""The behaviour common to simulated operators: pauses before gripper commands, and missed grasps."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from ..base import TeleoperableEnv
from ..tabletop.expert import GAIN

OPEN = -1.0
CLOSED = 1.0
MISSED_GRASP_PROBABILITY = 0.12  # per episode
# The operator misjudges the height of the first object, and closes the gripper this far above it.
MISSED_GRASP_HEIGHTS = (0.035, 0.05)  # metres
MISSED_GRASP_ALIGNMENT = 0.012  # metres
MISSED_GRASP_LIFT = 0.03  # metres before the operator notices
GRIPPER_WAIT_SECONDS = (0.35, 0.5)


class SimulatedOperator(ABC):
    """Follows a task's plan through a device. Iterate over it for one action per control step.

    Attributes:
        resolution: The operator's positioning tolerance in metres, unless the task requires a smaller one.
        hesitation_seconds: The range of the pause before the operator opens or closes the gripper.
    """

    resolution: float
    hesitation_seconds: tuple[float, float]

    def __init__(self, env: TeleoperableEnv, period: float, rng: np.random.Generator) -> None:
        self._env = env
        self._period = period
        self._rng = rng
        self._gripper_command = OPEN

    def __iter__(self) -> Iterator[np.ndarray]:
        return (
            self._env.convert_motion(np.append(motion, self._gripper_command)) for motion in self._generate_motions()
        )

    @abstractmethod
    def _track_offset(self, offset: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the (6,) motions of one or more steps, given the (6,) offset that remains to the plan's goal."""

    @abstractmethod
    def _release_device(self) -> None:
        """Cancel any motion in progress."""

    def _sample_idle_motion(self) -> np.ndarray:
        """Return the (6,) motion of one step in which the operator intends none."""
        return np.zeros(6)

    def _generate_motions(self) -> Iterator[np.ndarray]:
        will_miss = self._rng.random() < MISSED_GRASP_PROBABILITY
        yield from self._pause(self.hesitation_seconds)
        for planned_motion in self._env.start_plan(self._rng, self.resolution):
            offset = planned_motion[:6] / GAIN
            is_aligned = np.linalg.norm(offset[:2]) < MISSED_GRASP_ALIGNMENT
            if planned_motion[6] != self._gripper_command:
                will_miss = False
                yield from self._pause(self.hesitation_seconds)
                self._gripper_command = planned_motion[6]
                yield self._sample_idle_motion()
            elif will_miss and is_aligned and MISSED_GRASP_HEIGHTS[0] < -offset[2] < MISSED_GRASP_HEIGHTS[1]:
                will_miss = False
                yield from self._miss_grasp()
            else:
                yield from self._track_offset(offset)

    def _miss_grasp(self) -> Iterator[np.ndarray]:
        yield from self._pause(self.hesitation_seconds)
        self._gripper_command = CLOSED
        yield from self._pause(GRIPPER_WAIT_SECONDS)
        offset = np.array([0, 0, MISSED_GRASP_LIFT, 0, 0, 0])
        while offset[2] > self.resolution:
            for motion in self._track_offset(offset):
                offset[2] -= motion[2]
                yield motion
        yield from self._pause(GRIPPER_WAIT_SECONDS)
        self._gripper_command = OPEN
        yield from self._pause(GRIPPER_WAIT_SECONDS)

    def _pause(self, seconds_range: tuple[float, float]) -> Iterator[np.ndarray]:
        self._release_device()
        for _ in range(round(self._rng.uniform(*seconds_range) / self._period)):
            yield self._sample_idle_motion()
