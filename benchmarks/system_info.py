"""The hardware and library versions that a benchmark result records."""

import platform
from importlib.metadata import version

from ..core.utils.parallel import get_core_count
from ..policy.devices import describe_devices, get_processor_name

RECORDED_PACKAGES = ("tcfm", "torch", "onnxruntime", "numba", "metaworld", "mujoco")


def describe_machine() -> dict[str, object]:
    """Return the `machine` entry of a suite's `result.json`."""
    package_versions = {name: version(name) for name in RECORDED_PACKAGES}
    return {
        "processor": get_processor_name(),
        "cores": get_core_count(),
        "torch": describe_devices(),
        "versions": {"python": platform.python_version(), **package_versions},
    }
