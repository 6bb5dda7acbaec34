"""Wall-clock timing of functions, in milliseconds."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

ROUND_COUNT = 5
ROUND_SECONDS = 0.2
# A workload that takes at least this long is timed for one round only.
SLOW_WORKLOAD_MILLISECONDS = 1000

type Workload = Callable[[], object]


@dataclass(frozen=True)
class Comparison:
    """The latency of a workload and of one baseline. `speedup` is above 1 if the workload is the faster."""

    name: str
    milliseconds: float
    baseline: str
    baseline_milliseconds: float
    speedup: float


def compare_with_baselines(name: str, workload: Workload, baselines: dict[str, Workload]) -> Iterator[Comparison]:
    """Yield one comparison of median latencies per baseline.

    Every round times all of the workloads, so that a change in the machine's load affects them equally.
    """
    workloads = [workload, *baselines.values()]
    for function in workloads:
        function()  # Warm up.
    rounds = [[measure_mean_milliseconds(function) for function in workloads] for _ in range(ROUND_COUNT)]
    milliseconds, *baseline_medians = (statistics.median(samples) for samples in zip(*rounds, strict=True))
    for baseline_name, baseline_milliseconds in zip(baselines, baseline_medians, strict=True):
        yield Comparison(
            name=name,
            milliseconds=milliseconds,
            baseline=baseline_name,
            baseline_milliseconds=baseline_milliseconds,
            speedup=baseline_milliseconds / milliseconds,
        )


def measure_median_milliseconds(workload: Workload) -> float:
    """Return the median latency over several rounds, after one warm-up call."""
    workload()
    samples = [measure_mean_milliseconds(workload)]
    if samples[0] < SLOW_WORKLOAD_MILLISECONDS:
        samples += [measure_mean_milliseconds(workload) for _ in range(ROUND_COUNT - 1)]
    return statistics.median(samples)


def measure_mean_milliseconds(workload: Workload) -> float:
    """Return the mean latency over one round, which lasts `ROUND_SECONDS` and has at least one call."""
    start_time = time.perf_counter()
    call_count = 0
    while call_count == 0 or time.perf_counter() - start_time < ROUND_SECONDS:
        workload()
        call_count += 1
    return 1000 * (time.perf_counter() - start_time) / call_count


def measure_call_milliseconds(workload: Workload) -> float:
    """Return the latency of a single call, with no warm-up."""
    start_time = time.perf_counter()
    workload()
    return 1000 * (time.perf_counter() - start_time)
