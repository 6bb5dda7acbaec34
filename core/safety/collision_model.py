"""The shapes that the safety filter keeps clear: an arm's links and hand, and whatever the hand holds."""

from dataclasses import dataclass

import numpy as np

from ..geometry.kinematics import KinematicChain

TOOL_FRAME = -1  # the owner of a point that is fixed in the tool's frame
EMPTY_OPENING = 0.003  # metres. A gripper that closes further holds nothing.
OPENING_RESOLUTION = 0.002  # metres
MAX_LOAD_DEPTH = 0.25  # metres below the grasp
LOAD_SIDES = 8
LOAD_SPHERES = 6


@dataclass(frozen=True)
class Spheres:
    """Spheres that are attached to links or to the tool.

    Attributes:
        centres: (N, 3) in the frame of each one's owner.
        radii: (N,) metres.
        owners: (N,) link indices, or `TOOL_FRAME`.
    """

    centres: np.ndarray
    radii: np.ndarray
    owners: np.ndarray


@dataclass(frozen=True)
class CollisionModel:
    """An arm's kinematics and bounding shapes.

    Attributes:
        link_names: The links' names, for error messages.
        joint_limits: (2, joints) the lower and upper limits, which are infinite for a joint that has none.
        hand_points: (N, 3) in the tool's frame. Their convex hull contains the hand and the jaws at any opening.
        spheres: They cover the surface of every link that moves, and of the hand and the jaws at any opening.
    """

    chain: KinematicChain
    link_names: tuple[str, ...]
    joint_limits: np.ndarray
    hand_points: np.ndarray
    spheres: Spheres
    max_opening: float


@dataclass(frozen=True)
class Load:
    """A bound on a held object, in the tool's frame.

    Attributes:
        points: (N, 3) corners, whose convex hull contains the object.
        spheres: Spheres whose union contains the object.
    """

    points: np.ndarray
    spheres: Spheres


class LoadTracker:
    """Bounds a held object without seeing it.

    At the grasp it is within `radius` of the tool's vertical, and no lower than the surface on which it may stand.
    """

    def __init__(self, radius: float, support_height: float, max_opening: float) -> None:
        self.load: Load | None = None
        self._radius = radius
        self._support_height = support_height
        self._max_opening = max_opening
        self._grasp_opening = np.inf
        self._previous_opening = np.inf

    def update(self, base_from_tool: np.ndarray, opening: float, closed: bool | None) -> None:
        """Take a measured (4, 4) pose and opening, and the gripper's command, which is None before the first."""
        if closed is None:  # the gripper may still hold what it held before a fault
            closed = opening < 0.9 * self._max_opening
        if opening < EMPTY_OPENING or (not closed and opening > self._grasp_opening + OPENING_RESOLUTION):
            self.load = None
            self._grasp_opening = np.inf
        elif closed and (not self.load or opening < self._previous_opening - OPENING_RESOLUTION):
            # The bound follows the tool for as long as the fingers are closing, but not while they only squeeze.
            self.load = self._bound_load(base_from_tool)
            self._grasp_opening = min(opening, self._max_opening - 2 * OPENING_RESOLUTION)
        self._previous_opening = opening

    def _bound_load(self, base_from_tool: np.ndarray) -> Load:
        radius = self._radius
        depth = float(np.clip(base_from_tool[2, 3] - self._support_height, 0, MAX_LOAD_DEPTH))
        angles = 2 * np.pi * np.arange(LOAD_SIDES) / LOAD_SIDES
        ring = radius / np.cos(np.pi / LOAD_SIDES) * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
        corners = np.vstack([ring + [0, 0, radius], ring - [0, 0, depth]])
        slice_height = (radius + depth) / LOAD_SPHERES
        centres = np.outer(radius - slice_height * (np.arange(LOAD_SPHERES) + 0.5), [0, 0, 1])
        radii = np.full(LOAD_SPHERES, np.hypot(radius, slice_height / 2))
        rotation = base_from_tool[:3, :3]
        return Load(corners @ rotation, Spheres(centres @ rotation, radii, np.full(LOAD_SPHERES, TOOL_FRAME)))


def cover_with_spheres(surface_points: np.ndarray, spacing: float, cell_size: float, owner: int) -> Spheres:
    """Return one sphere per grid cell of (N, 3) points, which sample a surface at most `spacing` metres apart."""
    low = surface_points.min(axis=0)
    extent = np.ptp(surface_points, axis=0) + 1e-9
    cell_counts = np.ceil(extent / cell_size).astype(int)
    cells = ((surface_points - low) / extent * cell_counts).astype(int)
    _, cell_indices = np.unique(np.ravel_multi_index(tuple(cells.T), cell_counts), return_inverse=True)
    sphere_count = cell_indices.max() + 1
    cell_low = np.full((sphere_count, 3), np.inf)
    cell_high = np.full((sphere_count, 3), -np.inf)
    np.minimum.at(cell_low, cell_indices, surface_points)
    np.maximum.at(cell_high, cell_indices, surface_points)
    centres = (cell_low + cell_high) / 2
    radii = np.zeros(sphere_count)
    np.maximum.at(radii, cell_indices, np.linalg.norm(surface_points - centres[cell_indices], axis=1))
    return Spheres(centres, radii + spacing / 2**0.5, np.full(sphere_count, owner))


def join_spheres(groups: list[Spheres]) -> Spheres:
    return Spheres(
        centres=np.concatenate([group.centres for group in groups]),
        radii=np.concatenate([group.radii for group in groups]),
        owners=np.concatenate([group.owners for group in groups]),
    )
