"""The policies that the constraints suite steers. Each is trained once, and cached in the output directory."""

from dataclasses import dataclass
from pathlib import Path

from ...core.constraints import Constraints
from ...core.run_directory import CHECKPOINT
from ...datasets.preparation import prepare_fine_tuning_data, prepare_training_data
from ...datasets.source import EpisodeList
from ...envs.collection import collect_in_memory
from ...envs.metaworld import MetaWorldEnv
from ...policy.checkpoint import Checkpoint
from ...policy.config import PolicyConfig, TuningConfig
from ...policy.model import PolicyModel
from ...policy.training.fine_tuning import FineTuner
from ...policy.training.trainer import Trainer
from ..success.jobs import SEEDS_PER_REPEAT, compute_digest

POLICY_DIRECTORY_NAME = "steered_policies"


@dataclass(frozen=True, kw_only=True)
class SuiteContext:
    """The settings that all parts of the suite share, and access to the cached policies.

    Attributes:
        output_directory: The suite's output directory.
        policy_config: The configuration of every policy.
        seed: Selects the demonstrations, and seeds the training.
        evaluation_seeds: The environment seeds of the evaluation episodes.
    """

    output_directory: Path
    policy_config: PolicyConfig
    seed: int
    evaluation_seeds: range

    def load_or_train(self, env: MetaWorldEnv, name: str, episode_count: int = 10) -> Checkpoint:
        """Return the cached policy `name`, after training it on demonstrations from `env` if it is incomplete."""
        config = self.policy_config
        run_directory = self.output_directory / POLICY_DIRECTORY_NAME / f"{name}-{compute_digest([config, self.seed])}"
        if not _is_training_complete(run_directory):
            source = self.collect_demonstrations(env, episode_count)
            policy_spec, demonstrations = prepare_training_data(source, config.clouds, config.chunking)
            for _ in Trainer(policy_spec, demonstrations, config, self.seed, "cpu").run(run_directory):
                pass
        return Checkpoint(run_directory)

    def fine_tune_policy(
        self, env: MetaWorldEnv, base: Checkpoint, tuning: TuningConfig, constraints: Constraints | None = None
    ) -> PolicyModel:
        """Fine-tune `base` on the demonstrations that it was trained on."""
        source = self.collect_demonstrations(env, len(base.record.episodes))
        policy_spec, demonstrations = prepare_fine_tuning_data(base.policy_spec, source)
        fine_tuner = FineTuner(base, policy_spec, demonstrations, tuning, constraints, seed=self.seed, device="cpu")
        fine_tuner.run_to_completion()
        return fine_tuner.policy_model

    def collect_demonstrations(self, env: MetaWorldEnv, episode_count: int, seed_offset: int = 0) -> EpisodeList:
        """Collect expert episodes, and check that none uses an evaluation seed."""
        source = collect_in_memory(env, self.seed * SEEDS_PER_REPEAT + seed_offset, episode_count)
        source.provenance.check_seeds_held_out(self.evaluation_seeds, "suite.first_start")
        return source


def _is_training_complete(run_directory: Path) -> bool:
    if not (run_directory / CHECKPOINT).exists():
        return False
    record = Checkpoint(run_directory).record
    return record.step == record.config.training.steps
