"""Whatever interrupts a command, either the old or the new output can be opened in full."""

import errno
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tcfm.benchmarks.speed import depth
from tcfm.cli.main import main
from tcfm.core.errors import TcfmError
from tcfm.core.utils import outputs
from tcfm.datasets.loading import open_dataset
from tcfm.datasets.store import EpisodeStore, is_nonempty_path, recover_store
from tcfm.deploy import load_onnx
from tcfm.perception.cloud_io import read_cloud
from tcfm.policy.checkpoint import Checkpoint

WRITE_EVENTS = {"os.rename", "os.remove", "os.mkdir", "os.rmdir"}
RANDOM_CRASH_PROBABILITY = 0.15
FAILURE_COUNT = 2
SMALL_TRAINING = "policy.clouds.points=16 policy.training.batch=8 policy.training.checkpoint_every=1 device=cpu"

pytestmark = pytest.mark.slow

listeners = []


def notify_listener(event, arguments):
    is_write = event in WRITE_EVENTS or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if listeners and is_write and threading.current_thread() is threading.main_thread():
        listener = listeners.pop()
        try:
            listener(event, str(arguments[0]))
        finally:
            listeners.append(listener)


sys.addaudithook(notify_listener)


@contextmanager
def watch_writes(directory, listener):
    """Call `listener(event)` before each file operation that changes something below `directory`."""
    listeners.append(lambda event, path: path.startswith(str(directory)) and listener(event))
    try:
        yield
    finally:
        listeners.clear()


def read_dataset(path):
    recover_store(path)
    if not is_nonempty_path(path):
        return None
    return [episode["action"].tolist() for episode in open_dataset(path)[0]]


def read_recording(path):
    """Return the frame count of each episode that was kept."""
    recover_store(path)
    if not is_nonempty_path(path):
        return None
    store = EpisodeStore.open(path)
    lengths = [len(episode["action"]) for episode in store]
    return [length for length, entry in zip(lengths, store.index.episodes, strict=True) if not entry.failed] or None


def read_run(path):
    if not (path / "checkpoint.safetensors").exists():
        return None
    checkpoint = Checkpoint(path)
    checkpoint.load_model()
    return None if checkpoint.policy_spec.unfinished_steps else checkpoint.record.seed


def read_deployment(path):
    read_recording(path / "episodes.zarr")
    return read_result(path)


def make_file_reader(read):
    return lambda path: read(path) if path.exists() else None


def read_result(path):
    return make_file_reader(lambda result_path: json.loads(result_path.read_text()))(path / "result.json")


@dataclass
class Command:
    """`template` has the fields of `test_interrupted_command...`, and `variant` tells the old and new outputs apart."""

    template: str
    read: Callable[[Path], object]
    output_name: str = "output"
    is_incremental: bool = False
    is_expensive: bool = False


COMMANDS = {
    "collect": Command("collect task=reach episodes=2 seed={variant} out={out}", read_dataset, is_incremental=True),
    "import": Command("import data={data} action.lag={variant} action.rotation=[] out={out}", read_dataset),
    "import_dp3": Command("import data={data} action.lag={variant} format=dp3 points=8 out={out}", read_dataset),
    "import_ply": Command(
        "import data={data} frame={variant} out={out}",
        make_file_reader(lambda path: read_cloud(path).tolist()),
        "output.ply",
    ),
    "train": Command(f"train data={{data}} steps=2 seed={{variant}} {SMALL_TRAINING} out={{out}}", read_run),
    "demo": Command(
        f"demo task=reach demonstrations=1 episodes=1 steps=2 seed={{variant}} {SMALL_TRAINING} out={{out}}",
        read_run,
        is_expensive=True,
    ),
    "eval": Command(
        "eval run={run} episodes=1 step_limit=3 seed=100{variant} out={out}", read_result, is_expensive=True
    ),
    "inspect": Command(
        "inspect data={data} rate_hz=2{variant} out={out}",
        make_file_reader(Path.read_text),
        "output.html",
        is_expensive=True,
    ),
    "calibrate": Command(
        "calibrate board.columns=1{variant} board.square=0.01 print={out}",
        make_file_reader(lambda path: np.asarray(Image.open(path)).shape),
        "output.png",
    ),
    "record": Command(
        "record robot={cell} teleop=my_arm:Sideways episodes=1 seconds=0.{variant}9 out={out}",
        read_recording,
        is_expensive=True,
    ),
    "deploy": Command(
        "deploy run={gantry_run} robot={cell} seconds=0.2 seed={variant} out={out}", read_deployment, is_expensive=True
    ),
    "bench": Command(
        "bench suite=speed suite.parts=[real_depth] seed={variant} out={out}", read_result, is_expensive=True
    ),
}


