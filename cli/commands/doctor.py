"""Check the installation by using each part of it.

example: tcfm doctor
"""

import platform
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import distributions, version
from pathlib import Path
from typing import Any

from ...core.errors import TcfmError, require
from ...core.hardware import Fault
from ...core.utils.atomic_io import write_json
from ...core.utils.outputs import claim_file
from ...core.utils.parallel import get_core_count
from ...workflows.extras import get_install_advice
from ...workflows.operator import ROBOT_HELP, open_operator_console
from ...workflows.options import option
from ..console import print_message

REPORTED_PACKAGES = (
    "tcfm",
    "numpy",
    "numba",
    "onnxruntime",
    "torch",
    "franky-control",
    "bosdyn-client",
    "pyrealsense2",
)


@dataclass
class Config:
    robot: str | None = option("Check a cell's drivers instead. This moves the arm. " + ROBOT_HELP, None)
    out: Path | None = option("With robot=, the JSON report to write. The default is a new one in runs/doctor", None)
    overwrite: bool = option("Replace an existing report", False)


def run(config: Config) -> None:
    if config.robot:
        report_path = config.out or Path("runs/doctor") / time.strftime("%Y-%m-%d-%H%M%S.json")
        with claim_file(report_path, config.overwrite):
            _check_cell(config.robot, report_path)
        return
    print(f"tcfm {version('tcfm')}, Python {platform.python_version()}, {platform.machine()}, {get_core_count()} cores")
    checks = {
        "training": _check_training,
        "simulation": _check_simulation,
        "onnx": _check_onnx,
        "reports": _check_reports,
    }
    failed_names = [name for name, check in checks.items() if not _run_check(name, check)]
    require(not failed_names, f"Installed, but not working: {', '.join(failed_names)}.")


def _check_cell(robot: str, report_path: Path) -> None:
    """Run the driver conformance checks, and write a report of those that ran."""
    from ...core.cell import load_cell
    from ...deploy.conformance import CellMeasurements, check_station

    cell = load_cell(robot, uncalibrated=True)
    with open_operator_console(cell, task=None) as operator:
        # Users share the report, so it leaves out the drivers' settings, which hold addresses and serial numbers.
        report: dict[str, Any] = {
            "versions": _list_versions(),
            "driver": cell.driver,
            "rate_hz": cell.rate_hz,
            "limits": cell.limits,
            "devices": operator.controller.get_diagnostics(),
            "measurements": CellMeasurements(),
            "passed": [],
            "failure": None,
        }
        try:
            if operator.prepare_episode("The checks move the tool 3 cm, and close the gripper", seed=0):
                for description in check_station(operator.controller, report["measurements"]):
                    report["passed"].append(description)
                    print_message(f"ok     {description}")
        except TcfmError as error:
            if isinstance(error, Fault) or operator.controller.enabled:  # Otherwise the operator gave no answer.
                report["failure"] = str(error)
            raise
        finally:
            if report["passed"] or report["failure"]:
                write_json(report_path, report)
                print_message(f"Report: {report_path}")


def _list_versions() -> dict[str, str]:
    installed_versions = {distribution.name: distribution.version for distribution in distributions()}
    versions = {name: installed_versions[name] for name in REPORTED_PACKAGES if name in installed_versions}
    return versions | {"python": platform.python_version(), "system": platform.platform()}


def _run_check(name: str, check: Callable[[], str]) -> bool:
    """Print one check's outcome, and return whether it passed. An extra that is not installed is not a failure."""
    try:
        detail = check()
        status = "ok"
    except Exception as error:
        advice = get_install_advice(error) if isinstance(error, ModuleNotFoundError) else None
        detail = advice or f"{type(error).__name__}: {error}"
        status = "absent" if advice else "FAILED"
    print(f"{status:7}{name:11}{detail}")
    return status != "FAILED"


def _check_training() -> str:
    from ...policy.devices import describe_devices
    from ...policy.training import trainer  # noqa: F401

    return describe_devices()


def _check_simulation() -> str:
    from ...envs.collection import record_demonstration
    from ...envs.metaworld import MetaWorldEnv

    episode = record_demonstration(MetaWorldEnv("reach"), seed=0)
    require(episode and episode["fixed_depth"].any(), "the expert failed on reach, or the depth image is empty")
    return f"metaworld {version('metaworld')} on mujoco {version('mujoco')}: the expert solves reach, and depth renders"


def _check_onnx() -> str:
    import onnxruntime

    return f"onnxruntime {onnxruntime.__version__} with {', '.join(onnxruntime.get_available_providers())}"


def _check_reports() -> str:
    from ...workflows.reports import figures  # noqa: F401

    return f"matplotlib {version('matplotlib')}, jinja2 {version('jinja2')}"
