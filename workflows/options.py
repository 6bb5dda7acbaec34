"""Builds a workflow's typed config from keyword arguments, or from `key=value` command-line arguments.

A schema is a dataclass whose fields are declared with `option` and `preset`. A key is the dotted path of a field, such
as `policy.chunking.horizon`. Nothing here uses Hydra's global state, so it also works inside a Hydra application.
"""

import dataclasses
import difflib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args, get_origin

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from .. import configs
from ..core.errors import TcfmError, require, require_choice, require_range
from ..core.utils.config_files import expand_path
from ..policy.config import PolicyConfig

PRESET_DIRECTORY = Path(configs.__file__).parent
ANY_NAME = "NAME"  # Stands for the name of a dict's entry, as in views.NAME.depth.
MAX_SEED = 2**32 - 1
MAX_EPISODES = 1_000_000
MAX_WORKERS = 1024

_PATH_TYPES = (Path, Path | None)
_STRING_TYPES = (str, str | None)
_MATRIX_TYPES = (list[list[float]], list[list[float]] | None)


def option(help: str, default: Any = MISSING) -> Any:
    """Declare a key. Without a default, it is required."""
    if dataclasses.is_dataclass(default):
        return dataclasses.field(default_factory=type(default), metadata={"help": help})
    return dataclasses.field(default=default, metadata={"help": help})


def preset(help: str, default: str) -> Any:
    """Declare a key that selects a YAML file in `configs/KEY`, whose nested keys can be overridden."""
    return dataclasses.field(default=MISSING, metadata={"help": help, "preset": default})


def require_seeds(seed: int, episodes: int = 1) -> None:
    require_range("seed", seed, 0, MAX_SEED)
    require_range("episodes", episodes, 1, MAX_EPISODES)


def require_worker_count(workers: int | None) -> None:
    if workers is not None:
        require_range("workers", workers, 1, MAX_WORKERS)


def require_one_write_mode(resume: bool, overwrite: bool) -> None:
    require(not (resume and overwrite), "Choose resume=true or overwrite=true, not both.")


def require_directory_path(output_directory: Path) -> None:
    require(not output_directory.is_file(), f"out={output_directory} is a file, not a directory.")


def list_preset_names(group: str) -> list[str]:
    return sorted(path.stem for path in (PRESET_DIRECTORY / group).glob("*.yaml"))


@dataclasses.dataclass
class _PolicyOptions:
    policy: PolicyConfig = preset("A policy preset", "default")


def load_preset(name: str, overrides: Iterable[str] = ()) -> PolicyConfig:
    """Load a policy preset.

    Args:
        name: The name of a file in `configs/policy`, such as `default` or `tabletop`.
        overrides: `key=value` strings, such as `chunking.horizon=16`. A leading `policy.` is optional.
    """
    arguments = [f"policy.{override.removeprefix('policy.')}" for override in overrides]
    return parse_arguments(_PolicyOptions, [f"policy={name}", *arguments]).policy


def parse_arguments[Config](schema: type[Config], arguments: Iterable[str]) -> Config:
    """Build and validate a config from `key=value` strings."""
    return build_config(schema, parse_options(schema, arguments))


def parse_options(schema: type, arguments: Iterable[str]) -> dict[str, Any]:
    """Convert `key=value` strings to keyword arguments. Values other than text and paths follow Hydra's grammar."""
    key_types = get_key_types(schema)
    preset_defaults = _get_preset_defaults(schema)
    options = {}
    for argument in arguments:
        key, _, text = argument.partition("=")
        require(text, f"Arguments must be key=value, got '{argument}'. See --help.")
        key_type = _find_key_type(key_types, key)
        is_text = key_type in _PATH_TYPES + _STRING_TYPES or (key_type is Any and not text.startswith("["))
        options[key] = text if is_text or key in preset_defaults else _parse_value(key, text)
    return options


def build_config[Config](schema: type[Config], options: Mapping[str, Any]) -> Config:
    """Build and validate a config from keyword arguments, which are not modified.

    Args:
        schema: The config's class.
        options: Values by key. A path is a `str` or a `Path`, and may start with `~`. A preset is a name or a config
            object. Nested keys are given as a dict, as a config object, or as dotted keys.

    Raises:
        TcfmError: If a key is unknown or missing, or a value is invalid.
    """
    key_types = get_key_types(schema)
    options = flatten_options(schema, options)
    tree = OmegaConf.structured(schema)
    for group, default_name in _get_preset_defaults(schema).items():
        preset_name = options.pop(group, default_name)
        if preset_name != MISSING:
            require_choice(group, str(preset_name), list_preset_names(group))
            _merge_value(tree, group, _read_preset(group, preset_name))
    for key, value in options.items():
        _merge_value(tree, key, _normalize_value(value, _find_key_type(key_types, key)))
    with _translate_value_errors(", ".join(options)):
        missing_keys = " and ".join(f"{key}=..." for key in sorted(OmegaConf.missing_keys(tree)))
        require(not missing_keys, f"Missing {missing_keys}. See --help.")
        return OmegaConf.to_object(tree)  # type: ignore[return-value]


