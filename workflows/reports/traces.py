"""Plots of an episode's end-effector position, actions and gripper."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...core.actions import ActionLayout
from ...core.policy_spec import PolicySpec
from ..evaluation.diagnosis import Finding
from ..evaluation.rollout import Rollout
from .figures import DARK_GREY, encode_png

MAX_LINES_PER_PANEL = 8


def plot_traces(rollout: Rollout, findings: Sequence[Finding], policy_spec: PolicySpec) -> bytes:
    """Return a PNG with one panel each for the end effector, the actions and the gripper. Findings are marked."""
    figure = Figure(figsize=(9, 2.4))
    margins = {"left": 0.06, "right": 0.99, "top": 0.88, "bottom": 0.18, "wspace": 0.25}
    state_axes, action_axes, gripper_axes = figure.subplots(1, 3, gridspec_kw=margins)

    state_names = policy_spec.observation.state_names
    tool_columns = policy_spec.observation.tool_position
    state_columns = tool_columns or range(len(state_names))
    state_lines = {state_names[column]: rollout.states[:, column] for column in state_columns}
    _plot_lines(state_axes, "End-effector position (m)" if tool_columns else "State", state_lines)

    action_names = policy_spec.action.names
    action_lines = {name: rollout.spec_actions[:, column] for column, name in enumerate(action_names)}
    gripper_names = [action_names[column] for column in ActionLayout.from_spec(policy_spec.action).gripper_columns]
    gripper_lines = {f"{name} command": action_lines.pop(name) for name in gripper_names}
    if policy_spec.gripper and policy_spec.gripper.opening_column is not None:
        max_opening = np.abs(policy_spec.gripper.opening_range).max()
        gripper_lines["opening / maximum"] = rollout.states[:, policy_spec.gripper.opening_column] / max_opening
    _plot_lines(action_axes, "Action", action_lines)
    _plot_lines(gripper_axes, "Gripper", gripper_lines)

    for axes in figure.axes:
        for finding in findings:
            axes.axvline(finding.step, color=DARK_GREY, linewidth=0.8, linestyle="--")
    return encode_png(figure)


def _plot_lines(axes: Axes, title: str, lines: dict[str, np.ndarray]) -> None:
    names = list(lines)[:MAX_LINES_PER_PANEL]
    handles = [axes.plot(lines[name], linewidth=1)[0] for name in names]
    legend = axes.legend(handles, names, fontsize=6, ncols=3, frameon=False, loc="upper right", columnspacing=0.8)
    for text in legend.get_texts():
        text.set_parse_math(False)
    axes.margins(y=0.25)
    axes.set_title(title, fontsize=9, y=1)
    axes.set_xlabel("step", fontsize=7)
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params(nbins=4)
    axes.tick_params(labelsize=7)
