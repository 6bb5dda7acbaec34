"""The schema of a dataset: which keys to read, and their units, frames and conventions.

A field that is `None` is undeclared.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from ..core.errors import require
from ..core.policy_spec import Provenance
from ..core.specs import ActionSpec, ObservationSpec, ViewSpec
from ..core.utils.config_files import convert_config, expand_path, read_yaml

SCHEMA_FILE = "tcfm.yaml"  # The schema inside a replay buffer that tcfm wrote.
POSE_FIELDS = ("base_from_camera", "camera_from_base", "tool_from_camera")
MATRIX_FIELDS = ("intrinsics", *POSE_FIELDS)
Matrix = Any  # Nested lists of numbers, the path of a text file, or a dataset key.


@dataclass
class ActionSchema:
    """The location and interpretation of a dataset's actions.

    Attributes:
        key: The dataset key of the actions.
        names: A name for each action column.
        kind: `delta` for displacements, or `absolute` for targets.
        translation: The three columns that translate the end effector, or [] for joint-space actions.
        metres_per_unit: The metres per unit of the translation columns. For a delta in the base frame, training fits
            it to the motion of `state.tool_position`.
        frame: The frame of a delta: `base` or `tool`.
        rotation: The columns that rotate the end effector, or [] for none.
        rotation_form: The representation of the rotation: `quaternion_xyzw`, `quaternion_wxyz`, `rotvec`, `matrix`,
            `6d`, or an Euler order such as `euler_xyz`.
        radians_per_unit: The radians per unit of Euler angles or a rotation vector.
        gripper: The column of the gripper command.
        gripper_closes: The end of the command's range that closes the gripper: `high` or `low`.
        bounds: The [low, high] limits that the robot applies to each column.
        lag: The offset in rows: row t + lag holds the action that was applied after observation t.
    """

    key: str | None = None
    names: list[str] | None = None
    kind: str | None = None
    translation: list[int] | None = None
    metres_per_unit: float | None = None
    frame: str | None = None
    rotation: list[int] | None = None
    rotation_form: str | None = None
    radians_per_unit: float | None = None
    gripper: int | None = None
    gripper_closes: str | None = None
    bounds: list[list[float]] | None = None
    lag: int | None = None


@dataclass
class StateSchema:
    """The location and interpretation of a dataset's proprioceptive state.

    Attributes:
        keys: The dataset keys that are concatenated to form the state. Column indices refer to the concatenation.
        names: A name for each state column.
        tool_position: The three columns of the end-effector position in the base frame.
        metres_per_unit: The metres per unit of the position columns.
        rotation: The columns of the end-effector orientation in the base frame.
        rotation_form: The representation of the orientation, with the same choices as `action.rotation_form`.
        radians_per_unit: The radians per unit of Euler angles or a rotation vector.
    """

    keys: list[str] | None = None
    names: list[str] | None = None
    tool_position: list[int] | None = None
    metres_per_unit: float | None = None
    rotation: list[int] | None = None
    rotation_form: str | None = None
    radians_per_unit: float | None = None


@dataclass
class ViewSchema:
    """The location and interpretation of one camera's point clouds or depth images.

    Attributes:
        points: The dataset key of the point clouds. Set either this or `depth`.
        depth: The dataset key of the depth images.
        metres_per_unit: The metres per unit of the points or the depth.
        frame: The frame of a cloud: `base`, `camera` or `unknown`.
        nan_is_hole: Whether a cloud's NaN points are missing readings, and not errors. In depth, they always are.
        color: The dataset key of colours that are aligned with the depth or the points.
        color_max: The colour value of full brightness. Without `color`, it selects a cloud's columns 3 to 5.
        calibration: A file from `tcfm calibrate`, which supplies the matrices that are not set.
        intrinsics: The 3 x 3 camera matrix, as nested lists, a text file or a dataset key.
        base_from_camera: The 4 x 4 camera pose in the base frame, as nested lists, a text file or a dataset key.
        camera_from_base: The inverse of `base_from_camera`, as an alternative to it.
        tool_from_camera: The 4 x 4 pose of a wrist camera in the end-effector frame, whose pose comes from the state.
        mount: `fixed` or `wrist`. By default, a camera whose pose changes is a wrist camera.
        robot_mask: The dataset key of booleans that flag the robot's pixels in the depth images.
        shows_robot: False if the robot has been removed from the clouds.
        shows_table: False if the table has been removed from the clouds.
        skip: Whether to omit the view.
        camera_axes: The axes of a cloud in the camera frame: `opencv` (y down, z forward) or `opengl` (y up,
            z backward). Camera poses always use `opencv` axes.
    """

    points: str | None = None
    depth: str | None = None
    metres_per_unit: float | None = None
    frame: str | None = None
    nan_is_hole: bool | None = None
    color: str | None = None
    color_max: float | None = None
    calibration: str | None = None
    intrinsics: Matrix = None
    base_from_camera: Matrix = None
    camera_from_base: Matrix = None
    tool_from_camera: Matrix = None
    mount: str | None = None
    robot_mask: str | None = None
    shows_robot: bool | None = None
    shows_table: bool | None = None
    skip: bool | None = None
    camera_axes: str | None = None

    @property
    def key(self) -> str:
        """The dataset key of the points or the depth."""
        return self.points or self.depth or ""


class DetectedView(ViewSchema):
    """A view that was inferred from an array's content. Views that the user declares by key take precedence."""


