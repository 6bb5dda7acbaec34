import json
from functools import partial
from types import SimpleNamespace

import pytest

from tcfm.benchmarks.speed import safety, timing
from tcfm.benchmarks.speed.cases import Baseline, Case, measure_cases
from tcfm.benchmarks.speed.tables import format_speed_tables
from tcfm.cli.main import main


def make_constant_timer(milliseconds):
    return partial(float, milliseconds)


@pytest.fixture
def make_workload(monkeypatch):
    """Replace the clock, and return a factory of workloads whose calls take the given seconds. The last repeats."""
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))

    def make(*durations):
        remaining_durations = iter(durations)

        def advance_clock():
            clock.seconds += next(remaining_durations, durations[-1])

        return advance_clock

    return make


@pytest.fixture(scope="module")
def measurements():
    """The measurements of a small case, a tenfold case, and a case that is part of its baseline."""
    baseline = Baseline("whole", make_constant_timer(6))
    cases = [
        Case("plan", "small", make_constant_timer(2), baseline),
        Case("plan", "tenfold", make_constant_timer(9), is_tenfold=True),
        Case("checks", "part", make_constant_timer(1.5), baseline, is_part_of_baseline=True),
    ]
    return {measurement.input: measurement for measurement in measure_cases(cases)}


def test_comparison_reports_the_speedup_over_each_baseline(make_workload):
    baselines = {"slower": make_workload(0.03), "faster": make_workload(0.005)}
    comparisons = timing.compare_with_baselines("workload", make_workload(0.01), baselines)
    speedups = {comparison.baseline: comparison.speedup for comparison in comparisons}
    assert speedups == pytest.approx({"slower": 3, "faster": 0.5})


def test_median_latency_ignores_the_warm_up_call_and_one_slow_round(make_workload):
    assert timing.measure_median_milliseconds(make_workload(60, 0.9, 0.01)) == pytest.approx(10)


@pytest.mark.slow
def test_speedup_is_reported_only_for_an_alternative_to_the_baseline(measurements):
    speedups = {name: measurement.speedup for name, measurement in measurements.items()}
    assert speedups == {"small": 3, "tenfold": None, "part": None}


@pytest.mark.slow
def test_growth_is_relative_to_the_first_case_of_the_interface(measurements):
    assert measurements["small"].growth is None
    assert measurements["tenfold"].growth[0] == 4.5


@pytest.mark.slow
def test_table_shows_a_part_of_the_baseline_as_a_percentage(measurements):
    assert "| 25.0% of whole |" in format_speed_tables([], list(measurements.values()))


@pytest.mark.slow
@pytest.mark.parametrize("robot", ["franka_sim", "spot_sim"])
def test_safety_case_has_enough_ticks_that_a_zone_blocks(robot):
    ticks = safety.simulate_filter_ticks(robot, seed=0, has_zones=True)
    assert sum(tick.is_blocked_by_zone for tick in ticks) >= 50


@pytest.mark.slow
def test_real_depth_part_covers_the_scene_as_well_as_open3d(tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "ROUND_SECONDS", 0)
    monkeypatch.setattr(timing, "ROUND_COUNT", 1)
    assert main(["bench", "suite=speed", "suite.parts=[real_depth]", f"out={tmp_path}"]) == 0
    result = json.loads((tmp_path / "result.json").read_text())
    assert [comparison["baseline"] for comparison in result["comparisons"]] == ["Open3D"] * 2
    assert result["tcfm_256_mean_gap_millimetres"] == pytest.approx(result["open3d_256_mean_gap_millimetres"], rel=0.1)
