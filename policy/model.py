"""The whole policy as one module, from point clouds in metres to actions in the spec's units."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..core.policy_spec import PolicySpec
from ..datasets.training_data import Demonstrations
from .action_codec import ActionCodec, MotionColumns, MuLawCompression, disable_autocast
from .config import PolicyConfig
from .diffusion import DiffusionObjective
from .flow.objective import FlowObjective
from .flow.path import StraightPath
from .flow.solvers import SolverStep, solve_ode
from .networks.encoder import Encoder
from .networks.fine_tuning_heads import FinalStepHead, ReferenceHead
from .networks.heads import ConditionedHead
from .networks.mlp import MlpHead
from .networks.normalization import ActionScaler
from .networks.unet import UnetHead
from .shard import SINGLE_PROCESS, Shard

HEAD_CLASSES = {"mlp": MlpHead, "unet": UnetHead}


@dataclass(frozen=True)
class SamplingContext:
    """A batch of encoded observations: everything that sampling needs other than the noise and the prefix.

    Attributes:
        condition: (batch, condition_dim) output of the encoder.
        state: (batch, state_dim) latest robot state.
        generation_mask: (batch, horizon, 1) booleans, true for the actions after the prefix.
        head: The head, conditioned on these observations.
        codec: The transform between physical and normalized actions for these observations.
    """

    condition: Tensor
    state: Tensor
    generation_mask: Tensor
    head: ConditionedHead
    codec: ActionCodec

    @property
    def scaler(self) -> ActionScaler:
        return self.codec.scaler

    def encode(self, actions: Tensor) -> Tensor:
        """Convert physical actions to normalized units."""
        return self.codec.encode(actions)

    def decode(self, x: Tensor) -> Tensor:
        """Convert normalized actions to physical units, without clamping them."""
        return self.codec.decode(x)

    def make_initial_value(self, noise: Tensor, prefix: Tensor) -> Tensor:
        """Return the sampler's (batch, horizon, action_dim) initial value: the encoded prefix, followed by noise."""
        return torch.where(self.generation_mask, noise, self.codec.encode(prefix))

    def decode_final_value(self, x: Tensor, prefix: Tensor) -> Tensor:
        """Convert the sampler's final value to physical actions that are within bounds and start with the prefix."""
        actions = self.codec.scaler.clamp_to_bounds(self.codec.decode(x))
        return torch.where(self.generation_mask, actions, prefix)

    def repeat(self, repeat_count: int) -> SamplingContext:
        """Return the context for `repeat_count` concatenated copies of the batch."""
        return SamplingContext(
            condition=torch.cat([self.condition] * repeat_count),
            state=torch.cat([self.state] * repeat_count),
            generation_mask=torch.cat([self.generation_mask] * repeat_count),
            head=self.head.repeat(repeat_count),
            codec=self.codec.repeat(repeat_count),
        )

    def make_training_path(self, chunks: Tensor, sample_count: int, shard: Shard = SINGLE_PROCESS) -> StraightPath:
        """Draw `sample_count` paths from noise to each of the (batch, horizon, action_dim) physical `chunks`.

        On the prefix, a path starts at the data. The prefix is thus clean at every time, and adds nothing to any loss.
        """
        data = self.codec.encode(chunks).repeat(sample_count, 1, 1)
        noise = data.lerp(shard.draw_normal_like(data), self.head.generation_mask.repeat(sample_count, 1, 1))
        return StraightPath(noise, data, shard)


