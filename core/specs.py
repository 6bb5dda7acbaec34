"""Specs state the layout, units and frames of observations and actions, from dataset to checkpoint to robot."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Literal

import numpy as np

from .errors import TcfmError, require

Observation = Mapping[str, np.ndarray]
Vector = tuple[float, float, float]
Columns = tuple[int, int, int]

# These column names are stored in datasets and checkpoints.
ROTATION_NAMES = ("turn_x", "turn_y", "turn_z")
ORIENTATION_NAMES = tuple(f"{axis}_axis_{component}" for axis in "xy" for component in "xyz")


@dataclass(frozen=True)
class BoundingBox:
    """An axis-aligned box in the base frame, in metres."""

    low: Vector
    high: Vector

    def __post_init__(self) -> None:
        require(
            np.isfinite([self.low, self.high]).all(),
            f"A box's corners must be finite, got {self.low} and {self.high}.",
        )

    @classmethod
    def from_corners(cls, corners: Sequence[float], parameter_name: str) -> BoundingBox:
        """Validate [x_min, y_min, z_min, x_max, y_max, z_max], and name `parameter_name` in any error."""
        require(
            len(corners) == 6,
            f"{parameter_name} must be six numbers, [x_min, y_min, z_min, x_max, y_max, z_max], got {corners}.",
        )
        low = (corners[0], corners[1], corners[2])
        high = (corners[3], corners[4], corners[5])
        require(
            np.less(low, high).all(),
            f"{parameter_name} is empty: it must have min < max on every axis, got min={low} and max={high}.",
        )
        return cls(low, high)

    def __str__(self) -> str:
        return f"the box from {self.low} to {self.high} m"


@dataclass(frozen=True)
class ArraySpec:
    """The shape and NumPy type name of one frame's array."""

    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class ViewSpec:
    """One depth camera, or one source of point clouds.

    Attributes:
        name: The prefix of the view's observation keys.
        shape: (height, width) of a depth image, or (point_count,) of a point cloud.
        mount: `fixed` if the camera is stationary in the base frame, or `wrist` if it moves with the tool.
        color: Whether each pixel or point has an RGB colour.
        frame: `base` if the points are known to be in the base frame, in metres.
        shows_robot: Whether the robot is neither masked in the depth image nor removed from the cloud.
        shows_table: Whether the table top is still in the cloud.
    """

    name: str
    shape: tuple[int, ...]
    mount: Literal["fixed", "wrist"] = "fixed"
    color: bool = False
    frame: Literal["base", "unknown"] = "base"
    shows_robot: bool = False
    shows_table: bool = True

    def __post_init__(self) -> None:
        # The name becomes part of a directory name in an episode store.
        require(
            re.fullmatch(r"\w[\w.-]*", self.name),
            f"A view's name must have only letters, digits, _, . and -, got '{self.name}'.",
        )
        require(len(self.shape) in (1, 2), f"A view's shape must be (points,) or (height, width), got {self.shape}.")

    @property
    def is_cloud(self) -> bool:
        return len(self.shape) == 1

    def get_key(self, suffix: str) -> str:
        """Return the observation key of one of this view's arrays, such as `wrist_depth` for `depth`."""
        return f"{self.name}_{suffix}"

    def get_array_specs(self) -> dict[str, ArraySpec]:
        """Return the spec of each of this view's arrays, by observation key."""
        if self.is_cloud:
            array_specs = {"points": ArraySpec((*self.shape, 3), "float32")}
        else:
            array_specs = {
                "depth": ArraySpec(self.shape, "float32"),
                "intrinsics": ArraySpec((3, 3), "float32"),
                "base_from_camera": ArraySpec((4, 4), "float32"),
            }
            if not self.shows_robot:
                array_specs["robot_mask"] = ArraySpec(self.shape, "bool")
        if self.color:
            array_specs["color"] = ArraySpec((*self.shape, 3), "uint8")
        return {self.get_key(suffix): array_spec for suffix, array_spec in array_specs.items()}


