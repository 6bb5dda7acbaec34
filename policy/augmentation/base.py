"""The interface of an augmentation, the batch that it modifies, and the data from which it is constructed."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, auto

import torch
from torch import Tensor

from ...core.policy_spec import PolicySpec
from ...datasets.annotation.waypoints import Waypoints
from ...datasets.training_data import Demonstrations
from ..config import AugmentConfig


class AnnotationMode(Enum):
    """How an episode is divided into approaches to a target."""

    FIRST_APPROACH = auto()
    """Only the motion to the first object counts as an approach. The shift of other objects decays during training."""

    WAYPOINTS = auto()
    """Each grasp, release and episode end has its own approach. Other objects are shifted throughout training."""


@dataclass(frozen=True)
class DemonstrationAnnotations:
    """What the demonstrator was doing in each sample of a batch.

    Attributes:
        mode: How the approaches were found.
        point_roles: (batch, history, views, points) values of `Role`.
        target_displacement: (batch, 2) remaining horizontal motion of the tool towards its target, in metres.
        is_manipulating: (batch, 1) whether the tool is at an object.
        is_approaching: (batch, 1) whether the empty tool is moving to an object.
        can_shift_others: (batch, 1) whether moving the objects other than the target leaves the actions valid.
        is_carried: (batch, history, views, points) whether a point moves with the tool. Only with `WAYPOINTS`.
    """

    mode: AnnotationMode
    point_roles: Tensor
    target_displacement: Tensor
    is_manipulating: Tensor
    is_approaching: Tensor
    can_shift_others: Tensor
    is_carried: Tensor | None = None

    @property
    def target_distance(self) -> Tensor:
        """(batch, 1) length of `target_displacement`, in metres."""
        return self.target_displacement.norm(dim=1, keepdim=True)


@dataclass
class AugmentationBatch:
    """A training batch in physical units and the base frame, which transforms modify in place.

    Attributes:
        clouds: (batch, history, views, channels, points) point clouds.
        state: (batch, history, state_dim) robot states.
        chunks: (batch, horizon, action_dim) actions.
        frame_indices: (batch,) index of each sample's latest frame in the demonstrations.
        progress: Fraction of training that is complete.
        annotations: The labels that geometric transforms need, if those are enabled.
        mirror_flags: (batch, 1) floats, 1 for a mirrored sample. `Mirror` sets it.
        prefix_length: (batch, 1) floats, the number of leading actions that are provided. `PrefixSampling` sets it.
    """

    clouds: Tensor
    state: Tensor
    chunks: Tensor
    frame_indices: Tensor
    progress: float = 0.0
    annotations: DemonstrationAnnotations | None = None
    mirror_flags: Tensor | None = None
    prefix_length: Tensor | None = None

    @property
    def xyz(self) -> Tensor:
        """(batch, history, views, 3, points) view of the points' coordinates, in metres."""
        return self.clouds[..., :3, :]

    def draw_normal(self, column_count: int) -> Tensor:
        """Draw (batch, column_count) standard normal values."""
        return torch.randn(len(self.state), column_count, device=self.state.device)

    def draw_uniform(self) -> Tensor:
        """Draw (batch, 1) values from U[0, 1)."""
        return torch.rand(len(self.state), 1, device=self.state.device)

    def draw_mask(self, probability: float) -> Tensor:
        """Draw (batch, 1) booleans, each true with `probability`."""
        return self.draw_uniform() < probability


@dataclass(frozen=True)
class AugmentationSetup:
    """The settings and data from which transforms are constructed.

    Attributes:
        policy_spec: The layout of the states and actions.
        config: The magnitudes and constants of the augmentations.
        demonstrations: The training data.
        device: The device that holds the batches.
        allows_geometry: Whether the policy is tool-relative and every spatial column has a declared role.
        waypoints: The demonstrations' waypoints, if `augment.nudge` applies.
    """

    policy_spec: PolicySpec
    config: AugmentConfig
    demonstrations: Demonstrations
    device: torch.device
    allows_geometry: bool = False
    waypoints: Waypoints | None = None


class Transform(ABC):
    """One augmentation."""

    def __init__(self, setup: AugmentationSetup) -> None:
        self.config = setup.config

    @classmethod
    def is_applicable(cls, setup: AugmentationSetup) -> bool:
        """Return whether the config enables this transform and the data meets its requirements."""
        return True

    @abstractmethod
    def __call__(self, batch: AugmentationBatch) -> None:
        """Modify `batch` in place, drawing random numbers from torch's default generator."""


class GeometricTransform(Transform):
    """A transform that moves the scene or the tool, and changes the actions to match.

    Attributes:
        position_columns: State columns of the tool's position.
        axis_columns: State columns of the tool's x axis and of its y axis. Empty if the state has no orientation.
        translation_columns: Action columns of the translation.
        rotation_columns: Action columns of the rotation vector. Empty if the actions have no rotation.
        metres_per_unit: Length of one unit of the translation columns.
    """

    def __init__(self, setup: AugmentationSetup) -> None:
        super().__init__(setup)
        observation_spec = setup.policy_spec.observation
        action_spec = setup.policy_spec.canonical_action
        assert observation_spec.tool_position and action_spec.translation and action_spec.metres_per_unit
        tool_rotation = observation_spec.tool_rotation
        self.position_columns = list(observation_spec.tool_position)
        self.axis_columns = [list(tool_rotation[:3]), list(tool_rotation[3:])] if tool_rotation else []
        self.translation_columns = list(action_spec.translation)
        self.rotation_columns = list(action_spec.rotation or ())
        self.metres_per_unit = action_spec.metres_per_unit

    @classmethod
    def is_applicable(cls, setup: AugmentationSetup) -> bool:
        return setup.allows_geometry
