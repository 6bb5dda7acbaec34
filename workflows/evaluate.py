"""Evaluates a trained policy: its success rate in simulation, or its action error on a dataset."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.constraints import Constraints
from ..core.errors import require, require_choice, require_range
from ..core.policy import Policy
from ..core.run_directory import EVALUATION, OFFLINE, REPORT, RESULT
from ..core.utils.atomic_io import write_json
from ..core.utils.outputs import stage_directory
from ..core.utils.parallel import get_core_count
from ..perception.constraint_files import read_constraints
from .evaluation.offline import ActionErrorAccumulator, ActionErrorSummary
from .evaluation.results import EvaluationResult, summarize_rollouts
from .evaluation.rollout import Rollout, check_evaluation, run_episodes_in_workers, run_scored_episode
from .evaluation.seeds import FIRST_TEST_SEED
from .main_module import skip_main_import_in_subprocesses
from .options import build_config, option, require_directory_path, require_seeds, require_worker_count
from .progress import track_progress
from .runtimes import CONSTRAINTS_HELP, REFERENCES_HELP, load_single_threaded
from .torch_state import preserve_torch_state

if TYPE_CHECKING:
    from ..policy.checkpoint import Checkpoint

logger = logging.getLogger(__name__)

MAX_STEP_LIMIT = 100_000
MIN_EPISODES_PER_WORKER = 20  # With fewer, a worker's start-up takes longer than it saves.


@dataclass
class EvalConfig:
    run: Path = option("A run directory")
    out: Path | None = option("The directory to write. The default is RUN/eval", None)
    data: Path | None = option("A dataset to score instead of a simulator. The default out= is then RUN/offline", None)
    episodes: int = option("The number of episodes", 50)
    seed: int = option("The first episode's seed. No seed may be that of a demonstration", FIRST_TEST_SEED)
    task: str | None = option("A task, instead of the one that was demonstrated", None)
    env: str | None = option("A Gymnasium environment of your own, as MODULE:ID", None)
    step_limit: int | None = option("Steps per episode, overriding the environment's limit", None)
    runtime: str = option("torch, or onnx for the exported policy", "torch")
    device: str = option("auto, cpu, cuda or cuda:N", "auto")
    constraints: str | None = option(CONSTRAINTS_HELP, None)
    references: Path | None = option(REFERENCES_HELP, None)
    workers: int | None = option("The number of processes. The result does not depend on it", None)
    overwrite: bool = option("Replace an existing result", False)

    def __post_init__(self) -> None:
        require_seeds(self.seed, self.episodes)
        require_choice("runtime", self.runtime, ("torch", "onnx"))
        require(self.runtime == "torch" or self.device in ("auto", "cpu"), "runtime=onnx runs on the CPU only.")
        require(not (self.data and self.constraints), "constraints= needs a simulator. Leave out data=.")
        target_keys = [f"{key}=" for key in ("data", "task", "env") if getattr(self, key)]
        require(len(target_keys) < 2, f"Specify one of data=, task= and env=, got {' and '.join(target_keys)}.")
        require(not (self.data and self.step_limit), "step_limit= needs a simulator. Leave out data=.")
        if self.step_limit is not None:
            require_range("step_limit", self.step_limit, 1, MAX_STEP_LIMIT)
        require_worker_count(self.workers)


@dataclass(frozen=True, kw_only=True)
class SimulationResult(EvaluationResult):
    """The fields of `result.json`, the directory that holds it, and the HTML report."""

    output_path: Path
    report_path: Path


@dataclass(frozen=True, kw_only=True)
class OfflineResult(ActionErrorSummary):
    """The fields of `result.json`, the directory that holds it, and the HTML report. No success is measured."""

    output_path: Path
    report_path: Path
    success_rate: None = None


@skip_main_import_in_subprocesses()
def evaluate_policy(**options: Any) -> SimulationResult | OfflineResult:
    """Evaluate a policy, and write `result.json` and `report.html`, as `tcfm eval` does.

    Args:
        **options: The fields of `EvalConfig`. `run` is required.

    Returns:
        The action errors if `data` is given, and otherwise the success rate and each episode's outcome.
    """
    config = build_config(EvalConfig, options)

    from ..policy.checkpoint import Checkpoint

    checkpoint = Checkpoint(config.run)
    output_directory = config.out or config.run / (OFFLINE if config.data else EVALUATION)
    report_path = output_directory / REPORT
    require_directory_path(output_directory)
    result: SimulationResult | OfflineResult
    with preserve_torch_state(), stage_directory(output_directory) as staging_directory:
        for path in (output_directory / RESULT, report_path):
            require(config.overwrite or not path.exists(), f"{path} already exists. Add overwrite=true.")
        if config.data:
            errors = _evaluate_offline(config, config.data, checkpoint, staging_directory)
            result = OfflineResult(**vars(errors), output_path=output_directory, report_path=report_path)
        else:
            evaluation = _evaluate_in_simulation(config, checkpoint, staging_directory)
            result = SimulationResult(**vars(evaluation), output_path=output_directory, report_path=report_path)
    logger.info("%s\nReport: %s", result, report_path)
    return result


def _evaluate_in_simulation(config: EvalConfig, checkpoint: Checkpoint, output_directory: Path) -> EvaluationResult:
    require(
        config.task or config.env or checkpoint.policy_spec.provenance.environment,
        "The demonstrations did not come from a simulated task. Name one with task=, name your own environment with "
        "env=MODULE:ID, or score a dataset with data=.",
    )
    from .evaluation.environments import make_evaluation_env
    from .reports.evaluation import write_evaluation_report

    constraints = read_constraints(config.constraints)
    make_env = partial(
        make_evaluation_env,
        checkpoint.policy_spec,
        task=config.task,
        env_id=config.env,
        step_limit=config.step_limit,
        constraints=constraints,
    )
    make_policy = partial(_load_policy, config, constraints)
    seeds = range(config.seed, config.seed + config.episodes)
    with closing(make_env()) as env:
        policy = make_policy()
        check_evaluation(policy.card, env, seeds)
        worker_count = config.workers or max(1, min(get_core_count(), len(seeds) // MIN_EPISODES_PER_WORKER))
        if worker_count == 1:
            pending_rollouts: Iterator[Rollout] = (run_scored_episode(env, policy, seed) for seed in seeds)
        else:
            pending_rollouts = run_episodes_in_workers(make_env, make_policy, seeds, worker_count)
        rollouts = list(track_progress(pending_rollouts, "Evaluate", len(seeds)))
        result = summarize_rollouts(env, policy.card, rollouts)
        write_json(output_directory / RESULT, result)
        write_evaluation_report(output_directory / REPORT, result, rollouts, env, policy, checkpoint.record)
    return result


def _evaluate_offline(
    config: EvalConfig, dataset_path: Path, checkpoint: Checkpoint, output_directory: Path
) -> ActionErrorSummary:
    """Measure the action error on the episodes that the policy was not trained on."""
    from ..datasets.identity import EpisodeRecognizer
    from ..datasets.loading import open_dataset
    from .reports import figures
    from .reports.html import render

    policy = _load_policy(config, constraints=None)
    source, _ = open_dataset(dataset_path)
    policy.card.require_fit(source.observation, source.action, str(dataset_path))
    record = checkpoint.record
    if not record.episodes:
        logger.warning("this checkpoint does not list its episodes, so any that it was trained on are scored too.")
    training_episodes = EpisodeRecognizer(record.episodes, record.fingerprints)
    accumulator = ActionErrorAccumulator(policy, config.seed)
    for episode in track_progress(source, "Evaluate", len(source)):
        if not training_episodes.is_known(episode):
            accumulator.add_episode(episode)
    require(
        accumulator.frame_count,
        f"The policy was trained on every episode of {dataset_path}. Train with holdout=N, or name other data.",
    )
    summary = accumulator.summarize_errors(str(dataset_path))
    write_json(output_directory / RESULT, summary)
    action_plot = figures.plot_columns(accumulator.first_episode_actions, source.action.names)
    render(output_directory / REPORT, "offline.html", result=summary, picture=action_plot)
    return summary


def _load_policy(config: EvalConfig, constraints: Constraints | None) -> Policy:
    policy = load_single_threaded(config.run, config.runtime, config.device, constraints, config.references)
    if not config.env:
        # Built-in environments and opened datasets already follow the specs.
        policy.convert_source_observation = None
    return policy
