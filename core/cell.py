"""The configuration of a robot cell: one robot, its cameras with their calibration, and its limits."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .. import configs
from .constraints import Constraints
from .errors import require, require_choice, require_range
from .geometry.transforms import validate_rigid_transform
from .motion import is_pose
from .specs import ORIENTATION_NAMES, ROTATION_NAMES, ActionSpec, BoundingBox, ObservationSpec, ViewSpec
from .utils.config_files import convert_config, parse_matrix, read_yaml

CELL_DIRECTORY = Path(configs.__file__).parent / "robot"
SIMULATED_CELLS = ("franka_sim", "spot_sim")
MISSING_VALUE = "???"  # marks a value in a cell file that the user must provide
MAX_TRACKING_ERROR = 0.03  # metres
MAX_COORDINATE = 5.0  # metres from the base
MAX_TABLE_CLEARANCE = 0.05  # metres
FLOOR_TOLERANCE = 0.001  # metres
ACTION_NAMES = ("dx", "dy", "dz", *ROTATION_NAMES, "gripper")
ACTION_BOUNDS = (*[(-0.1, 0.1)] * 3, *[(-0.5, 0.5)] * 3, (-1.0, 1.0))
STATE_NAMES = ("tool_x", "tool_y", "tool_z", *ORIENTATION_NAMES, "gripper_opening")
POSE_KEYS = {"fixed": "base_from_camera", "wrist": "tool_from_camera"}  # a calibration file's key for each mount


@dataclass(frozen=True)
class Limits:
    """The limits that the safety filter enforces. The defaults are conservative.

    Attributes:
        box: [x_min, y_min, z_min, x_max, y_max, z_max] of the volume that contains the whole tool, in metres.
        speed: The maximum speed of the tool centre point, in m/s.
        acceleration: The maximum acceleration of the tool centre point, in m/s².
        turn_speed: The maximum angular speed, in rad/s.
        turn_acceleration: The maximum angular acceleration, in rad/s².
        leash: The maximum tracking error, which is the distance of a target from the measured pose, in metres.
        force: The maximum contact force at the tool, in newtons, on a robot that estimates it.
        load_radius: How far a held object may extend sideways from the point between the fingertips, in metres.
    """

    box: list[float]
    speed: float = 0.1
    acceleration: float = 1.0
    turn_speed: float = 0.5
    turn_acceleration: float = 5.0
    leash: float = MAX_TRACKING_ERROR
    force: float = 40.0
    load_radius: float = 0.06

    def __post_init__(self) -> None:
        _check_box(self.box, "limits.box")
        require_range("limits.speed", self.speed, 0.001, 1)
        require_range("limits.acceleration", self.acceleration, 0.1, 9)
        require_range("limits.turn_speed", self.turn_speed, 0.01, 2.5)
        require_range("limits.turn_acceleration", self.turn_acceleration, 0.5, 17)
        require_range("limits.force", self.force, 5, 200)
        require_range("limits.load_radius", self.load_radius, 0.005, 0.5)
        require_range("limits.leash", self.leash, 0.005, MAX_TRACKING_ERROR)

    def restrict_to(self, constraints: Constraints | None) -> Limits:
        """Return these limits with the speed and acceleration of `constraints`, where those are lower."""
        if not constraints:
            return self
        return replace(
            self,
            speed=min(self.speed, constraints.speed or np.inf),
            acceleration=min(self.acceleration, constraints.acceleration or np.inf),
        )


@dataclass(frozen=True)
class CameraSetup:
    """The configuration of one depth camera.

    Attributes:
        driver: A `Camera` class, as module:Name.
        shape: [height, width] in pixels.
        mount: `fixed` for a camera that is stationary in the base frame, or `wrist` for one that moves with the tool.
        pose: `base_from_camera`, or `tool_from_camera` on the wrist: a 4 x 4 matrix, or a file from `tcfm calibrate`.
            It is None for a camera that reports its own extrinsics.
        color: Whether observations include the colour image.
        margin: Points within this distance of the arm's geometry are masked as the robot, in metres. It must cover the
            calibration error.
        max_age: The arm stops if no new frame arrives for this many seconds.
        settings: The driver's keyword arguments.
        max_offset: An episode does not start if a fixed camera measures the arm further than this from its forward
            kinematics, in metres.
    """

    driver: str
    shape: tuple[int, int]
    mount: Literal["fixed", "wrist"]
    pose: Any = None
    color: bool = False
    margin: float = 0.01
    max_age: float = 0.16
    settings: dict[str, Any] = field(default_factory=dict)
    max_offset: float = 0.018

    def __post_init__(self) -> None:
        for pixel_count in self.shape:
            require_range("A camera's shape", pixel_count, 1, 4096)
        require_range("A camera's margin", self.margin, 0, 0.1)
        require_range("A camera's max_age", self.max_age, 0.01, 1)
        require_range("A camera's max_offset", self.max_offset, 0.005, 1)

    @property
    def needs_offset_check(self) -> bool:
        """Whether this is a calibrated fixed camera. A missing calibration is loaded as the identity."""
        return self.mount == "fixed" and self.pose is not None and not np.array_equal(self.pose, np.eye(4))


@dataclass(frozen=True)
class Cell:
    """One robot with its cameras and limits. Lengths are metres in the base frame.

    Attributes:
        driver: A `Robot` class, as module:Name.
        arm: The arm's geometry: `fr3`, `spot`, or a YAML file.
        home: The tool's pose at the start of an episode, as [x, y, z, qx, qy, qz, qw].
        limits: The limits that the safety filter enforces.
        workspace: [x_min, y_min, z_min, x_max, y_max, z_max] of the box that point clouds are cropped to.
        cameras: The cameras, by view name.
        settings: The driver's keyword arguments.
        table_height: The z coordinate of the table top, if there is a table.
        rate_hz: The control rate.
        simulator: The class that simulates the robot. Only the two built-in simulated cells have one.
    """

    driver: str
    arm: str
    home: list[float]
    limits: Limits
    workspace: list[float]
    cameras: dict[str, CameraSetup]
    settings: dict[str, Any] = field(default_factory=dict)
    table_height: float | None = None
    rate_hz: float = 20.0
    simulator: str | None = None

    def __post_init__(self) -> None:
        require(
            len(self.home) == 7 and is_pose(np.array(self.home)),
            f"home must be [x, y, z, qx, qy, qz, qw] with a unit quaternion, got {self.home}.",
        )
        require_range("rate_hz", self.rate_hz, 10, 100)
        require_range("table_height, in metres,", self.table_height or 0, -MAX_COORDINATE, MAX_COORDINATE)
        _check_box(self.workspace, "workspace")
        floor_height = self.limits.box[2]
        require(
            self.table_height is None or floor_height >= self.table_height - FLOOR_TOLERANCE,
            f"limits.box reaches down to z = {floor_height:g}, below table_height ({self.table_height}), so the hand "
            "could be driven into the table. Raise the box's floor.",
        )
        self.observation_spec  # noqa: B018 (validates the cameras' names)

    @property
    def period(self) -> float:
        """The control period in seconds."""
        return 1 / self.rate_hz

    @property
    def support_height(self) -> float:
        """The lowest height at which a graspable object may stand: the table's, unless the box is well above it."""
        floor_height = self.limits.box[2]
        if self.table_height is not None and floor_height - self.table_height < MAX_TABLE_CLEARANCE:
            return self.table_height
        return floor_height

    @property
    def max_teleop_action(self) -> np.ndarray:
        """The (7,) action that corresponds to a teleoperation command of 1 on every axis."""
        max_twist = np.repeat([self.limits.speed, self.limits.turn_speed], 3)
        return np.append(max_twist * self.period, 1)

    @property
    def observation_spec(self) -> ObservationSpec:
        views = tuple(
            ViewSpec(name=name, shape=camera.shape, mount=camera.mount, color=camera.color)
            for name, camera in self.cameras.items()
        )
        return ObservationSpec(
            views=views,
            state_names=STATE_NAMES,
            tool_position=(0, 1, 2),
            workspace=BoundingBox.from_corners(self.workspace, "workspace"),
            table_height=self.table_height,
            tool_rotation=(3, 4, 5, 6, 7, 8),
        )

    @property
    def action_spec(self) -> ActionSpec:
        """Each action is a pose delta from the previous target, which the tool reaches within one control period."""
        return ActionSpec(
            names=ACTION_NAMES,
            kind="delta",
            frame="base",
            translation=(0, 1, 2),
            metres_per_unit=1.0,
            gripper=6,
            gripper_closes="high",
            rate_hz=self.rate_hz,
            bounds=ACTION_BOUNDS,
            rotation=(3, 4, 5),
        )


