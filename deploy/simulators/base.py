"""The base class of the protocol simulators, which run in a child process."""

import time
from abc import ABC, abstractmethod
from collections import deque

import numpy as np

from ...core.errors import require_choice
from ...envs.tabletop.world import World
from .replica import SharedState

PUBLISH_INTERVAL_SECONDS = 0.005
MAX_BACKLOG_SECONDS = 0.01  # After a stall, the physics catches up on at most this much.
TRACE_LENGTH = 4000


class ProtocolSimulator(ABC):
    """Runs a robot's physics in real time, behind the robot's network protocol.

    Attributes:
        timestep: Seconds per call of `step`.
        fault_names: The valid arguments of `inject_fault`.
    """

    world: World
    timestep: float
    fault_names: tuple[str, ...]

    def __init__(self, shared_state: SharedState) -> None:
        self._shared_state = shared_state
        self._publish_time = 0.0
        self._next_step_time = time.monotonic()
        self._trace: deque[np.ndarray] = deque(maxlen=TRACE_LENGTH)

    @abstractmethod
    def get_driver_settings(self) -> dict[str, object]:
        """Return the settings with which the driver connects to this simulator."""

    @abstractmethod
    def step(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _apply_fault(self, fault_name: str) -> None: ...

    def get_environment_variables(self) -> dict[str, str]:
        """Return the environment variables that the driver needs, such as a temporary login."""
        return {}

    def inject_fault(self, fault_name: str) -> float:
        """Apply one of `fault_names`, and return the time at which it began."""
        require_choice("fault", fault_name, self.fault_names)
        self._apply_fault(fault_name)
        return time.monotonic()

    def reset_objects(self, seed: int) -> None:
        self.world.reset_objects(seed)
        self._publish_state()

    def get_trace(self) -> np.ndarray:
        """Return (N, 2 + joint_count) recent samples of the time, the gripper's opening and the joint angles."""
        return np.array(self._trace)

    def run_periodic_work(self) -> float:
        now = time.monotonic()
        if now >= self._next_step_time:
            self._next_step_time = max(self._next_step_time, now - MAX_BACKLOG_SECONDS) + self.timestep
            self.step()
            if now - self._publish_time >= PUBLISH_INTERVAL_SECONDS:
                self._publish_state()
        # A timeout on the pipe is rounded to whole milliseconds, which is too coarse.
        time.sleep(max(0, self._next_step_time - time.monotonic()))
        return 0

    def _publish_state(self) -> None:
        world = self.world
        self._publish_time = time.monotonic()
        np.frombuffer(self._shared_state)[:] = np.append(self._publish_time, world.get_snapshot())
        self._trace.append(np.array([self._publish_time, world.opening, *world.data.qpos[world.joints]]))
