"""The HTML report of an evaluation in simulation."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.backend import ProcessedObservation
from ...core.policy import Policy
from ...envs.base import TaskEnv
from ...policy.checkpoint import TrainingRecord
from ..evaluation.results import EpisodeRow, EvaluationResult
from ..evaluation.rollout import Rollout
from . import figures
from .html import render
from .traces import plot_traces

MAX_ANIMATED_FAILURES = 3
MAX_TRACED_FAILURES = 10
MAX_ANIMATION_FRAMES = 80
MIN_STEPS_PER_ANIMATION_FRAME = 2
REPLAY_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Replay:
    """An episode that was simulated again from its seed and actions.

    Attributes:
        animation: A GIF, if the environment renders.
        matches_rollout: Whether the replay ended in the rollout's final state.
        observations: The preprocessed first, middle and last frames, by step.
    """

    animation: bytes | None
    matches_rollout: bool
    observations: dict[int, ProcessedObservation]


@dataclass(frozen=True)
class FailureSection:
    """The part of the report on one failed episode. Only the first few have traces and a replay."""

    episode: EpisodeRow
    traces: bytes | None
    replay: Replay | None


def write_evaluation_report(
    output_path: Path,
    result: EvaluationResult,
    rollouts: list[Rollout],
    env: TaskEnv,
    policy: Policy,
    training_record: TrainingRecord,
) -> None:
    """Write the report of an evaluation. Some of the rollouts are replayed in `env`, to render them."""
    policy_spec = policy.card
    failure_sections = _make_failure_sections(result, rollouts, env, policy)
    # The example is the first success, or the first failure if there is no success.
    example = next((rollout for rollout in rollouts if rollout.success), rollouts[0])
    example_replay = replay_episode(env, policy, example) if example.success else failure_sections[0].replay
    assert example_replay
    cloud_plot = None
    if policy_spec.observation.views:
        cloud_plot = figures.plot_policy_inputs(policy_spec, example_replay.observations)
    render(
        output_path,
        "report.html",
        result=result,
        record=training_record,
        policy_spec=policy_spec,
        example=example,
        example_replay=example_replay,
        failures=failure_sections,
        cloud_plot=cloud_plot,
        loss_plot=figures.plot_losses(training_record.losses),
    )


def replay_episode(env: TaskEnv, policy: Policy, rollout: Rollout) -> Replay:
    """Apply a rollout's actions from its seed, and collect images and preprocessed observations."""
    step_count = len(rollout.actions)
    stride = max(MIN_STEPS_PER_ANIMATION_FRAME, math.ceil(step_count / MAX_ANIMATION_FRAMES))
    images = []
    observations = {}
    env.reset(seed=rollout.seed)
    is_over = False
    for step in range(step_count + 1):
        if step > 0:
            _, is_over, _ = env.step_physics(rollout.actions[step - 1])
        is_animation_frame = step % stride == 0 or step == step_count
        if is_animation_frame and (image := env.render_rgb()) is not None:
            images.append(image)
        if step in (0, step_count // 2, step_count):
            observations[step] = policy.preprocess(policy.convert_observation(env.observe()), first=False)
        if is_over:
            break
    return Replay(
        animation=figures.encode_gif(images) if images else None,
        matches_rollout=np.allclose(env.get_state(), rollout.states[-1], atol=REPLAY_TOLERANCE),
        observations=observations,
    )


def _make_failure_sections(
    result: EvaluationResult, rollouts: list[Rollout], env: TaskEnv, policy: Policy
) -> list[FailureSection]:
    sections: list[FailureSection] = []
    for episode, rollout in zip(result.per_episode, rollouts, strict=True):
        if episode.success:
            continue
        failure_index = len(sections)
        traces = plot_traces(rollout, episode.failure, policy.card) if failure_index < MAX_TRACED_FAILURES else None
        replay = replay_episode(env, policy, rollout) if failure_index < MAX_ANIMATED_FAILURES else None
        sections.append(FailureSection(episode, traces, replay))
    return sections
