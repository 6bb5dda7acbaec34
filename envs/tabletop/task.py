"""The definition of a tabletop task. Each task is one module in the `tasks` package that defines `TASK`."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.errors import require_choice
from .expert import ExpertController, Script
from .world import Layout, World

_TASK_MODULES = pkgutil.iter_modules([str(Path(__file__).with_name("tasks"))])
TASKS = tuple(sorted(module.name.replace("_", "-") for module in _TASK_MODULES))


@dataclass(frozen=True)
class Task:
    """The objects, initial state distribution, success conditions and scripted expert of a task.

    Attributes:
        bodies: MJCF of the objects. Each has a free joint, or is a mocap body that stays at its initial pose.
        layout: Samples each body's initial position, relative to the centre of the working area, and its yaw.
        stages: Named predicates, in the order in which an episode satisfies them. The last one defines success. It
            must hold only when the whole task is complete, because the protocol simulators evaluate no other stage.
        expert: Returns the scripted expert's actions for one episode.
        seconds: The time limit of an episode.
        demonstrations: The number of demonstrations that the benchmark trains on.
        robot: The default simulated cell.
    """

    bodies: str
    layout: Callable[[np.random.Generator], Layout]
    stages: Mapping[str, Callable[[World], bool]]
    expert: Callable[[ExpertController], Script]
    seconds: float
    demonstrations: int = 30
    robot: str = "franka_sim"

    def is_solved(self, world: World) -> bool:
        """Return whether the last stage holds."""
        return list(self.stages.values())[-1](world)

    def count_reached_stages(self, world: World, previous_count: int) -> int:
        """Return the number of stages reached so far, given that `previous_count` were reached before this step."""
        if self.is_solved(world):
            return len(self.stages)
        reached_count = previous_count
        for is_reached in list(self.stages.values())[previous_count:-1]:
            if not is_reached(world):
                break
            reached_count += 1
        return reached_count


def load_task(name: str) -> Task:
    """Import the task called `name`, which is one of `TASKS`."""
    require_choice("task", name, TASKS)
    return importlib.import_module(f".tasks.{name.replace('-', '_')}", __package__).TASK
