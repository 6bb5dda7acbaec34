"""A run's checkpoint: one safetensors file with the weights, the policy spec, the config and the optimizer state."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..core.errors import TcfmError, require
from ..core.policy_spec import POLICY_SPEC_KEY, PolicySpec
from ..core.run_directory import CHECKPOINT
from ..core.utils.atomic_io import write_bytes
from ..core.weights import POLICY_PREFIX
from .config import PolicyConfig, TuningConfig
from .migration import convert_from_stored_keys, convert_to_stored_keys, upgrade_training_record
from .model import PolicyModel

TRAINING_RECORD_KEY = "tcfm.training"


@dataclass
class TrainingRecord:
    """The settings, data and progress of a training run.

    Attributes:
        config: The policy's settings.
        seed: The training seed.
        data_digest: Digest of the demonstrations' states and actions.
        step: Number of completed steps.
        seconds: Training time so far.
        losses: For each loss term, (step, mean since the previous entry) pairs.
        episodes: Digest of each demonstration, so that offline evaluation can exclude it.
        tuning: The fine-tuning settings, if the run was fine-tuned.
        constraints: Digest of the constraints that fine-tuning learned.
        fingerprints: Identifies each demonstration even after it has been trimmed or converted.
        sensor_checksums: Checksums of each demonstration's raw views, so that resuming detects a change in the clouds
            or the calibration.
    """

    config: PolicyConfig
    seed: int
    data_digest: str
    step: int = 0
    seconds: float = 0.0
    losses: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    episodes: list[str] = field(default_factory=list)
    tuning: TuningConfig | None = None
    constraints: str | None = None
    fingerprints: list[list[int]] = field(default_factory=list)
    sensor_checksums: list[list[float]] = field(default_factory=list)


def save_checkpoint(
    run_directory: Path, model: PolicyModel, record: TrainingRecord, optimizer_state: dict[str, Tensor]
) -> None:
    """Replace the run's checkpoint atomically.

    Args:
        run_directory: The directory to write to.
        model: The weights for inference, which are the EMA weights.
        record: The run's settings and progress.
        optimizer_state: The other tensors that resuming needs.
    """
    tensors = model.state_dict(prefix=POLICY_PREFIX) | optimizer_state
    metadata = {
        POLICY_SPEC_KEY: model.policy_spec.to_json(),
        TRAINING_RECORD_KEY: msgspec.json.encode(record).decode(),
    }
    # safetensors' own file writer would make the file unreadable to other users.
    write_bytes(run_directory / CHECKPOINT, safetensors.torch.save(convert_to_stored_keys(tensors), metadata))


class Checkpoint:
    """A run's checkpoint, opened for reading.

    Attributes:
        path: The checkpoint file.
        policy_spec: The policy's inputs, outputs and preprocessing.
        record: The run's settings and progress.
    """

    def __init__(self, run_directory: Path) -> None:
        self.path = run_directory / CHECKPOINT
        require(
            not run_directory.is_file(),
            f"{run_directory} is a file. Specify the run directory that contains {CHECKPOINT}.",
        )
        require(self.path.is_file(), f"There is no checkpoint at {self.path}. Run `tcfm train` to write one.")
        try:
            self._file = safe_open(self.path, framework="pt")
            metadata = self._file.metadata() or {}
            self.policy_spec = PolicySpec.from_metadata(metadata, self.path)
            stored_record = msgspec.json.decode(metadata.get(TRAINING_RECORD_KEY, ""))
            self.record = msgspec.convert(upgrade_training_record(stored_record), TrainingRecord)
        except (SafetensorError, msgspec.DecodeError) as error:
            raise TcfmError(f"The checkpoint {self.path} is truncated or damaged: {error}.") from error
        total_steps = self.record.config.training.steps
        if self.record.step < total_steps:
            self.policy_spec = replace(self.policy_spec, unfinished_steps=(self.record.step, total_steps))

    def read_tensors(self, prefix: str) -> dict[str, Tensor]:
        """Read the tensors whose keys start with `prefix`, and return them under the rest of their keys."""
        keys = [key for key in self._file.keys() if key.startswith(prefix)]  # noqa: SIM118
        return convert_from_stored_keys({key.removeprefix(prefix): self._file.get_tensor(key) for key in keys})

    def load_model(self, policy_spec: PolicySpec | None = None) -> PolicyModel:
        """Load the EMA model on the CPU, frozen and in evaluation mode. `policy_spec` overrides the stored spec."""
        with torch.random.fork_rng(devices=[]):
            model = PolicyModel(policy_spec or self.policy_spec, self.record.config)
            if self.record.tuning:
                model.add_fine_tuning_head(self.record.tuning.method)
        try:
            model.load_state_dict(self.read_tensors(POLICY_PREFIX))
        except RuntimeError as error:
            raise TcfmError(f"The weights in {self.path} do not match its config: {error}") from error
        return model.eval().requires_grad_(False)
