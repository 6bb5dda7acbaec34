"""Trains a policy on demonstrations, or fine-tunes a trained one."""

import logging
import os
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import require, require_range
from ..core.policy_spec import ResamplingSettings
from ..core.run_directory import (
    CHECKPOINT,
    EXPORT,
    PENDING,
    commit_pending_run,
    delete_derived_files,
    discard_pending_run,
)
from ..core.specs import ObservationSpec
from ..core.utils.atomic_io import find_existing_ancestor
from ..core.utils.outputs import lock_directory
from ..datasets.issues import DatasetIssue
from ..perception.constraint_files import read_constraints
from ..policy.config import PolicyConfig, TuningConfig
from .dataset_issues import log_dataset_issues
from .options import (
    build_config,
    flatten_options,
    option,
    preset,
    require_directory_path,
    require_one_write_mode,
    require_seeds,
)
from .progress import track_progress
from .torch_state import preserve_torch_state

if TYPE_CHECKING:
    from ..datasets.source import EpisodeSource
    from ..datasets.training_data import Demonstrations
    from ..policy.checkpoint import Checkpoint
    from ..policy.training.trainer import Trainer

logger = logging.getLogger(__name__)

TABLETOP_PRESET = "tabletop"


@dataclass
class TrainConfig:
    data: Path = option("A dataset in any supported layout")
    out: Path = option("The run directory to write")
    policy: PolicyConfig = preset(
        "A preset. Data with a tool rotation selects tabletop. Override it as in policy.chunking.horizon=16", "default"
    )
    steps: int | None = option("The number of training steps, overriding the preset's", None)
    init: Path | None = option("A trained run to fine-tune, with new data, constraints= or tuning.method=spg", None)
    constraints: str | None = option("With init=, a YAML file of constraints for the policy to learn", None)
    tuning: TuningConfig = option("With init=, the fine-tuning settings. See docs/constraints.md", TuningConfig())
    holdout: int = option("The number of final episodes to exclude, for `tcfm eval data=`", 0)
    seed: int = option("The seed of the initial weights and of every batch", 0)
    device: str = option("auto, cpu, cuda or cuda:N", "auto")
    resume: bool = option("Resume from the run's last checkpoint, if it has one", False)
    overwrite: bool = option("Replace an existing run", False)

    def __post_init__(self) -> None:
        require_seeds(self.seed)
        require_one_write_mode(self.resume, self.overwrite)
        if self.init:
            require(self.init.resolve() != self.out.resolve(), "out= would replace the init= run. Choose another out=.")
        else:
            require(
                not self.constraints and self.tuning == TuningConfig(),
                "constraints= and tuning.* fine-tune a trained run. Name it with init=.",
            )
        self.policy = self.policy.with_steps(self.steps)


@dataclass(frozen=True)
class TrainingResult:
    """A finished run.

    Attributes:
        output_path: The run directory.
        policy_config: The settings that were used, after any preset selection.
        seconds: The training time, including that before any resumption.
        device: The torch device that trained it.
    """

    output_path: Path
    policy_config: PolicyConfig
    step_count: int
    episode_count: int
    seconds: float
    device: str


def train_policy(**options: Any) -> TrainingResult:
    """Train a policy on demonstrations, as `tcfm train` does.

    Unless `policy` is a preset's name or a `PolicyConfig`, data with a tool rotation selects the `tabletop` preset.

    Args:
        **options: The fields of `TrainConfig`. `data` and `out` are required.
    """
    options = flatten_options(TrainConfig, options)
    config = build_config(TrainConfig, options)
    require(
        not (config.init and any(key.startswith("policy") for key in options)),
        "init= brings its own policy settings. Leave out policy=.",
    )
    require_directory_path(config.out)

    from ..datasets.loading import open_dataset
    from ..datasets.source import FirstEpisodes

    is_primary_process = os.environ.get("RANK", "0") == "0"  # Under torchrun, only rank 0 writes and logs.
    with lock_directory(config.out) if is_primary_process else nullcontext():
        source, issues = open_dataset(config.data)
        if not config.init and (policy_defaults := _select_policy_defaults(options.get("policy"), source.observation)):
            config = build_config(TrainConfig, policy_defaults | options)
        require_range("holdout", config.holdout, 0, max(0, len(source) - 1))
        _check_existing_run(config)
        with preserve_torch_state():
            return _run_training(config, FirstEpisodes(source, len(source) - config.holdout), issues)


def _select_policy_defaults(preset_name: str | None, observation_spec: ObservationSpec) -> dict[str, Any]:
    """Return the `policy` options that the data implies. The caller's own options override them."""
    if preset_name is None and observation_spec.tool_rotation:
        preset_name = TABLETOP_PRESET
    if preset_name != TABLETOP_PRESET:
        return {}
    if all(view.color for view in observation_spec.views):
        return {"policy": preset_name}
    return {"policy": preset_name, "policy.clouds.color": False}


def _check_existing_run(config: TrainConfig) -> None:
    """Raise if training would replace a checkpoint or an export without `overwrite`."""
    if config.overwrite:
        return
    if (config.out / CHECKPOINT).exists():
        require(config.resume, f"{config.out} already holds a run. Add resume=true to continue it, or overwrite=true.")
    elif (config.out / EXPORT).exists():
        require(
            config.resume and _has_pending_run(config.out),
            f"{config.out} holds an export but no checkpoint. Add overwrite=true to replace it.",
        )


def _has_pending_run(run_directory: Path) -> bool:
    return (run_directory / PENDING / CHECKPOINT).exists()


