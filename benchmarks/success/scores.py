"""Success rates per task and per group of tasks. The fields of these classes are stored in `result.json`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...workflows.evaluation.statistics import compute_wilson_interval
from .jobs import JobResult
from .metaworld_groups import LEVELS, OUTSIDE_COMMON_34, get_difficulty

COMMON_TASK_COUNT = 34
STORED_DECIMALS = 4


@dataclass(frozen=True)
class SuccessRate:
    """A success rate over pooled episodes.

    Attributes:
        interval: The 95% Wilson interval. It covers the choice of evaluation seeds, but not that of the demonstrations
            or the training seed.
    """

    success_rate: float
    interval: tuple[float, float]
    episodes: int
    expert_success_rate: float

    @classmethod
    def from_results(cls, results: Sequence[JobResult]) -> SuccessRate:
        successes = "".join(result.solved for result in results)
        expert_successes = "".join(result.expert_solved for result in results)
        lower, upper = compute_wilson_interval(successes.count("1"), len(successes))
        return cls(
            success_rate=_compute_rate(successes),
            interval=(round(lower, STORED_DECIMALS), round(upper, STORED_DECIMALS)),
            episodes=len(successes),
            expert_success_rate=_compute_rate(expert_successes),
        )

    def __str__(self) -> str:
        lower, upper = self.interval
        return f"{100 * self.success_rate:.1f} ({100 * lower:.1f}-{100 * upper:.1f})"


@dataclass(frozen=True)
class VariantScore:
    """The results of one variant.

    Attributes:
        mean: The rate over all tasks.
        groups: The rate in each published group of MetaWorld tasks.
        tasks: The rate on each task.
        outcomes: Each task's job results, in the order of the repeats.
        stages: For each tabletop task, the fraction of episodes that reached each stage.
    """

    mean: SuccessRate
    groups: dict[str, SuccessRate]
    tasks: dict[str, SuccessRate]
    outcomes: dict[str, list[JobResult]]
    stages: dict[str, dict[str, float]]


def score_variant(task_results: Iterable[tuple[str, JobResult]]) -> VariantScore:
    """Pool a variant's (task, result) pairs over repeats, groups and tasks."""
    results_by_task: dict[str, list[JobResult]] = {}
    for task, result in task_results:
        results_by_task.setdefault(task, []).append(result)

    def pool_tasks(tasks: Iterable[str]) -> SuccessRate:
        return SuccessRate.from_results([result for task in tasks for result in results_by_task[task]])

    stage_rates = {
        task: _compute_stage_rates(results) for task, results in results_by_task.items() if results[0].stages
    }
    metaworld_tasks = [task for task in results_by_task if task not in stage_rates]
    return VariantScore(
        mean=pool_tasks(results_by_task),
        groups={name: pool_tasks(tasks) for name, tasks in _group_tasks(metaworld_tasks).items()},
        tasks={task: pool_tasks([task]) for task in results_by_task},
        outcomes=results_by_task,
        stages=stage_rates,
    )


def _group_tasks(metaworld_tasks: list[str]) -> dict[str, list[str]]:
    """Return the non-empty difficulty groups, and the 34 commonly reported tasks if all of them are present."""
    groups = {level: [task for task in metaworld_tasks if get_difficulty(task) == level] for level in LEVELS}
    common_tasks = sorted(set(metaworld_tasks).difference(OUTSIDE_COMMON_34))
    if len(common_tasks) == COMMON_TASK_COUNT:
        groups["common 34"] = common_tasks
    return {name: tasks for name, tasks in groups.items() if tasks}


def _compute_stage_rates(results: Sequence[JobResult]) -> dict[str, float]:
    return {name: _compute_rate("".join(result.stages[name] for result in results)) for name in results[0].stages}


def _compute_rate(successes: str) -> float:
    return round(successes.count("1") / len(successes), STORED_DECIMALS)
