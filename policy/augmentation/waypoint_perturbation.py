"""Recovery from small errors near a waypoint, of which demonstrations have no examples.

A waypoint is a grasp, a release or the end of an episode.
"""

from functools import partial

import torch
from torch import Tensor

from ...core.actions import ActionLayout
from ...core.policy_spec import PolicySpec
from .base import AugmentationBatch, AugmentationSetup, GeometricTransform


def supports_waypoints(policy_spec: PolicySpec) -> bool:
    """Return whether the state has the tool's orientation, and an action is only a pose delta and a gripper command."""
    action_spec = policy_spec.canonical_action
    if ActionLayout.from_spec(action_spec).undeclared_columns:
        return False
    return bool(policy_spec.observation.tool_rotation and action_spec.rotation and action_spec.gripper_closes)


class WaypointPerturbation(GeometricTransform):
    """`augment.nudge`: shifts and tilts the tool and its load near a waypoint, and adds actions that undo this.

    The new actions align the tool above the waypoint, then descend, and only then operate the gripper. Waypoints are
    assumed to be approached from above.
    """

    def __init__(self, setup: AugmentationSetup) -> None:
        super().__init__(setup)
        waypoints = setup.waypoints
        gripper_column = setup.policy_spec.canonical_action.gripper
        assert waypoints is not None and gripper_column is not None
        to_tensor = partial(torch.as_tensor, device=setup.device)
        self._constants = self.config.constants.waypoint
        self._gripper_column = gripper_column
        self._tolerance = max(self._constants.alignment_tolerance, setup.policy_spec.operator_precision or 0)
        self._segment_ends = to_tensor(waypoints.stop_indices)
        self._waypoint_offsets = to_tensor(waypoints.offset)
        self._previous_gripper_commands = to_tensor(waypoints.command)
        is_within_range = self._waypoint_offsets.norm(dim=1) < self._constants.max_distance
        self._is_eligible = to_tensor(waypoints.is_arriving) & is_within_range

    @classmethod
    def is_applicable(cls, setup: AugmentationSetup) -> bool:
        return setup.waypoints is not None

    def __call__(self, batch: AugmentationBatch) -> None:
        is_perturbed = self._is_eligible[batch.frame_indices, None] & batch.draw_mask(self._constants.probability)
        std = self.config.nudge * is_perturbed
        shift = std * batch.draw_normal(3)
        shift[:, 2] = shift[:, 2].abs()
        tilt = self._constants.tilt_per_metre * std * batch.draw_normal(3)
        tilt[:, 2] = 0
        self._displace_tool(batch, shift, tilt)
        self._add_recovery_actions(batch, shift, tilt)

    def _displace_tool(self, batch: AugmentationBatch, shift: Tensor, tilt: Tensor) -> None:
        """Apply a (batch, 3) translation, in metres, and a (batch, 3) rotation vector to the tool and its load."""
        assert batch.annotations is not None and batch.annotations.is_carried is not None
        # For a small angle, a rotation adds tilt × v to a vector v.
        identity = torch.eye(3, device=shift.device).expand(len(shift), 3, 3)
        skew_matrix = torch.linalg.cross(identity, tilt[:, None])
        offsets_from_tool = batch.xyz - batch.state[:, :, None, self.position_columns, None]
        point_shifts = skew_matrix[:, None, None] @ offsets_from_tool + shift[:, None, None, :, None]
        batch.xyz.addcmul_(point_shifts, batch.annotations.is_carried[..., None, :])
        batch.state[..., self.position_columns] += shift[:, None]
        for columns in self.axis_columns:
            batch.state[..., columns] += batch.state[..., columns] @ skew_matrix.mT

    def _add_recovery_actions(self, batch: AugmentationBatch, shift: Tensor, tilt: Tensor) -> None:
        constants = self._constants
        chunks = batch.chunks
        offset = self._waypoint_offsets[batch.frame_indices]
        shifted_offset = offset + shift
        distance = offset.norm(dim=1, keepdim=True)

        # While it aligns horizontally, the tool hovers, and retracts to the clearance height.
        alignment_steps = self._count_steps_to_align(shifted_offset[:, :2]) - self._count_steps_to_align(offset[:, :2])
        hover_interval = constants.no_hover_distance - constants.full_hover_distance
        hover_fraction = ((constants.no_hover_distance - distance) / hover_interval).clamp(0, 1)
        hover_steps = (alignment_steps.clamp(min=0) * hover_fraction).round()
        is_above_waypoint = offset[:, 2:] > -self._tolerance
        retraction = (constants.clearance - shifted_offset[:, 2:]).clamp(min=0) * is_above_waypoint
        extra_height = shift[:, 2:] + retraction * (1 - (1 - constants.recovery_rate) ** hover_steps)

        # It then descends by the extra height, before the demonstrated actions continue.
        landing_fraction = (1 - distance / constants.landing_distance).clamp(min=0)
        descent_steps = (self._count_steps_to_align(extra_height) * landing_fraction).ceil()
        steps = torch.arange(chunks.shape[1], device=chunks.device)
        self._delay_actions(batch, steps, hover_steps + descent_steps)

        immediate_weights = self._compute_recovery_weights(steps)
        descent_weights = self._compute_recovery_weights(steps - hover_steps)
        horizontal_correction = shift[:, None, :2] * immediate_weights[:, None]
        vertical_correction = retraction * immediate_weights * (steps < hover_steps) - extra_height * descent_weights
        chunks[..., self.translation_columns[:2]] -= horizontal_correction / self.metres_per_unit
        chunks[..., self.translation_columns[2]] += vertical_correction / self.metres_per_unit
        chunks[..., self.rotation_columns] -= tilt[:, None] * immediate_weights[:, None]

    def _delay_actions(self, batch: AugmentationBatch, steps: Tensor, delay_steps: Tensor) -> None:
        """Delay the vertical motion, the gripper and all motion after the waypoint by (batch, 1) `delay_steps`."""
        chunks = batch.chunks
        frame_indices = batch.frame_indices
        delayed_chunks = chunks.gather(1, (steps - delay_steps).clamp(min=0).long()[..., None].expand_as(chunks))
        steps_to_waypoint = self._segment_ends[frame_indices, None] - frame_indices[:, None] - 1
        is_before_waypoint = steps < steps_to_waypoint
        is_after_delayed_waypoint = steps >= steps_to_waypoint + delay_steps
        chunks.copy_(chunks * is_before_waypoint[..., None] + delayed_chunks * is_after_delayed_waypoint[..., None])

        is_waiting = steps < delay_steps
        vertical_column = self.translation_columns[2]
        chunks[..., vertical_column] = delayed_chunks[..., vertical_column] * ~is_waiting
        chunks[..., self._gripper_column] = torch.where(
            is_waiting, self._previous_gripper_commands[frame_indices, None], delayed_chunks[..., self._gripper_column]
        )

    def _compute_recovery_weights(self, elapsed_steps: Tensor) -> Tensor:
        """Return the fraction of an offset that each action corrects. It is 0 where `elapsed_steps` is negative."""
        rate = self._constants.recovery_rate
        return rate * (1 - rate) ** elapsed_steps * (elapsed_steps >= 0)

    def _count_steps_to_align(self, offsets: Tensor) -> Tensor:
        """Return the (batch, 1) number of steps in which (batch, axes) offsets decay to the tolerance."""
        return (offsets.norm(dim=1, keepdim=True) / self._tolerance).clamp(min=1).log() / self._constants.recovery_rate
