"""Runs a policy on a real or simulated robot."""

import logging
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import TcfmError, require, require_range
from ..core.hardware import Fault
from ..core.policy import Policy
from ..core.run_directory import DEPLOYMENTS, EPISODES, RESULT
from ..core.utils.outputs import lock_directory
from ..core.utils.signals import defer_signals
from ..perception.constraint_files import read_constraints
from .deployment_results import DeployedEpisode, DeploymentResult, DeploymentStatistics, audit_constraints
from .evaluation.seeds import FIRST_TEST_SEED
from .operator import (
    MAX_EPISODE_SECONDS,
    MIN_EPISODE_SECONDS,
    ROBOT_HELP,
    Operator,
    get_demonstrated_task,
    make_env_config,
    open_operator_console,
    report_episode_status,
)
from .options import build_config, option, require_seeds
from .runtimes import RuntimeOptions, open_policy

if TYPE_CHECKING:
    from ..deploy.control_loop import EpisodeLog

logger = logging.getLogger(__name__)

DEFAULT_EPISODE_SECONDS = 30.0
SERVER_TIMEOUT_SECONDS = 1.0
MAX_DELAY_SECONDS = 10


@dataclass
class DeployConfig(RuntimeOptions):
    robot: str = option(ROBOT_HELP)
    server: str | None = option("The ws:// address of `tcfm serve`, instead of run=", None)
    out: Path | None = option("The directory to write. The default is a new one in RUN/deploy", None)
    episodes: int = option("The number of episodes", 1)
    seconds: float | None = option(
        f"An episode's maximum duration. The default is the simulated task's, or {DEFAULT_EPISODE_SECONDS:g}", None
    )
    seed: int = option("The first episode's seed, for the policy's noise and a simulated scene", FIRST_TEST_SEED)
    task: str | None = option("A simulated task, instead of the one that was demonstrated", None)
    dry_run: bool = option("Sense and plan, but move nothing", False)
    rerun: bool = option("Show the point clouds and the tool in Rerun", False)
    delay: float = option("Seconds of latency to add to each inference, to emulate a slower computer", 0.0)
    splice: bool = option("Condition a delayed chunk on the actions in progress. Disable it only to compare", True)
    overwrite: bool = option("Replace an existing result and its episodes", False)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.run) != bool(self.server), "Give either run=... or server=.... See --help.")
        require(not (self.server and self.references), "Give references= to `tcfm serve`, which has the sampler.")
        require_seeds(self.seed, self.episodes)
        if self.seconds is not None:
            require_range("seconds", self.seconds, MIN_EPISODE_SECONDS, MAX_EPISODE_SECONDS)
        require_range("delay", self.delay, 0, MAX_DELAY_SECONDS)


def deploy_policy(**options: Any) -> DeploymentResult:
    """Run a policy on a robot, and write `result.json` and `episodes.zarr`, as `tcfm deploy` does.

    A real robot moves only after its operator confirms, at the terminal or through `prompts.use_operator_prompt`.

    Args:
        **options: The fields of `DeployConfig`. `robot` is required, and so is one of `run` and `server`.

    Raises:
        Fault: If the robot stops on a fault that the operator does not acknowledge. Earlier episodes are saved.
    """
    config = build_config(DeployConfig, options)

    from ..core.cell import load_cell
    from ..datasets.store import is_nonempty_path, lock_store

    cell = load_cell(config.robot)
    output_directory = config.out or _make_default_output_path(config.run)
    with lock_directory(output_directory), lock_store(output_directory / EPISODES):
        for path in (output_directory / RESULT, output_directory / EPISODES):
            require(config.overwrite or not is_nonempty_path(path), f"{path} already exists. Add overwrite=true.")
        with _open_local_or_remote_policy(config) as policy:
            policy.card.require_fit(cell.observation_spec, cell.action_spec, f"robot={config.robot}")
            policy.convert_source_observation = None  # A cell's observations and actions follow the specs.
            if cell.simulator:
                policy.card.provenance.check_seeds_held_out(range(config.seed, config.seed + config.episodes))
            task = config.task or get_demonstrated_task(cell, policy.card.provenance.environment)
            with open_operator_console(cell, task, config.dry_run, policy.constraints) as operator:
                return Deployment(config, operator, policy, output_directory).run()


def _make_default_output_path(run: Path | None) -> Path:
    parent_directory = run or Path("runs")
    if parent_directory.is_file():
        parent_directory = parent_directory.parent
    return parent_directory / DEPLOYMENTS / time.strftime("%Y-%m-%d-%H%M%S")


def _open_local_or_remote_policy(config: DeployConfig) -> AbstractContextManager[Policy]:
    if not config.server:
        return open_policy(config)
    from ..deploy.serving.client import RemotePolicy

    policy = RemotePolicy(config.server, SERVER_TIMEOUT_SECONDS, read_constraints(config.constraints))
    policy.card.warn_if_unfinished()
    policy.require_code(policy.constraints)
    return nullcontext(policy)


