"""The entry point of every benchmark suite."""

from dataclasses import dataclass
from pathlib import Path

from ..core.run_directory import RESULT
from ..core.utils.outputs import lock_directory
from ..core.utils.parallel import get_core_count
from ..workflows.options import require_directory_path
from .config import BenchmarkConfig

DEFAULT_OUTPUT_ROOT = Path("runs")


@dataclass(frozen=True)
class BenchmarkResult:
    """A finished suite's Markdown table, and the path of its `result.json`."""

    table: str
    result_path: Path


def run_benchmark(config: BenchmarkConfig) -> BenchmarkResult:
    """Run the jobs of a suite that have no result in the output directory yet, and tabulate all of its results."""
    output_directory = config.out or DEFAULT_OUTPUT_ROOT / config.suite.name
    require_directory_path(output_directory)
    with lock_directory(output_directory):
        table = _run_suite(config, output_directory)
    return BenchmarkResult(table, output_directory / RESULT)


def _run_suite(config: BenchmarkConfig, output_directory: Path) -> str:
    # The suites import torch and the simulators, so only the selected one is imported.
    worker_count = config.workers or get_core_count()
    match config.suite.name:
        case "speed":
            from .speed.suite import run_speed_suite

            return run_speed_suite(config, output_directory)
        case "constraints":
            from .constraints import suite as constraints_suite

            return constraints_suite.run(config.suite, output_directory, config.seed, worker_count, config.overwrite)
        case "robosuite":
            from .robosuite import run_robosuite_suite

            return run_robosuite_suite(config, output_directory, worker_count)
        case _:
            from .success.suite import run_success_suite

            return run_success_suite(config, output_directory, worker_count)
