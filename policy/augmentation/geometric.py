"""Transforms that move the objects, the tool or the whole scene, so that a few demonstrations cover more layouts."""

import numpy as np
import torch
from torch import Tensor

from ...datasets.annotation.object_roles import Role
from ...datasets.annotation.waypoints import GripperConvention
from .base import AnnotationMode, AugmentationBatch, AugmentationSetup, DemonstrationAnnotations, GeometricTransform


class ToolRotation(GeometricTransform):
    """`augment.tool_turn`: rotates the empty tool about the vertical near its target, and adds actions that undo it.

    Demonstrators align the tool early, so the data has no examples of a late correction.
    """

    def __init__(self, setup: AugmentationSetup) -> None:
        super().__init__(setup)
        action_spec = setup.policy_spec.canonical_action
        self._constants = self.config.constants.tool_rotation
        self._motion_columns = list(action_spec.motion_columns)
        self._gripper_column = action_spec.gripper if action_spec.gripper_closes else None
        self._gripper_convention = GripperConvention.from_demonstrations(setup.demonstrations, action_spec)
        max_demonstrated_step = np.abs(setup.demonstrations.actions[:, self.rotation_columns]).max(initial=0)
        self._max_rotation_step = float(
            np.clip(max_demonstrated_step, self._constants.min_step_limit, self._constants.max_step_limit)
        )

    @classmethod
    def is_applicable(cls, setup: AugmentationSetup) -> bool:
        has_rotation = setup.policy_spec.observation.tool_rotation and setup.policy_spec.canonical_action.rotation
        return bool(setup.allows_geometry and setup.config.tool_turn and has_rotation)

    def __call__(self, batch: AugmentationBatch) -> None:
        annotations = batch.annotations
        assert annotations is not None
        constants = self._constants
        is_near_target = annotations.target_distance < constants.max_distance
        is_empty = annotations.is_approaching
        if self._gripper_column is not None:
            # The gripper command also identifies the last centimetres, with the object between the open fingers.
            is_near_target = is_near_target | annotations.is_manipulating
            is_empty = ~self._gripper_convention.is_closing(batch.chunks[:, :1, self._gripper_column])

        angle = self.config.tool_turn * batch.draw_normal(1).clamp(-constants.max_sigmas, constants.max_sigmas)
        angle = angle * (is_near_target & is_empty & batch.draw_mask(constants.probability))
        # A loaded tool could have grasped its object at another angle, and its actions would be the same.
        grasp_angle = constants.grasp_scale * self.config.tool_turn * batch.draw_normal(1)
        grasp_angle = grasp_angle * (~is_empty & annotations.is_manipulating)
        rotation = _make_planar_rotations(angle + grasp_angle)
        for columns in self.axis_columns:
            batch.state[..., columns[:2]] @= rotation.mT

        self._delay_until_aligned(batch.chunks, annotations, angle)
        self._add_corrective_rotation(batch.chunks, angle)

    def _delay_until_aligned(self, chunks: Tensor, annotations: DemonstrationAnnotations, angle: Tensor) -> None:
        """Hold a tool that is above its target until it is aligned. The policy would otherwise grasp at any angle."""
        constants = self._constants
        proximity = (2 - annotations.target_distance / constants.wait_distance).clamp(0, 1)
        if annotations.mode is AnnotationMode.FIRST_APPROACH:
            # In this mode, the target of a tool that is at an object is already the next object.
            proximity = proximity.maximum(annotations.is_manipulating.float())
        excess_angle = (angle.abs() - constants.alignment_tolerance).clamp(min=0)
        delay_steps = (proximity * excess_angle / self._max_rotation_step).round()
        source_steps = (torch.arange(chunks.shape[1], device=chunks.device) - delay_steps).long()[..., None]
        chunks.copy_(chunks.gather(1, source_steps.clamp(min=0).expand_as(chunks)))
        chunks[..., self._motion_columns] *= source_steps >= 0

    def _add_corrective_rotation(self, chunks: Tensor, angle: Tensor) -> None:
        """Undo the (batch, 1) angles exponentially, no faster than the demonstrations rotate."""
        steps = torch.arange(chunks.shape[1] + 1, device=chunks.device)
        exponential_correction = angle.abs() * (1 - (1 - self._constants.recovery_rate) ** steps)
        cumulative_correction = torch.minimum(steps * self._max_rotation_step, exponential_correction)
        chunks[..., self.rotation_columns[2]] -= angle.sign() * cumulative_correction.diff(dim=1)


