"""Loads the driver classes that a cell file names."""

import inspect
import pkgutil
import re
from annotationlib import Format
from typing import Any

from ..core.errors import TcfmError, require


def load_plugin_class(name: str) -> Any:
    """Import the class `module:Name`."""
    try:
        return pkgutil.resolve_name(name)
    except (ValueError, AttributeError, ModuleNotFoundError) as error:
        if isinstance(error, ModuleNotFoundError) and not name.startswith(error.name or ""):
            raise  # The module exists, and one of its dependencies is missing.
        raise TcfmError(f"There is no class {name}: {error}.") from error


def build_plugin(name: str, *arguments: object, **settings: object) -> Any:
    """Instantiate the class `module:Name`, after checking `settings` against its signature."""
    plugin_class = load_plugin_class(name)
    signature = inspect.signature(plugin_class, annotation_format=Format.STRING)
    try:
        signature.bind(*arguments, **settings)
    except TypeError as error:
        setting_names = ", ".join(list(signature.parameters)[len(arguments) :])
        raise TcfmError(f"The settings do not fit {name}: {error}. It takes: {setting_names}.") from error
    for parameter in signature.parameters.values():
        _check_not_quoted(parameter, settings.get(parameter.name))
    return plugin_class(*arguments, **settings)


def _check_not_quoted(parameter: inspect.Parameter, value: object) -> None:
    """Raise for text in place of a number or a boolean. The text "false" would count as true."""
    annotation = str(parameter.annotation)
    if parameter.annotation is parameter.empty:
        defaults = parameter.default if isinstance(parameter.default, list | tuple) else [parameter.default]
        annotation = " ".join(type(default).__name__ for default in defaults)
    type_names = set(re.findall(r"\w+", annotation))
    has_text = any(isinstance(item, str) for item in (value if isinstance(value, list) else [value]))
    require(
        not has_text or "str" in type_names or not type_names & {"float", "int", "bool"},
        f"settings.{parameter.name} must be of type {annotation}, got the text {value!r}. Remove the quotes.",
    )
