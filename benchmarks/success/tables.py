"""A success suite's Markdown tables and plot."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.figure import Figure

from ...workflows.reports.figures import BLUE_FILL, RED, encode_png
from .metaworld_groups import get_difficulty
from .scores import VariantScore

SUCCESS_HEADING = "Success % (95% interval)"


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format a Markdown table. Each cell is converted with `str`."""
    separator = ["---"] * len(header)
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in [header, separator, *rows])


def format_success_table(scores: dict[str, VariantScore]) -> str:
    """Return a table with one row per variant, or with one row per task if there is only one variant."""
    first_score = next(iter(scores.values()))
    if len(scores) == 1:
        return _format_task_table(first_score)
    rows = [
        [name, score.mean, *(_format_percent(rate.success_rate) for rate in score.tasks.values())]
        for name, score in scores.items()
    ]
    return format_markdown_table(["Variant", SUCCESS_HEADING, *first_score.tasks], rows)


def format_stage_tables(scores: dict[str, VariantScore]) -> str:
    """Return one table per tabletop task, with the percentage of episodes that reached each stage."""
    first_score = next(iter(scores.values()))
    text = ""
    for task, stage_rates in first_score.stages.items():
        rows = [[name, *map(_format_percent, score.stages[task].values())] for name, score in scores.items()]
        text += "\n" + format_markdown_table([task, *stage_rates], rows)
    return text


def plot_success_rates(scores: dict[str, VariantScore]) -> bytes:
    """Return a PNG bar chart with one bar per variant, or with one bar per task if there is only one variant."""
    if len(scores) == 1:
        (score,) = scores.values()
        rates = dict(sorted(score.tasks.items(), key=lambda item: -item[1].success_rate))
    else:
        rates = {name: score.mean for name, score in scores.items()}
    labels = list(rates)
    success_percents = 100 * np.array([rate.success_rate for rate in rates.values()])
    expert_percents = 100 * np.array([rate.expert_success_rate for rate in rates.values()])
    interval_percents = 100 * np.array([rate.interval for rate in rates.values()])
    error_bars = np.abs(interval_percents.T - success_percents)

    figure = Figure(figsize=(7, 1 + 0.19 * len(rates)), layout="constrained")
    axes = figure.subplots()
    axes.barh(labels, success_percents, xerr=error_bars, color=BLUE_FILL, error_kw={"linewidth": 0.8}, label="policy")
    axes.plot(expert_percents, labels, "|", color=RED, label="expert")
    axes.set(xlim=(0, 101), ylim=(len(rates) - 0.4, -0.6), xlabel="success %, with 95% intervals")
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return encode_png(figure)


def _format_task_table(score: VariantScore) -> str:
    rates = {"**all**": score.mean}
    for group_name, rate in score.groups.items():
        rates[f"**{group_name}**"] = rate
    for task, rate in score.tasks.items():
        is_tabletop_task = task in score.stages
        rates[task if is_tabletop_task else f"{task} ({get_difficulty(task)})"] = rate
    rows = [[label, rate, f"{100 * rate.expert_success_rate:.1f}"] for label, rate in rates.items()]
    return format_markdown_table(["Tasks", SUCCESS_HEADING, "Expert %"], rows)


def _format_percent(fraction: float) -> str:
    return f"{100 * fraction:.0f}"
