"""Prints the manual's reference of every config key, from the dataclasses that define the keys."""

import dataclasses
import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args, get_origin

from omegaconf import MISSING

from ..core.cell import Cell
from ..core.constraints import Constraints
from ..workflows.options import ANY_NAME, load_preset
from .dispatch import COMMANDS, load_command

INTRODUCTION = """# Configuration reference

This page is generated from the config dataclasses by `python -m tcfm.cli.reference`. A key with a dot is nested, as in
`policy.chunking.horizon=16`, and `NAME` stands for a name of your choice.
"""
TABLE_HEADER = "| Key | Default | Description |\n|---|---|---|"
REQUIRED = "required"


def format_reference() -> str:
    sections = [INTRODUCTION]
    nested_rows: dict[str, list[str]] = {}
    for name in COMMANDS:
        rows = []
        for field in dataclasses.fields(load_command(name).Config):
            description = field.metadata["help"]
            default = field.metadata.get("preset", _get_default(field))
            if _get_nested_type(field.type):
                nested_default = load_preset("default") if field.name == "policy" else None
                nested_rows[field.name] = list(_list_nested_rows(field.name, field.type, nested_default))
                description += f" ([keys](#{field.name}-keys))"
            rows.append(_format_row(field.name, default, description))
        sections.append(_format_section(f"`tcfm {name}`", rows))
    for key, rows in nested_rows.items():
        note = "The defaults are those of `policy=default`.\n\n" if key == "policy" else ""
        sections.append(_format_section(f"`{key}` keys", rows, note))
    sections.append(_format_section("A cell's file", list(_list_rows(Cell, "", None))))
    sections.append(_format_section("A constraints file", list(_list_rows(Constraints, "", None))))
    return "\n".join(sections)


def _list_nested_rows(key: str, key_type: Any, instance: Any) -> Iterator[str]:
    prefix = f"{key}.{ANY_NAME}." if get_origin(key_type) is dict else f"{key}."
    yield from _list_rows(_get_nested_type(key_type), prefix, instance)


def _list_rows(schema: Any, prefix: str, instance: Any) -> Iterator[str]:
    """Yield a table row per key of the dataclass `schema`. Defaults are the values in `instance`, if there is one."""
    descriptions = _parse_attribute_descriptions(schema)
    for field in dataclasses.fields(schema):
        default = getattr(instance, field.name) if instance else _get_default(field)
        if _get_nested_type(field.type):
            nested_instance = default if dataclasses.is_dataclass(default) else None
            yield from _list_nested_rows(prefix + field.name, field.type, nested_instance)
        else:
            description = field.metadata.get("help") or descriptions.get(field.name, "")
            yield _format_row(prefix + field.name, default, description)


def _get_nested_type(key_type: Any) -> Any:
    """Return the dataclass of a key, or of each entry of a dictionary key. Return None for a plain value."""
    candidate = get_args(key_type)[1] if get_origin(key_type) is dict else key_type
    return candidate if dataclasses.is_dataclass(candidate) else None


def _get_default(field: dataclasses.Field) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return MISSING if field.default is dataclasses.MISSING else field.default


def _parse_attribute_descriptions(schema: type) -> dict[str, str]:
    """Read the `Attributes:` section of a class's docstring, in which one entry may name several fields."""
    section = (inspect.getdoc(schema) or "").partition("Attributes:\n")[2]
    entries = re.findall(r"^(?:    )?(\w+(?:, \w+)*): (.*(?:\n {6,}.*)*)", section, re.MULTILINE)
    return {name: " ".join(text.split()) for names, text in entries for name in names.split(", ")}


def _format_row(key: str, default: Any, description: str) -> str:
    if dataclasses.is_dataclass(default):
        default_text = ""
    elif default == MISSING:
        default_text = REQUIRED
    else:
        default_text = f"`{default if isinstance(default, str | Path) else json.dumps(default)}`"
    return f"| `{key}` | {default_text} | {description.replace('|', r'\|')} |"


def _format_section(title: str, rows: list[str], note: str = "") -> str:
    return f"## {title}\n\n{note}{TABLE_HEADER}\n" + "\n".join(rows) + "\n"


if __name__ == "__main__":
    print(format_reference(), end="")
