"""Builds a cell's observation from its robot state and camera frames, in simulation and on hardware."""

import numpy as np

from ..core.cell import Cell
from ..core.errors import require
from ..core.geometry.rotations import matrix_to_6d
from ..core.hardware import Frame, RobotState
from ..core.motion import get_rotation_matrix, to_matrix
from .arm import Arm
from .camera import PinholeCamera
from .filters.self_filter import compute_box_mask


def make_state_vector(state: RobotState) -> np.ndarray:
    """Return the (10,) float32 state of `cell.STATE_NAMES`: position, 6D orientation and gripper opening."""
    orientation = matrix_to_6d(get_rotation_matrix(state.pose))
    return np.concatenate([state.pose[:3], orientation, [state.opening]], dtype=np.float32)


def make_view_observation(
    cell: Cell, arm: Arm, camera_name: str, frame: Frame, state: RobotState
) -> dict[str, np.ndarray]:
    """Return one camera's arrays by observation key. `state` is the robot's state at the time of `frame`."""
    setup = cell.cameras[camera_name]
    is_built_in = setup.pose is None  # a camera that is part of the robot reports its own extrinsics
    mount_from_camera = frame.mount_from_camera if is_built_in else setup.pose
    require(
        mount_from_camera is not None,
        f"cameras.{camera_name}.pose is not set. Set it to ???, and run `tcfm calibrate`.",
    )
    require(
        frame.depth.shape == setup.shape,
        f"Camera '{camera_name}' gives {frame.depth.shape} images, not {setup.shape}.",
    )

    # The arm's root moves in the base frame when a legged robot's body sways, and so do the cameras on that body.
    base_from_root = arm.locate_root(state)
    if setup.mount == "wrist":
        base_from_camera = to_matrix(state.pose) @ mount_from_camera
    elif is_built_in:
        base_from_camera = base_from_root @ mount_from_camera
    else:
        base_from_camera = np.asarray(mount_from_camera)
    camera = PinholeCamera(setup.shape, frame.intrinsics, base_from_camera)

    base_from_boxes = base_from_root @ arm.compute_box_frames(state.joints, state.opening)
    robot_mask = compute_box_mask(frame.depth, camera, base_from_boxes, arm.boxes, setup.margin)
    # A built-in hand camera is between the jaws, where a held object can be too close to give any reading.
    if setup.mount == "wrist" and is_built_in and not frame.depth.any():
        robot_mask[:] = True

    arrays = {
        "depth": frame.depth,
        "robot_mask": robot_mask,
        "intrinsics": camera.intrinsics.astype(np.float32),
        "base_from_camera": camera.base_from_camera.astype(np.float32),
    }
    if setup.color:
        require(frame.color is not None, f"cameras.{camera_name}.color is true, but the camera gives no colour.")
        arrays["color"] = np.asarray(frame.color)
    return {f"{camera_name}_{suffix}": array for suffix, array in arrays.items()}
