"""The constraints suite. Each job's result is stored in a file, so an interrupted run resumes with the missing jobs."""

import shutil
from collections.abc import Callable
from concurrent.futures import as_completed
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec

from ...core.constraints import Constraints
from ...core.errors import require, require_choice
from ...core.utils.atomic_io import write_bytes, write_json
from ...core.utils.outputs import stage_directory
from ...core.utils.parallel import open_worker_pool
from ...envs.metaworld import TASKS, MetaWorldEnv
from ...policy import devices
from ...workflows.options import parse_arguments
from ...workflows.progress import track_progress
from ..config import SuiteConfig, require_same_settings
from ..success.jobs import compute_digest
from ..success.suite import VariantOptions
from ..system_info import describe_machine
from ..toy_problems import constraint_learning, two_moons
from . import learning, obstacle, references
from .figures import render_figures
from .policy_cache import POLICY_DIRECTORY_NAME, SuiteContext
from .tables import JsonObject, format_tables, summarize_results

PARTS = ("sphere", "limits", "learning", "references", "leakage", "moons")

# The fraction of `suite.episodes` that each method runs. It is lower for the methods that are slow or can only stop.
SPHERE_EPISODE_FRACTIONS = {
    "detour": 1.0,
    "projection": 1.0,
    "hardflow": 0.25,
    "step_projection": 0.25,
    "gradient": 0.15,
    "conicflow_t": 0.05,
    "conicflow_h": 0.05,
    "rejection": 0.025,
    "stop": 0.025,
}
LIMITS_EPISODE_FRACTIONS = {"detour": 0.2, "coordinates": 0.2, "hardflow": 0.2}


@dataclass(frozen=True)
class Job:
    """A unit of work for one worker process.

    Attributes:
        part: One of `PARTS`.
        name: Identifies the job within its part.
        compute_result: Returns a result that can be encoded as JSON.
        policy_task: The task whose cached policy the job shares with other jobs, if any.
    """

    part: str
    name: str
    compute_result: Callable[[], object]
    policy_task: str | None = None


def run(suite: SuiteConfig, output_directory: Path, seed: int, worker_count: int, overwrite: bool) -> str:
    """Run the jobs that have no stored result, write the suite's outputs, and return its Markdown tables."""
    require(suite.tasks, "suite.tasks needs at least one task.")
    for task in suite.tasks:
        require_choice("task", task, TASKS)
    for part in suite.parts:
        require_choice("part", part, PARTS)
    context = SuiteContext(
        output_directory=output_directory,
        policy_config=parse_arguments(VariantOptions, suite.overrides).policy,
        seed=seed,
        evaluation_seeds=range(suite.first_start, suite.first_start + suite.episodes),
    )
    job_digest = compute_digest([context.policy_config, seed, suite.first_start, suite.episodes])
    jobs_by_path = {
        output_directory / "cells" / f"{job.part}-{job.name}-{job_digest}.json": job
        for job in _list_jobs(suite, context)
    }
    suite_digest = compute_digest(sorted(path.name for path in jobs_by_path))
    if overwrite:
        for path in jobs_by_path:
            path.unlink(missing_ok=True)
        shutil.rmtree(output_directory / POLICY_DIRECTORY_NAME, ignore_errors=True)
    else:
        require_same_settings(output_directory, suite_digest)

    pending_jobs = {path: job for path, job in jobs_by_path.items() if not path.exists()}
    _run_jobs(pending_jobs, context, worker_count, progress_label=suite.name)

    results_by_part: dict[str, JsonObject] = {}
    for path, job in jobs_by_path.items():
        results_by_part.setdefault(job.part, {})[job.name] = msgspec.json.decode(path.read_bytes())
    metadata = {"suite": suite, "seed": seed, "settings": suite_digest, "machine": describe_machine()}
    return _write_outputs(output_directory, metadata, results_by_part)


def _list_jobs(suite: SuiteConfig, context: SuiteContext) -> list[Job]:
    def make_obstacle_job(part: str, task: str, episode_fractions: dict[str, float]) -> Job:
        episode_counts = {
            method: max(1, round(fraction * suite.episodes)) for method, fraction in episode_fractions.items()
        }
        compute_result = partial(obstacle.compare_methods, context, task, episode_counts, uses_sphere=part == "sphere")
        return Job(part, task, compute_result, policy_task=task)

    half_context = replace(context, evaluation_seeds=context.evaluation_seeds[: max(1, suite.episodes // 2)])
    jobs = [
        *(make_obstacle_job("sphere", task, SPHERE_EPISODE_FRACTIONS) for task in suite.tasks),
        make_obstacle_job("limits", suite.tasks[0], LIMITS_EPISODE_FRACTIONS),
        Job("learning", learning.TASK, partial(learning.compare_methods, half_context), policy_task=learning.TASK),
        Job("references", "reach", partial(references.compare_methods, half_context)),
        *(
            Job("leakage", name, partial(constraint_learning.compare_methods, name, context.seed))
            for name in constraint_learning.DISTRIBUTIONS
        ),
        Job("moons", "moons", partial(two_moons.compare_methods, context.seed)),
    ]
    return [job for job in jobs if job.part in (suite.parts or PARTS)]


def _run_jobs(jobs_by_path: dict[Path, Job], context: SuiteContext, worker_count: int, progress_label: str) -> None:
    with open_worker_pool(worker_count, partial(devices.set_thread_count, 1)) as pool:
        # Shared policies are trained first, so that two jobs never train the same one concurrently.
        policy_tasks = {job.policy_task for job in jobs_by_path.values() if job.policy_task}
        list(pool.map(partial(_train_policy, context), policy_tasks))
        futures = [pool.submit(_run_job, job, path) for path, job in jobs_by_path.items()]
        for future in track_progress(as_completed(futures), progress_label, len(futures)):
            future.result()


def _train_policy(context: SuiteContext, task: str) -> None:
    context.load_or_train(MetaWorldEnv(task), task)


def _run_job(job: Job, result_path: Path) -> None:
    write_bytes(result_path, msgspec.json.encode(job.compute_result()))


def _write_outputs(output_directory: Path, metadata: JsonObject, results_by_part: dict[str, JsonObject]) -> str:
    """Write `result.json`, `table.md` and the figures, and return the text of `table.md`."""
    summary = summarize_results(results_by_part)
    default_method_metrics = summary.get("sphere", {}).get(Constraints.method, {})
    headline = {"default_method": Constraints.method} | {
        key: default_method_metrics.get(key) for key in ("safe_success_rate", "violations", "episodes")
    }
    tables = format_tables(summary)
    with stage_directory(output_directory) as staging_directory:
        write_json(staging_directory / "result.json", metadata | headline | summary)
        write_bytes(staging_directory / "table.md", tables.encode())
        for name, image in render_figures(results_by_part).items():
            write_bytes(staging_directory / f"{name}.png", image)
    return tables
