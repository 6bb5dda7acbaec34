"""Prediction of the tool's path for a chunk of actions."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..policy_spec import PolicySpec
from ..specs import ActionSpec
from ..utils.array_api import Array, as_array_like, compute_safe_norm, get_array_namespace
from .definition import Constraints

# The fingers or their load may touch the table while the tool point is up to this many metres above it.
MAX_TABLE_CONTACT_HEIGHT = 0.04
# Less lost motion is attributed to the error of the lag model, and not to contact.
MIN_CONTACT_DISPLACEMENT = 0.001  # Metres between two plans.
MIN_CONTACT_FRACTION = 0.3  # Fraction of the expected motion.


class Segments(NamedTuple):
    """Straight segments between two (..., 3) arrays of points, in metres in the base frame."""

    start: Array
    end: Array


@dataclass(frozen=True, kw_only=True)
class ToolMotionModel:
    """Actions displace a commanded target, which the tool tracks with a first-order lag.

    Chunks are (..., horizon, action_dim) NumPy arrays or torch tensors, in the units of `action_spec`. Positions
    and displacements are in metres in the base frame. In training, `position` and `executed` have a batch axis.

    Attributes:
        action_spec: The canonical action spec.
        position: (3,) the measured position of the tool.
        executed: (n, action_dim) the most recently executed actions, oldest first.
        lag: Time constant of the tracking lag, in seconds.
        max_acceleration: Limit on the commanded acceleration in m/s², or None if the tool can stop in one step.
        table_height: Height of the table, or None if there is no table.
        contact_direction: (3,) the result of `estimate_contact_direction`, if it is known.
    """

    action_spec: ActionSpec
    position: np.ndarray
    executed: np.ndarray
    lag: float
    max_acceleration: float | None = None
    table_height: float | None = None
    contact_direction: np.ndarray | None = None

    @classmethod
    def from_policy_spec(
        cls,
        policy_spec: PolicySpec,
        constraints: Constraints,
        state: np.ndarray,
        executed: np.ndarray,
        contact_direction: np.ndarray | None = None,
    ) -> ToolMotionModel:
        """Create the model for a policy's latest (..., state_dim) `state`."""
        return cls(
            action_spec=policy_spec.canonical_action,
            position=state[..., list(policy_spec.observation.tool_position or ())].astype(float),
            executed=executed,
            lag=constraints.lag,
            max_acceleration=constraints.acceleration,
            table_height=policy_spec.observation.table_height,
            contact_direction=contact_direction,
        )

    @property
    def translation_columns(self) -> list[int]:
        return list(self.action_spec.translation or ())

    @property
    def metres_per_unit(self) -> float:
        return self.action_spec.metres_per_unit or 1

    @property
    def control_period(self) -> float:
        """Seconds per action."""
        return 1 / (self.action_spec.rate_hz or 1)

    @property
    def action_bounds(self) -> np.ndarray:
        """(2, action_dim) the lower and upper bounds of an action."""
        bounds = self.action_spec.bounds or [(-np.inf, np.inf)] * self.action_spec.dimension
        return np.transpose(bounds).astype(np.float32)

    @property
    def max_displacement_change(self) -> float:
        """The acceleration limit, as the difference in metres between two consecutive displacements."""
        return (self.max_acceleration or np.inf) * self.control_period**2

    @cached_property
    def last_displacement(self) -> np.ndarray:
        """(3,) the displacement of the last executed action, or zero if there is none."""
        return self._executed_displacements[..., -1:, :].sum(axis=-2)

    @cached_property
    def initial_target(self) -> np.ndarray:
        """(3,) the commanded target before a chunk's first action, which is ahead of the tool by the lag."""
        action_ages = np.arange(self.executed.shape[-2], 0, -1)
        return self.position + self._lag_decay**action_ages @ self._executed_displacements

    def get_displacements(self, chunks: Array) -> Array:
        """Return the (..., horizon, 3) translation of each action, in metres."""
        return chunks[..., self.translation_columns] * self.metres_per_unit

    def compute_targets(self, chunks: Array) -> Array:
        """Compute the (..., horizon, 3) commanded target after each action."""
        return as_array_like(chunks, self.initial_target)[..., None, :] + self.get_displacements(chunks).cumsum(-2)

    def predict_segments(self, chunks: Array) -> Segments:
        """Predict the segments that each action may make the tool traverse.

        The cases are: the commanded motion; the shortcut by which the lagging tool reaches the target; the braking
        distance; and sliding along the table or along a surface that the tool is in contact with.

        Returns:
            Segments of shape (case_count, ..., horizon, 3).
        """
        displacements = self.get_displacements(chunks)
        targets = self.compute_targets(chunks)
        previous_targets = targets - displacements
        lagging = Segments(previous_targets - self._predict_tracking_errors(displacements), targets)
        cases = [Segments(previous_targets, targets), lagging]
        if self.max_acceleration:
            lengths = compute_safe_norm(displacements)[..., None]
            cases.append(Segments(targets, targets + displacements * lengths / (2 * self.max_displacement_change)))
        if self.table_height is not None:
            cases.append(self._slide_along_table(lagging, self.table_height))
        if self.contact_direction is not None and compute_safe_norm(self.contact_direction) > MIN_CONTACT_FRACTION:
            cases.append(self._slide_along_contact(lagging, self.contact_direction))
        xp = get_array_namespace(chunks)
        return Segments(xp.stack([case.start for case in cases]), xp.stack([case.end for case in cases]))

    def estimate_contact_direction(self, previous: ToolMotionModel, action_count: int) -> np.ndarray:
        """Estimate the direction in which contact has kept the tool from tracking its commands.

        Args:
            previous: The model of the previous plan.
            action_count: The number of actions executed since that plan.

        Returns:
            (3,) the direction, scaled by the fraction of the expected motion that was lost. Zero without contact.
        """
        if not 0 < action_count <= len(self.executed):
            return np.zeros(3)
        commanded_motion = self._executed_displacements[-action_count:].sum(axis=0)
        lost_motion = previous.initial_target + commanded_motion - self.initial_target
        lost_distance = compute_safe_norm(lost_motion)
        if lost_distance < MIN_CONTACT_DISPLACEMENT:
            return np.zeros(3)
        expected_distance = (self.position + lost_motion - previous.position) @ lost_motion / lost_distance
        if expected_distance <= 0:
            return np.zeros(3)
        return lost_motion / max(expected_distance, lost_distance)

    @cached_property
    def _executed_displacements(self) -> np.ndarray:
        return self.get_displacements(self.executed.clip(*self.action_bounds).astype(float))

    @property
    def _lag_decay(self) -> float:
        """The fraction of the tracking error that remains after one control period."""
        return self.lag / (self.lag + self.control_period)

    def _predict_tracking_errors(self, displacements: Array) -> Array:
        """Predict the (..., horizon, 3) offset from the tool to its target before each action."""
        step_indices = np.arange(displacements.shape[-2])
        action_ages = (step_indices[:, None] - step_indices).clip(min=0)
        decay_matrix = np.tril(self._lag_decay**action_ages, -1)
        initial_error = self.initial_target - self.position
        decayed_initial_error = self._lag_decay ** step_indices[:, None] * initial_error[..., None, :]
        errors_from_chunk = as_array_like(displacements, decay_matrix) @ displacements
        return errors_from_chunk + as_array_like(displacements, decayed_initial_error)

    def _slide_along_table(self, segments: Segments, table_height: float) -> Segments:
        """Raise `segments` to the greatest height at which the table may stop the tool's descent."""
        xp = get_array_namespace(segments.start)
        lower_bounds = np.minimum(self.position, table_height + MAX_TABLE_CONTACT_HEIGHT) + [-np.inf, -np.inf, 0]
        lower_bounds = as_array_like(segments.start, lower_bounds)[..., None, :]
        return Segments(xp.maximum(segments.start, lower_bounds), xp.maximum(segments.end, lower_bounds))

    def _slide_along_contact(self, segments: Segments, contact_direction: np.ndarray) -> Segments:
        """Remove from `segments` the motion that is lost if the current contact persists."""
        lost_fraction = compute_safe_norm(contact_direction)
        normal = as_array_like(segments.start, contact_direction / lost_fraction)
        position = as_array_like(segments.start, self.position)

        def remove_lost_motion(points: Array) -> Array:
            depths = ((points - position) @ normal).clip(min=0)
            return points - float(lost_fraction) * depths[..., None] * normal

        return Segments(remove_lost_motion(segments.start), remove_lost_motion(segments.end))


