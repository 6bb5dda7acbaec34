"""Hand-eye calibration from images of a ChArUco board at known tool poses, with OpenCV's detector and solvers.

The camera is attached to its *mount* and the board to its *holder*. For a fixed camera, the mount is the robot's base
and the holder is the tool. For a wrist camera, they are the other way round.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from ...core.errors import require, require_choice
from ...core.geometry.transforms import apply_transform, make_transform
from .board import Board

MIN_VIEWS = 8
MIN_CORNERS = 10
MIN_ROTATION_STD = np.radians(5)  # of the tool's orientations, about their second principal axis
MAX_RESIDUAL = 0.005  # metres
MAX_POSITION_UNCERTAINTY = 0.003  # metres
MAX_ANGLE_UNCERTAINTY = np.radians(0.5)
JACKKNIFE_FOLDS = 8
BAD_FIT_ADVICE = (
    "Check mount=, the board's sizes, the intrinsics, and that each pose is the tool's in the base frame, in metres, "
    "with the arm at rest."
)


@dataclass(frozen=True)
class BoardDetection:
    """The board's corners in one image.

    Attributes:
        name: The image's name.
        base_from_tool: (4, 4) the tool's pose when the image was captured.
        corners: (N, 3) in the board's frame, in metres.
        pixels: (N, 2) the corners' undistorted image coordinates.
    """

    name: str
    base_from_tool: np.ndarray
    corners: np.ndarray
    pixels: np.ndarray


@dataclass(frozen=True)
class Calibration:
    """A camera's estimated pose, and the quality of the estimate.

    Attributes:
        mount_from_camera: (4, 4) in metres.
        residuals: For each image, the RMS distance in metres between the measured and the predicted corners.
        pixel_residual: The RMS reprojection error over all images, in pixels.
        position_uncertainty: The jackknife standard error of the position, in metres.
        angle_uncertainty: The jackknife standard error of the orientation, in radians.
    """

    mount_from_camera: np.ndarray
    residuals: dict[str, float]
    pixel_residual: float
    position_uncertainty: float
    angle_uncertainty: float

    @property
    def residual(self) -> float:
        """The RMS of `residuals`, in metres."""
        return float(np.sqrt(np.mean(np.square(list(self.residuals.values())))))

    def __str__(self) -> str:
        return (
            f"{len(self.residuals)} views, residual {1000 * self.residual:.1f} mm ({self.pixel_residual:.2f} px), "
            f"uncertainty {1000 * self.position_uncertainty:.1f} mm and {np.degrees(self.angle_uncertainty):.2f}°"
        )

    def check_residuals(self) -> None:
        """Raise if the residual or the uncertainty is too large for the calibration to be used."""
        worst_view = max(self.residuals, key=self.residuals.__getitem__)
        require(
            self.residual <= MAX_RESIDUAL,
            f"The fit is bad: {self}, and the limit is {1000 * MAX_RESIDUAL:g} mm. The worst view is {worst_view}. "
            f"{BAD_FIT_ADVICE}",
        )
        require(
            self.position_uncertainty <= MAX_POSITION_UNCERTAINTY and self.angle_uncertainty <= MAX_ANGLE_UNCERTAINTY,
            f"The views do not fix the pose well enough: {self}. Add views that are closer, and more tilted.",
        )


def find_corners(
    image: np.ndarray, board: Board, intrinsics: np.ndarray, distortion: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray] | None:
    """Detect the board in a greyscale image.

    Args:
        image: (H, W) uint8.
        intrinsics: (3, 3) in pixels.
        distortion: OpenCV's distortion coefficients, or None for a rectified image.

    Returns:
        The `corners` and `pixels` of a `BoardDetection`, or None if too little of the board is visible.
    """
    charuco_board = board.make_charuco_board()
    pixels, corner_ids, _, _ = cv2.aruco.CharucoDetector(charuco_board).detectBoard(image)
    if corner_ids is None or len(corner_ids) < MIN_CORNERS or charuco_board.checkCharucoCornersCollinear(corner_ids):
        return None
    corners = np.array(charuco_board.getChessboardCorners(), float)[corner_ids.ravel().astype(int)]
    undistorted_pixels = cv2.undistortPoints(pixels.reshape(-1, 1, 2), intrinsics, distortion, P=intrinsics)
    return corners, undistorted_pixels.reshape(-1, 2).astype(float)


def solve_hand_eye(detections: Sequence[BoardDetection], intrinsics: np.ndarray, mount: str) -> Calibration:
    """Estimate a camera's pose on its mount.

    Args:
        detections: One per image.
        intrinsics: (3, 3) in pixels.
        mount: `fixed` if the board is attached to the tool, or `wrist` if the camera is and the board is stationary.
    """
    require_choice("mount", mount, ("fixed", "wrist"))
    require(
        len(detections) >= MIN_VIEWS,
        f"The board was detected in {len(detections)} views, and {MIN_VIEWS} are required. Check the board.* keys.",
    )
    base_from_tool = np.array([detection.base_from_tool for detection in detections])
    _check_rotation_diversity(base_from_tool)
    problem = _HandEyeProblem(
        detections=detections,
        mount_from_holder=base_from_tool if mount == "fixed" else np.linalg.inv(base_from_tool),
        camera_from_board=np.array(
            [_solve_pnp(detection.corners, detection.pixels, intrinsics) for detection in detections]
        ),
        intrinsics=intrinsics,
    )
    mount_from_camera, holder_from_board = problem.solve(np.arange(len(detections)))
    residuals, pixel_residual = problem.compute_residuals(mount_from_camera, holder_from_board)
    position_uncertainty, angle_uncertainty = problem.estimate_uncertainty(mount_from_camera)
    return Calibration(
        mount_from_camera=mount_from_camera,
        residuals=residuals,
        pixel_residual=pixel_residual,
        position_uncertainty=position_uncertainty,
        angle_uncertainty=angle_uncertainty,
    )


@dataclass(frozen=True)
class _HandEyeProblem:
    """The measurements of V views. Both arrays of transforms are (V, 4, 4)."""

    detections: Sequence[BoardDetection]
    mount_from_holder: np.ndarray
    camera_from_board: np.ndarray
    intrinsics: np.ndarray

    def solve(self, view_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (4, 4) `mount_from_camera` and `holder_from_board` that fit the selected views."""
        holder_from_mount = np.linalg.inv(self.mount_from_holder[view_indices])
        camera_from_board = self.camera_from_board[view_indices]
        initial_mount_from_camera = _solve_park(holder_from_mount, camera_from_board)
        holder_from_board = _average_transforms(holder_from_mount @ initial_mount_from_camera @ camera_from_board)
        # One image constrains the board's tilt poorly. A PnP fit to the corners of all views is far more accurate.
        corners_in_mount = [
            apply_transform(self.mount_from_holder[index] @ holder_from_board, self.detections[index].corners)
            for index in view_indices
        ]
        pixels = [self.detections[index].pixels for index in view_indices]
        camera_from_mount = _solve_pnp(np.vstack(corners_in_mount), np.vstack(pixels), self.intrinsics)
        return np.linalg.inv(camera_from_mount), holder_from_board

    def compute_residuals(
        self, mount_from_camera: np.ndarray, holder_from_board: np.ndarray
    ) -> tuple[dict[str, float], float]:
        """Return each view's RMS corner error in metres, and the overall RMS reprojection error in pixels."""
        camera_from_mount = np.linalg.inv(mount_from_camera)
        residuals = {}
        pixel_errors = []
        for index, detection in enumerate(self.detections):
            predicted_camera_from_board = camera_from_mount @ self.mount_from_holder[index] @ holder_from_board
            predicted_corners = apply_transform(predicted_camera_from_board, detection.corners)
            measured_corners = apply_transform(self.camera_from_board[index], detection.corners)
            residuals[detection.name] = _compute_rms_norm(predicted_corners - measured_corners)
            predicted_pixels = (predicted_corners @ self.intrinsics.T)[:, :2] / predicted_corners[:, 2:]
            pixel_errors.append(predicted_pixels - detection.pixels)
        return residuals, _compute_rms_norm(np.vstack(pixel_errors))

    def estimate_uncertainty(self, mount_from_camera: np.ndarray) -> tuple[float, float]:
        """Return the jackknife standard errors of the camera's pose, in metres and radians."""
        view_folds = np.arange(len(self.detections)) % JACKKNIFE_FOLDS
        estimates = np.array([self.solve(np.flatnonzero(view_folds != fold))[0] for fold in range(JACKKNIFE_FOLDS)])
        position_errors = estimates[:, :3, 3] - mount_from_camera[:3, 3]
        rotation_errors = Rotation.from_matrix(estimates[:, :3, :3] @ mount_from_camera[:3, :3].T).as_rotvec()
        scale = np.sqrt(JACKKNIFE_FOLDS - 1)
        return scale * _compute_rms_norm(position_errors), scale * _compute_rms_norm(rotation_errors)


