"""A policy's settings. The presets in `configs/policy` supply the values.

Checkpoints store these dataclasses. When you add a field, add its value for older checkpoints to `migration.py`.
"""

from dataclasses import dataclass, field, replace

from ..core.errors import require, require_choice, require_range
from ..core.policy_spec import Chunking, CloudSettings
from .constants import AugmentConstants, EncoderConstants, FlowConstants

MAX_WIDTH = 8192
MAX_LAYER_COUNT = 16


def _validate_widths(key: str, widths: list[int]) -> None:
    require_range(f"The length of {key}", len(widths), 1, MAX_LAYER_COUNT)
    for width in widths:
        require_range(key, width, 1, MAX_WIDTH)


@dataclass
class EncoderConfig:
    """The observation encoder: a PointNet per view, and an MLP for the state.

    Attributes:
        widths: Output width of each per-point layer of a PointNet.
        features: Number of features that each view, and the state, contribute to the conditioning vector.
        layer_norm: Apply layer normalization after each per-point layer.
        shared: Use one PointNet for all views.
        tool_relative: Express points relative to the tool, and hide the tool's x and y from the network. It applies
            when the specs declare the tool's position and the actions are base-frame deltas.
        tool_axes: Also express the points and the predicted motion in the tool's axes. It applies when the specs
            declare the tool's orientation too.
        fine_steps: With `tool_axes`, the μ-law threshold as a fraction of the largest demonstrated motion. Larger
            motions are compressed logarithmically inside the network, so that a correction of a millimetre counts in
            the loss. 0 disables the compression.
        constants: Scales of the input features.
    """

    widths: list[int]
    features: int
    layer_norm: bool
    shared: bool
    tool_relative: bool
    tool_axes: bool
    fine_steps: float
    constants: EncoderConstants = field(default_factory=EncoderConstants)

    def __post_init__(self) -> None:
        _validate_widths("encoder.widths", self.widths)
        require_range("encoder.fine_steps", self.fine_steps, 0, 1)
        require_range("encoder.features", self.features, 1, MAX_WIDTH)


@dataclass
class HeadConfig:
    """The network that maps a noisy action chunk to a velocity or a clean chunk.

    Attributes:
        kind: `mlp` for residual blocks on the flattened chunk, or `unet` for a 1-D U-Net along it.
        channels: Width of each residual block (`mlp`) or of each level (`unet`).
        time_features: Dimension of the sinusoidal time embedding.
        kernel: Kernel size of the U-Net's convolutions.
        blocks: Number of residual blocks at each level of the U-Net.
    """

    kind: str
    channels: list[int]
    time_features: int
    kernel: int
    blocks: int

    def __post_init__(self) -> None:
        require_choice("head.kind", self.kind, ("mlp", "unet"))
        _validate_widths("head.channels", self.channels)
        require_range("head.time_features", self.time_features, 4, 1024)
        require_range("head.blocks", self.blocks, 1, 8)
        require(self.time_features % 2 == 0, f"head.time_features must be even, got {self.time_features}.")
        require(self.kernel in range(1, 32, 2), f"head.kernel must be odd and at most 31, got {self.kernel}.")
        require(
            self.kind != "mlp" or len(set(self.channels)) == 1,
            f"With head.kind=mlp, head.channels must all be equal, got {self.channels}.",
        )


@dataclass
class LossWeights:
    """The weight of each flow loss. A loss with weight 0 is not computed.

    Attributes:
        rectified: Weight of the rectified flow loss, which regresses the straight path's velocity.
        consistency: Weight of the loss that compares the segment endpoints predicted at two nearby times.
        multistep: Weight of the integration error between two random times.
        smooth: Weight of the velocity's change along the path.
        action: Weight of the integration error from the noise to the demonstrated chunk.
    """

    rectified: float
    consistency: float
    multistep: float
    smooth: float
    action: float

    def __post_init__(self) -> None:
        for name, weight in vars(self).items():
            require_range(f"flow.weights.{name}", weight, 0, 1000)
        require(any(vars(self).values()), "flow.weights cannot all be 0. Set at least one to a positive value.")


