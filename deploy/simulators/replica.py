"""A copy of a protocol simulator's world, which is updated through shared memory."""

from typing import Any

import numpy as np

from ...envs.tabletop.tasks import load_task
from ...envs.tabletop.world import World

# A `multiprocessing.RawArray` of doubles: a time on `time.monotonic`'s clock, followed by `World.get_snapshot()`.
type SharedState = Any


class WorldReplica:
    """Rendering and success checks use a replica, which keeps them out of the simulator's 1 kHz loop."""

    def __init__(self, arm_name: str, task_name: str, shared_state: SharedState) -> None:
        self.world = World(arm_name, load_task(task_name))
        self._shared_state = shared_state

    def synchronize(self) -> float:
        """Copy the simulator's latest state into `world`, and return that state's time."""
        values = np.frombuffer(self._shared_state).copy()
        self.world.restore(values[1:])
        return float(values[0])
