"""The result of a closed-loop evaluation."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

import numpy as np

from ...core.policy_spec import PolicySpec
from ...datasets.analysis.trajectory import Trajectory
from ...envs.base import TaskEnv
from .diagnosis import DESCRIPTIONS, Finding, diagnose_failure
from .rollout import Rollout
from .statistics import EpisodeOutcome, compute_episode_statistics

SIMULATOR_PACKAGES = {"metaworld": "metaworld", "tabletop": "metaworld", "robosuite": "robosuite"}


@dataclass(frozen=True)
class EpisodeRow(EpisodeOutcome):
    """One simulated episode, with the stages that it reached and, if it failed, the diagnosis."""

    stages: dict[str, bool]
    failure: list[Finding]


@dataclass(frozen=True)
class EvaluationResult:
    """The content of `result.json`. Rates are from 0 to 1, and `interval` is Wilson's at 95%.

    Attributes:
        expert_success_rate: On the same seeds. None if the environment has no scripted expert.
        mean_success_steps: The mean length of the successful episodes, if there are any.
        stages: The fraction of episodes that reached each stage of a tabletop task.
        safe_success_rate, violations: Under constraints, the successes with no violation, and the episodes with one.
    """

    task: str
    success_rate: float
    episodes: int
    successes: int
    interval: tuple[float, float]
    expert_success_rate: float | None
    step_limit: int
    mean_success_steps: float | None
    sensors: object
    robot: object
    versions: dict[str, str]
    per_episode: list[EpisodeRow]
    stages: dict[str, float]
    safe_success_rate: float | None = None
    violations: int | None = None

    def __str__(self) -> str:
        low, high = self.interval
        counts = f"{self.successes} of {self.episodes}; 95% interval {low:.0%} to {high:.0%}"
        headline = f"{self.task}: {self.success_rate:.0%} success ({counts})"
        return "\n".join(filter(None, (headline, self.stage_summary, self.failure_summary, self.constraint_summary)))

    @property
    def stage_summary(self) -> str:
        return ", ".join(f"{name} {rate:.0%}" for name, rate in self.stages.items())

    @property
    def failure_summary(self) -> str:
        cause_counts = Counter(finding.cause for row in self.per_episode for finding in row.failure)
        phrases = ", ".join(f"{DESCRIPTIONS[cause]} in {count}" for cause, count in cause_counts.most_common())
        return f"Of the {self.episodes - self.successes} failures, the policy {phrases}." if phrases else ""

    @property
    def constraint_summary(self) -> str:
        outcomes = [row.constraints for row in self.per_episode if row.constraints]
        if not outcomes:
            return ""
        truncation_counts = sum((Counter(outcome.cut) for outcome in outcomes), Counter[str]())
        plan_count = sum(outcome.plans for outcome in outcomes)
        truncations = "".join(
            f" {count} of {plan_count} plans were cut short by {name}." for name, count in truncation_counts.items()
        )
        return f"{self.violations} of {self.episodes} episodes broke a constraint.{truncations}"


def summarize_rollouts(env: TaskEnv, policy_spec: PolicySpec, rollouts: Sequence[Rollout]) -> EvaluationResult:
    success_lengths = [len(rollout.actions) for rollout in rollouts if rollout.success]
    expert_successes = [rollout.expert_success for rollout in rollouts if rollout.expert_success is not None]
    episode_rows = [_make_episode_row(rollout, policy_spec) for rollout in rollouts]
    return EvaluationResult(
        task=env.task,
        expert_success_rate=float(np.mean(expert_successes)) if expert_successes else None,
        step_limit=env.step_limit,
        mean_success_steps=float(np.mean(success_lengths)) if success_lengths else None,
        sensors=env.env_config.get("sensors"),
        robot=env.env_config.get("robot"),
        versions=_get_versions(env),
        per_episode=episode_rows,
        stages={name: float(np.mean([rollout.stages[name] for rollout in rollouts])) for name in env.stages},
        **compute_episode_statistics(episode_rows),
    )


def _make_episode_row(rollout: Rollout, policy_spec: PolicySpec) -> EpisodeRow:
    trajectory = Trajectory(rollout.states[:-1], rollout.spec_actions)
    return EpisodeRow(
        seed=rollout.seed,
        success=rollout.success,
        steps=len(rollout.actions),
        constraints=rollout.constraint_outcome,
        stages=rollout.stages,
        failure=[] if rollout.success else diagnose_failure(trajectory, policy_spec),
    )


def _get_versions(env: TaskEnv) -> dict[str, str]:
    simulator_package = SIMULATOR_PACKAGES.get(env.env_config.get("simulator", ""), "gymnasium")
    versions = {}
    for package in ("tcfm", simulator_package, "mujoco"):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