@pytest.fixture
def small_store(tmp_path_factory, reach_dataset):
    action = replace(reach_dataset.action, rate_hz=20, gripper=3, gripper_closes="high")
    store = EpisodeStore.create(tmp_path_factory.mktemp("small") / "data.zarr", reach_dataset.observation, action)
    for episode in reach_dataset.episodes[:2]:
        store.append(episode)
    return store.path


@pytest.fixture
def run_command(monkeypatch):
    def run_with_confirmations(command):
        monkeypatch.setattr(sys, "stdin", io.StringIO("go\nstart\nkeep\nno\nno\n"))
        return main(command.split())

    return run_with_confirmations


def check_interruptions(run_command, command, directory, read_output, is_valid, failure_count):
    """Check the state that a kill would leave at many file operations, then fail the command at random ones.

    Args:
        read_output: Takes a copy of `directory`.
        is_valid: Takes that result and the result after a complete run.
    """
    rng = np.random.default_rng(0)
    initial_copy = shutil.copytree(directory, directory.with_name("initial"), dirs_exist_ok=True)
    crash_copies = []
    events = []

    def save_crash_state(event):
        events.append(event)
        if event == "os.rename" or rng.random() < RANDOM_CRASH_PROBABILITY:
            crash_copies.append(shutil.copytree(directory, directory.with_name(f"crash-{len(events)}")))

    with watch_writes(directory, save_crash_state):
        assert run_command(command) == 0
    new_output = read_output(directory)
    assert new_output is not None
    assert not list(directory.rglob(".tcfm*")) + list(directory.rglob("*partial*"))
    assert crash_copies
    for crash_copy in crash_copies:
        assert is_valid(read_output(crash_copy), new_output), crash_copy.name
        shutil.rmtree(crash_copy)

    errors = [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()]
    for error, failing_index in zip(errors, rng.integers(len(events), size=failure_count), strict=False):
        failed_directory = shutil.copytree(initial_copy, directory.with_name("failed"))
        pending_errors = [error] + [None] * failing_index

        def fail_once(event, pending_errors=pending_errors):
            if pending_errors and (pending_error := pending_errors.pop()):
                raise pending_error

        with watch_writes(failed_directory, fail_once):
            run_command(command.replace(str(directory), str(failed_directory)))
        assert is_valid(read_output(failed_directory), new_output), (error, failing_index)
        shutil.rmtree(failed_directory)
    shutil.rmtree(initial_copy)
    return new_output


@pytest.mark.parametrize("name", COMMANDS)
def test_interrupted_command_leaves_old_or_new_output(name, request, tmp_path, monkeypatch, run_command, small_store):
    # The suite's timing takes long, and writes nothing.
    monkeypatch.setattr(depth, "real_depth", lambda seed, others: others.update(seed=seed) or [])
    command = COMMANDS[name]
    directory = tmp_path / "work"
    directory.mkdir()
    fields = {"out": directory / command.output_name, "data": small_store}
    if "{run}" in command.template:
        fields["run"] = request.getfixturevalue("trained_run_directory")
    if "{cell}" in command.template:
        fields["cell"] = request.getfixturevalue("gantry_cell")
    if "{gantry_run}" in command.template:
        fields["gantry_run"] = tmp_path / "run"
        assert run_command(COMMANDS["record"].template.format(**fields | {"out": tmp_path / "data", "variant": 9})) == 0
        assert run_command(f"train data={tmp_path / 'data'} steps=1 device=cpu out={tmp_path / 'run'}") == 0
    failure_count = 0 if command.is_expensive else FAILURE_COUNT

    def read_output(root):
        return command.read(root / command.output_name)

    def is_absent_or_new(output, new_output):
        return output is None or output == (new_output[: len(output)] if command.is_incremental else new_output)

    first_command = command.template.format(**fields, variant=1)
    old_output = check_interruptions(
        run_command, first_command, directory, read_output, is_absent_or_new, failure_count
    )
    new_output = check_interruptions(
        run_command,
        command.template.format(**fields, variant=2) + " overwrite=true",
        directory,
        read_output,
        lambda output, new_output: output in (old_output, new_output),
        failure_count,
    )
    assert new_output != old_output


def test_interrupted_export_leaves_old_or_new_graph(tmp_path, run_copy, run_command):
    (run_copy / "policy.onnx").write_bytes(b"older")
    directory = run_copy.rename(tmp_path / "work")
    check_interruptions(
        run_command,
        f"export run={directory} overwrite=true",
        directory,
        lambda root: (root / "policy.onnx").read_bytes(),
        lambda output, new_output: output in (b"older", new_output),
        failure_count=1,
    )
    load_onnx(directory)


