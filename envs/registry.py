"""Finds the simulator of a task name or of a stored environment config. A simulator is imported only when used."""

import importlib
from collections.abc import Mapping
from typing import Any, Protocol, cast

from ..core.constraints import Constraints
from ..core.errors import require_choice
from .adapters.robosuite import ROBOSUITE_PREFIX
from .base import TaskEnv
from .settings import Sensors

SIMULATOR_MODULES = {
    "metaworld": ".metaworld",
    "tabletop": ".tabletop.env",
    "robosuite": ".adapters.robosuite.env",
}


class Simulator(Protocol):
    """The interface of each module in `SIMULATOR_MODULES`."""

    TASKS: tuple[str, ...]

    def make_env(self, config: Mapping[str, Any], constraints: Constraints | None) -> TaskEnv:
        """Build the environment of an `env_config`. Raise `TcfmError` for an entry that does not apply to it."""
        ...


def load_simulator(name: str) -> Simulator:
    """Import the simulator called `name`, which is a key of `SIMULATOR_MODULES`."""
    require_choice("simulator", name, SIMULATOR_MODULES)
    return cast(Simulator, importlib.import_module(SIMULATOR_MODULES[name], __package__))


def find_simulator_name(task: str) -> str:
    """Return the name of the simulator that provides `task`, importing as few simulators as possible."""
    if task.startswith(ROBOSUITE_PREFIX):
        return "robosuite"
    simulator_names: dict[str, str] = {}
    for simulator_name in SIMULATOR_MODULES:
        simulator_names |= dict.fromkeys(load_simulator(simulator_name).TASKS, simulator_name)
        if task in simulator_names:
            break
    require_choice("task", task, simulator_names)
    return simulator_names[task]


def make_env(task: str, sensors: Sensors | None = None, robot: str | None = None) -> TaskEnv:
    """Build the environment of a task.

    Args:
        sensors: Camera settings. Only MetaWorld tasks accept values other than the defaults.
        robot: A simulated cell for a tabletop task, or a robot name for a robosuite task.
    """
    config: dict[str, Any] = {"task": task}
    if sensors not in (None, Sensors()):
        config["sensors"] = vars(sensors)
    if robot is not None:
        config["robot"] = robot
    return load_simulator(find_simulator_name(task)).make_env(config, None)


def make_env_from_config(
    config: Mapping[str, Any], task: str | None = None, constraints: Constraints | None = None
) -> TaskEnv:
    """Rebuild the environment that some demonstrations came from, or another task with the same robot and cameras.

    Args:
        config: The `env_config` that was stored with the demonstrations.
        task: Replaces the task in `config`.
        constraints: For the safety filter of a simulated cell, which enforces them as on a real robot.
    """
    if task is None and "simulator" in config:
        return load_simulator(config["simulator"]).make_env(config, constraints)
    task = task or str(config.get("task"))
    return load_simulator(find_simulator_name(task)).make_env({**config, "task": task}, constraints)