def load_cell(robot: str, uncalibrated: bool = False) -> Cell:
    """Load a cell file, with the calibration files that it names.

    Args:
        robot: The name of a simulated cell, the path of a YAML file, or `franka` or `spot` for the file of that name
            in the working directory.
        uncalibrated: Allow `???` as a camera's pose, for work that needs no point clouds.
    """
    path = _find_cell_file(robot)
    values = read_yaml(path)
    missing_keys = list(_find_missing_keys(values))
    if uncalibrated:
        missing_keys = [key for key in missing_keys if not re.fullmatch(r"cameras\..+\.pose", key)]
    require(not missing_keys, f"{path}: fill in {', '.join(missing_keys)}.")
    cell = convert_config(values, Cell, path)
    # Without a simulator, every motion needs the operator's confirmation. A user's file must not disable that.
    require(
        robot in SIMULATED_CELLS or not cell.simulator,
        f"{path}: only {' and '.join(SIMULATED_CELLS)} have a simulator. Remove the simulator key.",
    )
    cameras = {
        name: replace(camera, pose=_load_camera_pose(camera, f"{path}: cameras.{name}.pose", path.parent))
        for name, camera in cell.cameras.items()
    }
    arm = cell.arm
    if Path(arm).suffix:
        arm = str(path.parent / Path(arm).expanduser())
    return replace(cell, cameras=cameras, arm=arm)


