"""Calibrates a camera's pose from images of a ChArUco board and the robot's pose at each."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml

from ..core.cell import POSE_KEYS
from ..core.errors import TcfmError, require
from ..core.utils.atomic_io import write_atomically, write_bytes
from ..core.utils.config_files import expand_path, parse_matrix, read_matrix
from ..core.utils.outputs import claim_file, lock_directory
from ..perception.calibration.board import DOTS_PER_METRE, Board
from .operator import ROBOT_HELP, require_teleop
from .options import build_config, option

if TYPE_CHECKING:
    from ..perception.calibration.hand_eye import BoardDetection, Calibration

logger = logging.getLogger(__name__)

INCHES_PER_METRE = 1 / 0.0254
IMAGE_FORMATS = ["PNG", "JPEG", "BMP", "TIFF"]
DISTORTION_LENGTHS = (4, 5, 8)
CAPTURE_KEYS = ("robot", "teleop", "views")
SOLVER_KEYS = ("poses", "intrinsics", "mount", "out")


@dataclass
class CalibrateConfig:
    poses: Path | None = option(
        "A CSV file with the columns image, x, y, z, qx, qy, qz, qw: the tool in the base frame", None
    )
    intrinsics: Any = option("The images' 3 x 3 matrix, or a text file that holds it", None)
    distortion: list[float] | None = option("OpenCV's distortion coefficients, if the images are not rectified", None)
    mount: str | None = option("fixed, with the board on the tool, or wrist, with the board stationary", None)
    out: Path | None = option("The YAML file to write", None)
    board: Board = option("The ChArUco board", Board())
    print: Path | None = option("Only write the board as a PNG file, to print at 100%", None)
    robot: str | None = option("Only capture the views, which moves the arm. " + ROBOT_HELP, None)
    camera: str = option("With robot=, the camera's name in the cell's file", "fixed")
    teleop: str | None = option("With robot=, spacemouse, keyboard, or a class as module:Name", None)
    views: Path | None = option("With robot=, the directory to add the images and poses to", None)
    overwrite: bool = option("Replace an existing file", False)

    def __post_init__(self) -> None:
        require_teleop(self.teleop)
        capture_values = [getattr(self, key) for key in CAPTURE_KEYS]
        if any(capture_values):
            require(all(capture_values), "Taking views needs robot=, teleop= and views=. See --help.")
            require(not (self.print or self.poses or self.out), "robot= only takes the views. Solve afterwards.")


@dataclass(frozen=True)
class CalibrationResult:
    """The output of one stage of a calibration.

    Attributes:
        output_path: The board's image, the directory of views, or the YAML file.
        view_count: The number of views that were captured, or that the solution used.
        calibration: After solving, the (4, 4) `mount_from_camera` in metres, with its residuals and uncertainty.
    """

    output_path: Path
    view_count: int = 0
    calibration: Calibration | None = None


def calibrate_camera(**options: Any) -> CalibrationResult:
    """Run one stage of a camera's calibration, as `tcfm calibrate` does.

    Args:
        **options: The fields of `CalibrateConfig`. `print` writes the board's image. `robot`, `teleop` and `views`
            capture views. `poses`, `intrinsics`, `mount` and `out` solve for the camera's pose.
    """
    config = build_config(CalibrateConfig, options)
    with claim_file(config.print, config.overwrite), claim_file(config.out, config.overwrite):
        if config.print:
            return _write_board_image(config.board, config.print)
        if config.robot and config.teleop and config.views:
            from .calibration_views import capture_views

            with lock_directory(config.views):
                view_count = capture_views(config.robot, config.camera, config.teleop, config.views, config.board)
            return CalibrationResult(output_path=config.views, view_count=view_count)
        if config.poses and config.intrinsics is not None and config.mount and config.out:
            return _solve_camera_pose(config, config.poses, config.mount, config.out)
        missing_keys = [f"{key}=..." for key in SOLVER_KEYS if getattr(config, key) is None]
        raise TcfmError(f"Missing {' and '.join(missing_keys)}. See --help.")


def _write_board_image(board: Board, output_path: Path) -> CalibrationResult:
    from PIL import Image

    require(output_path.suffix.lower() == ".png", f"print={output_path} must be named .png.")
    image = Image.fromarray(board.render_image())
    dots_per_inch = DOTS_PER_METRE / INCHES_PER_METRE
    with write_atomically(output_path) as temporary_path:
        image.save(temporary_path, "PNG", dpi=(dots_per_inch, dots_per_inch))
    logger.info("%s: print it at 100%%, fix it to something flat, and measure a square for board.square.", output_path)
    return CalibrationResult(output_path=output_path)


def _solve_camera_pose(config: CalibrateConfig, poses_path: Path, mount: str, output_path: Path) -> CalibrationResult:
    from ..perception.calibration.hand_eye import solve_hand_eye

    if isinstance(config.intrinsics, str):
        intrinsics = read_matrix(Path(config.intrinsics))
    else:
        intrinsics = parse_matrix(config.intrinsics, "intrinsics")
    distortion = None
    if config.distortion is not None:
        distortion = np.array(config.distortion)
        require(len(distortion) in DISTORTION_LENGTHS, f"distortion must be 4, 5 or 8 numbers, got {len(distortion)}.")

    detections = _detect_boards(poses_path, config.board, intrinsics, distortion)
    calibration = solve_hand_eye(detections, intrinsics, mount)
    calibration.check_residuals()

    matrices = {
        "intrinsics": intrinsics.round(7).tolist(),
        POSE_KEYS[mount]: calibration.mount_from_camera.round(7).tolist(),
    }
    text = yaml.safe_dump(matrices, default_flow_style=None, sort_keys=False)
    write_bytes(output_path, f"# {calibration}\n{text}".encode())
    logger.info("%s: %s", output_path, calibration)
    return CalibrationResult(output_path=output_path, view_count=len(detections), calibration=calibration)


def _detect_boards(
    poses_path: Path, board: Board, intrinsics: np.ndarray, distortion: np.ndarray | None
) -> list[BoardDetection]:
    """Find the board's corners in each image that the CSV file lists."""
    from PIL import Image

    from ..datasets.read_errors import translate_read_errors
    from ..perception.calibration.hand_eye import BoardDetection, find_corners
    from ..perception.calibration.pose_csv import read_poses
    from ..perception.camera import check_intrinsics

    detections = []
    for image_name, base_from_tool in read_poses(poses_path).items():
        image_path = poses_path.parent / expand_path(image_name)
        require(image_path.is_file(), f"{poses_path} lists {image_name}, but there is no file at {image_path}.")
        with translate_read_errors(image_path), Image.open(image_path, formats=IMAGE_FORMATS) as image_file:
            image = np.asarray(image_file.convert("L"))
        check_intrinsics(intrinsics, image.shape, f"For {image_name}, intrinsics")
        if corners_and_pixels := find_corners(image, board, intrinsics, distortion):
            detections.append(BoardDetection(image_name, base_from_tool, *corners_and_pixels))
        else:
            logger.info("Too little of the board shows in %s, which is left out.", image_name)
    return detections
