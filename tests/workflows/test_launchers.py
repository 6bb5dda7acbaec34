import os
from functools import partial

import pytest

from tcfm.core.errors import TcfmError, require
from tcfm.workflows.launchers import Launcher, launch_jobs

FAILING_JOB = partial(require, False, "The job's own message.")


@pytest.fixture
def sbatch_script_path(tmp_path, monkeypatch):
    """Put mock Slurm commands on PATH. `sbatch` copies its script to the returned path, and then rejects it."""
    script_path = tmp_path / "submitted.sh"
    for name, body in {"srun": "exit 1", "sbatch": f'cp "$1" "{script_path}"; exit 1'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return script_path


@pytest.mark.slow
def test_joblib_returns_results_in_order(tmp_path):
    jobs = [partial(pow, 2, exponent) for exponent in range(4)]
    assert launch_jobs(jobs, Launcher("joblib"), tmp_path, worker_count=2) == [1, 2, 4, 8]


def test_failed_job_does_not_stop_later_jobs(tmp_path):
    marker_path = tmp_path / "finished"
    with pytest.raises(TcfmError):
        launch_jobs([FAILING_JOB, marker_path.touch], Launcher("joblib"), tmp_path, worker_count=1)
    assert marker_path.exists()


@pytest.mark.slow
def test_submitit_raises_the_original_exception(tmp_path):
    with pytest.raises(TcfmError) as exception_info:
        launch_jobs([FAILING_JOB], Launcher("submitit_local"), tmp_path)
    assert str(exception_info.value) == "The job's own message."


def test_slurm_settings_become_sbatch_options(tmp_path, sbatch_script_path):
    settings = ["partition=cpu", "timeout_min=30", "gres=gpu:1", "additional_parameters={nice:5}"]
    with pytest.raises(TcfmError, match="The submitit_slurm launcher failed"):
        launch_jobs([dict, dict], Launcher("submitit_slurm", settings), tmp_path / "logs")
    options = {line.removeprefix("#SBATCH ") for line in sbatch_script_path.read_text().splitlines()}
    assert {"--partition=cpu", "--time=30", "--gres=gpu:1", "--nice=5", "--array=0-1%2"} <= options


@pytest.mark.parametrize("setting", ["partition=cpu", "timeout_min=soon"])
def test_invalid_setting_is_rejected(tmp_path, setting):
    with pytest.raises(TcfmError, match=rf"Bad launcher\.settings: .*{setting.partition('=')[0]}"):
        launch_jobs([dict], Launcher("submitit_local", [setting]), tmp_path)