def _find_cell_file(robot: str) -> Path:
    if robot in SIMULATED_CELLS:
        return CELL_DIRECTORY / f"{robot}.yaml"
    path = Path(robot).expanduser()
    if path.suffix:
        return path
    require_choice("robot", robot, [template.stem for template in CELL_DIRECTORY.glob("*.yaml")])
    path = Path(f"{robot}.yaml")
    require(
        path.exists(),
        f"Describe your cell first: copy {CELL_DIRECTORY / path} to the working directory, and fill it in.",
    )
    return path


def _check_box(corners: list[float], parameter_name: str) -> None:
    BoundingBox.from_corners(corners, parameter_name)
    require(
        np.abs(corners).max() <= MAX_COORDINATE,
        f"{parameter_name} must be in metres, within {MAX_COORDINATE:g} of the robot's base, got {corners}.",
    )


def _find_missing_keys(values: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield the dotted key of each `???`, those of the outer level first."""
    for key, value in values.items():
        if value == MISSING_VALUE:
            yield f"{prefix}{key}"
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _find_missing_keys(value, f"{prefix}{key}.")


def _load_camera_pose(camera: CameraSetup, parameter_name: str, cell_directory: Path) -> np.ndarray | None:
    """Return a camera's (4, 4) pose on its mount, from the matrix or the calibration file in its setup."""
    pose = camera.pose
    if pose == MISSING_VALUE:
        return np.eye(4)
    if isinstance(pose, str):
        calibration = read_yaml(cell_directory / Path(pose).expanduser())
        key = POSE_KEYS[camera.mount]
        require(key in calibration, f"{parameter_name}: {pose} has no {key}, which a {camera.mount} camera needs.")
        pose = calibration[key]
    if pose is None:
        return None
    return validate_rigid_transform(parse_matrix(pose, parameter_name), parameter_name)
