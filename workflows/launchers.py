"""Runs independent jobs on this machine's cores with joblib, or on a Slurm cluster with submitit."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from ..core.errors import TcfmError, require_choice
from ..core.utils.parallel import get_core_count
from .options import parse_arguments

LAUNCHER_HELP = "joblib, submitit_slurm or submitit_local, with settings such as \"['partition=gpu']\""
DEFAULT_LAUNCHER = "joblib"
MAX_ERROR_LENGTH = 500


@dataclass
class JoblibSettings:
    """Arguments of `joblib.Parallel`. By default, `n_jobs` is the caller's worker count."""

    n_jobs: int | None = None
    verbose: int = 0
    timeout: float | None = None
    pre_dispatch: int | str = "2*n_jobs"
    batch_size: int | str = "auto"


@dataclass
class SubmititSettings:
    """Parameters of every submitit executor. By default, `submitit_folder` is inside the log directory."""

    submitit_folder: str | None = None
    name: str = "tcfm"
    timeout_min: int = 60
    nodes: int = 1
    tasks_per_node: int = 1
    cpus_per_task: int | None = None
    gpus_per_node: int | None = None
    mem_gb: int | None = None
    stderr_to_stdout: bool = False


@dataclass
class SlurmSettings(SubmititSettings):
    """Parameters of `submitit.SlurmExecutor`. Most are `sbatch` options."""

    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    comment: str | None = None
    constraint: str | None = None
    exclude: str | None = None
    gres: str | None = None
    cpus_per_gpu: int | None = None
    gpus_per_task: int | None = None
    mem_per_gpu: str | None = None
    mem_per_cpu: str | None = None
    signal_delay_s: int = 120
    max_num_timeout: int = 0
    array_parallelism: int = 256
    setup: list[str] | None = None
    additional_parameters: dict[str, Any] = field(default_factory=dict)


SETTINGS_SCHEMAS: dict[str, type[JoblibSettings | SubmititSettings]] = {
    "joblib": JoblibSettings,
    "submitit_local": SubmititSettings,
    "submitit_slurm": SlurmSettings,
}


@dataclass
class Launcher:
    """The `launcher.*` keys of a command.

    Attributes:
        name: `joblib` for this machine's cores, `submitit_slurm` for a cluster, or `submitit_local` to test a cluster
            submission on this machine.
        settings: `key=value` arguments for that launcher's class in `SETTINGS_SCHEMAS`, such as `partition=gpu`.
    """

    name: str | None = None
    settings: list[str] | None = None

    def __post_init__(self) -> None:
        require_choice("launcher.name", self.name or DEFAULT_LAUNCHER, SETTINGS_SCHEMAS)


def launch_jobs[Result](
    jobs: Sequence[Callable[[], Result]], launcher: Launcher, log_directory: Path, worker_count: int | None = None
) -> list[Result]:
    """Run every job, and return their results in order.

    A job that raises does not stop the others. Its exception is raised here after all of them have finished.

    Args:
        jobs: Picklable functions.
        launcher: Where to run them.
        log_directory: Receives submitit's logs and job files. A cluster's nodes must share it.
        worker_count: The number of joblib processes. The default is one per core.
    """
    name = launcher.name or DEFAULT_LAUNCHER
    settings = _parse_settings(name, launcher.settings or [])
    if not jobs:
        return []
    wrapped_jobs = [_WrappedJob(job) for job in jobs]
    try:
        if isinstance(settings, JoblibSettings):
            results = _run_with_joblib(wrapped_jobs, settings, worker_count or get_core_count())
        else:
            results = _run_with_submitit(wrapped_jobs, settings, log_directory)
    except RuntimeError as error:  # For example, Slurm is not installed, or a job was killed.
        reason = " ".join(str(error).split())[:MAX_ERROR_LENGTH]
        raise TcfmError(f"The {name} launcher failed: {reason}") from error
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


@dataclass(frozen=True)
class _WrappedJob:
    """A job that returns its exception. submitit would otherwise reduce the exception to text."""

    function: Callable[[], object]

    def __call__(self) -> object:
        try:
            return self.function()
        except Exception as error:
            error.add_note(traceback.format_exc())  # Pickling drops the traceback.
            return error

    def checkpoint(self) -> object:
        """Tell submitit to requeue the job after a timeout, up to `max_num_timeout` times."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _parse_settings(name: str, arguments: list[str]) -> JoblibSettings | SubmititSettings:
    schema = SETTINGS_SCHEMAS[name]
    keys = [schema_field.name for schema_field in fields(schema)]
    try:
        for argument in arguments:
            require_choice(f"{name} key", argument.partition("=")[0], keys)
        return parse_arguments(schema, arguments)
    except TcfmError as error:
        raise TcfmError(f"Bad launcher.settings: {error}") from error


def _run_with_joblib(jobs: list[_WrappedJob], settings: JoblibSettings, worker_count: int) -> list[Any]:
    import joblib  # type: ignore[import-untyped]

    parameters = asdict(settings) | {"n_jobs": settings.n_jobs or worker_count}
    # The jobs change process-wide state, such as torch's thread count, so they cannot run in threads.
    return joblib.Parallel(backend="loky", **parameters)(joblib.delayed(job)() for job in jobs)


def _run_with_submitit(jobs: list[_WrappedJob], settings: SubmititSettings, log_directory: Path) -> list[Any]:
    import submitit

    parameters = asdict(settings)
    job_directory = parameters.pop("submitit_folder") or log_directory.resolve() / ".submitit" / "%j"
    if isinstance(settings, SlurmSettings):
        executor = submitit.AutoExecutor(
            job_directory, cluster="slurm", slurm_max_num_timeout=parameters.pop("max_num_timeout")
        )
        common_keys = {common_field.name for common_field in fields(SubmititSettings)}
        parameters = {key if key in common_keys else f"slurm_{key}": value for key, value in parameters.items()}
    else:
        executor = submitit.AutoExecutor(job_directory, cluster="local")
    executor.update_parameters(**parameters)
    # There is one result per task, and every task of a job runs the same function.
    return [submitted_job.results()[0] for submitted_job in executor.submit_array(jobs)]
