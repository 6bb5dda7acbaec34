"""Runs success jobs: collects demonstrations, trains and exports a policy, and evaluates the export.

A worker receives the variants of a task consecutively, so the latest demonstrations are cached.
"""

import time
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from pathlib import Path

import msgspec
import numpy as np

from ...core.policy import Policy
from ...core.policy_spec import Chunking, CloudSettings, PolicySpec
from ...core.utils.atomic_io import write_bytes, write_json
from ...core.utils.parallel import measure_peak_megabytes
from ...datasets.preparation import prepare_training_data
from ...datasets.source import EpisodeList
from ...datasets.training_data import Demonstrations
from ...deploy.onnx_backend import make_onnx_policy
from ...envs.base import TaskEnv
from ...envs.collection import collect_in_memory
from ...envs.metaworld import MetaWorldEnv
from ...envs.settings import Sensors
from ...envs.tabletop.env import TabletopEnv
from ...envs.tabletop.lazy_episodes import LazyEpisodeSource
from ...envs.tabletop.tasks import TASKS as TABLETOP_TASKS
from ...policy import devices
from ...policy.export import export_to_onnx
from ...policy.training.trainer import Trainer
from ...workflows.evaluation.rollout import run_expert_episode, run_policy_episode
from .jobs import (
    REPLAY_CONTROL,
    SEEDS_PER_REPEAT,
    STATE_ONLY_CONTROL,
    BenchmarkJob,
    JobResult,
    TrainingSettings,
    encode_successes,
)

# Runs the episode that has a given seed, and returns whether it succeeded.
type EpisodeRunner = Callable[[TaskEnv, int], bool]


class _RenderedEpisodeSource:
    """Renders lazy episodes one at a time, because data preparation computes statistics over whole arrays."""

    def __init__(self, source: LazyEpisodeSource) -> None:
        self._source = source
        self.observation = source.observation
        self.action = source.action
        self.provenance = source.provenance

    def __len__(self) -> int:
        return len(self._source)

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        for episode in self._source:
            frames = [{key: array[step] for key, array in episode.items()} for step in range(len(episode["action"]))]
            yield {key: np.stack([frame[key] for frame in frames]) for key in episode}


def run_jobs(jobs: list[BenchmarkJob], output_directory: Path, device: str) -> None:
    """Train one policy for jobs that have the same `training`, then evaluate each job and write its result."""
    devices.set_thread_count(1)
    training = jobs[0].training
    demonstrations = _get_demonstrations(training)
    for job in jobs:
        demonstrations.provenance.check_seeds_held_out(job.evaluation_seeds, "suite.first_start")

    policy = None
    train_seconds = 0.0
    run_episode: EpisodeRunner
    if training.control == REPLAY_CONTROL:
        assert isinstance(demonstrations, LazyEpisodeSource)
        run_episode = partial(replay_demonstration, demonstrations)
    else:
        policy, train_seconds = _train_and_export(training, output_directory, device)
        run_episode = partial(_run_policy, policy)

    for job in jobs:
        env = _make_evaluation_env(job)
        if policy:
            policy.card.require_fit(env.observation_spec, env.action_spec, f"the {env.task} environment")
        result = evaluate_job(job, env, run_episode, train_seconds)
        write_json(job.get_result_path(output_directory), result)


def evaluate_job(job: BenchmarkJob, env: TaskEnv, run_episode: EpisodeRunner, train_seconds: float) -> JobResult:
    """Run one episode per evaluation seed, and record its success and the stages that it reached."""
    successes = []
    reached_stages = []
    for seed in job.evaluation_seeds:
        successes.append(run_episode(env, seed))
        reached_stages.append(env.stages)
    stage_successes = {name: encode_successes(stages[name] for stages in reached_stages) for name in env.stages}
    # A task with stages counts as solved only if the episode reached all of them in order.
    solved = list(stage_successes.values())[-1] if stage_successes else encode_successes(successes)
    return JobResult(
        solved=solved,
        expert_solved=_evaluate_expert(job.training.task, job.evaluation_seeds),
        train_seconds=round(train_seconds, 1),
        peak_megabytes=measure_peak_megabytes(),
        stages=stage_successes,
    )


