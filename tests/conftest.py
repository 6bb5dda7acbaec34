import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import zarr
from scipy.ndimage import gaussian_filter1d

from tcfm.cli.main import main
from tcfm.core.specs import ActionSpec, ObservationSpec, ViewSpec
from tcfm.datasets.preparation import prepare_training_data
from tcfm.datasets.source import EpisodeList
from tcfm.perception.calibration.board import BORDER_WIDTH, DOTS_PER_METRE, Board
from tcfm.policy.training.trainer import Trainer
from tcfm.workflows import collect_demonstrations, export_policy, train_policy
from tcfm.workflows.options import load_preset

# Some tests make torch import Triton, whose LLVM crashes if it loads after OSMesa's.
with suppress(ModuleNotFoundError):
    import triton  # noqa: F401

SMALL_POLICY_OVERRIDES = [
    "clouds.points=16",
    "head.channels=[32,32]",
    "encoder.widths=[8,16]",
    "training.batch=16",
    "training.steps=40",
]


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return "cuda"


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")


@pytest.fixture(scope="session")
def make_config():
    def make_policy_config(*overrides, preset="default"):
        return load_preset(preset, overrides)

    return make_policy_config


@pytest.fixture(scope="session")
def reach_dataset():
    """Six episodes in which the tool moves to a ball of points. Column 3 of the actions is constant."""
    rng = np.random.default_rng(0)
    views = ViewSpec("fixed", (32,), color=True), ViewSpec("wrist", (32,), "wrist", color=True)
    observation = ObservationSpec(views, ("x", "y", "z", "still"), tool_position=(0, 1, 2))
    action = ActionSpec(("dx", "dy", "dz", "grip"), "delta", "base", (0, 1, 2), metres_per_unit=0.01)
    episodes = []
    for goal in rng.uniform(-0.12, 0.12, (6, 3)):
        tool_positions = goal * (1 - 0.9 ** np.arange(20)[:, None])
        episode = {
            "state": np.hstack([tool_positions, np.full((20, 1), 0.5)]).astype(np.float32),
            "action": np.hstack([10 * (goal - tool_positions), np.full((20, 1), 0.3)]).astype(np.float32),
        }
        for view in views:
            episode[view.get_key("points")] = rng.normal(goal, 0.005, (20, 32, 3)).astype(np.float32)
            episode[view.get_key("color")] = rng.integers(256, size=(20, 32, 3), dtype=np.uint8)
        episodes.append(episode)
    return EpisodeList(observation, action, episodes)


@pytest.fixture(scope="session")
def make_trainer(make_config, reach_dataset):
    def make_small_trainer(*overrides, preset="default", source=reach_dataset, seed=0, device="cpu", is_trained=False):
        config = make_config(*SMALL_POLICY_OVERRIDES, *overrides, preset=preset)
        trainer = Trainer(*prepare_training_data(source, config.clouds, config.chunking), config, seed, device)
        if is_trained:
            trainer.run_to_completion()
        return trainer

    return make_small_trainer


@pytest.fixture(scope="session")
def reach_store_path(tmp_path_factory):
    """Three demonstrations of `reach`, from seeds 0 to 2. Do not change them: `store_copy` is for that."""
    path = tmp_path_factory.mktemp("data") / "reach.zarr"
    return collect_demonstrations(task="reach", episodes=3, out=path).output_path


@pytest.fixture(scope="session")
def trained_run_directory(tmp_path_factory, reach_store_path):
    """A briefly trained and exported run."""
    path = tmp_path_factory.mktemp("runs") / "reach"
    train_policy(data=reach_store_path, out=path, steps=300, device="cpu")
    export_policy(run=path)
    return path


@pytest.fixture
def store_copy(reach_store_path, tmp_path):
    return shutil.copytree(reach_store_path, tmp_path / "copy.zarr")


@pytest.fixture
def run_copy(trained_run_directory, tmp_path):
    return shutil.copytree(trained_run_directory, tmp_path / "run")


@pytest.fixture
def assert_command_fails(capsys, tmp_path, monkeypatch):
    """Assert that a command exits with status 2, prints one line with `expected_message`, and changes no file."""
    monkeypatch.chdir(tmp_path)

    def read_files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def assert_fails(command, expected_message):
        initial_files = read_files()
        capsys.readouterr()
        assert main(command.split() if isinstance(command, str) else command) == 2
        (line,) = (line for line in capsys.readouterr().err.splitlines() if not line.endswith(" s left"))
        assert expected_message in line
        assert read_files() == initial_files

    return assert_fails


@pytest.fixture
def public_data():
    """Real files by other people, which are no part of this project. CONTRIBUTING.md lists them."""
    directory = Path(__file__).parents[2] / "shared/data"
    if not directory.is_dir():
        pytest.skip("needs the public datasets")
    return directory


@pytest.fixture
def run_inspect(capsys):
    """The JSON of `tcfm inspect`, with its exit status and the kinds of its problems added."""

    def inspect_as_json(path, *arguments):
        capsys.readouterr()
        status = main(["inspect", f"data={path}", "json=true", *arguments])
        summary = json.loads(capsys.readouterr().out)
        return summary | {"status": status, "kinds": {problem["kind"] for problem in summary["problems"]}}

    return inspect_as_json


