"""The training loop."""

import hashlib
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from ...core.errors import require
from ...core.policy_spec import PolicySpec
from ...core.run_directory import LOGS
from ...datasets.identity import compute_fingerprints
from ...datasets.training_data import Demonstrations
from ..checkpoint import Checkpoint, TrainingRecord, save_checkpoint
from ..config import PolicyConfig
from ..devices import choose_device, has_native_bfloat16, raise_malloc_thresholds
from ..model import PolicyModel
from ..shard import SINGLE_PROCESS
from .batch_sampler import Batch, BatchSampler
from .cloud_sensitivity import are_actions_finite
from .cuda_graph import CapturedBackward
from .distributed import check_batch_divisibility, get_local_device, get_local_shard
from .objective import ImitationObjective, LossTerms, ObjectiveFactory, TrainingSetup
from .optimizer import Optimizer
from .resume import check_resumable

LOG_INTERVAL_STEPS = 50

# Limit on the ratio of the last loss to the first. An untrained network's loss is about 1.
MAX_LOSS_GROWTH = 100.0

# With CUDA graphs, batches are augmented in blocks, which takes as many kernel launches as one batch does.
MAX_POINTS_PER_BLOCK = 2**21
MAX_BATCHES_PER_BLOCK = 16


class Trainer:
    """Trains one policy. Each step's random numbers derive from the seed and the step's index, so resuming is exact.

    Args:
        policy_spec: The policy's inputs, outputs and preprocessing.
        demonstrations: The preprocessed training data.
        config: The policy's settings.
        seed: Seed of the initial weights, the batches and the noise.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` to use a GPU if there is one.
        make_objective: Constructs the model and its losses. The default trains a new model by imitation.

    Attributes:
        record: The settings and progress that the checkpoint stores.
        model: The model whose weights the optimizer updates. Use `policy_model` for inference.
        shard: This process's part of each batch.
        captures: Whether the forward and backward passes are replayed from CUDA graphs.
    """

    def __init__(
        self,
        policy_spec: PolicySpec,
        demonstrations: Demonstrations,
        config: PolicyConfig,
        seed: int = 0,
        device: str = "auto",
        *,
        make_objective: ObjectiveFactory = ImitationObjective.from_scratch,
    ) -> None:
        self.device = get_local_device(choose_device(device))
        self.shard = get_local_shard()
        check_batch_divisibility(config, self.shard.world_size)
        self.record = _make_training_record(config, seed, demonstrations)
        self._demonstrations = demonstrations

        raise_malloc_thresholds()
        torch.manual_seed(seed)
        self.objective = make_objective(TrainingSetup(policy_spec, demonstrations, config, self.device, self.shard))
        self.model = self.objective.model
        self.batch_sampler = BatchSampler(demonstrations, self.model, self.device, self.objective.augment_config)
        self.optimizer = Optimizer(self.model)

        self._generator = _get_default_generator(self.device)
        self._uses_bfloat16 = self.objective.supports_bfloat16 and _selects_bfloat16(config, self.device)
        self.captures = (
            self.objective.supports_cuda_graphs and self.device.type == "cuda" and self.shard == SINGLE_PROCESS
        )
        self._captured_backward: CapturedBackward | None = None
        self._block: Batch | None = None
        self._block_start_step = 0
        self._first_losses: LossTerms = {}
        self._unlogged_losses: dict[str, list[Tensor]] = defaultdict(list)
        self._latest_loss = 0.0

    @property
    def policy_model(self) -> PolicyModel:
        """The EMA of the weights, which is the model to use for inference."""
        return self.optimizer.ema_model

    def resume(self, checkpoint: Checkpoint) -> None:
        """Restore a checkpoint of the same data, seed and settings. Only the number of steps may be larger."""
        check_resumable(checkpoint, self.record, self.model.policy_spec, self.objective.constraints)
        self.optimizer.restore_state(checkpoint)
        self.record.step = checkpoint.record.step
        self.record.seconds = checkpoint.record.seconds
        self.record.losses = checkpoint.record.losses

    def step(self) -> None:
        """Run one optimizer step."""
        step = self.record.step
        terms = self._replay_backward(step) if self.captures else self._run_backward(step)
        self.optimizer.apply_gradients(step)
        for name, term in terms.items():
            self._unlogged_losses[name].append(term.detach())
        if not self._first_losses:
            self._first_losses = {name: term.detach().clone() for name, term in terms.items()}
        self.record.step += 1

    def run_to_completion(self) -> None:
        """Run the remaining steps without writing any file."""
        while not self._is_complete:
            self.step()
            if self._is_complete or self.record.step % LOG_INTERVAL_STEPS == 0:
                self._flush_mean_losses()
        self._check_divergence()

    def run(self, run_directory: Path) -> Iterator[int]:
        """Run the remaining steps, writing checkpoints and TensorBoard logs to `run_directory`.

        Yields:
            The number of completed steps, after each step.
        """
        record = self.record
        start_time = time.perf_counter() - record.seconds
        with SummaryWriter(str(run_directory / LOGS), purge_step=record.step + 1) as writer:
            while not self._is_complete:
                self.step()
                should_save = self._is_complete or record.step % record.config.training.checkpoint_every == 0
                if should_save or record.step % LOG_INTERVAL_STEPS == 0:
                    self._log_losses(writer)
                if should_save:
                    self._check_divergence()
                    record.seconds = time.perf_counter() - start_time
                    save_checkpoint(run_directory, self.policy_model, record, self.optimizer.get_state())
                yield record.step

    def compute_weighted_loss(self, batch: Batch, step: int) -> tuple[Tensor, LossTerms]:
        """Return the weighted sum of the objective's loss terms, and the unweighted terms."""
        # A CUDA graph would replay the cached casts of the weights as they were at capture time.
        with torch.autocast(self.device.type, torch.bfloat16, self._uses_bfloat16, cache_enabled=not self.captures):
            terms = self.objective.compute_losses(batch, step)
        weighted_terms = [self.objective.loss_weights[name] * term for name, term in terms.items()]
        return torch.stack(weighted_terms).sum(), terms

    @property
    def _is_complete(self) -> bool:
        return self.record.step >= self.record.config.training.steps

    def _seed_generator(self, *entropy: int) -> None:
        seed_sequence = np.random.SeedSequence([self.record.seed, *entropy])
        self._generator.manual_seed(int(seed_sequence.generate_state(1)[0]))

    def _run_backward(self, step: int) -> LossTerms:
        """Compute a step's gradients in eager mode, and store them in the parameters' `grad`."""
        self._seed_generator(step)
        batch = self.batch_sampler.sample_batch(step).select_samples(self.shard.sample_slice)
        total_loss, terms = self.compute_weighted_loss(batch, step)
        total_loss.backward()
        return terms

    def _replay_backward(self, step: int) -> LossTerms:
        """Compute a step's gradients from a CUDA graph, and store them in the parameters' `grad`."""
        batch = self._get_batch_from_block(step)
        get_representative_step = self.model.objective.get_representative_step
        if self._captured_backward is None:
            self._captured_backward = CapturedBackward(
                parameters=self.optimizer.weights,
                compute_loss=self.compute_weighted_loss,
                example_batch=batch,
                representative_steps={0, get_representative_step(1)},
            )
        self._seed_generator(step)
        return self._captured_backward.replay(batch, get_representative_step(step))

    def _get_batch_from_block(self, step: int) -> Batch:
        """Return a step's batch, after sampling the block that contains it if that is not the current block."""
        config = self.record.config
        batch_size = config.training.batch
        points_per_batch = batch_size * config.clouds.points * config.chunking.history
        batch_count = min(max(1, MAX_POINTS_PER_BLOCK // points_per_batch), MAX_BATCHES_PER_BLOCK)
        index_in_block = step % batch_count
        start_step = step - index_in_block
        if self._block is None or self._block_start_step != start_step:
            self._seed_generator(start_step, 1)  # The 1 separates this random stream from the step's own.
            self._block = self.batch_sampler.sample_batch(start_step, batch_count)
            self._block_start_step = start_step
        return self._block.select_samples(slice(index_in_block * batch_size, (index_in_block + 1) * batch_size))

    def _log_losses(self, writer: SummaryWriter) -> None:
        for name, mean in self._flush_mean_losses().items():
            self.record.losses.setdefault(name, []).append((self.record.step, mean))
            writer.add_scalar(f"loss/{name}", mean, self.record.step)

    def _flush_mean_losses(self) -> dict[str, float]:
        """Return each term's mean since the last call, and raise if one is not finite. This synchronizes the device."""
        means = {name: torch.stack(terms).mean().item() for name, terms in self._unlogged_losses.items()}
        self._unlogged_losses.clear()
        require(all(map(math.isfinite, means.values())), self._describe_divergence())
        self._latest_loss = _get_main_loss(means)
        return means

    def _check_divergence(self) -> None:
        """Raise if the weights give no usable actions, which can happen although every loss was finite."""
        first_loss = _get_main_loss({name: term.item() for name, term in self._first_losses.items()})
        has_loss_exploded = self._is_complete and self._latest_loss > MAX_LOSS_GROWTH * max(first_loss, 1)
        require(
            not has_loss_exploded and are_actions_finite(self.policy_model, self._demonstrations),
            self._describe_divergence(),
        )

    def _describe_divergence(self) -> str:
        key = "tuning.learning_rate" if self.record.tuning else "policy.training.learning_rate"
        return f"Training diverged by step {self.record.step}. Lower {key} and start again."


def _make_training_record(config: PolicyConfig, seed: int, demonstrations: Demonstrations) -> TrainingRecord:
    trajectories = demonstrations.get_recorded_trajectories()
    # Clouds are excluded, since their last bits depend on the processor, and a run may move to another machine.
    digest = hashlib.sha256()
    digest.update(np.concatenate([trajectory.state for trajectory in trajectories]).tobytes())
    digest.update(np.concatenate([trajectory.actions for trajectory in trajectories]).tobytes())
    digest.update(np.array([len(trajectory) for trajectory in trajectories]).tobytes())
    return TrainingRecord(
        config=config,
        seed=seed,
        data_digest=digest.hexdigest(),
        episodes=demonstrations.compute_episode_digests(),
        fingerprints=compute_fingerprints([trajectory.state for trajectory in trajectories]),
        sensor_checksums=demonstrations.sensor_checksums,
    )


def _selects_bfloat16(config: PolicyConfig, device: torch.device) -> bool:
    if config.training.precision == "auto":
        return has_native_bfloat16(device)
    return config.training.precision == "bfloat16"


def _get_default_generator(device: torch.device) -> torch.Generator:
    if device.type != "cuda":
        return torch.default_generator
    # Allocating a tensor initializes CUDA, which creates the generators, and resolves a device without an index.
    device_index = torch.empty(0, device=device).get_device()
    return torch.cuda.default_generators[device_index]


def _get_main_loss(losses: Mapping[str, float]) -> float:
    return losses.get("rectified", max(losses.values(), default=0))