class LayoutShift(GeometricTransform):
    """`augment.target_shift`, `other_shift` and `tool_shift`: translates each point according to its role.

    The fraction of eligible samples decays during training, since shifts up to the end would blur the routes.
    """

    def __init__(self, setup: AugmentationSetup) -> None:
        super().__init__(setup)
        self._constants = self.config.constants.shift

    def __call__(self, batch: AugmentationBatch) -> None:
        annotations = batch.annotations
        assert annotations is not None
        is_eligible = batch.draw_mask(self._compute_eligible_fraction(batch.progress))
        target_shift = self._shift_target(batch, annotations, is_eligible)
        other_shift = target_shift + self._draw_other_shift(batch, annotations, is_eligible)
        tool_shift = self._shift_tool(batch, annotations, is_eligible)

        shift_by_role = target_shift.new_zeros(len(target_shift), 3, len(Role))
        shift_by_role[:, :2, Role.TARGET] = target_shift
        shift_by_role[:, :2, Role.OTHER] = other_shift
        shift_by_role[:, :, Role.HANDLED] = tool_shift
        point_roles = annotations.point_roles[..., None, :].expand_as(batch.xyz)
        batch.xyz.add_(shift_by_role[:, None, None].expand(*point_roles.shape[:-1], -1).gather(-1, point_roles))

    def _compute_eligible_fraction(self, progress: float) -> float:
        constants = self._constants
        decay_interval = [constants.decay_start_progress, constants.decay_end_progress]
        return float(np.interp(progress, decay_interval, [1.0, constants.final_fraction]))

    def _shift_target(
        self, batch: AugmentationBatch, annotations: DemonstrationAnnotations, is_eligible: Tensor
    ) -> Tensor:
        """Stretch and rotate the actions, and return the matching (batch, 2) shift of the target, in metres.

        The path keeps its distance from the straight line, so a detour stays as wide as it was demonstrated.
        """
        constants = self._constants
        displacement = annotations.target_displacement
        distance = annotations.target_distance.clamp(min=1e-6)
        phase_scale = annotations.is_approaching + constants.manipulation_scale * annotations.is_manipulating
        is_shifted = is_eligible & batch.draw_mask(constants.target_probability)
        is_shifted &= distance > constants.min_target_distance
        scale = phase_scale * is_shifted * (constants.max_target_distance / distance).clamp(max=1)
        noise = batch.draw_normal(2).clamp(-constants.max_sigmas, constants.max_sigmas)
        stretch, angle = (self.config.target_shift * noise * scale).split(1, dim=1)

        direction = (displacement / distance)[..., None]
        stretch_matrix = torch.eye(2, device=direction.device) + stretch[..., None] * direction * direction.mT
        warp = _make_planar_rotations(angle) @ stretch_matrix
        batch.chunks[..., self.translation_columns[:2]] @= warp.mT
        return (warp @ displacement[..., None])[..., 0] - displacement

    def _draw_other_shift(
        self, batch: AugmentationBatch, annotations: DemonstrationAnnotations, is_eligible: Tensor
    ) -> Tensor:
        """Return a (batch, 2) shift of the other objects relative to the target, in metres."""
        can_shift = annotations.can_shift_others
        if annotations.mode is AnnotationMode.FIRST_APPROACH:
            can_shift = can_shift & is_eligible
        shift = self.config.other_shift * batch.draw_normal(2)
        return shift * (can_shift & batch.draw_mask(self._constants.other_probability))

    def _shift_tool(
        self, batch: AugmentationBatch, annotations: DemonstrationAnnotations, is_eligible: Tensor
    ) -> Tensor:
        """Move the empty tool off its path, add actions that return to it, and return the (batch, 3) shift."""
        constants = self._constants
        proximity = (1 - annotations.target_distance / constants.lateral_distance).clamp(min=0)
        shift = self.config.tool_shift * batch.draw_normal(3)
        shift = shift * (annotations.is_approaching & is_eligible & batch.draw_mask(constants.tool_probability))
        # Far from the target, the target's shift gives the same horizontal variation without mixing routes.
        shift[:, :2] *= proximity.sqrt()
        shift[:, 2:] = constants.lift_scale * (constants.distant_lift_scale - proximity) * shift[:, 2:].abs()
        batch.state[..., self.position_columns] += shift[:, None]

        steps = torch.arange(batch.chunks.shape[1], device=shift.device)[:, None]
        recovery_weights = constants.recovery_rate * (1 - constants.recovery_rate) ** steps / self.metres_per_unit
        batch.chunks[..., self.translation_columns] -= shift[:, None] * recovery_weights
        return shift


