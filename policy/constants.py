"""Tuned constants of the encoder, the flow objective and the augmentations.

They are part of `PolicyConfig` so that each checkpoint stores the values that it was trained with, and so that resuming
detects a change. Rates are per action of a chunk.
"""

from dataclasses import dataclass, field

from ..core.errors import require_range

MIN_MAGNITUDE = 1e-6
MAX_MAGNITUDE = 1000


def _validate_constants(key: str, constants: object) -> None:
    """Check each field against the range that the suffix of its name implies."""
    for name, value in vars(constants).items():
        if name.endswith(("probability", "fraction", "progress")):
            require_range(f"{key}.{name}", value, 0, 1)
        elif name.endswith(("rate", "time")):
            require_range(f"{key}.{name}", value, 0.001, 0.999)
        else:
            require_range(f"{key}.{name}", value, MIN_MAGNITUDE, MAX_MAGNITUDE)


@dataclass
class EncoderConstants:
    """Scales of the encoder's input features.

    Attributes:
        offset_unit: Length by which a point's offset from the tool is divided, in metres.
        height_unit: Length by which a point's height above the table is divided, in metres.
        near_field_gain: g in the near-field feature g·offset / (distance + s).
        near_field_softening: s in the near-field feature, as a multiple of `offset_unit`.
        min_state_scale: Lower limit of a normalization scale, in metres or radians. It keeps the noise of a stationary
            joint from being amplified.
        max_normalized_state: Magnitude to which the normalized state is clamped.
    """

    offset_unit: float = 0.1
    height_unit: float = 0.05
    near_field_gain: float = 1.5
    near_field_softening: float = 0.25
    min_state_scale: float = 0.02
    max_normalized_state: float = 5.0

    def __post_init__(self) -> None:
        _validate_constants("encoder.constants", self)


@dataclass
class FlowConstants:
    """Constants of the flow losses and the sampler.

    Attributes:
        min_consistency_time: Earliest flow time at which the consistency loss is evaluated.
        max_handover_time: Latest flow time at which a head that was fine-tuned on constraints takes over.
        multistep_step_count: Euler steps in the multistep loss.
        smooth_interval_count: Intervals between the evenly spaced times of the smoothness loss.
        action_step_count: Euler steps in the action loss.
    """

    min_consistency_time: float = 0.005
    max_handover_time: float = 0.8
    multistep_step_count: int = 4
    smooth_interval_count: int = 4
    action_step_count: int = 5

    def __post_init__(self) -> None:
        _validate_constants("flow.constants", self)


@dataclass
class ColorJitterConstants:
    """Constants of `augment.lighting`.

    Attributes:
        tint_scale: Standard deviation of each colour channel's log gain, relative to that of the brightness.
    """

    tint_scale: float = 1 / 3

    def __post_init__(self) -> None:
        _validate_constants("augment.constants.color", self)


@dataclass
class WaypointPerturbationConstants:
    """Constants of `augment.nudge`.

    Attributes:
        probability: Probability that an eligible sample is perturbed.
        max_distance: Distance from a waypoint within which a sample is eligible, in metres.
        recovery_rate: Fraction of the remaining offset that each action corrects.
        alignment_tolerance: Offset at which the tool counts as aligned, in metres, unless the operator was less
            precise.
        clearance: Height above the waypoint to which the tool retracts while it aligns, in metres.
        tilt_per_metre: Standard deviation of the tilt per metre of `augment.nudge`, in radians.
        full_hover_distance: Distance from the waypoint within which the descent waits for alignment, in metres.
        no_hover_distance: Distance from the waypoint beyond which the descent does not wait, in metres.
        landing_distance: Distance from the waypoint within which the gripper waits for the descent, in metres.
    """

    probability: float = 0.6
    max_distance: float = 0.07
    recovery_rate: float = 0.28
    alignment_tolerance: float = 0.002
    clearance: float = 0.012
    tilt_per_metre: float = 4.0
    full_hover_distance: float = 0.02
    no_hover_distance: float = 0.06
    landing_distance: float = 0.015

    def __post_init__(self) -> None:
        key = "augment.constants.waypoint"
        _validate_constants(key, self)
        require_range(f"{key}.full_hover_distance", self.full_hover_distance, 0, 0.99 * self.no_hover_distance)