@pytest.fixture(scope="session")
def write_buffer():
    """Write episodes, each a dict of arrays, as a DP3 replay buffer."""

    def write_replay_buffer(path, episodes):
        root = zarr.open_group(path, mode="w", zarr_format=2)
        for key in episodes[0]:
            values = np.concatenate([episode[key] for episode in episodes])
            root.create_array(
                f"data/{key}", data=values, chunks=(100, *values.shape[1:]), config={"write_empty_chunks": True}
            )
        root.create_array("meta/episode_ends", data=np.cumsum([len(episode["action"]) for episode in episodes]))
        return path

    return write_replay_buffer


@pytest.fixture
def random_walk_episodes():
    """Three valid episodes. State and action are x, y, z, three angles and a gripper, and actions are deltas."""
    rng = np.random.default_rng(0)
    episodes = []
    for _ in range(3):
        deltas = gaussian_filter1d(rng.normal(0, 0.02, (60, 6)), 2, axis=0)
        pose = deltas.cumsum(axis=0) - deltas + [0.5, 0, 0.3, 0.2, 0.1, -0.3]
        is_closed = (np.arange(60) > 30)[:, None]
        arrays = {
            "state": np.hstack([pose, 0.08 - 0.05 * np.roll(is_closed, 1)]),
            "action": np.hstack([deltas, 2 * is_closed - 1]),
            "point_cloud": rng.uniform([0.3, -0.2, 0, 0, 0, 0], [0.7, 0.2, 0.2, 255, 255, 255], (60, 32, 6)),
        }
        episodes.append({key: values.astype(np.float32) for key, values in arrays.items()})
    return episodes


@pytest.fixture(scope="session")
def photograph_board():
    """A blurred and noisy 640 x 480 image of the default board at a pose, and its intrinsics."""
    intrinsics = np.array([[615.0, 0, 322], [0, 615, 238], [0, 0, 1]])
    supersampling = 3
    metres_per_pixel = 5 / DOTS_PER_METRE
    board_image = cv2.resize(Board().render_image(), None, fx=0.2, fy=0.2, interpolation=cv2.INTER_AREA)
    board_from_pixels = np.array(
        [
            [metres_per_pixel, 0, metres_per_pixel / 2 - BORDER_WIDTH],
            [0, metres_per_pixel, metres_per_pixel / 2 - BORDER_WIDTH],
            [0, 0, 1],
        ]
    )
    supersampled_from_image = np.array(
        [[supersampling, 0, (supersampling - 1) / 2], [0, supersampling, (supersampling - 1) / 2], [0, 0, 1]]
    )

    def render_photograph(camera_from_board, rng):
        homography = supersampled_from_image @ intrinsics @ camera_from_board[:3, [0, 1, 3]] @ board_from_pixels
        image = cv2.warpPerspective(
            board_image, homography, (supersampling * 640, supersampling * 480), borderValue=128
        )
        image = cv2.GaussianBlur(cv2.resize(image, (640, 480), interpolation=cv2.INTER_AREA), (0, 0), 0.7)
        return (30 + 0.7 * image + rng.normal(0, 4, image.shape)).clip(0, 255).astype(np.uint8), intrinsics

    return render_photograph


GANTRY_CELL = """
driver: my_arm:MyArm
arm: my_geometry.yaml
home: [0.45, 0, 0.2, 1, 0, 0, 0]
limits: {box: [0.1, -0.4, 0, 0.8, 0.4, 0.6]}
workspace: [0.1, -0.4, -0.05, 0.8, 0.4, 0.5]
table_height: 0
cameras: {}
"""
SIDEWAYS_TELEOP = """

class Sideways:
    def read(self, state):
        return np.array([0, 0.2, 0, 0, 0, 0, -1])

    def reset(self): ...

    def pause(self): ...
"""


@pytest.fixture
def gantry_cell(tmp_path_factory, monkeypatch):
    """The path of a cell with the example robot of docs/extending.md. `my_arm:Sideways` teleoperates it."""
    directory = tmp_path_factory.mktemp("gantry")
    manual = (Path(__file__).parents[1] / "docs/extending.md").read_text()
    for name, content in re.findall(r"```\w+\n# (my_\w+\.\w+)\n(.*?)```", manual, re.DOTALL):
        (directory / name).write_text(content + (SIDEWAYS_TELEOP if name == "my_arm.py" else ""))
    (directory / "cell.yaml").write_text(GANTRY_CELL)
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)
    return directory / "cell.yaml"


@pytest.fixture
def run_manual_blocks(tmp_path, monkeypatch):
    """A function that runs a manual page's Python blocks in `tmp_path`, and returns their global variables."""
    monkeypatch.chdir(tmp_path)

    def run_blocks(page_name):
        page_text = (Path(__file__).parents[1] / "docs" / page_name).read_text()
        namespace = {}
        for block in re.findall(r"^```python\n(.*?)^```", page_text, re.DOTALL | re.MULTILINE):
            exec(block, namespace)
        return namespace

    return run_blocks
