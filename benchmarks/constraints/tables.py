"""Summary metrics and Markdown tables of the constraints suite, from the decoded JSON results of its jobs."""

from typing import Any

import numpy as np
from scipy.stats import entropy

from ...workflows.evaluation.statistics import compute_wilson_interval
from ..success.tables import format_markdown_table
from .obstacle import UNGUIDED

JsonObject = dict[str, Any]
TRIAL_PARTS = ("sphere", "limits")  # The parts whose jobs return a list of trials for each method.
PLOT_ONLY_KEYS = ("samples", "paths")


def summarize_results(results_by_part: dict[str, JsonObject]) -> JsonObject:
    """Reduce each part's job results to the metrics that `result.json` stores."""
    return {
        part: _summarize_methods(results) if part in TRIAL_PARTS else _remove_plot_data(results)
        for part, results in results_by_part.items()
    }


def format_tables(summary: JsonObject) -> str:
    """Format the result of `summarize_results` as one Markdown section per part."""
    formatters = {
        "sphere": _format_method_table,
        "limits": _format_method_table,
        "learning": _format_learning_table,
        "references": _format_reference_table,
        "leakage": _format_leakage_table,
        "moons": _format_moons_table,
    }
    return "\n".join(f"## {part}\n\n{formatters[part](metrics)}" for part, metrics in summary.items())


def _remove_plot_data(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _remove_plot_data(item) for key, item in value.items() if key not in PLOT_ONLY_KEYS}


def _summarize_methods(results_by_task: JsonObject) -> JsonObject:
    """Summarize each method's trials over all tasks, and for each task."""
    summary = {}
    for method in next(iter(results_by_task.values())):
        trials_by_task = {task: trials_by_method[method] for task, trials_by_method in results_by_task.items()}
        all_trials = [trial for trials in trials_by_task.values() for trial in trials]
        task_summaries = {task: _summarize_trials(trials) for task, trials in trials_by_task.items()}
        summary[method] = _summarize_trials(all_trials) | {"tasks": task_summaries}
    return summary


def _summarize_trials(trials: list[JsonObject]) -> JsonObject:
    def get_column(key: str) -> np.ndarray:
        return np.array([trial[key] for trial in trials])

    safe_success_count = int((get_column("success") & ~get_column("violated")).sum())
    plan_count = int(get_column("plans").sum())
    feasible_plan_count = plan_count - int(get_column("cut").sum())
    plan_milliseconds = np.concatenate([trial["milliseconds"] for trial in trials])
    counts = {
        "episodes": len(trials),
        "violations": int(get_column("violated").sum()),
        "interval": compute_wilson_interval(safe_success_count, len(trials)),
    }
    metrics = {
        "safe_success_rate": safe_success_count / len(trials),
        "success_rate": get_column("success").mean(),
        "feasible_share": feasible_plan_count / plan_count,
        "largest_residual_metres": get_column("residual").max(),
        "deviation_metres": get_column("deviation").mean(),
        "route_bits": entropy(np.bincount(get_column("side")), base=2),
        "milliseconds_a_valid_chunk": plan_milliseconds.sum() / max(1, feasible_plan_count),
        "p95_milliseconds": np.percentile(plan_milliseconds, 95),
    }
    return counts | {key: round(float(value), 4) for key, value in metrics.items()}


def _format_percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}"


def _flatten_results(results: JsonObject) -> list[tuple[str, str, JsonObject]]:
    """Convert a dictionary of groups of methods to (group name, method name, metrics) tuples."""
    return [
        (group_name, method, metrics)
        for group_name, metrics_by_method in results.items()
        for method, metrics in metrics_by_method.items()
    ]


def _format_method_table(metrics_by_method: JsonObject) -> str:
    task_names = list(next(iter(metrics_by_method.values()))["tasks"])
    header = [
        "Method",
        "Episodes",
        "Safe success % (95% interval)",
        *task_names,
        "Violations",
        "Feasible plans %",
        "Residual mm",
        "Deviation mm",
        "Route bits",
        "ms per valid chunk",
        "95th percentile ms",
    ]
    rows = [
        [
            method,
            metrics["episodes"],
            f"{_format_percent(metrics['safe_success_rate'])} ({'-'.join(map(_format_percent, metrics['interval']))})",
            *(_format_percent(metrics["tasks"][task]["safe_success_rate"]) for task in task_names),
            metrics["violations"],
            "" if method == UNGUIDED else _format_percent(metrics["feasible_share"]),
            "" if method == UNGUIDED else f"{1000 * metrics['largest_residual_metres']:.1f}",
            f"{1000 * metrics['deviation_metres']:.1f}",
            f"{metrics['route_bits']:.2f}",
            f"{metrics['milliseconds_a_valid_chunk']:.1f}",
            f"{metrics['p95_milliseconds']:.1f}",
        ]
        for method, metrics in metrics_by_method.items()
    ]
    return format_markdown_table(header, rows)


def _format_learning_table(results_by_job: JsonObject) -> str:
    rows = [
        [
            method,
            metrics["episodes"],
            _format_percent(metrics["success_rate"]),
            _format_percent(metrics["violation_rate"]),
        ]
        for _, method, metrics in _flatten_results(results_by_job)
    ]
    return format_markdown_table(["Policy", "Episodes", "Success %", "Episodes with a violation %"], rows)


def _format_reference_table(results_by_job: JsonObject) -> str:
    rows = [
        [
            method,
            metrics["episodes"],
            _format_percent(metrics["success_rate"]),
            _format_percent(metrics["shares"]["left"]),
            _format_percent(metrics["shares"]["right"]),
        ]
        for _, method, metrics in _flatten_results(results_by_job)
    ]
    return format_markdown_table(["References", "Episodes", "Success %", "Left %", "Right %"], rows)


def _format_leakage_table(results_by_distribution: JsonObject) -> str:
    rows = [
        [
            distribution_name,
            method,
            f"{100 * metrics['violation_rate']:.3f}",
            f"{100 * metrics['edge_rate']:.2f}",
            f"{metrics['sliced_wasserstein']:.4f}",
        ]
        for distribution_name, method, metrics in _flatten_results(results_by_distribution)
    ]
    return format_markdown_table(["Case", "Samples", "Outside %", "On the edge %", "Sliced Wasserstein"], rows)


def _format_moons_table(results_by_job: JsonObject) -> str:
    rows = [
        [
            problem_name,
            method,
            f"{metrics['reward']:.3f}",
            f"{metrics['energy']:.2f}",
            "" if problem_name == "reward" else _format_percent(metrics["feasible_rate"]),
        ]
        for problem_name, method, metrics in _flatten_results(results_by_job["moons"])
    ]
    return format_markdown_table(["Problem", "Method", "Reward", "Energy", "Feasible %"], rows)