@dataclass
class ToolRotationConstants:
    """Constants of `augment.tool_turn`.

    Attributes:
        probability: Probability that an empty tool near its target is rotated.
        max_sigmas: Number of standard deviations at which the angle is clamped.
        max_distance: Distance from the target within which the tool is rotated, in metres.
        wait_distance: Distance from the target within which the tool waits until it is aligned, in metres. The wait
            falls to zero at twice this distance.
        grasp_scale: Standard deviation of a loaded tool's rotation, relative to that of an empty tool's.
        recovery_rate: Fraction of the remaining angle that each action corrects.
        alignment_tolerance: Remaining angle at which the wait ends, in radians.
        min_step_limit: Lower bound on the largest corrective rotation per action, in radians. Between the bounds, it
            is the largest demonstrated rotation.
        max_step_limit: Upper bound on the largest corrective rotation per action, in radians.
    """

    probability: float = 0.5
    max_sigmas: float = 2.5
    max_distance: float = 0.12
    wait_distance: float = 0.025
    grasp_scale: float = 0.33
    recovery_rate: float = 0.2
    alignment_tolerance: float = 0.2
    min_step_limit: float = 0.02
    max_step_limit: float = 0.1

    def __post_init__(self) -> None:
        _validate_constants("augment.constants.tool_rotation", self)


@dataclass
class LayoutShiftConstants:
    """Constants of `augment.target_shift`, `augment.other_shift` and `augment.tool_shift`.

    Attributes:
        target_probability: Probability that the target of an eligible sample is shifted.
        other_probability: Probability that the other objects of an eligible sample are shifted.
        tool_probability: Probability that the tool of an eligible sample is shifted.
        decay_start_progress: Fraction of training at which the fraction of eligible samples starts to fall.
        decay_end_progress: Fraction of training at which it reaches `final_fraction`.
        final_fraction: Fraction of the samples that stay eligible to the end of training.
        max_sigmas: Number of standard deviations at which the target's shift is clamped.
        min_target_distance: Distance below which the target is not shifted, in metres.
        max_target_distance: Distance beyond which the target's shift stops growing, in metres.
        manipulation_scale: Factor on the target's shift during manipulation, when the object may be constrained.
        lateral_distance: Distance from the target within which the tool is shifted horizontally, in metres.
        lift_scale: Factor on the tool's upward shift, relative to its horizontal shift.
        distant_lift_scale: Further factor on the upward shift far from the target. It falls by 1 at the target.
        recovery_rate: Fraction of the tool's remaining offset that each action corrects.
    """

    target_probability: float = 0.6
    other_probability: float = 0.7
    tool_probability: float = 0.5
    decay_start_progress: float = 0.4
    decay_end_progress: float = 0.7
    final_fraction: float = 0.1
    max_sigmas: float = 2.5
    min_target_distance: float = 0.002
    max_target_distance: float = 0.15
    manipulation_scale: float = 0.5
    lateral_distance: float = 0.06
    lift_scale: float = 1.7
    distant_lift_scale: float = 1.5
    recovery_rate: float = 0.12

    def __post_init__(self) -> None:
        key = "augment.constants.shift"
        _validate_constants(key, self)
        require_range(f"{key}.decay_start_progress", self.decay_start_progress, 0, self.decay_end_progress)


@dataclass
class ViewMixingConstants:
    """Constants of `augment.view_mixing`.

    Attributes:
        max_radius: Largest distance from the tool within which points are copied, in metres.
        radius_exponent: p in radius = max_radius·U^p, for a uniform U.
        point_fraction: Fraction of a wrist view's points that may be replaced.
    """

    max_radius: float = 0.3
    radius_exponent: float = 0.3
    point_fraction: float = 0.375

    def __post_init__(self) -> None:
        _validate_constants("augment.constants.view_mixing", self)


@dataclass
class PrefixNoiseConstants:
    """Constants of `augment.prefix_error`.

    Attributes:
        drift_scale: Standard deviation of the error's change per action, relative to that of its last value.
        white_noise_scale: Standard deviation of each action's independent error, relative to the same.
        retention_rate: Fraction of the error that remains from one action to the next after the prefix.
        recovery_rate: Rate at which the actions after the prefix cancel the accumulated position error.
    """

    drift_scale: float = 0.25
    white_noise_scale: float = 0.2
    retention_rate: float = 0.65
    recovery_rate: float = 0.25

    def __post_init__(self) -> None:
        _validate_constants("augment.constants.prefix_noise", self)


@dataclass
class AugmentConstants:
    """Constants of each augmentation.

    Attributes:
        color: Constants of `augment.lighting`.
        waypoint: Constants of `augment.nudge`.
        tool_rotation: Constants of `augment.tool_turn`.
        shift: Constants of `augment.target_shift`, `augment.other_shift` and `augment.tool_shift`.
        view_mixing: Constants of `augment.view_mixing`.
        prefix_noise: Constants of `augment.prefix_error`.
    """

    color: ColorJitterConstants = field(default_factory=ColorJitterConstants)
    waypoint: WaypointPerturbationConstants = field(default_factory=WaypointPerturbationConstants)
    tool_rotation: ToolRotationConstants = field(default_factory=ToolRotationConstants)
    shift: LayoutShiftConstants = field(default_factory=LayoutShiftConstants)
    view_mixing: ViewMixingConstants = field(default_factory=ViewMixingConstants)
    prefix_noise: PrefixNoiseConstants = field(default_factory=PrefixNoiseConstants)
