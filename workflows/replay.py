"""Plays a recorded episode's actions on a robot, open loop."""

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.errors import require, require_range
from ..core.specs import list_differences
from .operator import ROBOT_HELP, get_demonstrated_task, open_operator_console, report_episode_status
from .options import build_config, option

if TYPE_CHECKING:
    from ..deploy.cell_controller import CellController

logger = logging.getLogger(__name__)

SCENE_FIELDS = ("views", "workspace", "table_height")  # A replay reads no camera, so these may differ.


@dataclass
class ReplayConfig:
    data: Path = option("An episode store from `record`, `deploy` or `collect`")
    robot: str = option(ROBOT_HELP)
    episode: int = option("The index of the episode to play", 0)
    dry_run: bool = option("Check the specs, the speeds and the cameras, and move nothing", False)


@dataclass(frozen=True)
class ReplayResult:
    """The outcome of a replay, which writes nothing.

    Attributes:
        step_count: The number of control steps that were played. It is 0 if the operator quit first.
        max_deviation_metres: The tool's largest distance from its recorded position. None if nothing moved.
        success: Whether a simulated task ended solved. None on a real robot, or if nothing moved.
    """

    step_count: int
    max_deviation_metres: float | None = None
    success: bool | None = None


def replay_episode(**options: Any) -> ReplayResult:
    """Play a recorded episode on a robot, and measure how closely the tool follows it, as `tcfm replay` does.

    A real robot moves only after its operator confirms, at the terminal or through `prompts.use_operator_prompt`.

    Args:
        **options: The fields of `ReplayConfig`. `data` and `robot` are required.
    """
    config = build_config(ReplayConfig, options)

    from ..core.cell import load_cell
    from ..datasets.store import EpisodeStore

    cell = load_cell(config.robot)
    store = EpisodeStore.open(config.data)
    require_range("episode", config.episode, 0, len(store) - 1)
    differences = list_differences(store.action, cell.action_spec)
    differences += list_differences(store.observation, cell.observation_spec, SCENE_FIELDS)
    require(not differences, f"{config.data} does not fit robot={config.robot}: {'; '.join(differences)}.")
    episode = store.read(config.episode)
    seed = store.index.episodes[config.episode].seed or 0
    task = get_demonstrated_task(cell, store.index.environment)
    with open_operator_console(cell, task, config.dry_run) as operator:
        if not operator.prepare_episode(f"Replay of episode {config.episode}", seed):
            return ReplayResult(step_count=0)
        return _play_episode(operator.controller, episode)


def _play_episode(controller: CellController, episode: dict[str, np.ndarray]) -> ReplayResult:
    from ..deploy.action_sources import Replay
    from ..deploy.control_loop import EpisodeLog, run_episode

    log = EpisodeLog()
    run_episode(controller, Replay(episode), np.inf, log, partial(report_episode_status, "Replaying"))
    if controller.dry_run:
        logger.info("%s. Nothing was moved, so neither the start nor limits.box was checked.", log)
        return ReplayResult(step_count=len(log.frames))

    replayed = log.stack_frames()
    frame_indices = (replayed["time"] / controller.cell.period).round().astype(int).clip(0, len(episode["state"]) - 1)
    deviations = np.linalg.norm(replayed["state"][:, :3] - episode["state"][frame_indices, :3], axis=1)
    max_deviation = float(deviations.max())
    message = f"{log}. The tool kept within {1000 * max_deviation:.0f} mm of the recording."
    success = None
    if controller.simulation:
        success = bool(controller.simulation.is_solved())
        message += " The task is solved." if success else " The task is not solved."
    logger.info("%s", message)
    return ReplayResult(step_count=len(log.frames), max_deviation_metres=max_deviation, success=success)
