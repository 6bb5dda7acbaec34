"""MJCF fragments for the objects of tasks, and the sampling of their initial poses."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.spatial.transform import Rotation

from .arms import format_numbers
from .world import Placement

MAX_POSITION_OFFSET = 0.1  # metres along x and y, in either direction
MAX_YAW = np.pi / 4  # radians in either direction

# Geom attributes. The contact is stiffer than MuJoCo's default, so that penetration does not widen a clearance.
STIFF_CONTACT = 'solref="0.006 1"'
VISUAL_ONLY = 'contype="0" conaffinity="0" mass="0"'


def make_disc(radius: float, bottom: float, top: float, attributes: str) -> str:
    """Return the MJCF of an upright cylinder between the heights `bottom` and `top`. Lengths are in metres."""
    return f'<geom type="cylinder" size="{radius} {(top - bottom) / 2}" pos="0 0 {(bottom + top) / 2}" {attributes}/>'


def make_wall(
    bottom: tuple[float, float], top: tuple[float, float], thickness: float, side_count: int, attributes: str
) -> str:
    """Return the MJCF of a container's wall. It consists of boxes, since MuJoCo collides only convex shapes.

    Args:
        bottom: The (radius, height) of the inner face at its lower edge, in metres.
        top: The (radius, height) of the inner face at its upper edge, in metres.
        thickness: In metres.
        side_count: The number of boxes.
        attributes: MJCF attributes to add to each box.
    """
    radius_change, height = np.subtract(top, bottom)
    incline = Rotation.from_euler("y", np.arctan2(radius_change, height))
    inner_centre = np.insert(np.add(bottom, top) / 2, 1, 0)
    centre = inner_centre + incline.apply([thickness / 2, 0, 0])
    half_width = (top[0] + thickness) * np.tan(np.pi / side_count)
    half_sizes = format_numbers([thickness / 2, half_width, np.hypot(radius_change, height) / 2])
    geoms = []
    for side_index in range(side_count):
        rotation = Rotation.from_euler("z", 2 * np.pi * side_index / side_count)
        position = format_numbers(rotation.apply(centre))
        quaternion = format_numbers((rotation * incline).as_quat(scalar_first=True))
        geoms.append(f'<geom type="box" size="{half_sizes}" pos="{position}" quat="{quaternion}" {attributes}/>')
    return "".join(geoms)


def sample_placements(rng: np.random.Generator, y_centres: Sequence[float], min_distance: float) -> list[Placement]:
    """Sample a position on the table and a yaw within ±45° for each of several objects.

    Args:
        y_centres: For each object, the y coordinate of the centre of its 20 x 20 cm area, in metres.
        min_distance: The minimum distance between any two objects, in metres.
    """
    centres = np.outer(y_centres, [0, 1])
    while True:
        positions = rng.uniform(-MAX_POSITION_OFFSET, MAX_POSITION_OFFSET, centres.shape) + centres
        if all(np.linalg.norm(first - second) >= min_distance for first, second in combinations(positions, 2)):
            return [((x, y, 0.0), rng.uniform(-MAX_YAW, MAX_YAW)) for x, y in positions]