def replay_demonstration(demonstrations: LazyEpisodeSource, env: TaskEnv, seed: int) -> bool:
    """Replay a demonstration's actions open loop, and return whether that succeeds. The seed selects which one."""
    trajectories = list(demonstrations.takes.values())
    env.reset(seed=seed)
    for action in trajectories[seed % len(trajectories)].actions:
        _, is_over, success = env.step_physics(action)
        if success or is_over:
            return success
    return False


def _run_policy(policy: Policy, env: TaskEnv, seed: int) -> bool:
    return run_policy_episode(env, policy, seed).success


def _train_and_export(training: TrainingSettings, output_directory: Path, device: str) -> tuple[Policy, float]:
    """Return the exported policy and the training time in seconds."""
    config = training.policy
    if training.task in TABLETOP_TASKS:
        policy_spec, training_data = _prepare_tabletop_data(
            task=training.task,
            repeat=training.seed,
            episode_count=training.demonstrations,
            settings_json=msgspec.json.encode([config.clouds, config.chunking]),
            has_cameras=training.control != STATE_ONLY_CONTROL,
        )
        # Lazy episodes are rendered during preparation, and rendering is not training time.
        start_time = time.perf_counter()
    else:
        start_time = time.perf_counter()
        policy_spec, training_data = prepare_training_data(
            _get_demonstrations(training), config.clouds, config.chunking
        )
    trainer = Trainer(policy_spec, training_data, config, training.seed, device)
    trainer.run_to_completion()
    train_seconds = time.perf_counter() - start_time

    graph = export_to_onnx(trainer.policy_model.cpu())
    write_bytes(output_directory / "policies" / f"{training.file_stem}.onnx", graph)
    return make_onnx_policy(graph), train_seconds


def _make_evaluation_env(job: BenchmarkJob) -> TaskEnv:
    task = job.training.task
    if task in TABLETOP_TASKS:
        return TabletopEnv(task, cameras=not job.training.control)
    return MetaWorldEnv(task, job.test_sensors)


def _get_demonstrations(training: TrainingSettings) -> EpisodeList | LazyEpisodeSource:
    if training.task in TABLETOP_TASKS:
        return _collect_tabletop_demonstrations(training.task, training.seed, training.demonstrations)
    sensors_json = msgspec.json.encode(training.sensors)
    return _collect_metaworld_demonstrations(training.task, training.seed, training.demonstrations, sensors_json)


# The cached functions take their settings as JSON, because the dataclasses are not hashable.
@lru_cache(maxsize=1)
def _collect_metaworld_demonstrations(task: str, repeat: int, episode_count: int, sensors_json: bytes) -> EpisodeList:
    env = MetaWorldEnv(task, msgspec.json.decode(sensors_json, type=Sensors))
    return collect_in_memory(env, repeat * SEEDS_PER_REPEAT, episode_count)


@lru_cache(maxsize=1)
def _collect_tabletop_demonstrations(task: str, repeat: int, episode_count: int) -> LazyEpisodeSource:
    return LazyEpisodeSource(TabletopEnv(task), repeat * SEEDS_PER_REPEAT, episode_count)


@lru_cache(maxsize=1)
def _prepare_tabletop_data(
    task: str, repeat: int, episode_count: int, settings_json: bytes, has_cameras: bool
) -> tuple[PolicySpec, Demonstrations]:
    source = _collect_tabletop_demonstrations(task, repeat, episode_count)
    if not has_cameras:
        source = source.with_env(TabletopEnv(task, cameras=False))
    cloud_settings, chunking = msgspec.json.decode(settings_json, type=tuple[CloudSettings, Chunking])
    return prepare_training_data(_RenderedEpisodeSource(source), cloud_settings, chunking)


@cache
def _evaluate_expert(task: str, seeds: range) -> str:
    """Return the scripted expert's successes. It reads the simulator's state, so the cameras are minimal."""
    env: TaskEnv
    if task in TABLETOP_TASKS:
        env = TabletopEnv(task, cameras=False)
    else:
        env = MetaWorldEnv(task, Sensors(fixed_size=1, wrist_size=0))
    return encode_successes(run_expert_episode(env, seed) for seed in seeds)