class Deployment:
    """The episode loop of a policy on a connected cell."""

    def __init__(self, config: DeployConfig, operator: Operator, policy: Policy, output_directory: Path) -> None:
        from ..deploy.chunk_scheduler import ChunkScheduler
        from ..deploy.recorder import Recorder

        controller = operator.controller
        simulation = controller.simulation
        self._config = config
        self._operator = operator
        self._controller = controller
        self._policy = policy
        self._is_solved = False
        self._max_seconds = config.seconds or (simulation.task.seconds if simulation else DEFAULT_EPISODE_SECONDS)
        self._scheduler = ChunkScheduler(policy, controller.cell.period, config.delay, config.splice)
        self._scheduler.warm_up(controller.read(fresh=False).observation)
        self._statistics = DeploymentStatistics(
            output_directory, self._scheduler, robot=config.robot, is_simulated=bool(simulation), dry_run=config.dry_run
        )
        env_config = make_env_config(controller, config.robot)
        self._recorder = Recorder(
            output_directory / EPISODES, controller, env_config, self._max_seconds, overwrite=True
        )
        self._live_view = None
        if config.rerun:
            from .reports.rerun_viewer import LiveView

            self._live_view = LiveView(policy)

    def run(self) -> DeploymentResult:
        """Run episodes until there are `config.episodes` of them or the operator quits."""
        while (episode_index := len(self._statistics.episodes)) < self._config.episodes:
            seed = self._config.seed + episode_index
            try:
                if not self._operator.prepare_episode(f"Episode {episode_index + 1} of {self._config.episodes}", seed):
                    break
                self._check_cameras()
                with self._recorder.open_log(self._get_scene_seed(seed)) as log:
                    self._run_episode(seed, log)
            except Fault as fault:
                self._operator.handle_fault(fault)
        result = self._statistics.make_result()
        if result.episodes:
            logger.info("%s", result)
        return result

    def _get_scene_seed(self, seed: int) -> int | None:
        """Return the seed to store with an episode. A real scene has none."""
        return seed if self._controller.simulation else None

    def _check_cameras(self) -> None:
        try:
            self._controller.check_cameras()
        except Fault as fault:
            # A dry run leaves Spot sitting, so its cameras are lower than they were at calibration.
            if not self._controller.dry_run:
                raise
            logger.warning("a real run would not start like this. %s", fault)

    def _run_episode(self, seed: int, log: EpisodeLog) -> None:
        """Run one episode, and save it even if an error or an interrupt ends it."""
        from ..deploy.control_loop import run_episode

        self._scheduler.seed = seed
        success = False
        fault = None
        if self._operator.is_interactive:
            self._operator.prompt.announce_episode(self._max_seconds)
        try:
            run_episode(self._controller, self._scheduler, self._max_seconds, log, self._handle_tick)
            success = self._determine_success()
        except BaseException as error:
            fault = error
            raise
        finally:
            self._save_episode(seed, log, success, fault)
        self._log_episode(log, success)

    def _handle_tick(self, log: EpisodeLog) -> bool:
        """Update the displays after a tick, and return whether the episode should end."""
        report_episode_status(f"Episode {len(self._statistics.episodes) + 1}", log)
        if self._live_view:
            self._live_view.show_frame(log.frames[-1])
        self._is_solved = bool(self._controller.simulation and self._controller.simulation.is_solved())
        return self._is_solved or self._operator.is_stop_requested()

    def _determine_success(self) -> bool:
        if self._operator.is_interactive:
            return self._operator.choose_answer("Did it succeed?", "no", "yes", allow_default=False) == "yes"
        return self._is_solved and not self._controller.dry_run

    def _save_episode(self, seed: int, log: EpisodeLog, success: bool, fault: BaseException | None) -> None:
        if not log.frames:
            self._recorder.discard()
            return
        fault_message = None
        if fault is not None:
            fault_message = str(fault) if isinstance(fault, TcfmError) else type(fault).__name__
        with defer_signals():
            self._recorder.save(log, self._get_scene_seed(seed), failed=not success)
            episode = DeployedEpisode(
                seed=seed,
                success=success,
                steps=len(log.frames),
                constraints=audit_constraints(self._policy, log, fault, self._controller.dry_run),
                fault=fault_message,
                blocked_ticks=log.blocked_ticks,
            )
            self._statistics.add_episode(episode, log)

    def _log_episode(self, log: EpisodeLog, success: bool) -> None:
        for warning in self._scheduler.warnings:
            logger.warning("a real run would not start like this, since %s", warning)
        if self._scheduler.warnings:
            logger.info(
                "A dry run does not home the arm, as a real one does first. `tcfm doctor robot=` leaves it at home."
            )
        outcome = "success" if success else "failure"
        if self._controller.dry_run:
            outcome = "dry run"
        logger.info("Episode %d: %s, %s", len(self._statistics.episodes), outcome, log)
        filter_notes = [
            f"the safety filter held {tick_count} ticks for {constraint_name}"
            for constraint_name, tick_count in log.blocked_ticks.items()
        ]
        if constraint_notes := ", ".join(filter(None, [str(self._policy.report), *filter_notes])):
            logger.info("  Constraints: %s", constraint_notes)
