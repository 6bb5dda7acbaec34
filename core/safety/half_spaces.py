"""Planes that points of an arm must stay behind.

The tangent plane of a convex solid separates it from a point, so a point that stays behind that plane stays outside.
"""

import numba
import numpy as np

from .collision_model import TOOL_FRAME

MAX_WRIST_DISTANCE = 0.3  # metres from the tool
# One point and one plane: normal · (the point in the base frame) ≤ offset. Lengths are metres.
HALF_SPACE = np.dtype(
    [
        ("point", "f8", 3),  # in the frame of its owner
        ("owner", "i8"),  # a link's index, or TOOL_FRAME
        ("lever", "f8"),  # the point's distance from that frame's origin
        ("normal", "f8", 3),
        ("offset", "f8"),
        ("slack", "f8"),  # how far the measured point is behind the plane
        ("margin_factor", "f8"),  # multiplies the clearance for cross-track error
        ("creep", "f8"),  # how much further than at rest the point may go past the plane
        ("limit_index", "i8"),
    ]
)
# The points within `radius` of an oriented box, which stands for a sphere, a capsule or a box.
CONVEX_ZONE = np.dtype(
    [
        ("centre", "f8", 3),
        ("axes", "f8", (3, 3)),  # one per row
        ("half_extents", "f8", 3),
        ("radius", "f8"),
        ("margin", "f8"),
        ("binds_tool", "?"),  # otherwise it binds the links alone
        ("limit_index", "i8"),
    ],
    align=True,
)


def pair_points_with_faces(
    points: np.ndarray, faces: np.ndarray, limit_index: int, margin_factor: float = 1, creep: float = 0
) -> np.ndarray:
    """Return half-spaces that keep each of (N, 3) tool-frame points behind each of (F, 4) normals and offsets."""
    half_spaces = np.zeros((len(faces), len(points)), HALF_SPACE)
    half_spaces["point"] = points
    half_spaces["owner"] = TOOL_FRAME
    half_spaces["lever"] = np.linalg.norm(points, axis=1)
    half_spaces["normal"] = faces[:, None, :3]
    half_spaces["offset"] = faces[:, 3:]
    half_spaces["margin_factor"] = margin_factor
    half_spaces["creep"] = creep
    half_spaces["limit_index"] = limit_index
    return half_spaces.ravel()


@numba.njit(cache=True, nogil=True)
def collect_half_spaces(
    tool_half_spaces: np.ndarray,
    zones: np.ndarray,
    local_centres: np.ndarray,
    centres: np.ndarray,
    radii: np.ndarray,
    owners: np.ndarray,
    base_from_tool: np.ndarray,
    reach: np.ndarray,
    output: np.ndarray,
) -> tuple[int, np.ndarray]:
    """Fill `output` with the half-spaces that the arm could reach in one plan.

    Args:
        tool_half_spaces: Those with fixed planes. Their slack is measured here.
        zones: (Z,) of `CONVEX_ZONE`. Each gives a tangent plane for every sphere near it.
        local_centres, centres: (S, 3) of the arm's spheres, in their owners' frames and in the base frame.
        reach: (2,) the furthest that the tool can move in one plan, in metres and radians.

    Returns:
        The number of rows filled, and the (Z, S) distances of the centres from the zones, negative inside.
    """
    row_count = 0
    for half_space in tool_half_spaces:
        half_space.slack = half_space.offset
        for row in range(3):
            half_space.slack -= half_space.normal[row] * base_from_tool[row, 3]
            for column in range(3):
                half_space.slack -= half_space.normal[row] * base_from_tool[row, column] * half_space.point[column]
        if half_space.slack < reach[0] + reach[1] * half_space.lever:
            output[row_count] = half_space
            row_count += 1

    distances = np.full((len(zones), len(centres)), np.inf)
    excess = np.empty(3)
    signs = np.empty(3)
    for sphere in range(len(centres)):
        lever = 0.0
        tool_distance = 0.0
        for axis in range(3):
            lever += local_centres[sphere, axis] ** 2
            tool_distance += (centres[sphere, axis] - base_from_tool[axis, 3]) ** 2
        # The links nearer the base than the wrist move no further than the wrist does, away from a singularity.
        sphere_reach = reach[0] + reach[1] * min(np.sqrt(tool_distance), MAX_WRIST_DISTANCE)
        for zone_index in range(len(zones)):
            zone = zones[zone_index]
            if owners[sphere] == TOOL_FRAME and not zone.binds_tool:
                continue
            squared_distance = 0.0
            nearest_axis = 0
            for axis in range(3):
                coordinate = 0.0
                for column in range(3):
                    coordinate += zone.axes[axis, column] * (centres[sphere, column] - zone.centre[column])
                excess[axis] = abs(coordinate) - zone.half_extents[axis]
                signs[axis] = 1.0 if coordinate >= 0 else -1.0
                squared_distance += max(excess[axis], 0) ** 2
                if excess[axis] > excess[nearest_axis]:
                    nearest_axis = axis
            outside_distance = np.sqrt(squared_distance)
            distances[zone_index, sphere] = outside_distance + min(excess[nearest_axis], 0) - zone.radius
            slack = distances[zone_index, sphere] - radii[sphere] - zone.margin
            if slack > sphere_reach:
                continue
            half_space = output[row_count]
            row_count += 1
            half_space.offset = slack
            for column in range(3):
                half_space.point[column] = local_centres[sphere, column]
                half_space.normal[column] = 0
                for axis in range(3):
                    weight = 1.0 if axis == nearest_axis else 0.0
                    if outside_distance:
                        weight = max(excess[axis], 0) / outside_distance
                    half_space.normal[column] -= weight * signs[axis] * zone.axes[axis, column]
                half_space.offset += half_space.normal[column] * centres[sphere, column]
            half_space.owner = owners[sphere]
            half_space.lever = np.sqrt(lever)
            half_space.slack = slack
            half_space.margin_factor = 1
            half_space.creep = 0
            half_space.limit_index = zone.limit_index
    return row_count, distances
