"""Reads constraints from a YAML file, which may refer to point clouds and Python functions."""

import pkgutil
import runpy
from pathlib import Path
from typing import Any

import numpy as np

from .. import configs
from ..core.constraints import Constraints
from ..core.constraints.serialization import constraints_from_dict
from ..core.errors import TcfmError, require
from ..core.utils.config_files import read_yaml
from .cloud_io import read_cloud

EXAMPLE_DIRECTORY = Path(configs.__file__).parent / "constraints"

ConstraintSource = Constraints | str | Path | None


class NamedFunction:
    """A function that is loaded from `file.py:name` or `module:name`. It pickles as that name, for worker processes."""

    def __init__(self, name: str) -> None:
        self._name = name
        location, _, function_name = name.rpartition(":")
        try:
            if location.endswith(".py"):
                self._function = runpy.run_path(location)[function_name]
            else:
                self._function = pkgutil.resolve_name(name)
        except Exception as error:
            raise TcfmError(f"Cannot load {name}: {type(error).__name__}: {error}") from error
        require(callable(self._function), f"{name} is not a function.")

    def __call__(self, points: Any) -> Any:
        return self._function(points)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return NamedFunction, (self._name,)

    def __repr__(self) -> str:
        return self._name


def read_constraints(source: ConstraintSource) -> Constraints | None:
    """Load constraints from a YAML file or the name of a packaged example. Any other `source` is returned unchanged.

    Paths inside the file are relative to its directory.
    """
    if not isinstance(source, str | Path):
        return source
    path = _find_constraint_file(source)
    values = read_yaml(path)
    base_directory = path.parent.resolve()
    try:
        return constraints_from_dict(
            values,
            lambda name: _load_function(name, base_directory),
            lambda name: _read_points(base_directory / Path(name).expanduser()),
        )
    except TcfmError as error:
        raise TcfmError(f"{path}: {error}") from error


def _find_constraint_file(source: str | Path) -> Path:
    path = Path(source).expanduser()
    if path.suffix or path.is_file():
        return path
    example_names = sorted(example.stem for example in EXAMPLE_DIRECTORY.glob("*.yaml"))
    require(str(source) in example_names, f"{source} is neither a YAML file nor one of: {', '.join(example_names)}.")
    return EXAMPLE_DIRECTORY / f"{source}.yaml"


def _load_function(name: str, base_directory: Path) -> NamedFunction:
    location, _, function_name = name.rpartition(":")
    require(location and function_name, f"Name a function as file.py:name or module:name, not '{name}'.")
    if location.endswith(".py"):
        return NamedFunction(f"{base_directory / Path(location).expanduser()}:{function_name}")
    return NamedFunction(name)


def _read_points(path: Path) -> np.ndarray:
    """Return the array in an NPY file, or the (N, 3) finite points of a PLY or PCD file."""
    require(path.is_file(), f"There is no file at {path}.")
    if path.suffix.lower() != ".npy":
        points = read_cloud(path)[:, :3]
        return points[np.isfinite(points).all(axis=1)]
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file).astype(float)
    except (ValueError, EOFError) as error:
        raise TcfmError(f"{path} does not hold an array of numbers: {error}") from error
