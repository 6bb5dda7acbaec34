"""Conversion between a dataset's actions and the canonical actions that the network predicts.

A canonical action holds, for each arm, an end-effector translation and rotation vector in the base frame. Its spec
states the displacement that the arm achieves per unit. Augmentation, constraints and every backend see only
canonical actions. Actions that cannot be converted, such as joint targets, are their own canonical form.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from .specs import ActionSpec


@dataclass(frozen=True)
class ArmColumns:
    """The action columns of one arm. A tuple is empty if the spec does not declare that part."""

    translation: tuple[int, ...]
    rotation: tuple[int, ...]
    gripper: int | None


@dataclass(frozen=True)
class ActionLayout:
    """The role of each action column, and what that layout supports."""

    spec: ActionSpec
    arms: tuple[ArmColumns, ...]

    @classmethod
    def from_spec(cls, spec: ActionSpec) -> ActionLayout:
        arm = ArmColumns(translation=spec.translation or (), rotation=spec.rotation or (), gripper=spec.gripper)
        return cls(spec, arms=(arm,))

    @property
    def motion_columns(self) -> list[int]:
        return [column for arm in self.arms for column in (*arm.translation, *arm.rotation)]

    @property
    def gripper_columns(self) -> list[int]:
        return [arm.gripper for arm in self.arms if arm.gripper is not None]

    @property
    def undeclared_columns(self) -> list[int]:
        declared_columns = {*self.motion_columns, *self.gripper_columns}
        return [column for column in range(self.spec.dimension) if column not in declared_columns]

    @property
    def is_base_frame_delta(self) -> bool:
        """Whether every arm is moved by offsets along the base frame's axes."""
        return self.spec.kind == "delta" and self.spec.frame == "base" and all(arm.translation for arm in self.arms)

    def make_hold_action(self, actions: np.ndarray, switch_columns: Sequence[int] = ()) -> np.ndarray:
        """Return (..., action_dim) actions that keep the robot where `actions` leave it, with the same grip.

        Args:
            switch_columns: Undeclared columns that hold a level, as a gripper's command does. The others are deltas.
        """
        hold_actions = actions.copy()
        if self.spec.kind == "delta":
            delta_columns = [column for column in self.undeclared_columns if column not in switch_columns]
            hold_actions[..., self.motion_columns + delta_columns] = 0
        return hold_actions


@dataclass(frozen=True)
class ArmResponse:
    """How far one arm's controller moves the end effector for a delta command, in free space.

    Attributes:
        metres_per_unit: Achieved translation for a command of 1.
        radians_per_unit: Achieved rotation for a command of 1.
        translation_limit: The command magnitude at which the controller saturates, if the data shows one.
        rotation_limit: The same for rotation commands.
    """

    metres_per_unit: float
    radians_per_unit: float
    translation_limit: float | None = None
    rotation_limit: float | None = None


class ActionRepresentation(Protocol):
    """An invertible map between the actions of a dataset's spec and canonical actions.

    `state` is the (state_dim,) observation from which the first action starts. Representations of absolute poses and
    joint targets depend on it.
    """

    @property
    def canonical_spec(self) -> ActionSpec: ...

    def to_canonical(self, actions: np.ndarray, state: np.ndarray) -> np.ndarray:
        """Convert (steps, action_dim) consecutive actions to canonical actions."""
        ...

    def from_canonical(self, chunk: np.ndarray, state: np.ndarray) -> np.ndarray:
        """Convert (steps, canonical_dim) consecutive canonical actions to the dataset's actions."""
        ...


@dataclass(frozen=True)
class IdentityRepresentation:
    """For a controller that achieves what its spec declares, and for actions with no canonical form."""

    canonical_spec: ActionSpec

    def to_canonical(self, actions: np.ndarray, state: np.ndarray) -> np.ndarray:
        return actions

    def from_canonical(self, chunk: np.ndarray, state: np.ndarray) -> np.ndarray:
        return chunk


class ScaledDeltaRepresentation:
    """For base-frame deltas whose achieved motion is proportional to the command, up to a saturation limit."""

    def __init__(self, layout: ActionLayout, responses: Sequence[ArmResponse]) -> None:
        spec = layout.spec
        self._scale = np.ones(spec.dimension, np.float32)
        limits = np.full(spec.dimension, np.inf, np.float32)
        for arm, response in zip(layout.arms, responses, strict=True):
            self._scale[list(arm.translation)] = response.metres_per_unit
            self._scale[list(arm.rotation)] = response.radians_per_unit
            limits[list(arm.translation)] = response.translation_limit or np.inf
            limits[list(arm.rotation)] = response.rotation_limit or np.inf
        self._command_bounds = np.array([-limits, limits])
        canonical_bounds = None
        if spec.bounds:
            self._command_bounds = np.array(spec.bounds, np.float32).T.clip(-limits, limits)
            canonical_bounds = tuple((low, high) for low, high in (self._command_bounds * self._scale).T.tolist())
        self.canonical_spec = replace(spec, metres_per_unit=1.0, radians_per_unit=1.0, bounds=canonical_bounds)

    def to_canonical(self, actions: np.ndarray, state: np.ndarray) -> np.ndarray:
        return actions.clip(*self._command_bounds) * self._scale

    def from_canonical(self, chunk: np.ndarray, state: np.ndarray) -> np.ndarray:
        return (chunk / self._scale).clip(*self._command_bounds)


def make_action_representation(spec: ActionSpec, responses: Sequence[ArmResponse] | None) -> ActionRepresentation:
    """Return the representation for `spec`. `responses` has one entry per arm, or is None to trust the spec."""
    if responses is None:
        return IdentityRepresentation(spec)
    return ScaledDeltaRepresentation(ActionLayout.from_spec(spec), responses)