@pytest.mark.parametrize("output_path", ["link.zarr", "."])
def test_overwrite_through_symlink_or_working_directory_replaces_store(output_path, store_copy, monkeypatch):
    store_copy.with_name("link.zarr").symlink_to(store_copy)
    monkeypatch.chdir(store_copy if output_path == "." else store_copy.parent)
    assert main(["collect", "task=reach", "episodes=1", "seed=7", f"out={output_path}", "overwrite=true"]) == 0
    assert EpisodeStore.open(output_path).provenance.seeds == EpisodeStore.open(store_copy).provenance.seeds == (7,)
    assert sorted(path.name for path in store_copy.iterdir()) == ["episode_000000", "zarr.json"]


@pytest.mark.parametrize(
    "relative_path",
    [".git/HEAD", "episode_000001/notes.txt", "episode_000001/action/plot.png", "episode_000009/zarr.json"],
)
def test_overwrite_does_not_delete_user_file(relative_path, assert_command_fails, store_copy):
    (store_copy / relative_path).parent.mkdir(exist_ok=True)
    (store_copy / relative_path).write_text("user content")
    assert_command_fails(f"collect task=reach out={store_copy} overwrite=true", "Move it out first")


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "deploy"])
def test_second_writer_is_rejected(name, tmp_path, capsys, small_store, trained_run_directory, gantry_cell):
    command = COMMANDS[name]
    output_path = tmp_path / command.output_name
    arguments = command.template.format(
        out=output_path, data=small_store, run=trained_run_directory, cell=gantry_cell, variant=1
    )
    lock = outputs.lock_file if output_path.suffix else outputs.lock_directory
    with lock(output_path), ThreadPoolExecutor(1) as executor:
        assert executor.submit(main, arguments.split()).result() == 2
    assert "is being written by another program" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_interrupted_replacement_run_resumes(tmp_path, small_store, run_command):
    command = f"train data={small_store} steps=3 {SMALL_TRAINING} out={tmp_path}"
    assert run_command(command) == 0

    def interrupt_after_first_checkpoint(event):
        if (tmp_path / "pending/checkpoint.safetensors").exists() and event == "os.rename":
            raise KeyboardInterrupt

    with watch_writes(tmp_path, interrupt_after_first_checkpoint):
        assert run_command(f"{command} seed=1 overwrite=true") == 130
    assert read_run(tmp_path) == 0
    assert run_command(f"{command} seed=1 resume=true") == 0
    assert read_run(tmp_path) == 1
    assert not (tmp_path / "pending").exists()


def test_journal_cannot_move_files_outside_its_dataset(tmp_path, store_copy):
    (tmp_path / "user_file").write_text("user content")
    (store_copy / outputs.NEW_ENTRIES).mkdir(parents=True)
    (store_copy / outputs.JOURNAL).write_text('["../user_file"]')
    with pytest.raises(TcfmError, match="outside"):
        EpisodeStore.open(store_copy)
    assert (tmp_path / "user_file").read_text() == "user content"


def start_command(command, is_ready):
    """Start a command that is confirmed twice, and return its process once `is_ready()` is true."""
    process = subprocess.Popen([sys.executable, "-m", "tcfm.cli", *command.split()], stdin=subprocess.PIPE)
    process.stdin.write(b"go\nstart\n")
    process.stdin.close()
    while not is_ready():
        assert process.poll() is None
        time.sleep(0.01)
    return process


def test_sigterm_removes_partial_output(tmp_path, store_copy):
    command = f"collect task=reach episodes=1000 workers=1 out={store_copy} overwrite=true"
    with start_command(command, (store_copy / outputs.NEW_ENTRIES / "zarr.json").exists) as process:
        process.send_signal(signal.SIGTERM)
    assert not list(store_copy.glob(".*"))
    assert len(list(EpisodeStore.open(store_copy))) == 3


def test_killed_recording_is_recovered_as_failed(tmp_path, gantry_cell, run_inspect):
    store_path = tmp_path / "data.zarr"
    journal_path = store_path / ".tcfm-recording"
    command = f"record robot={gantry_cell} teleop=my_arm:Sideways out={store_path}"
    with start_command(command, lambda: journal_path.exists() and journal_path.stat().st_size > 3000) as process:
        process.kill()
    assert run_inspect(store_path)["episodes"] == 1
    store = EpisodeStore.open(store_path)
    assert store.index.episodes[0].failed
    positions = store.read(0)["state"][:, 1]
    assert len(positions) > 5
    assert (np.diff(positions) >= 0).all()
    assert positions[-1] > 0.003
    assert not list(store_path.glob(".*"))