@dataclass
class DatasetSchema:
    """Everything that is needed to interpret a dataset's arrays.

    Attributes:
        action: The schema of the actions.
        state: The schema of the proprioceptive state.
        views: The schema of each camera, by view name.
        rate_hz: The control rate, in actions per second.
        workspace: The crop box as [x_min, y_min, z_min, x_max, y_max, z_max], in metres in the base frame.
        table_height: The height of the table to remove from the clouds, in metres.
        environment: The config of the simulated environment in which the episodes were collected.
        seeds: The seed of each simulated episode.
        filter_key: The name of the subset of episodes to use, or `all`.
    """

    action: ActionSchema = field(default_factory=ActionSchema)
    state: StateSchema = field(default_factory=StateSchema)
    views: dict[str, ViewSchema] = field(default_factory=dict)
    rate_hz: float | None = None
    workspace: list[float] | None = None
    table_height: float | None = None
    environment: dict[str, Any] | None = None
    seeds: list[int] | None = None
    filter_key: str | None = None

    @classmethod
    def read(cls, path: Path) -> DatasetSchema:
        """Read a YAML file. The paths of calibration files are resolved relative to it."""
        path = expand_path(path)
        schema = convert_config(read_yaml(path), cls, path)
        for view in schema.views.values():
            for field_name in (*MATRIX_FIELDS, "calibration"):
                value = getattr(view, field_name)
                if isinstance(value, str) and (matrix_path := path.parent / expand_path(value)).is_file():
                    setattr(view, field_name, str(matrix_path))
        return schema

    @classmethod
    def from_specs(cls, observation: ObservationSpec, action: ActionSpec, provenance: Provenance) -> DatasetSchema:
        """Return the schema of arrays that already follow these specs, as those of an episode store do."""
        workspace = observation.workspace
        values = {
            "action": _make_action_fields(action),
            "state": _make_state_fields(observation),
            "views": {view.name: _make_view_fields(view) for view in observation.views},
            "rate_hz": action.rate_hz,
            "workspace": [*workspace.low, *workspace.high] if workspace else None,
            "table_height": observation.table_height,
            "environment": provenance.environment or None,
            "seeds": provenance.seeds or None,
        }
        return msgspec.convert(values, cls)

    def to_dict(self) -> dict[str, Any]:
        """Return the declared fields as nested dictionaries."""
        return _drop_none_values(msgspec.to_builtins(self))

    def with_dataset_keys(self, other: DatasetSchema) -> DatasetSchema:
        """Return this schema, applied to the dataset keys that `other` selects.

        Use it before `merge_overrides` to keep the fields of an action or state whose key `other` changes.
        """
        views = dict(self.views)
        for view_name, view in other.views.items():
            if view.key and view_name in views:
                views[view_name] = replace(views[view_name], points=view.points, depth=view.depth)
        action = replace(self.action, key=other.action.key or self.action.key)
        state = replace(self.state, keys=other.state.keys or self.state.keys)
        return replace(self, action=action, state=state, views=views)

    def merge_overrides(self, overrides: DatasetSchema) -> DatasetSchema:
        """Return this schema with the declared fields of `overrides` in place of its own.

        Overriding the key of the action or the state resets its other fields, since they describe the previous key.
        """
        base_values = self.to_dict()
        base_values["views"] = self._select_inherited_view_fields(overrides.views)
        if overrides.state.keys and overrides.state.keys != self.state.keys:
            base_values["state"] = {}
        if overrides.action.key and overrides.action.key != self.action.key:
            base_values["action"] = {}
        merged = msgspec.convert(_merge_dicts(base_values, overrides.to_dict()), DatasetSchema)
        for view_name, view in merged.views.items():
            require(
                bool(view.points) != bool(view.depth),
                f"There is no view '{view_name}' (the data has: {', '.join(self.views) or 'none'}). "
                f"To add it, set either views.{view_name}.points or views.{view_name}.depth to a key.",
            )
        return merged

    def _select_inherited_view_fields(self, overrides: dict[str, ViewSchema]) -> dict[str, dict[str, Any]]:
        """Return, by view name, the fields of this schema's views that still apply under `overrides`."""
        inherited = self.to_dict()["views"]
        declared_keys = {view.key for view in overrides.values() if view.key}
        for view_name, view in self.views.items():
            is_referenced = view_name in overrides or view.key in declared_keys
            if isinstance(view, DetectedView) and declared_keys and not is_referenced:
                del inherited[view_name]
        for view_name, override in overrides.items():
            # A new name for an existing view's key renames that view.
            for previous_name, view in self.views.items():
                if view.key == override.key and view_name not in self.views:
                    inherited[view_name] = inherited.pop(previous_name, {})
            view_fields = inherited.setdefault(view_name, {})
            for field_name in _list_superseded_fields(override):
                view_fields.pop(field_name, None)
        return inherited


