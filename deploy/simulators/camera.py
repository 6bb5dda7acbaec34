"""A depth camera that renders a protocol simulator's world."""

import time
from collections.abc import Callable

import numpy as np

from ...core.cell import CameraSetup, Cell
from ...core.hardware import Frame
from ...envs.tabletop.cameras import Renderer
from .replica import WorldReplica

FRAME_RATE_HZ = 30


class SimulatorCamera:
    """`Simulation` supplies the `make_replica` setting to this class and its subclasses."""

    def __init__(self, cell: Cell, setup: CameraSetup, make_replica: Callable[[], WorldReplica]) -> None:
        self._setup = setup
        self._replica = make_replica()
        self._renderer = Renderer(self._replica.world)
        self._rng = np.random.default_rng(0)

    def read(self) -> Frame:
        seconds_to_next_frame = -time.monotonic() % (1 / FRAME_RATE_HZ)
        time.sleep(seconds_to_next_frame)
        capture_time = self._replica.synchronize()
        return self._renderer.render_frame(self._setup, capture_time, self._rng)

    def close(self) -> None:
        pass
