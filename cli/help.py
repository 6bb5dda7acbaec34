"""Formats a command's `--help` from its docstring and its config class."""

import dataclasses
from typing import Any, get_args

from omegaconf import MISSING

from ..workflows.options import ANY_NAME, get_key_types, list_preset_names

KEY_COLUMN_WIDTH = 24
NOTE_INDENT = " " * 29


def format_command_help(description: str, schema: Any) -> str:
    lines = [description, "keys:"]
    for field in dataclasses.fields(schema):
        default, notes = _describe_field(field)
        argument = f"{field.name}={default}"
        lines.append(f"  {argument:{KEY_COLUMN_WIDTH}} {field.metadata['help']}")
        lines += [NOTE_INDENT + note for note in notes]
    return "\n".join(lines)


def _describe_field(field: dataclasses.Field) -> tuple[str, list[str]]:
    """Return the text of a key's default, and further lines with its presets or its nested keys."""
    if "preset" in field.metadata:
        return _format_value(field.metadata["preset"]), [f"one of {', '.join(list_preset_names(field.name))}"]
    if field.default_factory is dict:
        _, entry_type = get_args(field.type)
        return "...", list(get_key_types(entry_type, f"{field.name}.{ANY_NAME}."))
    if field.default_factory is not dataclasses.MISSING:
        nested_defaults = vars(field.default_factory())
        return "...", [f"{field.name}.{key}={_format_value(value)}" for key, value in nested_defaults.items()]
    return _format_value(field.default), []


def _format_value(value: object) -> str:
    """Format a default as it is written on the command line."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    return "(required)" if value == MISSING else str(value)
