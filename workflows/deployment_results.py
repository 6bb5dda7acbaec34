"""The statistics of a deployment, and its `result.json`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..core.errors import ConstraintViolationError, TcfmError
from ..core.policy import Policy
from ..core.run_directory import RESULT
from ..core.utils.atomic_io import write_json
from .evaluation.constraint_metrics import ConstraintOutcome, list_violations
from .evaluation.statistics import EpisodeOutcome, compute_episode_statistics

if TYPE_CHECKING:
    from ..deploy.chunk_scheduler import ChunkScheduler
    from ..deploy.control_loop import EpisodeLog


@dataclass(frozen=True)
class DeployedEpisode(EpisodeOutcome):
    """One episode on a robot.

    Attributes:
        fault: The message of the error that ended the episode, if one did.
        blocked_ticks: For each constraint, the number of ticks at which the safety filter held the arm back for it.
    """

    fault: str | None
    blocked_ticks: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class DeploymentResult:
    """The fields of `result.json`, and the directory that holds it. Nothing is written if no episode ran.

    Attributes:
        success_rate, interval: From 0 to 1, with Wilson's 95% interval. None if no episode ran.
        late_tick_rate: The fraction of control ticks that missed their deadline.
        paused_ticks: The number of ticks for which no planned action was ready.
        plan_seconds: The inference latency.
        plan_delay_ticks: The mean number of ticks between an observation and the use of its chunk.
        chunk_jump_metres: The mean change in the translation action between one chunk and the next.
        safe_success_rate, violations: Under constraints, the successes with no violation, and the episodes with one.
    """

    output_path: Path
    robot: str
    simulated: bool
    dry_run: bool
    success_rate: float | None
    episodes: int
    successes: int
    interval: tuple[float, float] | None
    late_tick_rate: float
    paused_ticks: int
    plan_seconds: float
    plan_delay_ticks: float | None
    chunk_jump_metres: float | None
    per_episode: list[DeployedEpisode]
    safe_success_rate: float | None = None
    violations: int | None = None

    def __str__(self) -> str:
        outcome = "Nothing was moved" if self.dry_run else f"{self.successes} of {self.episodes} succeeded"
        return f"{outcome}, and {self.late_tick_rate:.1%} of ticks were late.\nResult: {self.output_path / RESULT}"


class DeploymentStatistics:
    """Accumulates episodes, and rewrites `result.json` after each so that an interruption loses none."""

    def __init__(
        self, output_directory: Path, scheduler: ChunkScheduler, robot: str, is_simulated: bool, dry_run: bool
    ) -> None:
        self.episodes: list[DeployedEpisode] = []
        self._output_directory = output_directory
        self._scheduler = scheduler
        self._robot = robot
        self._is_simulated = is_simulated
        self._dry_run = dry_run
        self._tick_count = 0
        self._late_tick_count = 0

    def add_episode(self, episode: DeployedEpisode, log: EpisodeLog) -> None:
        self.episodes.append(episode)
        self._tick_count += log.ticks
        self._late_tick_count += log.late_ticks
        result = self.make_result()
        omitted_keys = {"output_path"}
        if result.violations is None:
            omitted_keys |= {"safe_success_rate", "violations"}
        content = {key: value for key, value in vars(result).items() if key not in omitted_keys}
        write_json(self._output_directory / RESULT, content)

    def make_result(self) -> DeploymentResult:
        scheduler = self._scheduler
        return DeploymentResult(
            output_path=self._output_directory,
            robot=self._robot,
            simulated=self._is_simulated,
            dry_run=self._dry_run,
            late_tick_rate=self._late_tick_count / max(1, self._tick_count),
            paused_ticks=scheduler.pauses,
            plan_seconds=scheduler.latency,
            plan_delay_ticks=float(np.mean(scheduler.delays)) if scheduler.delays else None,
            chunk_jump_metres=float(np.mean(scheduler.jumps)) if scheduler.jumps else None,
            per_episode=list(self.episodes),
            **compute_episode_statistics(self.episodes),
        )


def audit_constraints(
    policy: Policy, log: EpisodeLog, fault: BaseException | None, dry_run: bool
) -> ConstraintOutcome | None:
    """Check an episode's measured path and commands against the policy's constraints, if it has any."""
    constraints = policy.constraints
    if not constraints:
        return None
    # The first position is repeated, so that an episode of one tick still has a segment to check.
    tool_path = np.array([frame["state"][:3] for frame in (log.frames[0], *log.frames)], float)
    actions = np.array([frame["action"] for frame in log.frames])
    if dry_run:
        actions = np.zeros_like(actions)
    try:
        violated_names = list_violations(constraints, policy.card.action, tool_path, actions)
    except TcfmError as error:  # A user's constraint function has failed, and the result must still be written.
        violated_names = [f"unknown, since {error}"]
    # The safety filter stops the arm at the first position inside a zone, before that tick is logged.
    if isinstance(fault, ConstraintViolationError) and fault.constraint_name not in violated_names:
        violated_names.append(fault.constraint_name)
    return ConstraintOutcome(violated=violated_names, plans=policy.report.plans, cut=dict(policy.report.cut))
