"""The speed suite's Markdown tables."""

from ..success.tables import format_markdown_table
from .cases import Measurement
from .timing import Comparison

COMPARISON_HEADER = ("Workload", "ms", "Baseline", "Baseline ms", "Speedup")
MEASUREMENT_HEADER = ("Interface", "Input", "ms", "Peak MB", "Time growth", "Memory growth", "Baseline", "Speedup")


def format_speed_tables(comparisons: list[Comparison], measurements: list[Measurement]) -> str:
    """Return a table for each list that is not empty. The measurements are grouped by interface."""
    tables = []
    if comparisons:
        tables.append(format_markdown_table(COMPARISON_HEADER, map(_format_comparison, comparisons)))
    if measurements:
        interfaces = list(dict.fromkeys(measurement.interface for measurement in measurements))
        grouped_measurements = sorted(measurements, key=lambda measurement: interfaces.index(measurement.interface))
        tables.append(format_markdown_table(MEASUREMENT_HEADER, map(_format_measurement, grouped_measurements)))
    return "\n".join(tables)


def _format_comparison(comparison: Comparison) -> list[str]:
    return [
        comparison.name,
        _format_number(comparison.milliseconds),
        comparison.baseline,
        _format_number(comparison.baseline_milliseconds),
        _format_number(comparison.speedup),
    ]


def _format_measurement(measurement: Measurement) -> list[str]:
    growth_cells = [f"{factor:.1f}" for factor in measurement.growth] if measurement.growth else ["", ""]
    baseline_cell = measurement.baseline or ""
    if measurement.baseline_fraction is not None:
        baseline_cell = f"{measurement.baseline_fraction:.1%} of {measurement.baseline}"
    return [
        measurement.interface,
        measurement.input,
        _format_number(measurement.milliseconds),
        _format_number(measurement.megabytes),
        *growth_cells,
        baseline_cell,
        _format_number(measurement.speedup) if measurement.speedup else "",
    ]


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
