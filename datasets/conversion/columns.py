"""Converts states and actions to lengths in metres and rotations in a continuous representation."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from ...core.errors import TcfmError, require, require_choice
from ...core.geometry import rotations
from ...core.geometry.transforms import MAX_DISTANCE
from ...core.source_format import RotationColumns
from ...core.specs import ORIENTATION_NAMES, ROTATION_NAMES, ActionSpec, ArraySpec, Columns, check_arrays
from ..readers.base import DatasetReader
from ..schema import ActionSchema, StateSchema

MAX_TRANSLATION_DELTA = 1.0  # metres
MAX_LISTED_KEYS = 40


class _ColumnConverter:
    """Replaces the source's rotation columns with the converted rotation, at the index of the first of them.

    The other columns keep their order.

    Attributes:
        names: The name of each converted column.
        rotation: The converted columns that hold the rotation.
        source_rotation: The rotation's columns and representation in the source.
    """

    def __init__(
        self, reader: DatasetReader, keys: list[str], section: str, schema: ActionSchema | StateSchema, is_delta: bool
    ) -> None:
        """Validate `schema`. `section` is `action` or `state`, and prefixes the field names in error messages."""
        self._reader = reader
        self._keys = keys
        self._section = section
        self._schema = schema
        self._is_delta = is_delta
        self._column_count = sum(map(reader.get_column_count, keys))
        self._rotation_columns = schema.rotation or []
        self._other_columns = [column for column in range(self._column_count) if column not in self._rotation_columns]
        self._rotation_start = min(self._rotation_columns, default=0)

        source_names = schema.names or [f"{section}_{column}" for column in range(self._column_count)]
        require(
            len(source_names) == self._column_count,
            f"{section}.names has {len(source_names)} names for {self._column_count} columns.",
        )
        self.source_rotation = self._describe_source_rotation() if self._rotation_columns else None
        self.rotation = self.source_rotation.converted_columns if self.source_rotation else None
        self.names = tuple(self._replace_rotation_entries(source_names, self._get_rotation_names(source_names)))
        for field_name in ("metres_per_unit", "radians_per_unit"):
            require_positive_or_unset(f"{section}.{field_name}", getattr(schema, field_name))

    def _describe_source_rotation(self) -> RotationColumns:
        form = self._schema.rotation_form or "(unset)"
        self._check_columns("rotation", self._rotation_columns, rotations.get_width(form))
        require(
            self._schema.radians_per_unit is not None or not rotations.has_angles(form),
            f"{self._section}.rotation needs {self._section}.radians_per_unit.",
        )
        return RotationColumns(
            width=self._column_count,
            columns=tuple(self._rotation_columns),
            form=form,
            is_delta=self._is_delta,
            radians_per_unit=self._schema.radians_per_unit or 1.0,
        )

    def _get_rotation_names(self, source_names: list[str]) -> list[str]:
        if self.source_rotation is None:
            return []
        if self.source_rotation.form == self.source_rotation.converted_form:
            return [source_names[column] for column in self._rotation_columns]
        return list(ROTATION_NAMES if self._is_delta else ORIENTATION_NAMES)

    def _replace_rotation_entries[T](self, source_entries: list[T], rotation_entries: list[T]) -> list[T]:
        """Turn one entry per source column into one entry per converted column."""
        other_entries = [source_entries[column] for column in self._other_columns]
        return [*other_entries[: self._rotation_start], *rotation_entries, *other_entries[self._rotation_start :]]

    def _map_columns(self, field_name: str, source_columns: list[int], expected_count: int) -> Any:
        """Return the converted indices of the source columns that the schema's `field_name` lists."""
        self._check_columns(field_name, source_columns, expected_count)
        require(
            set(source_columns).isdisjoint(self._rotation_columns),
            f"{self._section}.{field_name}={source_columns} and {self._section}.rotation={self._rotation_columns} "
            "must not share a column.",
        )
        converted_columns = []
        for column in source_columns:
            offset = len(self.rotation or ()) if column >= self._rotation_start else 0
            converted_columns.append(self._other_columns.index(column) + offset)
        return tuple(converted_columns)

    def _check_columns(self, field_name: str, columns: list[int], expected_count: int) -> None:
        are_distinct = len(columns) == len(set(columns)) == expected_count
        require(
            are_distinct and all(0 <= column < self._column_count for column in columns),
            f"{self._section}.{field_name} must be {expected_count} of the columns 0 to {self._column_count - 1}, "
            f"got {columns}.",
        )

    def _read_converted_columns(self, episode_index: int) -> np.ndarray:
        values = self._reader.read_columns(episode_index, self._keys)
        label = " + ".join(self._keys)
        source_name = f"{self._reader.path}, episode {episode_index}"
        check_arrays({label: values}, {label: ArraySpec(values.shape[1:], "float32")}, source_name, len(values))
        if not self.source_rotation:
            return values
        try:
            return self.source_rotation.convert_vectors(values)
        except TcfmError as error:
            raise TcfmError(f"{source_name}, {self._section}.rotation={self._rotation_columns}: {error}") from error

    def _check_lengths(self, field_name: str, metres: np.ndarray, limit: float) -> None:
        max_length = np.abs(metres).max()
        require(
            max_length < limit,
            f"{self._section}.{field_name} reaches {max_length:.4g} m, which is implausible. "
            f"Check {self._section}.metres_per_unit.",
        )


