"""Geometric primitives, in metres in the base frame. Points are (..., 3) NumPy arrays or torch tensors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..errors import require, require_range
from ..specs import Vector
from ..utils.array_api import Array, as_array_like, compute_safe_norm, get_array_namespace

# Values outside these bounds, in metres, indicate a wrong unit.
MAX_COORDINATE = 100
MIN_RADIUS = 0.001
MAX_RADIUS = 5

MAX_CLOUD_POINTS = 2_000_000


def _check_point(label: str, point: Vector) -> None:
    require(np.shape(point) == (3,), f"{label} must be three numbers [x, y, z], got {point}.")
    require(
        (np.abs(point) <= MAX_COORDINATE).all(), f"{label} must be in metres, within ±{MAX_COORDINATE}, got {point}."
    )


def _check_radius(shape_name: str, radius: float) -> None:
    require_range(f"A {shape_name}'s radius, in metres,", radius, MIN_RADIUS, MAX_RADIUS)


class OrientedBox(NamedTuple):
    """The core of a convex solid, in the form that compiled code takes.

    Attributes:
        centre: (3,) in metres.
        axes: (3, 3) with one unit axis per row.
        half_extents: (3,) in metres. They are zero along the axes on which a point or a segment has no extent.
    """

    centre: np.ndarray
    axes: np.ndarray
    half_extents: np.ndarray


class Solid(ABC):
    """All points within `radius` of a core, which is a point, a segment, a box or a point cloud."""

    radius: float

    @abstractmethod
    def distance(self, points: Array) -> Array:
        """Return the (...,) signed distance from (..., 3) `points` to the core. It is negative inside the core."""

    def compute_segment_clearance(self, start: Array, end: Array) -> Array:
        """Compute a lower bound on the distance from straight segments to the surface. It is exact for a sphere.

        At the fraction s of a segment of length l, the squared distance to any set is at least
        (1 - s)·a² + s·b² - s·(1 - s)·l², where a and b are the distances of the endpoints. The result is the minimum
        over s, so a segment of any length that passes through the solid is detected.

        Args:
            start: (..., 3) start points.
            end: (..., 3) end points.

        Returns:
            (...,) clearances in metres, which are negative if a segment may intersect the solid.
        """
        xp = get_array_namespace(start)
        a = self.distance(start)
        b = self.distance(end)
        squared_length = compute_safe_norm(end - start) ** 2 + 1e-12
        s = (0.5 + (a * a - b * b) / (2 * squared_length)).clip(0, 1)
        min_squared_distance = (1 - s) * a * a + s * b * b - s * (1 - s) * squared_length
        signed_root = min_squared_distance / (abs(min_squared_distance) + 1e-18) ** 0.5
        return xp.minimum(xp.minimum(a, b), signed_root) - self.radius


@dataclass(frozen=True)
class Sphere(Solid):
    """All points within `radius` of `centre`."""

    centre: Vector
    radius: float

    def __post_init__(self) -> None:
        _check_point("A sphere's centre", self.centre)
        _check_radius("sphere", self.radius)

    def distance(self, points: Array) -> Array:
        return compute_safe_norm(points - as_array_like(points, self.centre))

    def get_core_box(self) -> OrientedBox:
        return OrientedBox(centre=np.array(self.centre, float), axes=np.eye(3), half_extents=np.zeros(3))


@dataclass(frozen=True)
class Capsule(Solid):
    """All points within `radius` of the segment from `start` to `end`."""

    start: Vector
    end: Vector
    radius: float

    def __post_init__(self) -> None:
        _check_point("A capsule's start", self.start)
        _check_point("A capsule's end", self.end)
        _check_radius("capsule", self.radius)

    def distance(self, points: Array) -> Array:
        axis = as_array_like(points, np.subtract(self.end, self.start))
        offsets = points - as_array_like(points, self.start)
        axis_fractions = (offsets @ axis / compute_safe_norm(axis) ** 2).clip(0, 1)
        return compute_safe_norm(offsets - axis_fractions[..., None] * axis)

    def get_core_box(self) -> OrientedBox:
        half_axis = np.subtract(self.end, self.start) / 2
        axes = np.linalg.svd(half_axis[None]).Vh
        return OrientedBox(centre=self.start + half_axis, axes=axes, half_extents=np.abs(axes @ half_axis))


@dataclass(frozen=True)
class Box(Solid):
    """An axis-aligned box between the corners `low` and `high`."""

    low: Vector
    high: Vector
    radius = 0.0

    def __post_init__(self) -> None:
        _check_point("A box's low corner", self.low)
        _check_point("A box's high corner", self.high)
        require(
            np.less(self.low, self.high).all(),
            f"The box from {self.low} to {self.high} is empty. low must be less than high on every axis.",
        )

    def distance(self, points: Array) -> Array:
        xp = get_array_namespace(points)
        axis_distances = xp.maximum(as_array_like(points, self.low) - points, points - as_array_like(points, self.high))
        return compute_safe_norm(axis_distances.clip(min=0)) + xp.amax(axis_distances, -1).clip(max=0)

    def get_core_box(self) -> OrientedBox:
        return OrientedBox(
            centre=np.add(self.low, self.high) / 2,
            axes=np.eye(3),
            half_extents=np.subtract(self.high, self.low) / 2,
        )

    def get_faces(self) -> np.ndarray:
        """Return (6, 4) rows of an outward normal n and an offset d, such that n·x ≤ d inside the box."""
        normals = np.vstack([-np.eye(3), np.eye(3)])
        offsets = np.append(np.negative(self.low), self.high)
        return np.column_stack([normals, offsets])


@dataclass(frozen=True, eq=False)
class Cloud(Solid):
    """All points within `radius` of any of the (N, 3) `points`. `radius` must cover the gaps between them."""

    points: np.ndarray
    radius: float

    def __post_init__(self) -> None:
        shape = np.shape(self.points)
        require(
            len(shape) == 2 and shape[1] == 3 and 0 < shape[0] <= MAX_CLOUD_POINTS,
            f"A cloud's points must have shape (N, 3), with N from 1 to {MAX_CLOUD_POINTS:,}, got {shape}.",
        )
        max_coordinate = np.abs(self.points).max()
        require(
            max_coordinate <= MAX_COORDINATE,
            f"A cloud's points must be in metres, within ±{MAX_COORDINATE}, got a coordinate of {max_coordinate:g}.",
        )
        _check_radius("cloud", self.radius)

    @cached_property
    def _kd_tree(self) -> Any:
        from scipy.spatial import KDTree  # SciPy is slow to import.

        return KDTree(self.points)

    def distance(self, points: Array) -> Array:
        query_points = points if isinstance(points, np.ndarray) else points.detach().cpu().numpy()
        _, nearest_indices = self._kd_tree.query(np.nan_to_num(query_points))
        # The distance is recomputed from `points` so that torch can differentiate it.
        return compute_safe_norm(points - as_array_like(points, self._kd_tree.data[nearest_indices]))


@dataclass(frozen=True)
class HalfSpace:
    """The side of the plane through `point` that `normal` points to."""

    point: Vector
    normal: Vector

    def __post_init__(self) -> None:
        _check_point("A half-space's point", self.point)
        _check_point("A half-space's normal", self.normal)
        require(np.linalg.norm(self.normal) > 1e-9, f"A half-space's normal cannot be zero, got {self.normal}.")

    def get_faces(self) -> np.ndarray:
        """Return a (1, 4) row of the outward normal n and the offset d, such that n·x ≤ d inside the half-space."""
        outward_normal = np.negative(self.normal) / np.linalg.norm(self.normal)
        return np.append(outward_normal, outward_normal @ self.point)[None]
