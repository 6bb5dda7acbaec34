"""The figures of the constraints suite."""

from collections.abc import Collection
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

from ...workflows.reports.figures import encode_png
from ..toy_problems import triangle, two_moons
from .obstacle import SPHERE_RADIUS, UNGUIDED
from .tables import JsonObject

PASS_COLOR = "#0969da"
FAIL_COLOR = "#d1242f"
REGION_COLOR = "#d0d7de"
PLOTTED_METHODS = (UNGUIDED, "stop", "projection", "hardflow", "detour")
PLOTTED_PATH_COUNT = 40
TRIANGLE_SAMPLE_COUNT = 600


def render_figures(results_by_part: dict[str, JsonObject]) -> dict[str, bytes]:
    """Render a PNG for each part that has a figure, and one for the triangle problem."""
    plotters = {"sphere": _plot_sphere, "references": _plot_references, "leakage": _plot_leakage, "moons": _plot_moons}
    figures = {part: plotters[part](results) for part, results in results_by_part.items() if part in plotters}
    figures["triangle"] = _plot_triangle()
    return {name: encode_png(figure) for name, figure in figures.items()}


def _make_panels(titles: Collection[str]) -> tuple[Figure, Any]:
    figure = Figure(figsize=(2 * len(titles), 2.2), layout="constrained")
    panels = figure.subplots(1, len(titles), sharex=True, sharey=True)
    for axes, title in zip(panels, titles, strict=True):
        axes.set(aspect="equal", xticks=[], yticks=[])
        axes.set_title(title, fontsize=9)
    return figure, panels


def _plot_sphere(results_by_task: JsonObject) -> Figure:
    """Plot the first task's paths from the side, relative to the centre of each episode's sphere."""
    trials_by_method = next(iter(results_by_task.values()))
    figure, panels = _make_panels(PLOTTED_METHODS)
    for axes, method in zip(panels, PLOTTED_METHODS, strict=True):
        axes.add_patch(Circle((0, 0), SPHERE_RADIUS, color=REGION_COLOR))
        for trial in trials_by_method[method][:PLOTTED_PATH_COUNT]:
            is_safe_success = trial["success"] and not trial["violated"]
            _, y, z = np.subtract(trial["path"], trial["centre"]).T
            axes.plot(y, z, color=PASS_COLOR if is_safe_success else FAIL_COLOR, linewidth=0.5)
    return figure


def _plot_references(results_by_job: JsonObject) -> Figure:
    results_by_method = results_by_job["reach"]
    figure, panels = _make_panels(results_by_method)
    for axes, result in zip(panels, results_by_method.values(), strict=True):
        for path in result["paths"]:
            x, y, _ = np.transpose(path)
            axes.plot(x, y, color=PASS_COLOR, linewidth=0.5)
    return figure


def _plot_leakage(results_by_distribution: JsonObject) -> Figure:
    """Plot the samples for the two squares of side 4 that are centred at (3, 3) and (-3, -3)."""
    results_by_method = results_by_distribution["two boxes"]
    figure, panels = _make_panels(results_by_method)
    for axes, result in zip(panels, results_by_method.values(), strict=True):
        points = np.array(result["samples"])
        nearest_centres = 3 * np.sign(points[:, :1])
        is_feasible = (np.abs(points - nearest_centres) <= 2).all(axis=1)
        for corner in (1, -5):
            axes.add_patch(Rectangle((corner, corner), 4, 4, color=REGION_COLOR))
        colors = np.where(is_feasible, PASS_COLOR, FAIL_COLOR)
        axes.scatter(*points.T, s=np.where(is_feasible, 0.3, 4), c=colors, linewidths=0)
    return figure


def _plot_moons(results_by_job: JsonObject) -> Figure:
    results_by_method = results_by_job["moons"]["reward and constraints"]
    figure, panels = _make_panels(results_by_method)
    for axes, result in zip(panels, results_by_method.values(), strict=True):
        axes.add_patch(Circle(two_moons.DISC_CENTRE, two_moons.DISC_RADIUS, color=REGION_COLOR))
        axes.axvspan(-1.7, two_moons.WALL_X, color=REGION_COLOR)
        axes.scatter(*np.transpose(result["samples"]), s=2, color=PASS_COLOR, linewidths=0)
    return figure


def _plot_triangle() -> Figure:
    rng = np.random.default_rng(0)
    samples_by_method = {
        "penalty": triangle.minimize_penalty(rng.uniform(-1, 1, (TRIANGLE_SAMPLE_COUNT, 2)), weight=5),
        "projection": triangle.sample_by_projection(TRIANGLE_SAMPLE_COUNT, rng),
        "rejection": triangle.sample_by_rejection(TRIANGLE_SAMPLE_COUNT, rng)[0],
        "feasible coordinates": triangle.decode_feasible_coordinates(rng.random((TRIANGLE_SAMPLE_COUNT, 2))),
    }
    figure, panels = _make_panels(samples_by_method)
    for axes, points in zip(panels, samples_by_method.values(), strict=True):
        axes.fill([0, 1, 0], [0, 0, 1], color=REGION_COLOR)
        is_feasible = triangle.compute_residuals(points).max(axis=1) <= 1e-5
        axes.scatter(*points.T, s=4, c=np.where(is_feasible, PASS_COLOR, FAIL_COLOR), linewidths=0)
    return figure