class StateConverter(_ColumnConverter):
    """Converts the end-effector position to metres, and its orientation to the 6D representation.

    Attributes:
        position: The converted columns that hold the position.
    """

    def __init__(self, reader: DatasetReader, schema: StateSchema) -> None:
        super().__init__(reader, get_state_keys(reader, schema), "state", schema, is_delta=False)
        self.position: Columns | None = None
        if schema.tool_position:
            require(schema.metres_per_unit, "state.tool_position needs state.metres_per_unit.")
            self.position = self._map_columns("tool_position", schema.tool_position, 3)

    def read(self, episode_index: int) -> np.ndarray:
        """Return an episode's (T, state_dim) converted states."""
        state = self._read_converted_columns(episode_index)
        if self.position:
            state[:, self.position] *= self._schema.metres_per_unit or 1
            self._check_lengths("tool_position", state[:, self.position], MAX_DISTANCE)
        return state

    def read_tool_poses(self, episode_index: int) -> np.ndarray:
        """Return an episode's (T, 4, 4) `base_from_tool` transforms."""
        state = self.read(episode_index)
        base_from_tool = np.tile(np.eye(4), (len(state), 1, 1))
        base_from_tool[:, :3, :3] = rotations.to_rotation(state[:, self.rotation], "6d").as_matrix()
        base_from_tool[:, :3, 3] = state[:, self.position]
        return base_from_tool


class ActionConverter(_ColumnConverter):
    """Converts a rotation delta to a rotation vector, and a target orientation to the 6D representation.

    Translations keep the source's unit, which `spec` records, so that a policy's commands suit the same controller.
    """

    def __init__(self, reader: DatasetReader, schema: ActionSchema) -> None:
        keys = get_action_keys(reader, schema)
        # A rotation vector whose unit comes from an `ActionSpec` keeps that unit.
        radians_per_unit = 1.0
        has_spec_unit = reader.has_specs and schema.radians_per_unit == reader.declared_schema.action.radians_per_unit
        if has_spec_unit and schema.radians_per_unit:
            radians_per_unit = schema.radians_per_unit
            schema = replace(schema, radians_per_unit=1.0)
        super().__init__(reader, keys, "action", schema, is_delta=schema.kind == "delta")
        _check_action_schema(schema)
        spec_fields = {
            "names": self.names,
            "kind": schema.kind,
            "frame": schema.frame or ("base" if schema.kind == "absolute" and schema.translation else None),
            "translation": self._map_columns("translation", schema.translation, 3) if schema.translation else None,
            "metres_per_unit": schema.metres_per_unit,
            "gripper": None if schema.gripper is None else self._map_columns("gripper", [schema.gripper], 1)[0],
            "gripper_closes": schema.gripper_closes,
            "bounds": schema.bounds and self._convert_bounds(schema.bounds),
            "rotation": self.rotation,
            "radians_per_unit": radians_per_unit,
        }
        self.spec = msgspec.convert(spec_fields, ActionSpec)

    def read(self, episode_index: int) -> np.ndarray:
        """Return an episode's (T, action_dim) converted actions, clipped to the bounds as the robot clipped them."""
        actions = self._read_converted_columns(episode_index)
        spec = self.spec
        if spec.bounds:
            actions = actions.clip(*np.array(spec.bounds, np.float32).T)
        if spec.translation and spec.metres_per_unit:
            limit = MAX_TRANSLATION_DELTA if spec.kind == "delta" else MAX_DISTANCE
            self._check_lengths("translation", actions[:, spec.translation] * spec.metres_per_unit, limit)
        return actions

    def _convert_bounds(self, bounds: list[list[float]]) -> list[list[float]]:
        are_intervals = all(len(interval) == 2 and interval[0] <= interval[1] for interval in bounds)
        require(
            len(bounds) == self._column_count and are_intervals and np.isfinite(bounds).all(),
            f"action.bounds must be one finite [low, high] for each of the {self._column_count} columns, got {bounds}.",
        )
        if self._is_delta and self._schema.rotation_form == "rotvec":
            scale = self._schema.radians_per_unit or 1
            rotation_bounds = [[scale * bound for bound in bounds[column]] for column in self._rotation_columns]
        else:
            limit = np.pi if self._is_delta else 1.0
            rotation_bounds = [[-limit, limit]] * len(self.rotation or ())
        return self._replace_rotation_entries(bounds, rotation_bounds)


def get_action_keys(reader: DatasetReader, schema: ActionSchema) -> list[str]:
    """Return the action key as a list. Raise if there is none."""
    if not schema.key:
        raise _make_missing_key_error(reader, "actions", "action.key=KEY")
    return [schema.key]


def get_state_keys(reader: DatasetReader, schema: StateSchema) -> list[str]:
    """Return the state keys. Raise if there are none."""
    if not schema.keys:
        raise _make_missing_key_error(reader, "robot state", "state.keys=[KEY]")
    return schema.keys


def require_positive_or_unset(parameter_name: str, value: float | None) -> None:
    require(value is None or 0 < value < np.inf, f"{parameter_name} must be positive and finite, got {value}.")


def _make_missing_key_error(reader: DatasetReader, content: str, argument: str) -> TcfmError:
    return TcfmError(
        f"{reader.path} has no {content} under a known key. Run `tcfm import` with {argument}, "
        f"where KEY is one of: {', '.join(reader.keys[:MAX_LISTED_KEYS]) or 'none'}."
    )


def _check_action_schema(schema: ActionSchema) -> None:
    require(schema.kind or not schema.rotation, "action.rotation needs action.kind.")
    choices_by_field = {"kind": ("delta", "absolute"), "frame": ("base", "tool"), "gripper_closes": ("high", "low")}
    for field_name, choices in choices_by_field.items():
        if (value := getattr(schema, field_name)) is not None:
            require_choice(f"action.{field_name}", value, choices)
    require(
        schema.kind != "absolute" or schema.frame != "tool",
        "action.frame must be base for action.kind=absolute, got tool.",
    )
    require(
        schema.gripper not in (schema.translation or []),
        f"action.gripper={schema.gripper} and action.translation={schema.translation} must not share a column.",
    )
