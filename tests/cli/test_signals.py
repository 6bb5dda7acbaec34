"""Commands that are killed or interrupted in a real process."""

import os
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
import torch

from tcfm.cli.main import main
from tcfm.datasets.store import EpisodeStore
from tcfm.policy.checkpoint import Checkpoint

pytestmark = pytest.mark.slow

PROGRAM = [sys.executable, "-m", "tcfm.cli"]


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.002)


def kill_command_when(command, condition):
    # The same thread count gives the same floating-point results as this process computes.
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    with subprocess.Popen([*PROGRAM, *command], stderr=subprocess.DEVNULL, env=environment) as process:
        wait_until(condition, process)
        process.kill()


def test_killed_collection_resumes_to_same_store(reach_store_path, tmp_path):
    store_path = tmp_path / "killed.zarr"
    command = ["collect", "task=reach", "episodes=3", f"out={store_path}"]
    kill_command_when(command, (store_path / "episode_000001").exists)
    assert 1 <= len(list(EpisodeStore.open(store_path))) < 3
    assert main([*command, "resume=true"]) == 0
    assert not any(store_path.glob(".partial-*"))
    np.testing.assert_equal(list(EpisodeStore.open(store_path)), list(EpisodeStore.open(reach_store_path)))


def test_sigint_during_worker_startup_prints_no_traceback(tmp_path):
    command = [*PROGRAM, "collect", "task=reach", "episodes=500", "workers=2", f"out={tmp_path}"]
    # A script's background job inherits an ignored SIGINT, which a terminal's foreground job does not.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=restore_sigint
    ) as process:
        wait_until((tmp_path / "zarr.json").exists, process)
        time.sleep(0.3)
        os.killpg(process.pid, signal.SIGINT)
        _, error_output = process.communicate()
    assert error_output == "Interrupted.\n"
    assert not any(tmp_path.glob(".*"))


def test_killed_training_resumes_to_same_weights(reach_store_path, tmp_path):
    command = ["train", f"data={reach_store_path}", "steps=100", "policy.training.checkpoint_every=10", "device=cpu"]
    killed_run = tmp_path / "killed"
    uninterrupted_run = tmp_path / "uninterrupted"
    kill_command_when([*command, f"out={killed_run}"], (killed_run / "checkpoint.safetensors").exists)
    assert 10 <= Checkpoint(killed_run).record.step < 100
    for run_directory in (killed_run, uninterrupted_run):
        assert main([*command, f"out={run_directory}", "resume=true"]) == 0
    expected_tensors = Checkpoint(uninterrupted_run).read_tensors("")
    torch.testing.assert_close(Checkpoint(killed_run).read_tensors(""), expected_tensors, rtol=0, atol=0)
