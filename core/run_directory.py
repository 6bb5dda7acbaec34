"""The files in a run directory, and their replacement."""

from contextlib import suppress
from pathlib import Path

from .utils.signals import defer_signals

CHECKPOINT = "checkpoint.safetensors"
EXPORT = "policy.onnx"
LOGS = "tensorboard"
EVALUATION = "eval"
OFFLINE = "offline"
DEPLOYMENTS = "deploy"
EPISODES = "episodes.zarr"
RESULT = "result.json"
REPORT = "report.html"
PENDING = "pending"  # a run in progress that will replace this one
EVENT_FILES = f"{LOGS}/events.out.tfevents.*"


def delete_derived_files(run_directory: Path) -> None:
    """Delete a run's export and evaluation results, which become stale when its weights change."""
    results = [run_directory / directory / name for directory in (EVALUATION, OFFLINE) for name in (RESULT, REPORT)]
    for path in (*results, run_directory / EXPORT):
        path.unlink(missing_ok=True)


def commit_pending_run(run_directory: Path, keep_logs: bool) -> None:
    """Replace a run by its finished pending run. The commit is one rename, so the checkpoint is never partial."""
    pending_directory = run_directory / PENDING
    with defer_signals():
        delete_derived_files(run_directory)
        (pending_directory / CHECKPOINT).replace(run_directory / CHECKPOINT)
        if not keep_logs:
            for path in list(run_directory.glob(EVENT_FILES)):
                path.unlink()
        (run_directory / LOGS).mkdir(exist_ok=True)
        for path in list(pending_directory.glob(EVENT_FILES)):
            path.replace(run_directory / LOGS / path.name)
        discard_pending_run(run_directory)


def discard_pending_run(run_directory: Path) -> None:
    """Delete the pending run's checkpoint and logs, and its directory unless something else is in it."""
    pending_directory = run_directory / PENDING
    for path in (pending_directory / CHECKPOINT, *pending_directory.glob(EVENT_FILES)):
        path.unlink(missing_ok=True)
    for directory in (pending_directory / LOGS, pending_directory):
        with suppress(OSError):
            directory.rmdir()