@dataclass(frozen=True)
class ObservationSpec:
    """Everything that a policy may observe.

    Attributes:
        views: The cameras and point-cloud sources.
        state_names: One name for each column of `state`.
        tool_position: The columns of `state` that hold the point between the fingertips, in metres.
        workspace: The box that point clouds are cropped to.
        table_height: The approximate height of the table top in metres, if there is a table to remove.
        tool_rotation: The six columns of `state` that hold the tool's orientation, in the `6d` form.
    """

    views: tuple[ViewSpec, ...]
    state_names: tuple[str, ...]
    tool_position: Columns | None = None
    workspace: BoundingBox | None = None
    table_height: float | None = None
    tool_rotation: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        require(self.state_names, "state_names must name at least one column.")
        _check_column_indices("tool_position", self.tool_position or (), len(self.state_names))
        _check_column_indices("tool_rotation", self.tool_rotation or (), len(self.state_names))
        require(
            self.tool_rotation is None or len(self.tool_rotation) == 6,
            f"tool_rotation must be six columns, got {self.tool_rotation}.",
        )
        view_names = [view.name for view in self.views]
        require(len(set(view_names)) == len(view_names), f"Two views have the same name: {view_names}.")

    def get_array_specs(self) -> dict[str, ArraySpec]:
        """Return the spec of every array in an observation, by key."""
        array_specs = {"state": ArraySpec((len(self.state_names),), "float32")}
        for view in self.views:
            array_specs |= view.get_array_specs()
        return array_specs


@dataclass(frozen=True)
class ActionSpec:
    """What an action commands. None means that the data does not specify the field.

    Attributes:
        names: One name for each column.
        kind: `delta` if the action is an offset from the current target, or `absolute` if it is the target itself.
        frame: The frame in which `translation` and `rotation` are expressed.
        translation: The columns that move the tool along x, y and z of `frame`.
        metres_per_unit: The length that a value of 1 represents in those columns.
        gripper: The column that commands the gripper.
        gripper_closes: Whether `high` or `low` values close the gripper.
        rate_hz: The control rate.
        bounds: The (low, high) range of each column that the robot applies.
        rotation: The columns that rotate the tool. For a `delta`, they are a rotation vector about the axes of
            `frame`. For an `absolute` action, they are the orientation in the `6d` form.
        radians_per_unit: The angle that a value of 1 represents in a delta's rotation vector.
    """

    names: tuple[str, ...]
    kind: Literal["delta", "absolute"] | None = None
    frame: Literal["base", "tool"] | None = None
    translation: Columns | None = None
    metres_per_unit: float | None = None
    gripper: int | None = None
    gripper_closes: Literal["high", "low"] | None = None
    rate_hz: float | None = None
    bounds: tuple[tuple[float, float], ...] | None = None
    rotation: tuple[int, ...] | None = None
    radians_per_unit: float = 1.0

    def __post_init__(self) -> None:
        require(0 < self.radians_per_unit < np.inf, f"radians_per_unit must be positive, got {self.radians_per_unit}.")
        declared_columns = (*self.motion_columns, self.gripper or 0)
        _check_column_indices("translation, rotation and gripper", declared_columns, self.dimension)
        if self.rotation is not None:
            require(
                (self.kind, len(self.rotation)) in (("delta", 3), ("absolute", 6)),
                "An action's rotation must be three columns of a delta, or six of an absolute pose, got "
                f"{len(self.rotation)} with kind={self.kind}.",
            )
        if self.bounds is not None:
            require(
                len(self.bounds) == self.dimension and all(-np.inf < low <= high < np.inf for low, high in self.bounds),
                f"Action bounds must be one finite (low, high) for each of the {self.dimension} columns, got "
                f"{self.bounds}.",
            )

    @property
    def dimension(self) -> int:
        return len(self.names)

    @property
    def motion_columns(self) -> list[int]:
        """The columns that translate or rotate the tool."""
        return [*(self.translation or ()), *(self.rotation or ())]


