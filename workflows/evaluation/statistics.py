"""Success statistics of a set of episodes, in simulation or on a robot."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

from .constraint_metrics import ConstraintOutcome, summarize_safety

Z_SCORE = NormalDist().inv_cdf(0.975)  # For a two-sided 95% interval.


@dataclass(frozen=True)
class EpisodeOutcome:
    """The fields of a `per_episode` row that evaluation and deployment share."""

    seed: int
    success: bool
    steps: int
    constraints: ConstraintOutcome | None


def compute_episode_statistics(outcomes: Sequence[EpisodeOutcome]) -> dict[str, Any]:
    """Return the fields of `result.json` that evaluation and deployment share.

    These are `success_rate`, `episodes`, `successes` and `interval`, and under constraints also `safe_success_rate`
    and `violations`. With no episodes, the rate and the interval are None.
    """
    success_count = sum(outcome.success for outcome in outcomes)
    return {
        "success_rate": success_count / len(outcomes) if outcomes else None,
        "episodes": len(outcomes),
        "successes": success_count,
        "interval": compute_wilson_interval(success_count, len(outcomes)) if outcomes else None,
        **summarize_safety([(outcome.success, outcome.constraints) for outcome in outcomes]),
    }


def compute_wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """Return Wilson's 95% score interval, which stays informative at 0% and 100%. SciPy's takes 0.4 s to import."""
    denominator = trials + Z_SCORE**2
    centre = (successes + Z_SCORE**2 / 2) / denominator
    half_width = Z_SCORE * (successes * (trials - successes) / trials + Z_SCORE**2 / 4) ** 0.5 / denominator
    lower = centre - half_width if successes > 0 else 0.0
    upper = centre + half_width if successes < trials else 1.0
    return lower, upper
