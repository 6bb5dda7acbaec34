"""A task's scripted expert as a teleoperation device."""

from collections.abc import Iterator

import numpy as np

from ...core.cell import Cell
from ...core.hardware import RobotState
from ...envs.success import STEPS_AFTER_SUCCESS
from ...envs.tabletop.expert import ExpertController
from .simulation import Simulation


class ScriptedTeleop:
    def __init__(self, simulation: Simulation, cell: Cell) -> None:
        self._simulation = simulation
        self._period = cell.period
        self._action_scale = cell.max_teleop_action
        self._rng = np.random.default_rng(0)
        self._expert_actions: Iterator[np.ndarray] = iter(())
        self._solved_tick_count = 0

    def reset(self) -> None:
        controller = ExpertController(self._simulation.replica.world, self._period, self._rng)
        self._expert_actions = self._simulation.task.expert(controller)
        self._solved_tick_count = 0

    def read(self, state: RobotState) -> np.ndarray | None:
        if self._simulation.is_solved():  # This also updates the replica, which the expert reads.
            self._solved_tick_count += 1
        if self._solved_tick_count > STEPS_AFTER_SUCCESS:
            return None
        return next(self._expert_actions) / self._action_scale

    def pause(self) -> None:
        pass

    def close(self) -> None:
        pass
