import pytest
from scipy.stats import binomtest

from tcfm.workflows.evaluation.statistics import compute_wilson_interval


@pytest.mark.parametrize(("success_count", "trial_count"), [(0, 50), (50, 50), (47, 50), (1, 1), (4700, 5000)])
def test_wilson_interval_matches_scipy(success_count, trial_count):
    expected = binomtest(success_count, trial_count).proportion_ci(method="wilson")
    assert compute_wilson_interval(success_count, trial_count) == pytest.approx(tuple(expected), rel=1e-12, abs=0)