class PolicyModel(nn.Module):
    """An encoder, a head, the action normalization, and the generative objective that trains and samples them.

    Checkpoints store the optimizer state by parameter index, so the order in which parameters are registered, here and
    in every submodule, is part of the checkpoint format.
    """

    def __init__(self, policy_spec: PolicySpec, config: PolicyConfig) -> None:
        super().__init__()
        action_spec = policy_spec.canonical_action
        self.policy_spec = policy_spec
        self.config = config
        self.encoder = Encoder(policy_spec, config.encoder)
        self.head = HEAD_CLASSES[config.head.kind](
            horizon=policy_spec.chunking.horizon,
            action_dim=action_spec.dimension,
            condition_dim=self.encoder.output_dim,
            config=config.head,
        )
        if config.augment.mirror:
            # Added to the condition of mirrored samples, so that a task that is not left-right symmetric is learned.
            self.mirror_embedding = nn.Parameter(torch.zeros(self.encoder.output_dim))
        self.action_scaler = ActionScaler(action_spec)
        if self.encoder.uses_tool_axes:
            self.motion_columns = MotionColumns(action_spec)
            if config.encoder.fine_steps:
                # Never read. It makes a version without μ-law compression reject these weights.
                self.register_buffer("mu_law_threshold", torch.tensor(config.encoder.fine_steps))
        self.objective = (
            FlowObjective(config.flow) if config.objective == "flow" else DiffusionObjective(config.diffusion)
        )
        self.final_step_head: FinalStepHead | None = None
        self.reference_head: ReferenceHead | None = None

    def add_fine_tuning_head(self, method: str) -> None:
        """Add the head that `tuning.method` trains, if it has one. The head starts as a copy of the trained head."""
        if method == "spg":
            chunk_dim = self.policy_spec.chunking.horizon * self.policy_spec.canonical_action.dimension
            self.reference_head = ReferenceHead(self.head, self.encoder.output_dim, chunk_dim)
        elif method in ("fm_dd", "fm_re"):
            self.final_step_head = FinalStepHead(self.head, self.encoder.output_dim, self.policy_spec)

    def fit_scalers(self, demonstrations: Demonstrations) -> None:
        """Fit the normalization of the points, the state and the actions."""
        self.encoder.fit_scalers(demonstrations)
        self.action_scaler.fit(demonstrations.actions)

    def extend_scalers(self, demonstrations: Demonstrations) -> None:
        """Refit the columns of further demonstrations that the fitted scalers would clamp, and keep the others."""
        self.encoder.state_scaler.extend(self.encoder.select_visible_state(demonstrations.state))
        self.action_scaler.extend(demonstrations.actions)

    def forward(self, clouds: Tensor, state: Tensor, noise: Tensor, prefix: Tensor, prefix_length: Tensor) -> Tensor:
        """Sample action chunks. Every traced, captured or exported graph is made from this method.

        Args:
            clouds: (batch, history, views, points, channels) points in the base frame, in metres.
            state: (batch, history, state_dim) robot states.
            noise: (batch, horizon, action_dim) standard normal samples.
            prefix: (batch, horizon, action_dim) actions, in the spec's units.
            prefix_length: (batch,) number of leading actions to take from `prefix`.

        Returns:
            (batch, horizon, action_dim) actions, in the spec's units.
        """
        context = self.make_context(clouds, state, prefix_length)
        x = context.make_initial_value(noise, prefix)
        if isinstance(self.objective, FlowObjective):
            x = solve_ode(self.make_solver_steps(context), x)
        else:
            x = self.objective.denoise(context.head, x)
        return context.decode_final_value(x, prefix)

    def make_context(
        self, clouds: Tensor, state: Tensor, prefix_length: Tensor, mirror_flags: Tensor | None = None
    ) -> SamplingContext:
        """Encode a batch of observations.

        The arguments are those of `forward`. In training, `mirror_flags` is (batch, 1), and 1 for a mirrored sample.
        """
        state = self.encoder.remove_tilt(state)
        condition = self.encoder(clouds, state)
        if mirror_flags is not None:
            condition = condition + mirror_flags * self.mirror_embedding
        action_indices = torch.arange(self.policy_spec.chunking.horizon, device=prefix_length.device)
        generation_mask = action_indices[:, None] >= prefix_length[:, None, None]
        latest_state = state[:, -1]
        return SamplingContext(
            condition=condition,
            state=latest_state,
            generation_mask=generation_mask,
            head=self.head.bind_condition(condition, generation_mask.float()),
            codec=self._make_codec(latest_state),
        )

    def make_solver_steps(self, context: SamplingContext) -> list[SolverStep]:
        """Return the steps of a flow policy's sampler, from t = 0 to t = 1."""
        assert isinstance(self.objective, FlowObjective)
        if self.final_step_head is None:
            return self.objective.make_solver_steps(context.head)
        final_head = self.final_step_head.bind_condition(context.condition, context.state, context.head.generation_mask)
        return self.objective.make_solver_steps(context.head, final_head)

    def compute_losses(
        self, context: SamplingContext, chunks: Tensor, step: int, shard: Shard = SINGLE_PROCESS
    ) -> dict[str, Tensor]:
        """Return the objective's unweighted loss terms.

        Args:
            context: The encoded observations.
            chunks: (batch, horizon, action_dim) demonstrated actions, in the spec's units.
            step: The training step, which determines the terms that are computed.
            shard: This process's part of the global batch.
        """
        sample_count = self.config.training.noise_draws
        head = context.head.repeat(sample_count)
        return self.objective.compute_losses(head, context.make_training_path(chunks, sample_count, shard), step)

    def make_example_inputs(self) -> dict[str, Tensor]:
        """Return seeded random arguments for `forward`, in order, with a batch size of one."""
        generator = torch.Generator().manual_seed(0)
        inputs = {
            name: 0.3 * torch.randn(1, *shape, generator=generator)
            for name, shape in self.policy_spec.get_input_shapes().items()
        }
        return inputs | {"prefix_length": torch.tensor([min(1, self.policy_spec.chunking.max_prefix)])}

    def _make_codec(self, state: Tensor) -> ActionCodec:
        if not self.encoder.uses_tool_axes:
            return ActionCodec(self.action_scaler)
        with disable_autocast():
            tool_from_base = self.motion_columns.make_action_rotation(self.encoder.compute_tool_from_base(state))
        threshold = self.config.encoder.fine_steps
        compression = MuLawCompression(threshold, self.motion_columns.non_motion_projection) if threshold else None
        return ActionCodec(self.action_scaler, tool_from_base, compression)
