"""Reads small hand-written files: YAML configuration and matrices."""

import dataclasses
import os
import typing
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import yaml

from ..errors import TcfmError, require, require_choice

MAX_FILE_BYTES = 2**24
MAX_YAML_VALUES = 10**6


class _StrictLoader(yaml.SafeLoader):
    """Rejects duplicate keys, of which PyYAML would keep the last, and reads every key as a string."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict:
        key_names = set()
        for key, _ in node.value:
            key_name = str(key.value)
            require(key_name not in key_names, f"line {key.start_mark.line + 1} gives '{key_name}' a second time")
            key_names.add(key_name)
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                key.tag = self.DEFAULT_SCALAR_TAG  # YAML would resolve the view name 000010 to the integer 8.
        return super().construct_mapping(node, deep)


def expand_path(path: str | Path) -> Path:
    """Expand a leading `~`. An unknown `~user` is left unchanged, where `Path.expanduser` would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def read_small_file(path: Path) -> bytes:
    """Return a file's content, or raise if it is missing or larger than `MAX_FILE_BYTES`."""
    path = expand_path(path)
    require(path.is_file(), f"There is no file at {path}.")
    require(
        path.stat().st_size <= MAX_FILE_BYTES,
        f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MB for a configuration file.",
    )
    return path.read_bytes()


def read_text(path: Path) -> str:
    """Return the content of a small UTF-8 file, without any byte order mark."""
    try:
        return read_small_file(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise TcfmError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the non-empty mapping in a YAML file."""
    content = read_small_file(path)
    try:
        values = yaml.load(content, _StrictLoader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise TcfmError(f"{path} is not valid YAML: {reason}.") from error
    require(isinstance(values, dict) and values, f"{path} must hold lines of the form `key: value`.")
    _check_value_count(values, path)
    return values


def convert_config[Config](values: dict[str, Any], config_class: type[Config], source_name: object) -> Config:
    """Convert nested dictionaries and lists to a dataclass. The error for an unknown key names the closest match."""
    try:
        _check_keys(values, config_class)
        return msgspec.convert(values, config_class, strict=False)
    except (TcfmError, msgspec.ValidationError) as error:
        raise TcfmError(f"{source_name}: {error}".replace("`$.", "`")) from error


def parse_matrix(values: Any, parameter_name: str) -> np.ndarray:
    """Convert rows of numbers to a float matrix. A flat list of 9, 12 or 16 numbers is read in row-major order."""
    try:
        matrix = np.array(values, float)
    except (TypeError, ValueError) as error:
        raise TcfmError(f"{parameter_name} must be rows of numbers, all of the same length.") from error
    is_flat = matrix.size in matrix.shape
    if is_flat and matrix.size in (9, 12, 16):
        column_count = 3 if matrix.size == 9 else 4
        return matrix.reshape(-1, column_count)
    require(matrix.ndim == 2, f"{parameter_name} must be a matrix, not an array of shape {matrix.shape}.")
    return matrix


def read_matrix(path: Path) -> np.ndarray:
    """Read one matrix row per line, separated by spaces or commas. Brackets and # comments are ignored."""
    text = read_text(path).translate(str.maketrans("[],", "   "))
    tokens_per_line = [line.partition("#")[0].split() for line in text.splitlines()]
    return parse_matrix([tokens for tokens in tokens_per_line if tokens], str(path))


def _check_value_count(values: dict[str, Any], path: Path) -> None:
    """Raise if YAML aliases expand a small file to an enormous or recursive structure."""
    unvisited_values: list[Any] = [values]
    for _ in range(MAX_YAML_VALUES):
        if not unvisited_values:
            return
        value = unvisited_values.pop()
        if isinstance(value, dict):
            unvisited_values.extend(value.values())
        elif isinstance(value, list):
            unvisited_values.extend(value)
    raise TcfmError(f"{path} holds over {MAX_YAML_VALUES:,} values.")


def _check_keys(values: Any, expected_type: Any) -> None:
    """Raise for a key that is not a field of its dataclass, at any depth. msgspec would ignore it."""
    if not isinstance(values, dict):
        return
    if dataclasses.is_dataclass(expected_type):
        field_names = [field.name for field in dataclasses.fields(expected_type)]
        field_types = typing.get_type_hints(expected_type)
        for key, value in values.items():
            require_choice("key", str(key), field_names)
            _check_keys(value, field_types[key])
    elif typing.get_origin(expected_type) is dict:
        _, value_type = typing.get_args(expected_type)
        for value in values.values():
            _check_keys(value, value_type)
