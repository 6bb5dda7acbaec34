"""Captures the images and tool poses that a calibration is solved from."""

import itertools
import logging
import shlex
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from ..core.cell import load_cell
from ..core.errors import require, require_choice
from ..core.motion import from_matrix
from ..core.utils.outputs import stage_directory
from ..core.utils.signals import defer_signals
from ..datasets.store import is_nonempty_path
from ..deploy.action_sources import Teleoperation
from ..deploy.control_loop import EpisodeLog, run_episode
from ..perception.calibration.board import Board
from ..perception.calibration.hand_eye import find_corners
from ..perception.calibration.pose_csv import read_poses, write_poses
from ..perception.calibration.stationary_pose import STATIONARY_SECONDS, find_new_stationary_pose
from .operator import open_operator_console

logger = logging.getLogger(__name__)

POSES_NAME = "poses.csv"
INTRINSICS_NAME = "intrinsics.txt"
CAMERA_NAME_FILE = "camera.txt"
MAX_VIEWS = 100
MAX_CAPTURE_SECONDS = 1800


class CalibrationViews:
    """One camera's directory of views. New images stay in memory, since the control loop has no time to write them.

    Attributes:
        poses: By image name, the (7,) tool pose of every view: position in metres, then quaternion, in the base frame.
        new_images: By image name, the (height, width, 3) images that were added since the directory was opened.
    """

    def __init__(self, directory: Path, camera_name: str) -> None:
        self.directory = directory
        self.camera_name = camera_name
        self.poses: dict[str, np.ndarray] = {}
        self.new_images: dict[str, np.ndarray] = {}
        self._intrinsics = np.eye(3)
        if is_nonempty_path(directory):
            name_path = directory / CAMERA_NAME_FILE
            require(
                name_path.is_file() and name_path.read_bytes() == camera_name.encode(),
                f"{directory} holds something else than views from camera '{camera_name}'. Choose another views=.",
            )
            self.poses = {name: from_matrix(pose) for name, pose in read_poses(directory / POSES_NAME).items()}

    def add(self, frame: dict[str, np.ndarray], pose: np.ndarray) -> None:
        """Add the colour image of one control tick's `frame`, taken at the (7,) tool pose."""
        candidate_names = (f"{index}.png" for index in itertools.count(1))
        name = next(name for name in candidate_names if name not in self.poses and not (self.directory / name).exists())
        self.poses[name] = pose
        self.new_images[name] = frame[f"{self.camera_name}_color"]
        self._intrinsics = frame[f"{self.camera_name}_intrinsics"].astype(float)

    def write(self) -> None:
        """Write the new images and all poses in one transaction."""
        with stage_directory(self.directory) as staging_directory:
            for name, image in self.new_images.items():
                Image.fromarray(image).save(staging_directory / name)
            np.savetxt(staging_directory / INTRINSICS_NAME, self._intrinsics, "%.4f")
            write_poses(staging_directory / POSES_NAME, self.poses)
            (staging_directory / CAMERA_NAME_FILE).write_bytes(self.camera_name.encode())

    def count_board_detections(self, board: Board) -> int:
        """Count the new images in which the board is found."""
        gray_images = (np.asarray(Image.fromarray(image).convert("L")) for image in self.new_images.values())
        return sum(1 for image in gray_images if find_corners(image, board, self._intrinsics, None))


def capture_views(robot: str, camera_name: str, teleop: str, directory: Path, board: Board) -> int:
    """Add a view to `directory` each time the teleoperated tool rests at a new pose, and return how many were added.

    The views so far are also written after a fault or an interrupt.
    """
    cell = load_cell(robot, uncalibrated=True)
    require_choice("camera", camera_name, cell.cameras)
    camera_setup = cell.cameras[camera_name]
    require(
        camera_setup.color,
        f"Board detection needs colour. Set cameras.{camera_name}.color to true, and keep it set after calibration.",
    )
    board.make_charuco_board()  # Raises for an unknown dictionary before anything moves.
    views = CalibrationViews(directory, camera_name)
    on_tick = partial(_add_view_if_stationary, views, round(STATIONARY_SECONDS * cell.rate_hz))
    with (
        open_operator_console(replace(cell, cameras={camera_name: camera_setup}), task=None) as operator,
        closing(operator.open_teleop_device(teleop)) as device,
    ):
        if not operator.prepare_episode("A view is taken each time that you let the tool rest somewhere new", seed=0):
            return 0
        try:
            run_episode(operator.controller, Teleoperation(device), MAX_CAPTURE_SECONDS, EpisodeLog(), on_tick)
        finally:
            if views.new_images:
                with defer_signals():
                    views.write()
            device.pause()
    view_count = len(views.new_images)
    require(
        view_count, f"No view was taken. Let the tool rest for {STATIONARY_SECONDS:g} s, away from the earlier views."
    )
    detection_count = views.count_board_detections(board)
    logger.info("The board shows in %d of %d new views. The same command adds more.", detection_count, view_count)
    logger.info("To solve: %s", _format_solve_command(views, camera_setup.mount, board))
    return view_count


def _add_view_if_stationary(views: CalibrationViews, stationary_tick_count: int, log: EpisodeLog) -> bool:
    """Add the latest frame if the tool has rested at a new pose. Return whether `MAX_VIEWS` is reached."""
    del log.frames[:-stationary_tick_count]  # Minutes of frames would exhaust the memory.
    if len(log.frames) == stationary_tick_count:
        states = np.array([frame["state"] for frame in log.frames], float)
        pose = find_new_stationary_pose(states, list(views.poses.values()))
        if pose is not None:
            views.add(log.frames[-1], pose)
            logger.info("View %d", len(views.poses))
    return len(views.new_images) >= MAX_VIEWS


def _format_solve_command(views: CalibrationViews, mount: str, board: Board) -> str:
    default_board = Board()
    arguments = [
        f"poses={views.directory / POSES_NAME}",
        f"intrinsics={views.directory / INTRINSICS_NAME}",
        f"mount={mount}",
        f"out={views.camera_name}.yaml",
    ]
    arguments += [f"board.{key}={value}" for key, value in vars(board).items() if value != getattr(default_board, key)]
    if board.square == default_board.square:  # Printers scale, so the user must measure it.
        arguments.append("board.square=METRES")
    return shlex.join(["tcfm", "calibrate", *arguments])