def _check_rotation_diversity(base_from_tool: np.ndarray) -> None:
    """Raise unless (V, 4, 4) poses rotate about two axes. With one, the translation along it is unobservable."""
    rotations = Rotation.from_matrix(base_from_tool[:, :3, :3])
    deviations = (rotations * rotations.mean().inv()).as_rotvec()
    principal_stds = np.linalg.svd(deviations, compute_uv=False) / np.sqrt(len(base_from_tool))
    require(
        principal_stds[1] >= MIN_ROTATION_STD,
        "The tool must rotate about two different axes between views, by 15° or more each way.",
    )


def _solve_park(holder_from_mount: np.ndarray, camera_from_board: np.ndarray) -> np.ndarray:
    """Return the (4, 4) `mount_from_camera` that solves AX = XB by Park's method."""
    rotation, position = cv2.calibrateHandEye(
        list(holder_from_mount[:, :3, :3]),
        list(holder_from_mount[:, :3, 3]),
        list(camera_from_board[:, :3, :3]),
        list(camera_from_board[:, :3, 3]),
        method=cv2.CALIB_HAND_EYE_PARK,
    )
    is_valid = np.isfinite(rotation).all() and np.isfinite(position).all() and np.linalg.det(rotation) > 0
    require(is_valid, f"The fit is bad: the poses and the views do not agree at all. {BAD_FIT_ADVICE}")
    return make_transform(rotation, position.ravel())


def _solve_pnp(points: np.ndarray, pixels: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """Return the (4, 4) transform from the frame of (N, 3) points to the camera that sees them at (N, 2) pixels."""
    no_distortion = np.zeros(5)
    _, rotation_vector, translation = cv2.solvePnP(points, pixels, intrinsics, no_distortion, flags=cv2.SOLVEPNP_SQPNP)
    rotation_vector, translation = cv2.solvePnPRefineLM(
        points, pixels, intrinsics, no_distortion, rotation_vector, translation
    )
    return make_transform(Rotation.from_rotvec(rotation_vector.ravel()).as_matrix(), translation.ravel())


def _average_transforms(transforms: np.ndarray) -> np.ndarray:
    mean_rotation = Rotation.from_matrix(transforms[:, :3, :3]).mean()
    return make_transform(mean_rotation.as_matrix(), transforms[:, :3, 3].mean(axis=0))


def _compute_rms_norm(vectors: np.ndarray) -> float:
    return float(np.sqrt(np.square(vectors).sum(axis=1).mean()))
