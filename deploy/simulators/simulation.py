"""Starts a cell's protocol simulator, and adds what a real cell lacks: resets and a success check."""

import os
import time
from dataclasses import replace
from functools import partial
from multiprocessing import get_context

from ...core.cell import Cell
from ...envs.tabletop.tasks import load_task
from ...envs.tabletop.world import World
from ..plugins import build_plugin, load_plugin_class
from ..subprocess_rpc import SubprocessProxy
from .base import ProtocolSimulator
from .camera import SimulatorCamera
from .replica import WorldReplica

DEFAULT_TASK = "cube-place"
CAMERA_UPDATE_SECONDS = 0.1  # After a reset, every camera has a new frame within this time.


class Simulation:
    """
    Attributes:
        cell: The cell, with its drivers configured to connect to the simulator.
        simulator: The proxy of the simulator's process.
        replica: This process's copy of the simulated world.
    """

    def __init__(self, cell: Cell, task_name: str | None) -> None:
        self.task_name = task_name or DEFAULT_TASK
        self.task = load_task(self.task_name)
        snapshot_size = World(cell.arm, self.task).get_snapshot().size
        shared_state = get_context("spawn").RawArray("d", 1 + snapshot_size)
        make_simulator = partial(build_plugin, str(cell.simulator), cell, self.task_name, shared_state)
        self.simulator: SubprocessProxy[ProtocolSimulator] = SubprocessProxy("simulator", make_simulator)
        os.environ.update(self.simulator.call(ProtocolSimulator.get_environment_variables))

        make_replica = partial(WorldReplica, cell.arm, self.task_name, shared_state)
        self.replica = make_replica()
        cameras = dict(cell.cameras)
        for name, setup in cell.cameras.items():
            if issubclass(load_plugin_class(setup.driver), SimulatorCamera):
                cameras[name] = replace(setup, settings={"make_replica": make_replica})
        settings = cell.settings | self.simulator.call(ProtocolSimulator.get_driver_settings)
        self.cell = replace(cell, settings=settings, cameras=cameras)
        self.reset_objects(0)

    def reset_objects(self, seed: int) -> None:
        self.simulator.call(ProtocolSimulator.reset_objects, seed)
        time.sleep(CAMERA_UPDATE_SECONDS)

    def is_solved(self) -> bool:
        """Return whether the task's success condition holds now."""
        self.replica.synchronize()
        return self.task.is_solved(self.replica.world)

    def close(self) -> None:
        self.simulator.close()
