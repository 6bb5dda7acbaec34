"""The per-frame labels that geometric transforms need, computed once and read for each batch."""

from functools import partial

import torch
from torch import Tensor

from ...datasets.annotation.object_roles import find_roles
from ..frame_reader import FrameReader, select_points
from .base import AnnotationMode, AugmentationSetup, DemonstrationAnnotations


class AnnotationReader:
    """Labels the demonstrations' points and frames, and returns the labels of a batch."""

    def __init__(self, setup: AugmentationSetup) -> None:
        to_tensor = partial(torch.as_tensor, device=setup.device)
        tool_position = setup.policy_spec.observation.tool_position
        assert tool_position
        waypoints = setup.waypoints
        object_roles = find_roles(setup.demonstrations, tool_position, waypoints.stop_indices if waypoints else None)
        self._is_carried: FrameReader | None = None
        if waypoints is None:
            self._mode = AnnotationMode.FIRST_APPROACH
            is_approaching = object_roles.is_approaching
            can_shift_others = is_approaching
        else:
            self._mode = AnnotationMode.WAYPOINTS
            is_approaching = object_roles.is_approaching | ~(waypoints.is_closed | object_roles.is_manipulating)
            can_shift_others = is_approaching | waypoints.is_closed
            self._is_carried = FrameReader(waypoints.carried_mask, setup.device)
        self._point_roles = FrameReader(object_roles.roles, setup.device)
        self._target_displacement = to_tensor(object_roles.target_displacement)
        self._is_manipulating = to_tensor(object_roles.is_manipulating[:, None])
        self._is_approaching = to_tensor(is_approaching[:, None])
        self._can_shift_others = to_tensor(can_shift_others[:, None])

    def read_batch(
        self, frame_indices: Tensor, history_indices: Tensor, point_indices: Tensor
    ) -> DemonstrationAnnotations:
        """Return the labels of a batch.

        Args:
            frame_indices: (batch,) index of each sample's latest frame.
            history_indices: (batch, history) indices of each sample's observed frames.
            point_indices: (points,) indices of the points that the batch uses.
        """
        is_carried = None
        if self._is_carried is not None:
            is_carried = select_points(self._is_carried[history_indices], point_indices)
        return DemonstrationAnnotations(
            mode=self._mode,
            point_roles=select_points(self._point_roles[history_indices], point_indices).long(),
            target_displacement=self._target_displacement[frame_indices],
            is_manipulating=self._is_manipulating[frame_indices],
            is_approaching=self._is_approaching[frame_indices],
            can_shift_others=self._can_shift_others[frame_indices],
            is_carried=is_carried,
        )