@dataclass
class FlowConfig:
    """The flow-matching losses and sampler. Flow time t runs from 0 (noise) to 1 (data).

    Attributes:
        weights: The weight of each loss.
        predicts: Whether the head outputs the `velocity`, or the clean `sample` at the end of the flow.
        min_remaining: With `predicts=sample`, the velocity is (output - x) / max(1 - t, min_remaining).
        time_power: The rectified loss draws t as U^time_power, for a uniform U. Values above 1 favour early times,
            where the output depends most on the observation.
        solver: The ODE solver: `euler`, `midpoint` or `rk4`.
        steps: Number of solver steps from t = 0 to `solve_until`.
        solve_until: Time from which one Euler step finishes, since the true velocity field is singular at t = 1.
        consistency_gap: δ, the time between the two points that the consistency loss compares.
        consistency_alpha: α, the weight of the consistency loss's velocity term.
        segments: Number of equal segments of [0, 1] that the consistency loss straightens.
        multistep_draws: Number of random intervals that the multistep loss averages.
        trajectory_batch: Number of chunks per batch that the losses other than `rectified` use.
        trajectory_every: Interval, in training steps, at which the losses other than `rectified` are computed.
        constants: Constants of the losses and the sampler.
    """

    weights: LossWeights
    predicts: str
    min_remaining: float
    time_power: float
    solver: str
    steps: int
    solve_until: float
    consistency_gap: float
    consistency_alpha: float
    segments: int
    multistep_draws: int
    trajectory_batch: int
    trajectory_every: int
    constants: FlowConstants = field(default_factory=FlowConstants)

    def __post_init__(self) -> None:
        require_choice("flow.predicts", self.predicts, ("velocity", "sample"))
        require_choice("flow.solver", self.solver, ("euler", "midpoint", "rk4"))
        for name in ("min_remaining", "solve_until", "consistency_gap"):
            require_range(f"flow.{name}", getattr(self, name), 0.001, 1)
        for name in ("steps", "segments", "multistep_draws", "trajectory_batch", "trajectory_every"):
            require_range(f"flow.{name}", getattr(self, name), 1, 4096)
        require_range("flow.time_power", self.time_power, 0.1, 10)
        require_range("flow.consistency_alpha", self.consistency_alpha, 0, 1000)
        require(
            self.weights.rectified or self.trajectory_every == 1,
            f"With flow.weights.rectified=0, flow.trajectory_every must be 1, got {self.trajectory_every}.",
        )


@dataclass
class DiffusionConfig:
    """The diffusion baseline, which `objective=diffusion` selects.

    Attributes:
        levels: Number of noise levels in training.
        steps: Number of DDIM steps in sampling.
    """

    levels: int
    steps: int

    def __post_init__(self) -> None:
        require_range("diffusion.levels", self.levels, 1, 10_000)
        require_range("diffusion.steps", self.steps, 1, self.levels)


@dataclass
class AugmentConfig:
    """Data augmentation. A magnitude of 0 disables its augmentation.

    The keys from `yaw` to `state_noise`, and `nudge`, need a tool-relative encoder. `prefix_error` needs delta actions.

    Attributes:
        points: Number of points per view that a training step uses.
        jitter: Standard deviation of the noise on each point, in metres.
        yaw: Largest rotation of the clouds and actions about the vertical axis through the tool, in radians.
        target_shift: Standard deviation of the target object's shift, as a fraction of its distance from the tool.
        other_shift: Standard deviation of the other objects' shift during the first approach, in metres.
        tool_shift: Standard deviation of the tool's shift off its path during the first approach, in metres.
        view_mixing: Probability that a sample's wrist views also get nearby points from a fixed view.
        mirror: Probability that a sample is mirrored left to right. The network is conditioned on a mirror flag.
        tool_turn: Standard deviation of a rotation of the empty tool about the vertical, in radians. The actions are
            changed to undo it.
        state_noise: Largest standard deviation of the noise on the state other than the tool's pose, as a fraction of
            each column's standard deviation.
        prefix_share: Probability that a sample's first actions are provided as a prefix.
        prefix_error: Largest standard deviation of the error added to the prefix, as a fraction of the demonstrated
            actions' standard deviation. The remaining actions are changed to cancel it.
        nudge: Standard deviation of a shift of the tool and its load just before a grasp, a release or the episode's
            end, in metres. The actions are changed to undo it. With it, `other_shift` and `tool_shift` also apply
            after the first approach.
        lighting: Standard deviation of the logarithm of each view's brightness. The white balance varies too.
        constants: Constants of each augmentation.
    """

    points: int
    jitter: float
    yaw: float
    target_shift: float
    other_shift: float
    tool_shift: float
    view_mixing: float
    mirror: float
    tool_turn: float
    state_noise: float
    prefix_share: float
    prefix_error: float
    nudge: float
    lighting: float
    constants: AugmentConstants = field(default_factory=AugmentConstants)

    def __post_init__(self) -> None:
        require_range("augment.mirror", self.mirror, 0, 0.9)
        require_range("augment.points", self.points, 1, 65_536)
        require_range("augment.jitter", self.jitter, 0, 0.1)
        require_range("augment.nudge", self.nudge, 0, 0.05)
        require_range("augment.yaw", self.yaw, 0, 3.1416)
        for name in (
            "target_shift",
            "other_shift",
            "tool_shift",
            "view_mixing",
            "tool_turn",
            "state_noise",
            "prefix_share",
            "prefix_error",
            "lighting",
        ):
            require_range(f"augment.{name}", getattr(self, name), 0, 1)


