"""Runs collection, training and evaluation on one MetaWorld task."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from ..core.errors import require, require_choice, require_range
from ..core.run_directory import CHECKPOINT, EVALUATION, EXPORT, REPORT, RESULT
from ..core.utils.atomic_io import encode_json, write_json
from ..core.utils.outputs import lock_directory
from ..datasets.read_errors import translate_read_errors
from ..policy.config import PolicyConfig
from .collection import collect_demonstrations
from .evaluate import evaluate_policy
from .evaluation.seeds import FIRST_TEST_SEED
from .options import build_config, option, preset, require_seeds
from .torch_state import preserve_torch_state
from .training import train_policy

logger = logging.getLogger(__name__)

STORE_NAME = "demonstrations.zarr"
SETTINGS_NAME = "demo.json"
SETTINGS_KEYS = ("task", "demonstrations", "episodes", "seed", "policy")  # These must match for a demo to resume.
MAX_DEMONSTRATIONS = 10_000


@dataclass
class DemoConfig:
    task: str = option("A MetaWorld task, without -v3", "pick-place")
    out: Path | None = option("The run directory to write. The default is runs/TASK", None)
    demonstrations: int = option("The number of expert episodes to train on", 10)
    episodes: int = option("The number of evaluation episodes", 50)
    policy: PolicyConfig = preset("A preset", "default")
    steps: int | None = option("The number of training steps, overriding the preset's", None)
    seed: int = option("The first demonstration's seed, and the training seed", 0)
    device: str = option("auto, cpu, cuda or cuda:N", "auto")
    overwrite: bool = option("Replace an existing demo", False)

    def __post_init__(self) -> None:
        require_seeds(self.seed, self.episodes)
        require_range("demonstrations", self.demonstrations, 1, MAX_DEMONSTRATIONS)
        self.policy = self.policy.with_steps(self.steps)


@dataclass(frozen=True)
class DemoResult:
    """The run directory, the evaluation's HTML report, and its success rate from 0 to 1."""

    output_path: Path
    report_path: Path
    success_rate: float


def run_demo(**options: Any) -> DemoResult:
    """Collect demonstrations, train a policy and evaluate it, as `tcfm demo` does. A second call resumes.

    Args:
        **options: The fields of `DemoConfig`, all of which have defaults.
    """
    config = build_config(DemoConfig, options)

    from ..envs.metaworld import TASKS

    require_choice("task", config.task, TASKS)
    run_directory = config.out or Path("runs") / config.task
    result_path = run_directory / EVALUATION / RESULT
    report_path = run_directory / EVALUATION / REPORT
    with lock_directory(run_directory):
        can_resume = not config.overwrite and _has_same_settings(config, run_directory)
        if not can_resume:
            require(
                config.overwrite or not _has_outputs(run_directory),
                f"{run_directory} holds a run with other settings. Choose another out=, or add overwrite=true.",
            )
            _check_training_settings(config)
        if can_resume and result_path.exists() and report_path.exists():
            logger.info("This demo is finished. Add overwrite=true to run it again.\nReport: %s", report_path)
        else:
            _run_stages(config, run_directory)
        with translate_read_errors(result_path):
            success_rate = msgspec.json.decode(result_path.read_bytes())["success_rate"]
    return DemoResult(output_path=run_directory, report_path=report_path, success_rate=success_rate)


def _run_stages(config: DemoConfig, run_directory: Path) -> None:
    store_path = run_directory / STORE_NAME
    settings_path = run_directory / SETTINGS_NAME
    # An existing demo keeps its settings file until its weights have been replaced.
    if not _has_outputs(run_directory):
        write_json(settings_path, _get_settings(config))
    write_mode = {"overwrite": config.overwrite, "resume": not config.overwrite}
    collect_demonstrations(
        task=config.task, out=store_path, episodes=config.demonstrations, seed=config.seed, **write_mode
    )
    train_policy(
        data=store_path, out=run_directory, policy=config.policy, seed=config.seed, device=config.device, **write_mode
    )
    write_json(settings_path, _get_settings(config))
    evaluate_policy(
        run=run_directory,
        episodes=config.episodes,
        seed=config.seed + FIRST_TEST_SEED,
        device=config.device,
        overwrite=True,
    )


def _get_settings(config: DemoConfig) -> dict[str, Any]:
    return {key: getattr(config, key) for key in SETTINGS_KEYS}


def _has_same_settings(config: DemoConfig, run_directory: Path) -> bool:
    settings_path = run_directory / SETTINGS_NAME
    return settings_path.is_file() and settings_path.read_bytes() == encode_json(_get_settings(config))


def _has_outputs(run_directory: Path) -> bool:
    return any((run_directory / name).exists() for name in (STORE_NAME, CHECKPOINT, EXPORT, f"{EVALUATION}/{RESULT}"))


def _check_training_settings(config: DemoConfig) -> None:
    """Set up training on one demonstration, so that invalid settings raise before anything is written."""
    from ..datasets.preparation import prepare_training_data
    from ..envs.collection import collect_in_memory
    from ..envs.registry import make_env
    from ..policy.training.trainer import Trainer

    logger.info("Loading. The first run also compiles the depth and point cloud kernels.")
    source = collect_in_memory(make_env(config.task), config.seed, 1)
    policy_spec, demonstrations = prepare_training_data(source, config.policy.clouds, config.policy.chunking)
    with preserve_torch_state():
        Trainer(policy_spec, demonstrations, config.policy, device=config.device)
