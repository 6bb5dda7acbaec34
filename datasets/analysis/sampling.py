"""Selects the episodes on which the statistics of a large dataset are estimated."""

from collections.abc import Sequence

import numpy as np

MAX_SAMPLE_FRAMES = 20_000


def count_sample_episodes(lengths: Sequence[int]) -> int:
    """Return the number of leading episodes that cover the first `MAX_SAMPLE_FRAMES` frames."""
    return min(len(lengths), int(np.searchsorted(np.cumsum(lengths), MAX_SAMPLE_FRAMES)) + 1)


def select_spaced_indices(length: int, max_count: int) -> list[int]:
    """Return at most `max_count` evenly spaced indices below `length`, including the first and the last."""
    return np.linspace(0, length - 1, min(length, max_count)).round().astype(int).tolist()