@dataclass
class TrainingConfig:
    """The training loop and the optimizer.

    Attributes:
        steps: Number of optimizer steps.
        batch: Number of observations per step.
        noise_draws: Number of noise samples per encoded observation.
        start_emphasis: Extra sampling weight of an episode's first frame, which halves with each frame after it. The
            first frames are few, but the route is chosen in them, while the objects are farthest away.
        learning_rate: AdamW's peak learning rate, reached after a linear warm-up and followed by a cosine decay.
        weight_decay: AdamW's decoupled weight decay.
        ema: Maximum decay of the exponential moving average (EMA) of the weights. The decay warms up towards it.
        soap_size: Weight matrices with at most this many entries are updated in their inputs' eigenbasis (SOAP). 0
            selects standard AdamW.
        precision: `float32`, `bfloat16`, or `auto` for bfloat16 where the hardware computes it natively.
        checkpoint_every: Number of steps between checkpoints.
    """

    steps: int
    batch: int
    noise_draws: int
    start_emphasis: float
    learning_rate: float
    weight_decay: float
    ema: float
    soap_size: int
    precision: str
    checkpoint_every: int

    def __post_init__(self) -> None:
        require_range("steps", self.steps, 1, 10**8)
        require_range("training.batch", self.batch, 1, 65_536)
        require_range("training.noise_draws", self.noise_draws, 1, 256)
        require_range("training.learning_rate", self.learning_rate, 1e-8, 1)
        require_range("training.weight_decay", self.weight_decay, 0, 10)
        require_range("training.soap_size", self.soap_size, 0, 2**20)
        require_range("training.start_emphasis", self.start_emphasis, 0, 1000)
        require_range("training.ema", self.ema, 0, 1)
        require_range("training.checkpoint_every", self.checkpoint_every, 1, 10**8)
        require_choice("training.precision", self.precision, ("auto", "float32", "bfloat16"))


@dataclass
class PolicyConfig:
    """Everything that defines a policy and its training, other than the data and the seed.

    Attributes:
        clouds: Preprocessing from depth images to point clouds.
        chunking: Lengths of the observation history and of the action chunks.
        encoder: The observation encoder.
        head: The network that generates the action chunk.
        objective: The generative model: `flow` for flow matching, or `diffusion`.
        flow: The losses and the sampler of `objective=flow`.
        diffusion: The noise schedule and the sampler of `objective=diffusion`.
        augment: Data augmentation.
        training: The training loop and the optimizer.
    """

    clouds: CloudSettings
    chunking: Chunking
    encoder: EncoderConfig
    head: HeadConfig
    objective: str
    flow: FlowConfig
    diffusion: DiffusionConfig
    augment: AugmentConfig
    training: TrainingConfig

    def __post_init__(self) -> None:
        require_choice("objective", self.objective, ("flow", "diffusion"))

    def with_steps(self, steps: int | None) -> PolicyConfig:
        """Return a copy that trains for `steps` steps, or this config if `steps` is None."""
        if steps is None:
            return self
        return replace(self, training=replace(self.training, steps=steps))


@dataclass
class TuningConfig:
    """Fine-tuning: a second stage of training that starts from a trained run.

    Attributes:
        method: `fm_dd` or `fm_re` to learn constraints, `spg` to learn to follow references, or `all` to train every
            weight on new data. `auto` selects `fm_re` for oracles, `fm_dd` for other constraints, and otherwise `all`.
        weight: λ, the weight of the constraint loss.
        exploration: FM-RE's initial exploration noise σ, in normalized action units per unit of flow time.
        learning_rate: AdamW's peak learning rate during fine-tuning.
    """

    method: str = "auto"
    weight: float = 2.0
    exploration: float = 1.0
    learning_rate: float = 1e-3

    def __post_init__(self) -> None:
        require_choice("tuning.method", self.method, ("auto", "all", "fm_dd", "fm_re", "spg"))
        require_range("tuning.weight", self.weight, 0, 10_000)
        require_range("tuning.exploration", self.exploration, 0.001, 10)
        require_range("tuning.learning_rate", self.learning_rate, 1e-8, 1)
