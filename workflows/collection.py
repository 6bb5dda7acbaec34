"""Collects demonstrations in simulation."""

import logging
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import require
from ..envs.settings import Sensors
from .main_module import skip_main_import_in_subprocesses
from .options import build_config, option, require_one_write_mode, require_seeds, require_worker_count
from .progress import track_progress

logger = logging.getLogger(__name__)


@dataclass
class CollectConfig:
    task: str = option("A MetaWorld task without -v3, a tabletop task, or robosuite/Lift, Can, Square or Stack")
    out: Path = option("The episode store to write")
    episodes: int = option("The number of successful episodes to store", 10)
    seed: int = option("The first episode's seed. Seeds on which the operator fails are skipped", 0)
    sensors: Sensors = option("The cameras of a MetaWorld task", Sensors())
    robot: str | None = option("The robot of a tabletop task: franka_sim or spot_sim", None)
    operator: str = option("expert, or a simulated keyboard or spacemouse operator. Not for MetaWorld", "expert")
    workers: int | None = option("The number of processes. The episodes do not depend on it", None)
    resume: bool = option("Add to an existing store until it has that many episodes", False)
    overwrite: bool = option("Replace an existing store", False)

    def __post_init__(self) -> None:
        require_seeds(self.seed, self.episodes)
        require_worker_count(self.workers)
        require_one_write_mode(self.resume, self.overwrite)


@dataclass(frozen=True)
class CollectionResult:
    """The episode store and its size, which includes any episodes that it held before."""

    output_path: Path
    episode_count: int
    frame_count: int


@skip_main_import_in_subprocesses()
def collect_demonstrations(**options: Any) -> CollectionResult:
    """Record demonstrations in simulation, as `tcfm collect` does.

    Args:
        **options: The fields of `CollectConfig`. `task` and `out` are required.
    """
    config = build_config(CollectConfig, options)

    from ..datasets.store import is_nonempty_path, lock_store, replace_store
    from ..envs.collection import fill_store, open_store
    from ..envs.operators.selection import check_operator
    from ..envs.registry import make_env

    env = make_env(config.task, config.sensors, config.robot)
    check_operator(env, config.operator)
    with lock_store(config.out), ExitStack() as stack:
        store_path = config.out
        if is_nonempty_path(config.out) and not config.resume:
            require(
                config.overwrite, f"{config.out} already exists. Add resume=true to continue it, or overwrite=true."
            )
            store_path = stack.enter_context(replace_store(config.out))
        store = open_store(store_path, env, config.operator)
        with closing(fill_store(store, env, config.episodes, config.seed, config.workers)) as stored_seeds:
            for _ in track_progress(stored_seeds, "Collect", config.episodes, len(store)):
                pass
    result = CollectionResult(
        output_path=config.out,
        episode_count=len(store.index.episodes),
        frame_count=sum(entry.frames for entry in store.index.episodes),
    )
    logger.info("%s: %d episodes, %d frames", result.output_path, result.episode_count, result.frame_count)
    return result
