"""Records demonstrations on a real or simulated robot by teleoperation."""

import logging
from contextlib import closing
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import require, require_range
from ..core.hardware import Fault, Teleop
from .operator import (
    EXPERT_TELEOP,
    MAX_EPISODE_SECONDS,
    MIN_EPISODE_SECONDS,
    ROBOT_HELP,
    Operator,
    make_env_config,
    open_operator_console,
    report_episode_status,
    require_teleop,
)
from .options import build_config, option, require_one_write_mode, require_seeds

if TYPE_CHECKING:
    from ..deploy.control_loop import EpisodeLog

logger = logging.getLogger(__name__)

MAX_CONSECUTIVE_FAILURES = 5


@dataclass
class RecordConfig:
    robot: str = option(ROBOT_HELP)
    out: Path = option("The episode store to write")
    teleop: str | None = option(
        "spacemouse, keyboard, a class as module:Name, or expert, the default in simulation", None
    )
    episodes: int = option("The number of successful episodes to store", 10)
    seconds: float = option("An episode's maximum duration", 60.0)
    task: str | None = option("The task of a simulated cell", None)
    seed: int = option("The first simulated scene's seed", 0)
    resume: bool = option("Add to an existing store until it has that many episodes", False)
    overwrite: bool = option("Replace an existing store", False)

    def __post_init__(self) -> None:
        require_seeds(self.seed, self.episodes)
        require_range("seconds", self.seconds, MIN_EPISODE_SECONDS, MAX_EPISODE_SECONDS)
        require_one_write_mode(self.resume, self.overwrite)
        require_teleop(self.teleop, EXPERT_TELEOP)

    @property
    def uses_expert(self) -> bool:
        return self.teleop in (None, EXPERT_TELEOP)


@dataclass(frozen=True)
class RecordingResult:
    """The episode store, and the number of its episodes that are not marked as failed."""

    output_path: Path
    episode_count: int


class _Verdict(StrEnum):
    KEEP = "keep"
    DROP = "drop"
    REDO = "redo"
    EXPERT_FAILED = "expert_failed"
    INTERRUPTED = "interrupted"


def record_demonstrations(**options: Any) -> RecordingResult:
    """Record demonstrations by teleoperation, as `tcfm record` does.

    A real robot moves only after its operator confirms, at the terminal or through `prompts.use_operator_prompt`.

    Args:
        **options: The fields of `RecordConfig`. `robot` and `out` are required, and `teleop` for a real robot.
    """
    config = build_config(RecordConfig, options)

    from ..core.cell import load_cell
    from ..datasets.store import is_nonempty_path, lock_store

    with lock_store(config.out):
        cell = load_cell(config.robot)
        require(cell.simulator or not config.uses_expert, "A real robot needs teleop=spacemouse or teleop=keyboard.")
        require(
            config.resume or config.overwrite or not is_nonempty_path(config.out),
            f"{config.out} already exists. Add resume=true to continue it, or overwrite=true.",
        )
        with (
            open_operator_console(cell, config.task) as operator,
            closing(operator.open_teleop_device(config.teleop or EXPERT_TELEOP)) as device,
        ):
            return _RecordingSession(config, operator, device).record_episodes()


class _RecordingSession:
    """The episode loop of a teleoperation device on a connected cell."""

    def __init__(self, config: RecordConfig, operator: Operator, device: Teleop) -> None:
        from ..deploy.recorder import Recorder

        self._config = config
        self._operator = operator
        self._controller = operator.controller
        self._device = device
        env_config = make_env_config(self._controller, config.robot)
        self._recorder = Recorder(config.out, self._controller, env_config, config.seconds, config.overwrite)

    def record_episodes(self) -> RecordingResult:
        """Record until the store has `config.episodes` successful episodes or the operator quits."""
        config = self._config
        seed = max([config.seed, *(stored_seed + 1 for stored_seed in self._recorder.store.provenance.seeds)])
        failure_count = 0
        while (episode_count := self._count_successful_episodes()) < config.episodes:
            try:
                if not self._operator.prepare_episode(f"Episode {episode_count + 1} of {config.episodes}", seed):
                    break
                self._controller.check_cameras()
                verdict = self._record_episode(seed)
            except Fault as fault:
                self._operator.handle_fault(fault)
                continue
            if verdict != _Verdict.REDO:
                seed += 1
            failure_count = failure_count + 1 if verdict == _Verdict.EXPERT_FAILED else 0
            require(failure_count < MAX_CONSECUTIVE_FAILURES, f"The expert failed {failure_count} times in a row.")
        logger.info("%s: %d episodes", config.out, episode_count)
        return RecordingResult(output_path=config.out, episode_count=episode_count)

    def _record_episode(self, seed: int) -> _Verdict:
        scene_seed = seed if self._controller.simulation else None
        verdict = _Verdict.INTERRUPTED
        with self._recorder.open_log(scene_seed) as log:
            try:
                self._teleoperate(log)
                logger.info("Episode %d: %s", self._count_successful_episodes() + 1, log)
                verdict = self._determine_verdict()
            finally:
                self._save_or_discard(log, scene_seed, verdict)
        return verdict

    def _teleoperate(self, log: EpisodeLog) -> None:
        from ..deploy.action_sources import Teleoperation
        from ..deploy.control_loop import run_episode

        on_tick = partial(report_episode_status, "Recording")
        try:
            run_episode(self._controller, Teleoperation(self._device), self._config.seconds, log, on_tick)
        finally:
            self._device.pause()

    def _determine_verdict(self) -> _Verdict:
        simulation = self._controller.simulation
        if simulation and self._config.uses_expert:
            return _Verdict.KEEP if simulation.is_solved() else _Verdict.EXPERT_FAILED
        question = "Keep it, drop it, or redo it from the same start?"
        return _Verdict(self._operator.choose_answer(question, _Verdict.KEEP, _Verdict.DROP, _Verdict.REDO))

    def _save_or_discard(self, log: EpisodeLog, scene_seed: int | None, verdict: _Verdict) -> None:
        """Save a kept episode. Save an interrupted one as failed, unless that would replace a whole store."""
        if not log.frames or verdict not in (_Verdict.KEEP, _Verdict.INTERRUPTED):
            self._recorder.discard()
        elif verdict == _Verdict.INTERRUPTED and self._recorder.is_replacing:
            self._recorder.discard()
            logger.info("The episode was cut short, so it is dropped and %s is left as it was.", self._config.out)
        else:
            self._recorder.save(log, scene_seed, failed=verdict == _Verdict.INTERRUPTED)

    def _count_successful_episodes(self) -> int:
        return sum(not entry.failed for entry in self._recorder.store.index.episodes)
