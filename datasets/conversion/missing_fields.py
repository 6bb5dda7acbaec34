"""Lists the schema fields that an import still needs. Values that the data suggests are reported, never applied."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...core.geometry import rotations
from ..analysis.action_lag import LagEstimate, estimate_action_lag
from ..analysis.sampling import count_sample_episodes
from ..analysis.units import OPENGL_BUFFER_DESCRIPTION, is_opengl_buffer, suggest_unit
from ..readers.base import DatasetReader
from ..schema import POSE_FIELDS, ActionSchema, DatasetSchema, StateSchema, ViewSchema
from .columns import get_action_keys, get_state_keys
from .views import get_view_shape, resolve_calibration


@dataclass(frozen=True)
class MissingField:
    """A schema field that the user must declare.

    Attributes:
        key: The field's config key, such as `action.kind`.
        advice: The valid values, and the value that the data suggests.
    """

    key: str
    advice: str


def find_missing_fields(reader: DatasetReader, schema: DatasetSchema) -> list[MissingField]:
    """List the undeclared fields of the action, the state, the rate and every view in use."""
    action_keys = get_action_keys(reader, schema.action)
    state_keys = get_state_keys(reader, schema.state)
    episode_indices = range(count_sample_episodes(reader.lengths))
    actions = [reader.read_columns(index, action_keys) for index in episode_indices]
    states = [reader.read_columns(index, state_keys) for index in episode_indices]
    missing_fields = [
        *_find_missing_action_fields(schema, np.vstack(actions), estimate_action_lag(states, actions)),
        *_find_missing_state_fields(schema.state, np.vstack(states)),
    ]
    if schema.rate_hz is None:
        missing_fields.append(MissingField("rate_hz", "actions per second"))
    for view_name, view in schema.views.items():
        if not view.skip:
            missing_fields += find_missing_view_fields(reader, view_name, view)
    return missing_fields


def find_missing_view_fields(reader: DatasetReader, view_name: str, view: ViewSchema) -> list[MissingField]:
    """List the undeclared fields that are needed to convert a view to metres in the base frame."""
    view = resolve_calibration(view)
    get_view_shape(reader, view)  # Raises for an array that cannot be a view.
    advice_by_field = {}
    if view.metres_per_unit is None and view.frame != "unknown":
        advice_by_field["metres_per_unit"] = _suggest_view_unit(reader, view_name, view)
    if view.points and view.frame is None:
        advice_by_field["frame"] = "base, camera or unknown. DP3's own MetaWorld clouds are in no known frame"
    if view.depth and view.intrinsics is None:
        advice_by_field["intrinsics"] = "a 3 x 3 matrix, a text file or a key"
    needs_pose = view.depth or view.frame == "camera"
    if needs_pose and all(getattr(view, pose_field) is None for pose_field in POSE_FIELDS):
        advice_by_field["base_from_camera"] = (
            "a 4 x 4 matrix, a text file or a key. Or set camera_from_base, tool_from_camera, calibration or skip"
        )
    if view.color and view.color_max is None:
        max_color = np.nanmax(reader.read(0, view.color)[0])
        advice_by_field["color_max"] = f"1 or 255. The first frame's brightest value is {max_color:.4g}"
    return [MissingField(f"views.{view_name}.{field_name}", advice) for field_name, advice in advice_by_field.items()]


def _suggest_view_unit(reader: DatasetReader, view_name: str, view: ViewSchema) -> str:
    frames = reader.read(0, view.key)
    if not view.depth:
        return suggest_unit(frames[0, :, :3], is_depth=False)
    if is_opengl_buffer(frames, view):
        return (
            f"no value is correct, since '{view.key}' {OPENGL_BUFFER_DESCRIPTION}, or set views.{view_name}.skip=true"
        )
    return suggest_unit(frames[0], is_depth=True)


def _find_missing_action_fields(
    schema: DatasetSchema, actions: np.ndarray, estimate: LagEstimate | None
) -> Iterator[MissingField]:
    action = schema.action
    if action.kind is None:
        advice = "delta or absolute"
        if estimate:
            appearance = "like offsets" if estimate.kind == "delta" else "absolute"
            advice += f". Compared with the state, the actions look {appearance}"
        yield MissingField("action.kind", advice)
    if action.translation is None:
        advice = "the columns that translate the end effector, as in [0,1,2], or [] for joint-space actions"
        yield MissingField("action.translation", advice)
    if action.translation != []:
        # Training fits the scale of a base-frame delta to the measured end-effector motion.
        is_scale_fitted = schema.state.tool_position and action.kind != "absolute" and action.frame != "tool"
        if action.metres_per_unit is None and not is_scale_fitted:
            advice = "the metres per unit of the translation columns"
            if estimate:
                advice += f". The state moves about {estimate.gain:.2g} of its units for an action of 1"
            yield MissingField("action.metres_per_unit", advice)
        if action.frame is None and action.kind != "absolute":
            yield MissingField("action.frame", "base or tool, for a delta")
        if action.rotation is None and actions.shape[1] >= 6:
            advice = "the columns that rotate the end effector, as in [3,4,5], or [] for none"
            yield MissingField("action.rotation", advice)
    yield from _find_missing_rotation_fields("action", action, actions)
    if action.gripper is not None and action.gripper_closes is None:
        yield MissingField("action.gripper_closes", "high or low")
    if action.lag is None and estimate and estimate.lag:
        advice = f"the data suggests {estimate.lag}, since {estimate}. 0 leaves the rows unchanged"
        yield MissingField("action.lag", advice)


def _find_missing_state_fields(schema: StateSchema, state: np.ndarray) -> Iterator[MissingField]:
    if schema.tool_position and schema.metres_per_unit is None:
        max_coordinate = _compute_max_magnitude(state, schema.tool_position)
        advice = f"1 for metres, 0.001 for millimetres. The end-effector position reaches {max_coordinate:.3g}"
        yield MissingField("state.metres_per_unit", advice)
    yield from _find_missing_rotation_fields("state", schema, state)


def _find_missing_rotation_fields(
    section: str, schema: ActionSchema | StateSchema, values: np.ndarray
) -> Iterator[MissingField]:
    if not schema.rotation:
        return
    if schema.rotation_form is None:
        yield MissingField(f"{section}.rotation_form", f"{rotations.FORMS}. The values do not determine which")
    has_angles = rotations.has_angles(schema.rotation_form) if schema.rotation_form else len(schema.rotation) == 3
    if has_angles and schema.radians_per_unit is None:
        max_angle = _compute_max_magnitude(values, schema.rotation)
        advice = f"1 for radians, 0.0174533 for degrees. The angles reach {max_angle:.3g}"
        yield MissingField(f"{section}.radians_per_unit", advice)


def _compute_max_magnitude(values: np.ndarray, columns: list[int]) -> float:
    # The converters report column indices that are out of range.
    return float(np.abs(values.take(columns, axis=1, mode="clip")).max())
