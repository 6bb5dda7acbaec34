"""Labels each point as part of the manipulated object, the next target or neither, from clouds and the tool's path."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from ...core.specs import Columns
from ..spooled_array import SpooledArray
from ..training_data import Demonstrations

# Objects are the connected components of a top-down occupancy grid.
GRID_CELL_SIZE = 0.025  # metres
MAX_GRID_INDEX = 200
MIN_OBJECT_POINT_COUNT = 4  # Smaller components are sensor noise.
NO_OBJECT = 0

CONTACT_DISTANCE = 0.03  # metres from the tool, within which an object is being manipulated
ARRIVAL_DISTANCE = 0.04  # metres from the tool, within which an object has been reached
DISTANCE_TOLERANCE = 0.005  # metres
MAX_PATH_POINT_COUNT = 48


class Role(IntEnum):
    """The role of a point in one frame."""

    HANDLED = 0  # on an object at the tool
    TARGET = 1  # on the object that the tool reaches next
    OTHER = 2


@dataclass(frozen=True)
class ObjectRoles:
    """The labels of all F frames of a dataset.

    Attributes:
        roles: (F, views, points) of `Role`.
        target_displacement: (F, 2) the tool's remaining horizontal displacement towards its target, in metres.
        is_manipulating: (F,) whether the tool is at an object.
        is_approaching: (F,) whether the tool has yet to reach the episode's first object.
    """

    roles: SpooledArray
    target_displacement: np.ndarray
    is_manipulating: np.ndarray
    is_approaching: np.ndarray


def find_roles(
    demonstrations: Demonstrations, tool_position: Columns, stop_indices: np.ndarray | None = None
) -> ObjectRoles:
    """Label every point of every frame.

    Args:
        tool_position: The state columns of the tool's position.
        stop_indices: (F,) the exclusive frame index up to which each frame looks ahead for its target. The default is
            the end of its episode. A task with several stages needs a shorter lookahead: the tool never gets close to
            a pot that it drops an item into, so the next object that it grasps would be labelled as the target.
    """
    if stop_indices is None:
        stop_indices = np.repeat(demonstrations.episode_ends, demonstrations.lengths)
    clouds = demonstrations.clouds
    tool_positions = demonstrations.state[:, tool_position]
    roles = SpooledArray(clouds.directory)
    target_displacements = np.empty((len(tool_positions), 2), np.float32)
    is_manipulating = np.empty(len(tool_positions), bool)
    for frame_index, stop_index in enumerate(stop_indices):
        points = clouds[frame_index][..., :3].reshape(-1, 3)
        frame_roles, displacement, is_at_object = _label_frame(points, tool_positions[frame_index:stop_index])
        roles.append(frame_roles.reshape(1, *clouds.shape[1:3]))
        target_displacements[frame_index] = displacement
        is_manipulating[frame_index] = is_at_object
    has_manipulated = [np.logical_or.accumulate(flags) for flags in demonstrations.split_episodes(is_manipulating)]
    return ObjectRoles(
        roles=roles,
        target_displacement=target_displacements,
        is_manipulating=is_manipulating,
        is_approaching=~np.concatenate(has_manipulated),
    )


def _label_frame(points: np.ndarray, tool_path: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Label the (N, 3) points of one frame, given the tool's (T, 3) positions from that frame onwards.

    Returns:
        The (N,) roles, the (2,) displacement towards the target, and whether the tool is at an object.
    """
    tool_path = tool_path[:: math.ceil(len(tool_path) / MAX_PATH_POINT_COUNT)]
    # The pipeline fills a view that has no points with the tool's position.
    is_placeholder = (points == tool_path[0]).all(axis=1)
    labels = np.where(is_placeholder, NO_OBJECT, _label_connected_components(points))
    roles = np.where(is_placeholder, Role.HANDLED, Role.OTHER).astype(np.uint8)

    # The distance from each path point to each object that the tool is not already at.
    candidate_distances = {}
    is_at_object = False
    for label in np.flatnonzero(np.bincount(labels) >= MIN_OBJECT_POINT_COUNT):
        if label == NO_OBJECT:
            continue
        distances = cdist(tool_path, points[labels == label]).min(axis=1)
        if distances[0] < CONTACT_DISTANCE:
            roles[labels == label] = Role.HANDLED
            is_at_object = True
        else:
            candidate_distances[int(label)] = distances
    if not candidate_distances:
        return roles, np.zeros(2), is_at_object

    target_label = _select_target(candidate_distances)
    is_target = labels == target_label
    roles[is_target] = Role.TARGET
    displacement = _compute_target_displacement(tool_path, points[is_target], candidate_distances[target_label])
    return roles, displacement, is_at_object


def _select_target(candidate_distances: dict[int, np.ndarray]) -> int:
    """Return the first object that the tool reaches or, if it holds a long object and reaches none, the nearest."""
    min_distance = min(distances.min() for distances in candidate_distances.values())
    arrival_distance = max(ARRIVAL_DISTANCE, min_distance + DISTANCE_TOLERANCE)

    def find_arrival_index(label: int) -> int:
        # The appended element ranks an object that is never reached last.
        return int(np.append(candidate_distances[label] <= arrival_distance, True).argmax())

    return min(candidate_distances, key=find_arrival_index)


def _compute_target_displacement(tool_path: np.ndarray, target_points: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Project the tool's displacement until its arrival onto the horizontal direction of the target. Return (2,)."""
    arrival_index = np.argmax(distances <= distances.min() + DISTANCE_TOLERANCE)
    nearest_point = target_points[cdist(tool_path[arrival_index, None], target_points).argmin()]
    direction = (nearest_point - tool_path[0])[:2]
    displacement = (tool_path[arrival_index] - tool_path[0])[:2]
    return direction * max(0, direction @ displacement) / max(direction @ direction, 1e-12)


def _label_connected_components(points: np.ndarray) -> np.ndarray:
    """Return (N,) labels from 1 for (N, 3) points, by 8-connectivity on the top-down grid."""
    cell_indices = ((points[:, :2] - points[:, :2].min(axis=0)) / GRID_CELL_SIZE).astype(int)
    x, y = cell_indices.clip(max=MAX_GRID_INDEX).T
    is_occupied = np.zeros((x.max() + 1, y.max() + 1), bool)
    is_occupied[x, y] = True
    cell_labels, _ = ndimage.label(is_occupied, structure=np.ones((3, 3)))
    return cell_labels[x, y]
