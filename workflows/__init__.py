"""The Python API: one function for each command of the `tcfm` program.

A workflow's keyword arguments are its command's keys, with the same defaults and checks. `options.build_config`
describes the values that they accept. A workflow returns a dataclass with an `output_path` if it writes anything, logs
to the `tcfm` logger, reports progress through `progress`, and raises `TcfmError` for invalid input.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .calibration import calibrate_camera
    from .collection import collect_demonstrations
    from .dataset_import import import_dataset
    from .demo import run_demo
    from .deployment import deploy_policy
    from .evaluate import evaluate_policy
    from .export import export_policy
    from .inspection import inspect_dataset
    from .recording import record_demonstrations
    from .replay import replay_episode
    from .training import train_policy

__all__ = [
    "calibrate_camera",
    "collect_demonstrations",
    "deploy_policy",
    "evaluate_policy",
    "export_policy",
    "import_dataset",
    "inspect_dataset",
    "record_demonstrations",
    "replay_episode",
    "run_demo",
    "train_policy",
]

# Each workflow is imported on first use, so that a program loads only the dependencies of those that it calls.
_MODULE_NAMES = {
    "calibrate_camera": "calibration",
    "collect_demonstrations": "collection",
    "deploy_policy": "deployment",
    "evaluate_policy": "evaluate",
    "export_policy": "export",
    "import_dataset": "dataset_import",
    "inspect_dataset": "inspection",
    "record_demonstrations": "recording",
    "replay_episode": "replay",
    "run_demo": "demo",
    "train_policy": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULE_NAMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
