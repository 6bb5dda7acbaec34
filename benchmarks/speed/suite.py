"""The speed suite, which times every interface together with a baseline from the same run."""

import logging
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path

from ...core.errors import TcfmError, require, require_choice
from ...core.run_directory import RESULT
from ...core.utils.outputs import make_temporary_directory, stage_directory
from ...perception.cloud_io import import_open3d
from ...policy import devices
from ...workflows.progress import track_progress
from ..config import BenchmarkConfig
from ..harness import write_results
from ..system_info import describe_machine
from . import commands, depth, inference, models, safety
from .cases import Measurement, measure_cases
from .fixtures import Fixtures
from .osmesa_renderer import INSTALL_ADVICE, has_osmesa
from .tables import format_speed_tables
from .timing import Comparison

logger = logging.getLogger(__name__)

# These parts run in this process, and alternate between a workload and its baselines.
COMPARISON_PARTS = ("training", "chunks", "gpu", "real_depth", "depth")
# These parts run each case in a new process.
INTERFACE_PARTS = {
    "commands": commands.make_command_cases,
    "policies": inference.make_policy_cases,
    "steering": inference.make_steering_cases,
    "control": inference.make_control_cases,
    "safety": safety.make_safety_cases,
}
PARTS = (*COMPARISON_PARTS, *INTERFACE_PARTS)


def run_speed_suite(config: BenchmarkConfig, output_directory: Path) -> str:
    """Time the selected parts, write the results, and return their tables.

    Latencies from separate runs are not comparable, so this suite does not resume.
    """
    for part in config.suite.parts:
        require_choice("part", part, PARTS)
    require(
        config.overwrite or not (output_directory / RESULT).exists(),
        f"{output_directory} already holds a result. Add overwrite=true.",
    )
    parts = _select_parts(config.suite.parts, config.device)

    metrics: dict[str, float] = {}
    get_models = cache(partial(models.BenchmarkModels, config.seed))
    comparison_functions: dict[str, Callable[[], Iterable[Comparison]]] = {
        "training": lambda: models.compare_training(get_models(), config.device, metrics),
        "chunks": lambda: models.compare_cpu_inference(get_models()),
        "gpu": lambda: models.compare_cuda_graphs(get_models(), config.device),
        "real_depth": lambda: depth.real_depth(config.seed, metrics),
        "depth": lambda: depth.compare_rendering(config.seed),
    }
    comparisons: list[Comparison] = []
    measurements: list[Measurement] = []
    with stage_directory(output_directory) as staging_directory:
        # The fixtures take gigabytes, and the system's temporary directory is often in memory.
        fixtures = Fixtures(make_temporary_directory(output_directory, "inputs"), config.seed)
        for part in track_progress(parts, "speed", len(parts)):
            if part in COMPARISON_PARTS:
                comparisons += comparison_functions[part]()
            else:
                measurements += measure_cases(INTERFACE_PARTS[part](fixtures))
        summary = {
            "suite": "speed",
            "machine": describe_machine(),
            "comparisons": comparisons,
            "interfaces": measurements,
            **metrics,
        }
        table = format_speed_tables(comparisons, measurements)
        write_results(staging_directory, summary, table)
    return table


def _select_parts(requested_parts: list[str], device: str) -> list[str]:
    """Return the requested parts, or all parts if none is requested, without those that this machine cannot run."""
    if "gpu" in requested_parts and device == "auto":
        device = "cuda"  # An explicit request for this part is an error if there is no GPU.
    parts = [part for part in PARTS if part in (requested_parts or PARTS) and _is_available(part, device)]
    require(parts, f"None of the parts in suite.parts={requested_parts} can run on this machine with device={device}.")
    return parts


def _is_available(part: str, device: str) -> bool:
    if part == "gpu":
        return devices.choose_device(device).type == "cuda"
    try:
        if part == "depth":
            require(has_osmesa(), INSTALL_ADVICE)
        elif part == "real_depth":
            import_open3d()
        elif part == "policies":
            import websockets  # noqa: F401
    except (ModuleNotFoundError, TcfmError) as error:
        logger.warning("Skipping the part %s: %s", part, error)
        return False
    return True
