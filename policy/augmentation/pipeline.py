"""The order of the augmentations, and the selection of those that apply to a dataset."""

import logging

import torch

from ...core.policy_spec import PolicySpec
from ...datasets.analysis.undeclared_columns import find_possibly_spatial_columns
from ...datasets.annotation.waypoints import find_waypoints
from ...datasets.training_data import Demonstrations
from ..config import AugmentConfig
from .base import AugmentationBatch, AugmentationSetup, Transform
from .color import ColorJitter
from .geometric import LayoutShift, Mirror, SceneRotation, ToolRotation
from .prefix_noise import PrefixNoise, PrefixSampling
from .sensor_noise import PointJitter, StateNoise, ViewMixing
from .waypoint_perturbation import WaypointPerturbation, supports_waypoints

logger = logging.getLogger(__name__)


class ActionClamp(Transform):
    """Clamps the actions to the spec's bounds, which the geometric transforms can exceed."""

    def __init__(self, setup: AugmentationSetup) -> None:
        super().__init__(setup)
        bounds = torch.as_tensor(setup.policy_spec.canonical_action.bounds, dtype=torch.float32, device=setup.device)
        self._low, self._high = bounds.T

    @classmethod
    def is_applicable(cls, setup: AugmentationSetup) -> bool:
        return bool(setup.policy_spec.canonical_action.bounds)

    def __call__(self, batch: AugmentationBatch) -> None:
        batch.chunks.clamp_(self._low, self._high)


# The transforms draw from one generator, so their order determines the weights that a seed gives.
TRANSFORM_CLASSES: tuple[type[Transform], ...] = (
    PointJitter,
    ColorJitter,
    WaypointPerturbation,
    ToolRotation,
    LayoutShift,
    ViewMixing,
    StateNoise,
    Mirror,
    SceneRotation,
    ActionClamp,
    PrefixSampling,
    PrefixNoise,
)


def make_transforms(setup: AugmentationSetup) -> list[Transform]:
    """Construct the applicable transforms, in the order in which they are applied."""
    return [transform_class(setup) for transform_class in TRANSFORM_CLASSES if transform_class.is_applicable(setup)]


def make_augmentation_setup(
    policy_spec: PolicySpec,
    config: AugmentConfig,
    demonstrations: Demonstrations,
    device: torch.device,
    is_tool_relative: bool,
) -> AugmentationSetup:
    """Determine whether the data allows geometric transforms, and find its waypoints if they are needed."""
    allows_geometry = is_tool_relative and _check_spatial_columns(policy_spec, demonstrations)
    waypoints = None
    if allows_geometry and config.nudge and supports_waypoints(policy_spec):
        waypoints = find_waypoints(demonstrations, policy_spec)
    return AugmentationSetup(
        policy_spec=policy_spec,
        config=config,
        demonstrations=demonstrations,
        device=device,
        allows_geometry=allows_geometry,
        waypoints=waypoints,
    )


def _check_spatial_columns(policy_spec: PolicySpec, demonstrations: Demonstrations) -> bool:
    """Return whether every possibly spatial column has a declared role, and log a warning if not."""
    undeclared_columns = find_possibly_spatial_columns(
        demonstrations.state, demonstrations.actions, policy_spec.observation, policy_spec.canonical_action
    )
    if undeclared_columns:
        logger.warning(
            "geometric augmentation is off, since it could not transform these columns along with the scene: %s. "
            "Declare their roles, or exclude them, with `tcfm import`.",
            ", ".join(undeclared_columns),
        )
    return not undeclared_columns