def _list_superseded_fields(override: ViewSchema) -> list[str]:
    """List the view fields that would conflict with those that `override` declares."""
    field_names = ["points", "depth"] if override.key else []
    if override.calibration:
        field_names += MATRIX_FIELDS
    elif any(getattr(override, pose_field) is not None for pose_field in POSE_FIELDS):
        field_names += POSE_FIELDS
    return field_names


def _make_action_fields(spec: ActionSpec) -> dict[str, Any]:
    values = vars(spec) | {"key": "action", "lag": 0}
    if spec.kind:
        values["translation"] = spec.translation or []
        values["rotation"] = spec.rotation or []
    if spec.rotation:
        values["rotation_form"] = "rotvec" if spec.kind == "delta" else "6d"
    else:
        values["radians_per_unit"] = None
    return values


def _make_state_fields(spec: ObservationSpec) -> dict[str, Any]:
    values: dict[str, Any] = {"keys": ["state"], "names": spec.state_names}
    if spec.tool_position:
        values |= {"tool_position": spec.tool_position, "metres_per_unit": 1}
    if spec.tool_rotation:
        values |= {"rotation": spec.tool_rotation, "rotation_form": "6d"}
    return values


def _make_view_fields(spec: ViewSpec) -> dict[str, Any]:
    dataset_keys = {key.removeprefix(spec.get_key("")): key for key in spec.get_array_specs()}
    values = vars(spec) | dataset_keys
    values["metres_per_unit"] = 1 if spec.frame == "base" else None
    values["color"] = dataset_keys.get("color")
    values["color_max"] = 255 if spec.color else None
    return values


def _drop_none_values(values: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _drop_none_values(value) if isinstance(value, dict) else value
        for key, value in values.items()
        if value is not None
    }


def _merge_dicts(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    merged = base | overrides
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merge_dicts(base[key], value)
    return merged
