"""Triangle meshes of primitive shapes. Each is centred at the origin, and lengths are in metres."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.spatial import ConvexHull

LONGITUDE_SEGMENT_COUNT = 28
LATITUDE_SEGMENT_COUNT = 16


@dataclass(frozen=True)
class Mesh:
    """A triangle mesh.

    Attributes:
        vertices: (V, 3) metres.
        faces: (F, 3) vertex indices, in anticlockwise order as seen from outside.
    """

    vertices: np.ndarray
    faces: np.ndarray


def make_convex_hull(vertices: np.ndarray) -> Mesh:
    """Return the convex hull of (V, 3) points."""
    hull = ConvexHull(vertices)
    a, b, c = vertices[hull.simplices.T]
    faces_inward = np.einsum("ij,ij->i", np.cross(b - a, c - a), hull.equations[:, :3]) < 0
    return Mesh(vertices, np.where(faces_inward[:, None], hull.simplices[:, ::-1], hull.simplices))


def make_box(half_sizes: np.ndarray) -> Mesh:
    """Return an axis-aligned box with (3,) `half_sizes`."""
    return make_convex_hull(np.array(list(product((-1.0, 1.0), repeat=3))) * half_sizes)


def make_rectangle(half_x: float, half_y: float) -> Mesh:
    """Return a rectangle in the xy plane whose normal is +z."""
    corners = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) * [half_x, half_y, 0.0]
    return Mesh(corners, np.array([[0, 1, 2], [0, 2, 3]]))


def make_ellipsoid(radii: np.ndarray) -> Mesh:
    """Return an axis-aligned ellipsoid with (3,) `radii`."""
    latitudes = np.linspace(-np.pi / 2, np.pi / 2, LATITUDE_SEGMENT_COUNT + 1)
    return make_convex_hull(_make_ring_points(np.cos(latitudes), np.sin(latitudes)) * radii)


def make_cylinder(radius: float, half_length: float) -> Mesh:
    """Return a cylinder along z."""
    return make_convex_hull(_make_ring_points(np.full(2, radius), np.array([-half_length, half_length])))


def make_capsule(radius: float, half_length: float) -> Mesh:
    """Return a capsule along z. `half_length` excludes the caps."""
    latitudes = np.linspace(0, np.pi / 2, LATITUDE_SEGMENT_COUNT // 2 + 1)
    cap_points = _make_ring_points(radius * np.cos(latitudes), half_length + radius * np.sin(latitudes))
    return make_convex_hull(np.concatenate([cap_points, cap_points * [1, 1, -1]]))


def _make_ring_points(radii: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return (V, 3) distinct points on circles about the z axis, one circle for each radius and height."""
    longitudes = np.linspace(0, 2 * np.pi, LONGITUDE_SEGMENT_COUNT, endpoint=False)
    x = np.outer(radii, np.cos(longitudes))
    y = np.outer(radii, np.sin(longitudes))
    z = np.broadcast_to(heights[:, None], x.shape)
    points = np.stack([x, y, z], axis=-1).reshape(-1, 3)
    # Rounding merges the points of a pole, and adding 0.0 converts -0.0 to 0.0.
    return np.unique(points.round(12) + 0.0, axis=0)
