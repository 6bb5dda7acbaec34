"""Measures the latency and peak memory of an interface, each time in a new process."""

import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from ...core.utils.parallel import measure_peak_megabytes

# A picklable function that runs a workload and returns its latency in milliseconds.
type Timer = Callable[[], float]


class Baseline(NamedTuple):
    name: str
    timer: Timer


class ResourceUsage(NamedTuple):
    milliseconds: float
    megabytes: float


@dataclass(frozen=True)
class Case:
    """One interface on one input. Cases that hold the same timer object share one measurement of it.

    Attributes:
        input: A description of the input.
        is_tenfold: Whether the input is ten times as large as that of the interface's first case.
        is_part_of_baseline: Whether the workload is one step of the baseline's, and not an alternative to it.
    """

    interface: str
    input: str
    timer: Timer
    baseline: Baseline | None = None
    is_tenfold: bool = False
    is_part_of_baseline: bool = False


@dataclass(frozen=True)
class Measurement:
    """The result of a case, as `result.json` stores it.

    Attributes:
        megabytes: The peak resident memory of the largest process, including the interpreter and its libraries.
        speedup: The baseline's latency divided by this one, if the baseline is an alternative.
        growth: For a tenfold input, the factors by which (latency, memory) exceed those of the first case.
        baseline_fraction: This latency divided by the baseline's, if the workload is part of the baseline.
    """

    interface: str
    input: str
    milliseconds: float
    megabytes: float
    baseline: str | None
    speedup: float | None
    growth: tuple[float, float] | None
    baseline_fraction: float | None


def measure_cases(cases: Iterable[Case]) -> Iterator[Measurement]:
    """Yield the measurement of each case, in order."""
    measure_once = cache(_measure_in_new_process)
    first_usages: dict[str, ResourceUsage] = {}
    for case in cases:
        usage = measure_once(case.timer)
        first_usage = first_usages.setdefault(case.interface, usage)
        growth = None
        if case.is_tenfold:
            growth = (usage.milliseconds / first_usage.milliseconds, usage.megabytes / first_usage.megabytes)

        speedup = None
        baseline_fraction = None
        if case.baseline:
            baseline_milliseconds = measure_once(case.baseline.timer).milliseconds
            if case.is_part_of_baseline:
                baseline_fraction = usage.milliseconds / baseline_milliseconds
            else:
                speedup = baseline_milliseconds / usage.milliseconds

        yield Measurement(
            interface=case.interface,
            input=case.input,
            milliseconds=usage.milliseconds,
            megabytes=usage.megabytes,
            baseline=case.baseline.name if case.baseline else None,
            speedup=speedup,
            growth=growth,
            baseline_fraction=baseline_fraction,
        )


def _measure_in_new_process(timer: Timer) -> ResourceUsage:
    # A spawned process would inherit this process's peak memory as its own. A fork server's child does not.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_measure_usage, timer).result()


def _measure_usage(timer: Timer) -> ResourceUsage:
    milliseconds = timer()
    return ResourceUsage(milliseconds, max(measure_peak_megabytes(), measure_peak_megabytes(children=True)))
