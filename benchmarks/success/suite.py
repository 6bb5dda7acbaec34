"""The success suites, which train and evaluate every variant on every task."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from ...core.errors import require, require_choice
from ...core.utils.outputs import stage_directory
from ...envs.metaworld import TASKS as METAWORLD_TASKS
from ...envs.settings import Sensors
from ...envs.tabletop.tasks import TASKS as TABLETOP_TASKS
from ...envs.tabletop.tasks import load_task
from ...policy.config import PolicyConfig
from ...policy.devices import choose_device
from ...workflows.launchers import launch_jobs
from ...workflows.options import option, parse_arguments, preset
from ..config import BenchmarkConfig, SuiteConfig, Variant, require_same_settings
from ..harness import run_in_workers, write_results
from ..system_info import describe_machine
from . import multimodality, tables
from .jobs import CONTROLS, SEEDS_PER_REPEAT, BenchmarkJob, TrainingSettings, compute_digest
from .scores import score_variant
from .worker import run_jobs


@dataclass
class VariantOptions:
    """The keys that a suite's or a variant's `overrides` may set."""

    policy: PolicyConfig = preset("A policy preset", "default")
    sensors: Sensors = option("The simulated cameras", Sensors())
    paper_demonstrations: bool = option("For tabletop tasks: use the paper's number of demonstrations", False)
    control: str | None = option("For tabletop tasks: the control condition, state-only or replay", None)


def run_success_suite(config: BenchmarkConfig, output_directory: Path, worker_count: int) -> str:
    """Run the jobs that have no result in `output_directory`, write the suite's results, and return their table."""
    suite = config.suite
    choose_device(config.device)  # Reject an unavailable device before any worker starts.
    jobs_by_variant = plan(suite, config.seed)
    # Variants with equal settings share a job.
    jobs_by_path = {job.get_result_path(output_directory): job for jobs in jobs_by_variant.values() for job in jobs}
    unique_jobs = list(jobs_by_path.values())
    route_configs = {name: jobs[0].training.policy for name, jobs in jobs_by_variant.items() if name in suite.routes}
    settings_digest = compute_digest([suite, unique_jobs])

    if config.overwrite:
        route_paths = [
            multimodality.get_result_path(policy_config, config.seed, output_directory)
            for policy_config in route_configs.values()
        ]
        for result_path in [*jobs_by_path, *route_paths]:
            result_path.unlink(missing_ok=True)
    else:
        require_same_settings(output_directory, settings_digest)

    pending_jobs = [job for result_path, job in jobs_by_path.items() if not result_path.exists()]
    _run_pending_jobs(pending_jobs, route_configs.values(), config, output_directory.resolve(), worker_count)

    scores = {
        name: score_variant((job.training.task, job.read_result(output_directory)) for job in jobs)
        for name, jobs in jobs_by_variant.items()
    }
    route_results = {
        name: multimodality.load_or_measure_routes(policy_config, config.seed, output_directory)
        for name, policy_config in route_configs.items()
    }
    first_score = next(iter(scores.values()))
    summary = {
        "suite": suite,
        "seed": config.seed,
        "settings": settings_digest,
        "machine": describe_machine(),
        "policy": unique_jobs[0].training.policy,
        "success_rate": first_score.mean.success_rate,
        "variants": scores,
        "routes": route_results,
    }
    table = tables.format_success_table(scores)
    table += tables.format_stage_tables(scores)
    table += multimodality.format_route_table(route_results)
    with stage_directory(output_directory) as staging_directory:
        write_results(staging_directory, summary, table, {"plot": tables.plot_success_rates(scores)})
    return table


def plan(suite: SuiteConfig, seed: int) -> dict[str, list[BenchmarkJob]]:
    """Return each variant's jobs, one per repeat and task. `seed` is the index of the first repeat."""
    for task in suite.tasks:
        require_choice("task", task, METAWORLD_TASKS + TABLETOP_TASKS)
    jobs_by_variant = {}
    for name, variant in suite.variants.items():
        training_overrides = suite.overrides + variant.overrides
        training_setup = parse_arguments(VariantOptions, training_overrides)
        test_sensors = parse_arguments(VariantOptions, training_overrides + variant.test_overrides).sensors
        jobs_by_variant[name] = [
            BenchmarkJob(
                training=_make_training_settings(task, repeat, variant, training_setup, test_sensors),
                test_sensors=test_sensors,
                first_start=suite.first_start + repeat * SEEDS_PER_REPEAT,
                episodes=suite.episodes,
            )
            for repeat in range(seed, seed + suite.repeats)
            for task in suite.tasks or METAWORLD_TASKS
        ]
    return jobs_by_variant


def _make_training_settings(
    task: str, repeat: int, variant: Variant, setup: VariantOptions, test_sensors: Sensors
) -> TrainingSettings:
    if task in TABLETOP_TASKS:
        require(setup.sensors == test_sensors == Sensors(), f"{task} uses its robot's cameras. Remove sensors.*.")
        if setup.control:
            require_choice("control", setup.control, CONTROLS)
    else:
        require(
            not (setup.control or setup.paper_demonstrations),
            f"{task} is a MetaWorld task. control= and paper_demonstrations= are for {', '.join(TABLETOP_TASKS)}.",
        )
    return TrainingSettings(
        task=task,
        seed=repeat,
        demonstrations=load_task(task).demonstrations if setup.paper_demonstrations else variant.demonstrations,
        sensors=setup.sensors,
        policy=setup.policy,
        control=setup.control or msgspec.UNSET,
    )


def _run_pending_jobs(
    jobs: list[BenchmarkJob],
    route_configs: Iterable[PolicyConfig],
    config: BenchmarkConfig,
    output_directory: Path,
    worker_count: int,
) -> None:
    jobs_by_training = defaultdict(list)
    for job in jobs:
        jobs_by_training[job.training.file_stem].append(job)
    # The stems start with the task's name, so sorting them lets a worker reuse a task's demonstrations.
    work_items: list[Callable[[], object]] = [
        partial(run_jobs, jobs_by_training[stem], output_directory, config.device) for stem in sorted(jobs_by_training)
    ]
    work_items += [
        partial(multimodality.load_or_measure_routes, policy_config, config.seed, output_directory)
        for policy_config in route_configs
    ]
    if config.launcher.name:
        launch_jobs(work_items, config.launcher, output_directory / "logs", worker_count)
    else:
        run_in_workers(work_items, worker_count, config.suite.name)