def get_episode_array_specs(observation_spec: ObservationSpec, action_spec: ActionSpec) -> dict[str, ArraySpec]:
    """Return the spec of every array in one frame of an episode, by key."""
    return observation_spec.get_array_specs() | {"action": ArraySpec((action_spec.dimension,), "float32")}


def list_differences(expected: Any, actual: Any, ignore: tuple[str, ...] = ()) -> list[str]:
    """Describe each field in which two dataclasses of the same type differ, as in "kind is absolute, not delta".

    Args:
        ignore: Field names to skip, at any depth of nested dataclasses.
    """
    differences = []
    for field in fields(expected):
        expected_value = getattr(expected, field.name)
        actual_value = getattr(actual, field.name)
        if expected_value == actual_value or field.name in ignore:
            continue
        if is_dataclass(expected_value) and type(expected_value) is type(actual_value):
            nested_differences = list_differences(expected_value, actual_value, ignore)
            differences += [f"{field.name}.{difference}" for difference in nested_differences]
        else:
            differences.append(f"{field.name} is {actual_value}, not {expected_value}")
    return differences


def list_view_differences(expected: ViewSpec, actual: ViewSpec) -> list[str]:
    """Describe why the view `actual` cannot replace `expected`, on which a policy was trained.

    A view may provide more than the policy uses, and a depth camera can replace a base-frame point cloud.
    """
    ignored_fields = []
    if actual.color:
        ignored_fields.append("color")
    if not actual.is_cloud:
        ignored_fields.append("shows_table")
        if expected.is_cloud:
            ignored_fields.append("shape")
        if expected.shows_robot:
            ignored_fields.append("shows_robot")
    return list_differences(expected, actual, tuple(ignored_fields))


def check_arrays(
    arrays: Observation, array_specs: Mapping[str, ArraySpec], source_name: str, frame_count: int | None = None
) -> None:
    """Raise if an array is missing, has the wrong shape, or is not finite.

    Args:
        source_name: Names the observation or episode in error messages.
        frame_count: The length of each array's leading time axis. None means a single frame with no such axis.
    """
    for key, array_spec in array_specs.items():
        require(key in arrays, f"{source_name} has no '{key}'.")
        array = np.asarray(arrays[key])
        expected_shape = array_spec.shape if frame_count is None else (frame_count, *array_spec.shape)
        require(array.shape == expected_shape, f"{source_name}: '{key}' has shape {array.shape}, not {expected_shape}.")
        is_float = array.dtype.kind == "f"
        if key.endswith("_depth") and not is_float:
            raise TcfmError(
                f"{source_name}: '{key}' holds {array.dtype}, not floating-point metres. Multiply it by the camera's "
                "scale."
            )
        if is_float and not np.isfinite(array).all():
            location = "" if frame_count is None else f" at frame {np.argwhere(~np.isfinite(array))[0, 0]}"
            raise TcfmError(f"{source_name}: '{key}' holds NaN or infinity{location}.")


def check_color_range(color: np.ndarray, label: str) -> None:
    """Raise unless (..., 3) colours are levels from 0 to 255. A black image passes."""
    if color.dtype == np.uint8 or not color.size:
        return
    lowest = color.min()
    highest = color.max()
    if lowest < 0 or highest > 255 or 0 < highest <= 1:
        raise TcfmError(
            f"{label} must hold levels from 0 to 255, got {color.dtype} from {lowest:.3g} to {highest:.3g}."
        )


def _check_column_indices(parameter_name: str, columns: tuple[int, ...], column_count: int) -> None:
    invalid_columns = [column for column in columns if not 0 <= column < column_count]
    require(
        not invalid_columns,
        f"{parameter_name} must be among the {column_count} named columns, got indices {invalid_columns}.",
    )
