"""The commands of docs/tutorial.md, as written, against the simulated Franka."""

import json
import re
import shlex
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image
from scipy.spatial.transform import Rotation

from tcfm.cli.main import main
from tcfm.core.cell import load_cell
from tcfm.core.geometry.transforms import look_at
from tcfm.core.motion import apply_pose_delta, clip_delta_norms, compute_delta_norms, compute_pose_delta
from tcfm.datasets.store import EpisodeStore
from tcfm.perception.calibration.pose_csv import read_poses
from tcfm.workflows import calibration_views
from tcfm.workflows.operator import Operator

pytestmark = [pytest.mark.realtime, pytest.mark.slow]

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
CELL = load_cell("franka_sim")
TILTS = 0.3 * np.array(
    [
        [0, 0, 0],
        [1, 0, 1],
        [1, 1, 0],
        [0, 1, -1],
        [-1, 1, 0],
        [-1, 0, 1],
        [-1, -1, 0],
        [0, -1, -1],
        [1, -1, 0],
        [0, 0, 1],
    ]
)
GOALS = apply_pose_delta(np.array(CELL.home), np.hstack([0.1 * TILTS[:, ::-1], TILTS]))
BASE_FROM_CAMERA = look_at((0.85, 0.1, 0.5), CELL.home[:3])
COMMAND_OVERRIDES = {
    "record": ["task=cube-place", "teleop=expert", "episodes=2"],
    "train": ["holdout=1", "steps=5"],
    "deploy": ["episodes=1", "seconds=0.5", "seed=458"],  # a start like the one demonstration's
}


class CalibrationTeleop:
    """Moves to each goal pose, and commands no motion there until a view has been captured."""

    view_count = 0

    def count_view(self, message):
        if message.startswith("View"):
            self.view_count += 1

    def reset(self):
        self.reached_goal_index = None
        self.ticks_at_goal = 0

    def read(self, state):
        if self.view_count == len(GOALS):
            return None
        pose_error = compute_pose_delta(state.pose, GOALS[self.view_count])
        # Stopping while the tool only passes through the goal would leave it at its target, further on.
        self.ticks_at_goal = self.ticks_at_goal + 1 if (compute_delta_norms(pose_error) < (0.01, 0.05)).all() else 0
        if self.ticks_at_goal == 4:
            self.reached_goal_index = self.view_count
        if self.reached_goal_index == self.view_count:
            return np.append(np.zeros(6), -1)
        return np.append(clip_delta_norms(pose_error * np.repeat([15, 2.5], 3), np.ones(2)), -1)

    def pause(self): ...

    def close(self): ...


def render_board_images(photograph_board):
    """The simulator has no textures, so its images are replaced by images of a board at the recorded poses."""
    poses = read_poses(Path("views/poses.csv"))
    rng = np.random.default_rng(0)
    assert len(poses) == len(GOALS)
    board = look_at(CELL.home[:3], 2 * np.array(CELL.home[:3]) - BASE_FROM_CAMERA[:3, 3])
    board[:3, 3] -= board[:3, :3] @ [0.12, 0.09, 0]
    tool_from_board = np.linalg.inv(poses["1.png"]) @ board
    for (name, base_from_tool), goal in zip(poses.items(), GOALS, strict=True):
        assert np.linalg.norm(base_from_tool[:3, 3] - goal[:3]) < 0.025
        assert (Rotation.from_matrix(base_from_tool[:3, :3]) * Rotation.from_quat(goal[3:]).inv()).magnitude() < 0.12
        assert Image.open(f"views/{name}").size == (320, 240)
        image, intrinsics = photograph_board(np.linalg.inv(BASE_FROM_CAMERA) @ base_from_tool @ tool_from_board, rng)
        cv2.imwrite(f"views/{name}", image)
    assert np.loadtxt("views/intrinsics.txt")[0, 2] == 159.5
    np.savetxt("views/intrinsics.txt", intrinsics)


def test_tutorial_commands_succeed_on_simulated_franka(tmp_path, monkeypatch, photograph_board):
    monkeypatch.chdir(tmp_path)
    teleop = CalibrationTeleop()
    open_device = Operator.open_teleop_device
    monkeypatch.setattr(calibration_views, "MAX_CAPTURE_SECONDS", 60)
    monkeypatch.setattr(
        calibration_views.logger, "info", lambda message, *arguments: teleop.count_view(message % arguments)
    )
    monkeypatch.setattr(
        Operator, "open_teleop_device", lambda self, name: teleop if name == "spacemouse" else open_device(self, name)
    )
    commands = [shlex.split(line) for line in re.findall(r"^tcfm (.*)", TUTORIAL.read_text(), re.MULTILINE)]
    for name, *keys in commands:
        if "poses=views/poses.csv" in keys:
            render_board_images(photograph_board)
        keys = [key.replace("robot=franka", "robot=franka_sim") for key in keys]
        assert main([name, *keys, *COMMAND_OVERRIDES.get(name, [])]) == 0, (name, keys)

    base_from_camera = np.array(yaml.safe_load(Path("fixed.yaml").read_bytes())["base_from_camera"])
    np.testing.assert_allclose(base_from_camera, BASE_FROM_CAMERA, atol=0.004)
    assert len(EpisodeStore.open("data/task.zarr")) == 2
    results = [json.loads(path.read_text()) for path in sorted(Path("runs/task/deploy").glob("*/result.json"))]
    assert [result["dry_run"] for result in results] == [True, False]
    assert results[1]["per_episode"][0]["fault"] is None
