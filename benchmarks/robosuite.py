"""The robosuite suite, which imports or collects demonstrations, trains and evaluates through the public workflows."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from ..core.errors import require
from ..core.run_directory import EVALUATION, RESULT
from ..core.utils.outputs import stage_directory
from ..datasets.store import EpisodeStore, is_nonempty_path
from ..envs.adapters.robosuite.library import import_robosuite
from ..policy import devices
from ..policy.checkpoint import Checkpoint
from ..workflows.collection import CollectConfig, collect_demonstrations
from ..workflows.dataset_import import ImportConfig, import_dataset
from ..workflows.evaluate import EvalConfig, evaluate_policy
from ..workflows.evaluation.results import EvaluationResult
from ..workflows.options import parse_options
from ..workflows.training import TrainConfig, train_policy
from .config import BenchmarkConfig, require_same_settings
from .harness import run_in_workers, write_results
from .success.jobs import SEEDS_PER_REPEAT, compute_digest
from .success.tables import SUCCESS_HEADING, format_markdown_table
from .system_info import describe_machine

DEMONSTRATION_SUFFIXES = (".hdf5", ".h5")
OPERATOR_PREFIX = "operator="
TABLE_HEADER = ("Data", "Demonstrations", SUCCESS_HEADING, "Steps to success", "Steps demonstrated", "Training s")


@dataclass(frozen=True)
class RobosuiteJob:
    """The `key=value` arguments of a job's three steps. Their digest names the job's directory.

    Attributes:
        name: The file's name, or the names of the task and the variant.
        data_command: `collect` or `import`, followed by its arguments other than `out`.
    """

    name: str
    data_command: tuple[str, ...]
    train_arguments: tuple[str, ...]
    eval_arguments: tuple[str, ...]


@dataclass(frozen=True)
class RobosuiteJobResult:
    name: str
    demonstrations: int
    mean_demonstration_steps: float
    train_seconds: float
    evaluation: EvaluationResult


def run_robosuite_suite(config: BenchmarkConfig, output_directory: Path, worker_count: int) -> str:
    """Run the jobs that have no result in `output_directory`, write the suite's results, and return their table."""
    # Reject a missing library or device before any worker starts.
    import_robosuite()
    devices.choose_device(config.device)
    jobs = list_jobs(config)
    require(jobs, "suite=robosuite has nothing to measure. Specify suite.tasks or data=.")
    settings_digest = compute_digest(jobs)
    if not config.overwrite:
        require_same_settings(output_directory, settings_digest)

    work_items = [partial(run_job, job, output_directory.resolve(), config.overwrite) for job in jobs]
    results = run_in_workers(work_items, worker_count, config.suite.name)
    summary = {
        "suite": config.suite,
        "seed": config.seed,
        "settings": settings_digest,
        "machine": describe_machine(),
        "jobs": results,
    }
    table = format_markdown_table(TABLE_HEADER, map(_format_result, results))
    with stage_directory(output_directory) as staging_directory:
        write_results(staging_directory, summary, table)
    return table


def list_jobs(config: BenchmarkConfig) -> list[RobosuiteJob]:
    """Return, for each repeat, one job per variant and task, and one job per file in `config.data`."""
    suite = config.suite
    device_argument = f"device={config.device}"
    jobs = []
    for repeat in range(config.seed, config.seed + suite.repeats):
        name_suffix = f", seed {repeat}" if suite.repeats > 1 else ""
        seed_offset = repeat * SEEDS_PER_REPEAT
        train_arguments = (*suite.overrides, f"seed={repeat}", device_argument)
        first_test_seed = suite.first_start + seed_offset
        eval_arguments = (f"episodes={suite.episodes}", f"seed={first_test_seed}", device_argument, "workers=1")
        for variant_name, variant in suite.variants.items():
            operator_arguments = [argument for argument in variant.overrides if argument.startswith(OPERATOR_PREFIX)]
            other_arguments = [argument for argument in variant.overrides if argument not in operator_arguments]
            collect_arguments = (f"episodes={variant.demonstrations}", f"seed={seed_offset}", "workers=1")
            jobs += [
                RobosuiteJob(
                    name=f"{task}, {variant_name}{name_suffix}",
                    data_command=("collect", f"task={task}", *collect_arguments, *operator_arguments),
                    train_arguments=(*train_arguments, *other_arguments),
                    eval_arguments=eval_arguments,
                )
                for task in suite.tasks
            ]
        jobs += [
            RobosuiteJob(
                name=f"{path.name}{name_suffix}",
                data_command=("import", f"data={path.resolve()}"),
                train_arguments=train_arguments,
                eval_arguments=eval_arguments,
            )
            for path in _list_demonstration_files(config.data)
        ]
    return jobs


def run_job(job: RobosuiteJob, output_directory: Path, overwrite: bool) -> RobosuiteJobResult:
    """Run a job's unfinished steps, or all of them if `overwrite` is set, and return its result."""
    devices.set_thread_count(1)
    job_directory = output_directory / "jobs" / compute_digest(job)
    store_path = job_directory / "demonstrations.zarr"
    run_directory = job_directory / "run"
    result_path = run_directory / EVALUATION / RESULT
    if overwrite or not result_path.exists():
        _run_workflows(job, store_path, run_directory, overwrite)

    episode_lengths = [episode.frames for episode in EpisodeStore.open(store_path).index.episodes]
    return RobosuiteJobResult(
        name=job.name,
        demonstrations=len(episode_lengths),
        mean_demonstration_steps=round(float(np.mean(episode_lengths)), 1),
        train_seconds=round(Checkpoint(run_directory).record.seconds, 1),
        evaluation=msgspec.json.decode(result_path.read_bytes(), type=EvaluationResult),
    )


def _run_workflows(job: RobosuiteJob, store_path: Path, run_directory: Path, overwrite: bool) -> None:
    write_mode = {"overwrite": overwrite, "resume": not overwrite}
    data_command, *data_arguments = job.data_command
    if data_command == "collect":
        collect_demonstrations(**parse_options(CollectConfig, data_arguments), out=store_path, **write_mode)
    elif overwrite or not is_nonempty_path(store_path):
        import_dataset(**parse_options(ImportConfig, data_arguments), out=store_path, overwrite=True)
    train_options = {"data": store_path, "out": run_directory, **write_mode}
    train_policy(**(train_options | parse_options(TrainConfig, job.train_arguments)))
    evaluate_policy(**parse_options(EvalConfig, job.eval_arguments), run=run_directory, overwrite=True)


def _format_result(result: RobosuiteJobResult) -> list[object]:
    evaluation = result.evaluation
    lower, upper = evaluation.interval
    return [
        result.name.replace("|", r"\|"),
        result.demonstrations,
        f"{100 * evaluation.success_rate:.0f} ({100 * lower:.0f}-{100 * upper:.0f})",
        "" if evaluation.mean_success_steps is None else f"{evaluation.mean_success_steps:.0f}",
        f"{result.mean_demonstration_steps:.0f}",
        f"{result.train_seconds:.0f}",
    ]


def _list_demonstration_files(data_path: Path | None) -> list[Path]:
    if data_path is None:
        return []
    require(data_path.exists(), f"There is no file or directory at data={data_path}.")
    if data_path.is_file():
        return [data_path]
    paths = sorted(path for path in data_path.iterdir() if path.suffix in DEMONSTRATION_SUFFIXES)
    require(paths, f"data={data_path} holds no {' or '.join(DEMONSTRATION_SUFFIXES)} file.")
    return paths