def _run_training(config: TrainConfig, source: EpisodeSource, issues: list[DatasetIssue]) -> TrainingResult:
    from ..datasets.inspection.pretraining_checks import list_pretraining_issues
    from ..policy.training.cloud_sensitivity import describe_low_cloud_sensitivity

    checkpoint = _find_last_checkpoint(config.out) if config.resume else None
    resampling = checkpoint.policy_spec.resampling if checkpoint else ResamplingSettings()
    if checkpoint and resampling is None:  # A run from version 0.5 or earlier keeps its background setting.
        config.policy.clouds.persistent_background = checkpoint.policy_spec.clouds.persistent_background
    trainer, demonstrations = _make_trainer(config, source, resampling)
    if checkpoint:
        trainer.resume(checkpoint)
    if trainer.shard.rank > 0:
        trainer.run_to_completion()
        return _make_result(config.out, trainer, demonstrations)

    log_dataset_issues(issues + list_pretraining_issues(demonstrations))
    _log_input_notes(trainer, demonstrations)
    _train_into_directory(trainer, config.out, checkpoint)
    result = _make_result(config.out, trainer, demonstrations)
    logger.info(
        "%s: %d steps on %d episodes in %.0f s (%s)",
        result.output_path,
        result.step_count,
        result.episode_count,
        result.seconds,
        result.device,
    )
    if warning := describe_low_cloud_sensitivity(trainer.policy_model, demonstrations):
        logger.warning("%s", warning)
    return result


def _find_last_checkpoint(run_directory: Path) -> Checkpoint | None:
    from ..policy.checkpoint import Checkpoint

    for directory in (run_directory / PENDING, run_directory):
        if (directory / CHECKPOINT).exists():
            return Checkpoint(directory)
    return None


def _make_trainer(
    config: TrainConfig, source: EpisodeSource, resampling: ResamplingSettings | None
) -> tuple[Trainer, Demonstrations]:
    from ..datasets.preparation import prepare_fine_tuning_data, prepare_training_data
    from ..policy.checkpoint import Checkpoint
    from ..policy.training.fine_tuning import FineTuner, resolve_tuning_method
    from ..policy.training.trainer import Trainer

    # Large arrays spill to the output's file system, because the system's temporary directory is often in memory.
    temporary_directory = find_existing_ancestor(config.out)
    if not config.init:
        policy_spec, demonstrations = prepare_training_data(
            source, config.policy.clouds, config.policy.chunking, temporary_directory, resampling
        )
        return Trainer(policy_spec, demonstrations, config.policy, config.seed, config.device), demonstrations

    base_checkpoint = Checkpoint(config.init)
    constraints = read_constraints(config.constraints)
    tuning = resolve_tuning_method(config.tuning, constraints, base_checkpoint)
    policy_spec, demonstrations = prepare_fine_tuning_data(
        base_checkpoint.policy_spec, source, temporary_directory, resampling
    )
    fine_tuner = FineTuner(
        base_checkpoint, policy_spec, demonstrations, tuning, constraints, config.steps, config.seed, config.device
    )
    return fine_tuner, demonstrations


def _train_into_directory(trainer: Trainer, run_directory: Path, resumed_checkpoint: Checkpoint | None) -> None:
    """Train to the last step. A finished run or an export stays in place until its replacement is complete."""
    step_count = trainer.record.config.training.steps
    continues_existing_run = False
    if resumed_checkpoint is None:
        discard_pending_run(run_directory)
        is_pending = (run_directory / CHECKPOINT).exists() or (run_directory / EXPORT).exists()
    elif _has_pending_run(run_directory):
        is_pending = True
    elif resumed_checkpoint.record.step < step_count:
        continues_existing_run = True
        is_pending = not resumed_checkpoint.policy_spec.unfinished_steps
        if not is_pending:
            delete_derived_files(run_directory)
    else:
        is_pending = False

    training_steps = trainer.run(run_directory / PENDING if is_pending else run_directory)
    try:
        for _ in track_progress(training_steps, "Train", step_count, trainer.record.step):
            pass
    except BaseException:
        if not _has_pending_run(run_directory):
            discard_pending_run(run_directory)
        raise
    if is_pending:
        commit_pending_run(run_directory, keep_logs=continues_existing_run)


def _log_input_notes(trainer: Trainer, demonstrations: Demonstrations) -> None:
    """Log which parts of the data the policy does not use, and how the data was resampled."""
    policy_spec = trainer.model.policy_spec
    if not policy_spec.observation.views:
        logger.info("The data has no clouds or depth, so the policy reads the state alone.")
    elif trainer.record.config.encoder.tool_relative and not trainer.model.encoder.tool_relative:
        logger.info(
            "Tool-relative points and the yaw and shift augmentations are off: the data does not name the tool's "
            "position, or does not say that its actions are offsets and its clouds points in the base frame. "
            "`tcfm import` can add that."
        )
    color_view_names = [view.name for view in policy_spec.observation.views if view.color]
    if color_view_names and not policy_spec.clouds.color:
        logger.info(
            "The colour of %s is not used. That needs colour in every view, and policy.clouds.color=true.",
            ", ".join(color_view_names),
        )
    if demonstrations.recorded:
        recorded_frame_count = sum(map(len, demonstrations.recorded))
        logger.info(
            f"Resampled {recorded_frame_count:,} frames to {len(demonstrations.state):,} along the tool's path."
        )


def _make_result(run_directory: Path, trainer: Trainer, demonstrations: Demonstrations) -> TrainingResult:
    return TrainingResult(
        output_path=run_directory,
        policy_config=trainer.record.config,
        step_count=trainer.record.config.training.steps,
        episode_count=len(demonstrations.lengths),
        seconds=trainer.record.seconds,
        device=str(trainer.device),
    )
