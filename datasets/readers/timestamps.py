"""Measures a dataset's rate from its timestamps."""

import re
from contextlib import suppress

import numpy as np

from ...core.errors import TcfmError
from ..analysis.sampling import count_sample_episodes
from ..analysis.trajectory import DEFAULT_RATE_HZ
from ..issues import DatasetIssue
from .base import DatasetReader

TIMESTAMP_KEY_PATTERN = re.compile(r"((data|obs)/)?time_?stamps?")
RATE_TOLERANCE = 0.01
# An interval this many times the median is an interruption of the recording, not a control period.
MAX_INTERVAL_RATIO = 1.9


def apply_measured_rate(reader: DatasetReader) -> None:
    """Replace the declared rate with that of the timestamps if they differ, and report the difference."""
    key = next(filter(TIMESTAMP_KEY_PATTERN.fullmatch, reader.keys), None)
    if key is None:
        return
    declared_rate = reader.declared_schema.rate_hz
    measured_rate = None
    with suppress(TcfmError):  # Unreadable timestamps leave the declared rate in effect.
        if reader.get_column_count(key) == 1:
            episode_indices = range(count_sample_episodes(reader.lengths))
            intervals = [np.diff(reader.read(index, key).ravel().astype(float)) for index in episode_indices]
            measured_rate = _measure_rate(np.concatenate(intervals), declared_rate or DEFAULT_RATE_HZ)
    if measured_rate is None or (declared_rate and abs(measured_rate / declared_rate - 1) <= RATE_TOLERANCE):
        return
    reader.declared_schema.rate_hz = measured_rate
    if declared_rate:
        message = (
            f"The measured rate of '{key}' is {measured_rate:g} Hz, but the metadata states {declared_rate:g} Hz. "
            f"rate_hz defaults to {measured_rate:g}."
        )
        reader.problems.append(DatasetIssue("warning", "rate", key, message))


def infer_seconds_per_unit(interval: float, nominal_rate_hz: float) -> float:
    """Return the power of 1000 that brings a timestamp interval closest to the nominal period."""
    return 1000.0 ** -max(0, round(np.log10(interval * nominal_rate_hz) / 3))


def _measure_rate(intervals: np.ndarray, nominal_rate_hz: float) -> float | None:
    intervals = intervals[np.isfinite(intervals)]
    median = float(np.median(intervals)) if len(intervals) else 0.0
    if median <= 0 or median == 1:  # A constant placeholder or a frame counter has no rate.
        return None
    period = intervals[(intervals >= 0) & (intervals < MAX_INTERVAL_RATIO * median)].mean()
    return float(f"{1 / (period * infer_seconds_per_unit(median, nominal_rate_hz)):.4g}")
