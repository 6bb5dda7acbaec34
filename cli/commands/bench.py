"""Run a benchmark suite. A second call with the same out= resumes the first.

example: tcfm bench suite=metaworld50 out=runs/metaworld50
"""

from ...benchmarks.config import BenchmarkConfig
from ...benchmarks.runner import run_benchmark

Config = BenchmarkConfig


def run(config: Config) -> None:
    result = run_benchmark(config)
    print(f"{result.table}\nResults: {result.result_path}")
