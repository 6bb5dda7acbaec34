"""Calibration from simulated photographs, with the noise and blur of real ones."""

import shutil

import cv2
import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from tcfm.cli.main import main
from tcfm.core.geometry.transforms import look_at, make_transform
from tcfm.perception.calibration.board import Board

pytestmark = pytest.mark.slow

VIEW_COUNT = 20
# The standard deviation of the robot's reported pose on each axis, in metres and radians.
POSITION_NOISE = 0.0005
ROTATION_NOISE = np.radians(0.05)
MOUNT_FROM_CAMERA = {
    "fixed": look_at((1.1, 0.4, 0.7), (0.5, 0, 0.25)),
    "wrist": look_at((0.06, 0.01, -0.05), (0, 0, 0.4), (1, 0, 0)),
}
# The board's holder is the tool for a fixed camera, and the base for a wrist camera.
HOLDER_FROM_BOARD = {
    "fixed": make_transform(np.eye(3), (0.03, -0.09, 0.02)),
    "wrist": make_transform(np.diag([1, -1, -1]), (0.4, 0.1, 0)),
}


def write_views(photograph_board, directory, mount, seed):
    """Write the images, poses.csv and intrinsics.txt."""
    rng = np.random.default_rng(seed)
    board = Board()
    board_centre = np.array([board.columns, board.rows, 0]) * board.square / 2
    lines = ["image,x,y,z,qx,qy,qz,qw"]
    for view_index in range(VIEW_COUNT):
        rotation = Rotation.from_rotvec(rng.uniform(-1, 1, 3) * [0.5, 0.5, 0.7])
        position = rng.uniform([-0.08, -0.05, 0.4], [0.08, 0.05, 0.7])
        camera_from_board = make_transform(rotation.as_matrix(), position - rotation.apply(board_centre))
        mount_from_holder = MOUNT_FROM_CAMERA[mount] @ camera_from_board @ np.linalg.inv(HOLDER_FROM_BOARD[mount])
        base_from_tool = mount_from_holder if mount == "fixed" else np.linalg.inv(mount_from_holder)
        rotation_error = Rotation.from_rotvec(rng.normal(0, ROTATION_NOISE, 3))
        reported_rotation = rotation_error * Rotation.from_matrix(base_from_tool[:3, :3])
        reported_position = base_from_tool[:3, 3] + rng.normal(0, POSITION_NOISE, 3)
        pose_values = [*reported_position, *reported_rotation.as_quat()]
        lines.append(f"{view_index}.png," + ",".join(f"{value:.6f}" for value in pose_values))
        image, intrinsics = photograph_board(camera_from_board, rng)
        cv2.imwrite(str(directory / f"{view_index}.png"), image)
    (directory / "poses.csv").write_text("\n".join(lines) + "\n")
    np.savetxt(directory / "intrinsics.txt", intrinsics)


def make_command(directory, mount, *arguments):
    return [
        "calibrate",
        f"poses={directory}/poses.csv",
        f"intrinsics={directory}/intrinsics.txt",
        f"out={directory}/camera.yaml",
        f"mount={mount}",
        *arguments,
    ]


@pytest.fixture(scope="module")
def shared_views_directory(tmp_path_factory, photograph_board):
    directory = tmp_path_factory.mktemp("views")
    write_views(photograph_board, directory, "fixed", seed=1)
    return directory


@pytest.fixture
def views_directory(shared_views_directory, tmp_path):
    return shutil.copytree(shared_views_directory, tmp_path / "prises de vue à 1 m")


@pytest.mark.parametrize(("mount", "pose_key"), [("fixed", "base_from_camera"), ("wrist", "tool_from_camera")])
def test_calibrate_recovers_camera_pose(photograph_board, tmp_path, mount, pose_key):
    write_views(photograph_board, tmp_path, mount, seed=0)
    assert main(make_command(tmp_path, mount)) == 0
    calibration = yaml.safe_load((tmp_path / "camera.yaml").read_bytes())
    pose_error = np.linalg.inv(MOUNT_FROM_CAMERA[mount]) @ calibration[pose_key]
    assert np.linalg.norm(pose_error[:3, 3]) < 0.003
    assert np.degrees(Rotation.from_matrix(pose_error[:3, :3]).magnitude()) < 0.5


def test_calibrate_gives_same_result_for_spreadsheet_csv(views_directory):
    assert main(make_command(views_directory, "fixed")) == 0
    expected = (views_directory / "camera.yaml").read_text()
    poses_path = views_directory / "poses.csv"
    text = poses_path.read_text().replace(",", ";").replace(".", ",").replace(",png", ".png").replace("image", "Image ")
    poses_path.write_text(text + ";;;;;;;\n", "utf-8-sig", newline="\r\n")
    assert main(make_command(views_directory, "fixed", "overwrite=true")) == 0
    assert (views_directory / "camera.yaml").read_text() == expected


@pytest.mark.parametrize(
    ("argument", "expected_message"),
    [
        ("mount=wrist", "fit is bad"),
        ("board.square=0.04", "fit is bad"),
        ("board.dictionary=5X5_100", "detected in 0 views"),
        ("intrinsics=[1230,0,644,0,1230,476,0,0,1]", "another resolution"),
    ],
)
def test_calibrate_rejects_wrong_argument(views_directory, assert_command_fails, argument, expected_message):
    assert_command_fails(make_command(views_directory, "fixed", argument), expected_message)


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_message"),
    [
        ("qx,qy,qz,qw", "qw,qx,qy,qz", "fit is bad"),
        ("qw", "w", "Check: qw"),
        ("\n3.png,", "\n3.png,oops", "line 5"),
        ("\n3.png", "\n2.png", "listed twice"),
        ("\n3.png", "\n33.png", "no file at"),
    ],
)
def test_calibrate_rejects_wrong_poses(views_directory, assert_command_fails, old_text, new_text, expected_message):
    poses_path = views_directory / "poses.csv"
    poses_path.write_text(poses_path.read_text().replace(old_text, new_text))
    assert_command_fails(make_command(views_directory, "fixed"), expected_message)
