"""Converts live observations from a file's own format, with the converters that imported the file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...core.errors import TcfmError, require
from ...core.policy_spec import PolicySpec
from ...core.source_format import RotationColumns, SourceFormat
from ...core.specs import Observation, ObservationSpec
from ...core.utils.config_files import parse_matrix, read_matrix
from ..readers.base import DatasetReader, SingleFrameReader
from ..readers.conventions import apply_simulator_conventions
from ..schema import MATRIX_FIELDS, DatasetSchema, StateSchema, ViewSchema
from .columns import StateConverter
from .views import ViewConverter, resolve_calibration

# Files keep observations under these groups, which an environment's own observations lack.
GROUP_PREFIXES = ("obs/", "data/")
CALIBRATION_SAMPLE_EPISODES = 16


def describe_source_format(
    reader: DatasetReader,
    state: StateSchema,
    views: dict[str, ViewSchema],
    action_rotation: RotationColumns | None,
    episode_indices: Sequence[int],
) -> SourceFormat:
    """Describe the keys in use, with no reference to the dataset or to any calibration file."""
    keys = list(state.keys or ())
    calibration = {}
    resolved_views = {}
    sampled_indices = episode_indices[:: len(episode_indices) // CALIBRATION_SAMPLE_EPISODES + 1]
    for view_name, view in views.items():
        resolved_view = replace(resolve_calibration(view))
        if view.points and view.frame == "camera":
            resolved_view.camera_axes = view.camera_axes or "opencv"
        keys += filter(None, (view.key, view.color, view.robot_mask))
        for matrix_name in MATRIX_FIELDS:
            value = getattr(resolved_view, matrix_name)
            if isinstance(value, str) and value in reader.keys:
                keys.append(value)
                matrices = np.concatenate([reader.read(index, value) for index in sampled_indices])
                if np.allclose(matrices, matrices[0]):
                    calibration[value] = matrices[0].reshape(len(matrices[0]), -1).astype(float).tolist()
            elif value is not None:
                matrix = read_matrix(Path(value)) if isinstance(value, str) else parse_matrix(value, matrix_name)
                setattr(resolved_view, matrix_name, matrix.tolist())
        resolved_views[view_name] = resolved_view
    schema = DatasetSchema(state=state, views=resolved_views).to_dict()
    return SourceFormat(schema, {key: reader.get_array_spec(key) for key in keys}, calibration, action_rotation)


def make_observation_converter(policy_spec: PolicySpec) -> SourceObservationConverter | None:
    """Return the converter of a policy that was trained on an imported file, or None for any other policy."""
    source_format = policy_spec.provenance.source_format
    return SourceObservationConverter(source_format, policy_spec.observation) if source_format else None


class SourceObservationConverter:
    """An `ObservationConverter`. A key may lack its group prefix, and may be passed as nested dictionaries."""

    def __init__(self, source_format: SourceFormat, spec: ObservationSpec) -> None:
        self._source_format = source_format
        self._spec = spec
        self._schema = msgspec.convert(source_format.schema, DatasetSchema)

    def __call__(self, observation: Observation) -> Observation | None:
        """Convert an observation in the source format. Return None for one that is already in the spec's format."""
        arrays = {}
        mismatches = []
        for key, array_spec in self._source_format.arrays.items():
            value = _find_value(observation, key)
            if value is None and key in self._source_format.calibration:
                arrays[key] = np.reshape(self._source_format.calibration[key], array_spec.shape)
            elif value is None:
                mismatches.append(f"'{key}' is missing")
            elif np.squeeze(value).shape != tuple(length for length in array_spec.shape if length != 1):
                mismatches.append(f"'{key}' has shape {np.shape(value)}, expected {array_spec.shape}")
            else:
                arrays[key] = apply_simulator_conventions(key, np.reshape(value, array_spec.shape))
        if not mismatches:
            return self._convert_arrays(arrays)
        # An observation with the spec's state is assumed to follow the spec, and the pipeline validates it.
        require(
            np.shape(observation.get("state", ())) == (len(self._spec.state_names),),
            f"The observation does not match the training data: {'; '.join(mismatches)}. "
            f"Pass the dataset's keys ({', '.join(self._source_format.arrays)}), "
            f"or the imported store's ({', '.join(self._spec.get_array_specs())}).",
        )
        return None

    def _convert_arrays(self, arrays: dict[str, np.ndarray]) -> Observation:
        reader = _ObservationReader(arrays)
        state_converter = StateConverter(reader, self._schema.state)
        converted = {"state": state_converter.read(0)}
        for view_name, view in self._schema.views.items():
            self._check_depth_type(view, arrays)
            converted |= ViewConverter(reader, view_name, view, state_converter).read(0)
        return {key: frames[0] for key, frames in converted.items()}

    def _check_depth_type(self, view: ViewSchema, arrays: dict[str, np.ndarray]) -> None:
        if view.depth and view.metres_per_unit == 1 and arrays[view.depth].dtype.kind != "f":
            raise TcfmError(f"'{view.depth}' must be float metres as in the dataset, got {arrays[view.depth].dtype}.")


class _ObservationReader(SingleFrameReader):
    layout = "observation"
    is_live = True

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        super().__init__(Path("the observation"), arrays)


def _find_value(observation: Mapping[str, Any], key: str) -> Any:
    for candidate_key in (key, *(key.removeprefix(prefix) for prefix in GROUP_PREFIXES)):
        if candidate_key in observation:
            return observation[candidate_key]
        value: Any = observation
        for part in candidate_key.split("/"):
            value = value.get(part) if isinstance(value, Mapping) else None
        if value is not None:
            return value
    return None