class Mirror(GeometricTransform):
    """`augment.mirror`: reflects the scene and the actions in a vertical plane through the tool.

    A few demonstrations seldom cover both sides equally.
    """

    def __init__(self, setup: AugmentationSetup) -> None:
        super().__init__(setup)
        # The arm extends along x or along y, so the lateral axis is the one with the smaller mean position.
        mean_position = setup.demonstrations.state[:, self.position_columns[:2]].mean(axis=0)
        self._lateral_axis = int(np.abs(mean_position).argmin())

    @classmethod
    def is_applicable(cls, setup: AugmentationSetup) -> bool:
        # The mirror image of a tool's orientation depends on the tool's shape, which no spec describes.
        has_rotation = setup.policy_spec.observation.tool_rotation or setup.policy_spec.canonical_action.rotation
        return bool(setup.allows_geometry and setup.config.mirror and not has_rotation)

    def __call__(self, batch: AugmentationBatch) -> None:
        axis = self._lateral_axis
        batch.mirror_flags = batch.draw_mask(self.config.mirror).float()
        sign = 1 - 2 * batch.mirror_flags
        pivot = batch.state[:, :, None, self.position_columns[axis], None]
        batch.xyz[..., axis, :].sub_(pivot).mul_(sign[..., None, None]).add_(pivot)
        batch.chunks[..., self.translation_columns[axis]] *= sign


class SceneRotation(GeometricTransform):
    """`augment.yaw`: rotates the scene, the tool and the actions about the vertical axis through the tool."""

    def __call__(self, batch: AugmentationBatch) -> None:
        # A product of two uniform variables favours small angles, which preserves precision.
        angle = self.config.yaw * (2 * batch.draw_uniform() - 1) * batch.draw_uniform()
        rotation = _make_planar_rotations(angle)
        pivot = batch.state[:, :, None, self.position_columns[:2], None]
        batch.xyz[..., :2, :] = rotation[:, None, None] @ (batch.xyz[..., :2, :] - pivot) + pivot
        batch.chunks[..., self.translation_columns[:2]] @= rotation.mT
        if self.rotation_columns:
            batch.chunks[..., self.rotation_columns[:2]] @= rotation.mT
        for columns in self.axis_columns:
            batch.state[..., columns[:2]] @= rotation.mT


def _make_planar_rotations(angles: Tensor) -> Tensor:
    """Return (batch, 2, 2) rotation matrices for (batch, 1) angles, in radians."""
    return torch.cat([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], dim=1).view(-1, 2, 2)
