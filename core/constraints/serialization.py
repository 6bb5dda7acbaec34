"""Conversion between `Constraints` and dictionaries, for YAML files and for the serving protocol."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from itertools import product
from typing import Any, NoReturn

import msgspec
import numpy as np

from ..errors import TcfmError, require, require_choice
from ..utils.config_files import convert_config
from .definition import Constraints
from .point_functions import PointFunction, evaluate_point_function
from .shapes import Box, Capsule, Cloud, HalfSpace, Sphere

SHAPE_TYPES: dict[str, dict[str, Any]] = {
    "keep_in": {"box": Box, "half_space": HalfSpace},
    "keep_out": {"sphere": Sphere, "box": Box, "capsule": Capsule, "cloud": Cloud},
}
SERIALIZED_NUMERIC_FIELDS = ("speed", "acceleration", "tool_radius", "margin", "lag")
PROBE_POINTS_PER_AXIS = 41  # A grid with 5 cm spacing, within a metre of the base.


@dataclass
class _ConstraintsSchema:
    keep_in: list[dict[str, dict]] = field(default_factory=list)
    keep_out: list[dict[str, dict]] = field(default_factory=list)
    functions: list[str] = field(default_factory=list)
    oracles: list[str] = field(default_factory=list)
    speed: float | None = None
    acceleration: float | None = None
    tool_radius: float | None = None
    margin: float = Constraints.margin
    lag: float = Constraints.lag
    method: str = Constraints.method
    candidates: int = Constraints.candidates
    reward: str | None = None
    strength: float = Constraints.strength


@dataclass
class _CloudSchema:
    points: Any
    radius: float


def _reject_external_reference(name: str) -> NoReturn:
    raise TcfmError(f"Only a constraints file may refer to code or to other files, got '{name}'.")


def constraints_from_dict(
    values: dict[str, Any],
    load_function: Callable[[str], PointFunction] = _reject_external_reference,
    load_points: Callable[[str], np.ndarray] = _reject_external_reference,
) -> Constraints:
    """Parse and validate constraints. The default loaders raise, so untrusted input cannot run code or read files.

    Args:
        values: The keys of a constraints file.
        load_function: Resolves the name of a function, oracle or reward.
        load_points: Reads (N, 3) points from the path of a cloud.
    """
    empty_keys = [str(key) for key, value in values.items() if value is None]
    require(not empty_keys, f"{', '.join(empty_keys)} has no value. Set a value, or remove the key.")
    settings = convert_config(values, _ConstraintsSchema, "constraints")
    arguments = {setting.name: getattr(settings, setting.name) for setting in fields(settings)}
    for field_name in SHAPE_TYPES:
        arguments[field_name] = [
            _parse_shape(field_name, index, entry, load_points) for index, entry in enumerate(arguments[field_name])
        ]
    for field_name in ("functions", "oracles"):
        arguments[field_name] = [load_function(name) for name in arguments[field_name]]
    arguments["reward"] = load_function(arguments["reward"]) if arguments["reward"] else None
    return Constraints(**arguments)


def constraints_to_dict(constraints: Constraints) -> dict[str, Any]:
    """Serialize the shapes and numeric limits. Functions, oracles and the method's settings are omitted."""
    values: dict[str, Any] = {
        name: float(value) for name in SERIALIZED_NUMERIC_FIELDS if (value := getattr(constraints, name)) is not None
    }
    for field_name, shape_types in SHAPE_TYPES.items():
        values[field_name] = [
            {shape_name: _serialize_shape(shape)}
            for shape in getattr(constraints, field_name)
            for shape_name, shape_type in shape_types.items()
            if isinstance(shape, shape_type)
        ]
    return values


def compute_constraints_digest(constraints: Constraints) -> str:
    """Compute a hash that is stable across processes. Functions are hashed by their values on a grid, not by name."""
    values = constraints_to_dict(constraints)
    if constraints.functions or constraints.oracles:
        grid = np.array(list(product(np.linspace(-1, 1, PROBE_POINTS_PER_AXIS), repeat=3)))
        outputs = [evaluate_point_function(function, "functions", grid) for function in constraints.functions]
        outputs += [evaluate_point_function(oracle, "oracles", grid, is_oracle=True) for oracle in constraints.oracles]
        # The key is part of stored digests. Adding 0.0 removes negative zeros.
        values["answers"] = np.array(outputs, float).round(6) + 0.0
    return hashlib.sha256(msgspec.json.encode(values, enc_hook=np.ndarray.tolist)).hexdigest()


def _serialize_shape(shape: Any) -> dict[str, Any]:
    """Convert the fields to floats and lists. A cloud's points stay an array, which is sent in binary."""
    arrays = {shape_field.name: np.asarray(getattr(shape, shape_field.name), float) for shape_field in fields(shape)}
    return {name: array if array.ndim > 1 else array.tolist() for name, array in arrays.items()}


def _parse_shape(field_name: str, index: int, entry: dict[str, dict], load_points: Callable[[str], np.ndarray]) -> Any:
    label = f"{field_name}[{index}]"
    require(
        len(entry) == 1,
        f"{label} must be one shape, got the keys {list(entry)}. Put a dash before each shape, and indent its keys.",
    )
    ((shape_name, values),) = entry.items()
    require_choice(f"{field_name} shape", shape_name, SHAPE_TYPES[field_name])
    if shape_name != "cloud":
        return convert_config(values, SHAPE_TYPES[field_name][shape_name], label)
    cloud = convert_config(values, _CloudSchema, label)
    require(
        isinstance(cloud.points, str | np.ndarray),
        f"{label}: points must be the path of a .ply, .pcd or .npy file, got {type(cloud.points).__name__}.",
    )
    points = load_points(cloud.points) if isinstance(cloud.points, str) else cloud.points
    return Cloud(points, cloud.radius)