def flatten_options(schema: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """Expand nested dicts and config objects into dotted keys. A dotted key overrides the dict that contains it."""
    key_types = get_key_types(schema)
    preset_defaults = _get_preset_defaults(schema)

    def flatten(key: str, value: Any) -> Iterator[tuple[str, Any]]:
        key_type = _find_key_type(key_types, key)
        is_nested = dataclasses.is_dataclass(key_type)
        if is_nested and isinstance(value, key_type):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, Mapping) and (is_nested or _get_entry_type(key_type)):
            for name, nested_value in value.items():
                yield from flatten(f"{key}.{name}", nested_value)
        elif value is not None or key not in preset_defaults:
            yield key, value

    flat_options: dict[str, Any] = {}
    for key in sorted(options, key=lambda key: key.count(".")):
        flat_options.update(flatten(key, options[key]))
    return flat_options


def get_key_types(schema: Any, prefix: str = "") -> dict[str, Any]:
    """Return the type of every key of a schema, nested keys included, with `prefix` before each key."""
    key_types = {}
    for field in dataclasses.fields(schema):
        key = prefix + field.name
        key_types[key] = field.type
        if dataclasses.is_dataclass(field.type):
            key_types |= get_key_types(field.type, f"{key}.")
        elif entry_type := _get_entry_type(field.type):
            key_types[f"{key}.{ANY_NAME}"] = entry_type
            key_types |= get_key_types(entry_type, f"{key}.{ANY_NAME}.")
    return key_types


def _get_entry_type(key_type: Any) -> Any:
    """Return the dataclass `Entry` of a `dict[str, Entry]`, or None for any other type."""
    if get_origin(key_type) is dict and dataclasses.is_dataclass(get_args(key_type)[1]):
        return get_args(key_type)[1]
    return None


def _get_preset_defaults(schema: Any) -> dict[str, str]:
    return {field.name: field.metadata["preset"] for field in dataclasses.fields(schema) if "preset" in field.metadata}


def _find_key_type(key_types: dict[str, Any], key: str) -> Any:
    """Return the type of `key`, or raise an error that suggests the nearest valid key."""
    parts = key.split(".")
    entry_patterns = [".".join([*parts[:index], ANY_NAME, *parts[index + 1 :]]) for index in range(1, len(parts))]
    for pattern in (key, *entry_patterns):
        if pattern in key_types:
            return key_types[pattern]
    suggestions = [valid_key for valid_key in key_types if valid_key.endswith(f".{key}")]
    suggestions += difflib.get_close_matches(key, key_types, n=1, cutoff=0.5)
    if suggestions:
        raise TcfmError(f"Unknown key '{key}'. Did you mean '{suggestions[0]}'?")
    top_level_keys = [valid_key for valid_key in key_types if "." not in valid_key]
    raise TcfmError(f"Unknown key '{key}'. Choices: {', '.join(top_level_keys)}.")


def _parse_value(key: str, text: str) -> Any:
    # The grammar rejects keys such as views.000010.skip, so the value is parsed under a placeholder key.
    with _translate_value_errors(f"{key}={text}"):
        override = OverridesParser.create().parse_override(f"value={text}")
    require(
        not override.is_sweep_override(),
        f"Bad value for {key}: {key}={text} has several values. Write a list as [a,b], or use `tcfm sweep`.",
    )
    return override.value()


def _read_preset(group: str, name: str) -> DictConfig:
    """Read a preset's file, merged over the presets that its `defaults` list names."""
    content = OmegaConf.load(PRESET_DIRECTORY / group / f"{name}.yaml")
    assert isinstance(content, DictConfig)
    base_presets = [
        _read_preset(group, base_name) for base_name in content.pop("defaults", ()) if base_name != "_self_"
    ]
    return OmegaConf.merge(*base_presets, content)  # type: ignore[return-value]


def _normalize_value(value: Any, key_type: Any) -> Any:
    """Convert paths and NumPy values to the built-in types that OmegaConf accepts, and keep text literal."""
    if isinstance(value, os.PathLike) or (isinstance(value, str) and key_type in _PATH_TYPES):
        value = str(expand_path(os.fspath(value)))
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str) and key_type in (*_PATH_TYPES, *_STRING_TYPES, Any):
        return _escape_interpolations(value)
    if key_type in _MATRIX_TYPES:
        return _convert_integers_to_floats(value)
    return value


def _convert_integers_to_floats(value: Any) -> Any:
    """Convert the integers in nested sequences, which OmegaConf does only for a flat list."""
    if isinstance(value, list | tuple):
        return [_convert_integers_to_floats(item) for item in value]
    return float(value) if type(value) is int else value


def _escape_interpolations(text: str) -> str:
    """Escape each `${`, and the backslashes before it, which OmegaConf would otherwise interpret."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _merge_value(tree: DictConfig, key: str, value: Any) -> None:
    for name in reversed(key.split(".")):
        value = {name: value}
    with _translate_value_errors(key):
        tree.merge_with(value)


@contextmanager
def _translate_value_errors(fallback_key: str) -> Iterator[None]:
    """Raise Hydra's and OmegaConf's errors as a `TcfmError` that names their key, or else `fallback_key`."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        key = getattr(error, "full_key", None) or fallback_key
        raise TcfmError(f"Bad value for {key}: {str(error).splitlines()[0]}") from error