def make_braking_chunk(
    motion_model: ToolMotionModel, chunk: np.ndarray, braking_index: int, prefix_length: int = 0
) -> np.ndarray:
    """Truncate a chunk, so that the tool brakes at the acceleration limit and then holds its position.

    Args:
        motion_model: The tool's current motion.
        chunk: (horizon, action_dim) actions.
        braking_index: The index of the first action to replace.
        prefix_length: The number of committed actions, whose gripper commands are kept even after `braking_index`.

    Returns:
        (horizon, action_dim) actions. The gripper holds the last command that was kept or executed.
    """
    hold_index = max(braking_index, prefix_length)
    preceding_actions = np.vstack([motion_model.executed.clip(*motion_model.action_bounds), chunk[:hold_index]])
    braking_chunk = chunk.copy()
    braking_chunk[hold_index:] = preceding_actions[-1] if len(preceding_actions) else chunk[0]

    if braking_index:
        last_displacement = motion_model.get_displacements(chunk[braking_index - 1]).astype(float)
    else:
        last_displacement = motion_model.last_displacement
    last_length = compute_safe_norm(last_displacement)
    braking_steps = np.arange(1, len(chunk) - braking_index + 1)
    lengths = (last_length - motion_model.max_displacement_change * braking_steps).clip(min=0)
    displacements = lengths[:, None] * last_displacement / last_length
    braking_chunk[braking_index:, motion_model.action_spec.motion_columns] = 0
    braking_chunk[braking_index:, motion_model.translation_columns] = displacements / motion_model.metres_per_unit
    return braking_chunk
