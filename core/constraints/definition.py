"""`Constraints`: the feasible set of the tool's motion, and the method that steers a policy into it.

A residual is the distance in metres by which a constraint is violated. It is zero or negative where it is satisfied.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..errors import ConstraintViolationError, require, require_choice, require_range
from ..utils.array_api import Array, as_array_like, get_array_namespace
from .method_registry import METHODS, list_method_names
from .point_functions import PointFunction, evaluate_point_function, sample_segments
from .shapes import Box, HalfSpace, Solid

BACKEND_INDEPENDENT_METHOD_NAMES = list_method_names(lambda method: not method.runs_in_sampler)
MAX_CONSTRAINT_COUNT = 200

# The 14 offsets at which an oracle is queried for a ball of radius 1: along the axes and the diagonals. With the
# factor 1.25, every plane that intersects the ball has at least one of them behind it.
ORACLE_PROBE_OFFSETS = 1.25 * np.vstack([np.eye(3), -np.eye(3), np.array(list(product((-1, 1), repeat=3))) / 3**0.5])
# An oracle's residual has no unit. A loss of margin scores at most 1, and a collision of the tool adds 2.
MAX_ORACLE_MARGIN_RESIDUAL = 1.0
ORACLE_COLLISION_RESIDUAL = 2.0

_LIST_FIELD_TYPES: dict[str, Any] = {
    "keep_in": Box | HalfSpace,
    "keep_out": Solid,
    "functions": Callable,
    "oracles": Callable,
}
_NUMERIC_FIELD_RANGES = {
    "speed": (0.001, 10),
    "acceleration": (0.1, 1000),
    "tool_radius": (0, 1),
    "margin": (0.001, 0.5),
    "lag": (0, 1),
    "candidates": (1, 256),
    "strength": (0.001, 10**6),
}
_OPTIONAL_NUMERIC_FIELDS = ("speed", "acceleration", "tool_radius")
_STRICTEST_VALUE_SELECTORS = {"speed": min, "acceleration": min, "tool_radius": max, "margin": max, "lag": max}


# Old fine-tuned runs store `repr(constraints)`, so this class and the shapes must keep their names and fields.
@dataclass(frozen=True)
class Constraints:
    """Constraints on a ball of `tool_radius` around the tool point, which lies between the fingertips.

    Attributes:
        keep_in: Regions that the ball must stay inside.
        keep_out: Solids that the ball must stay outside.
        functions: Each maps (N, 3) points to (N,) residuals in metres. The points are NumPy arrays, or torch tensors
            when the steering method or fine-tuning needs gradients.
        oracles: Each maps a NumPy array of (N, 3) points to (N,) booleans, which are true for feasible points.
        speed: Limit on the commanded speed, in m/s.
        acceleration: Limit on the commanded acceleration, in m/s².
        tool_radius: Radius of the ball, in metres. Required with `keep_out`.
        margin: Additional clearance for tracking error, in metres. A chunk is truncated if it keeps less than half.
        lag: Time constant with which the tool tracks its commands, in seconds.
        method: The steering method, a key of `METHODS`.
        candidates: Maximum number of samples that `rejection` draws per plan.
        reward: Maps a tensor of (N, 3) final tool positions to (N,) scores, which the method maximizes.
        strength: λ, the weight of the reward relative to the control energy.
    """

    keep_in: Sequence[Box | HalfSpace] = ()
    keep_out: Sequence[Solid] = ()
    functions: Sequence[PointFunction] = ()
    oracles: Sequence[PointFunction] = ()
    speed: float | None = None
    acceleration: float | None = None
    tool_radius: float | None = None
    margin: float = 0.01
    lag: float = 0.04
    method: str = "detour"
    candidates: int = 16
    reward: PointFunction | None = None
    strength: float = 10.0

    def __post_init__(self) -> None:
        require_choice("method", self.method, METHODS)
        self._check_list_fields()
        for name in _LIST_FIELD_TYPES:
            # A tuple keeps the cached properties valid if the caller later modifies the list.
            object.__setattr__(self, name, tuple(getattr(self, name)))
        require(
            self.tool_radius is not None or not self.keep_out,
            "keep_out needs tool_radius. Set it to the distance in metres that the gripper and its load extend from "
            "the point between the fingertips, or to 0 to constrain only that point.",
        )
        self._check_numeric_fields()
        self._check_method_capabilities()
        self._check_keep_in_is_nonempty()

    @cached_property
    def names(self) -> list[str]:
        """The constraint's name for each column of `compute_residuals_with_oracles`, such as "keep_out[0]"."""
        return [f"{field_name}[{index}]" for field_name, index in self._residual_sources]

    @cached_property
    def obstacle_mask(self) -> list[bool]:
        """For each of `names`, whether it is an obstacle that the tool can move around."""
        return [field_name in ("keep_out", "oracles") for field_name, _ in self._residual_sources]

    @cached_property
    def faces(self) -> np.ndarray:
        """(face_count, 4) outward normals and offsets of all `keep_in` regions."""
        return np.vstack([np.zeros((0, 4)), *(region.get_faces() for region in self.keep_in)])

    def get_required_clearance(self, margin_fraction: float) -> float:
        """Return the distance in metres that the tool point must keep from a boundary."""
        return (self.tool_radius or 0) + margin_fraction * self.margin

    def compute_residuals(self, start: Array, end: Array, margin_fraction: float) -> Array:
        """Compute the largest residual of each constraint along straight segments, leaving out the oracles.

        Args:
            start: (..., 3) start points, in metres in the base frame, as a NumPy array or torch tensor.
            end: (..., 3) end points.
            margin_fraction: The fraction of `margin` to require as clearance.

        Returns:
            (..., len(names) - len(oracles)) residuals in metres.
        """
        xp = get_array_namespace(start)
        faces = as_array_like(start, self.faces)
        normals = faces[:, :3]
        offsets = faces[:, 3]
        columns = [xp.maximum(start @ normals.T, end @ normals.T) - offsets]
        columns += [-solid.compute_segment_clearance(start, end)[..., None] for solid in self.keep_out]
        for index, function in enumerate(self.functions):
            values = evaluate_point_function(function, f"functions[{index}]", sample_segments(start, end))
            columns.append(xp.amax(values, -1)[..., None])
        return xp.concatenate(columns, axis=-1) + self.get_required_clearance(margin_fraction)

    def query_oracles(self, start: np.ndarray, end: np.ndarray, margin_fraction: float) -> np.ndarray:
        """Query each oracle along straight segments. The arguments are those of `compute_residuals`.

        Returns:
            (..., len(oracles)) the fraction of the margin's probe points that the oracle rejects, plus
            `ORACLE_COLLISION_RESIDUAL` if it rejects a point of the tool itself.
        """
        residuals = np.zeros((*start.shape[:-1], len(self.oracles)))
        tool_offsets = np.zeros((1, 3))
        if self.tool_radius:
            tool_offsets = np.vstack([tool_offsets, self.tool_radius * ORACLE_PROBE_OFFSETS])
        margin_offsets = self.get_required_clearance(margin_fraction) * ORACLE_PROBE_OFFSETS
        for index, oracle in enumerate(self.oracles):
            points = sample_segments(start, end)[..., None, :] + np.vstack([tool_offsets, margin_offsets])
            is_rejected = ~evaluate_point_function(oracle, f"oracles[{index}]", points, is_oracle=True).all(axis=-2)
            has_collision = is_rejected[..., : len(tool_offsets)].any(axis=-1)
            lost_margin_fraction = is_rejected[..., len(tool_offsets) :].mean(axis=-1)
            residuals[..., index] = np.where(has_collision, ORACLE_COLLISION_RESIDUAL, 0) + lost_margin_fraction
        return residuals

    def compute_residuals_with_oracles(self, start: np.ndarray, end: np.ndarray, margin_fraction: float) -> np.ndarray:
        """Concatenate `compute_residuals` and `query_oracles` into (..., len(names)) residuals."""
        residuals = self.compute_residuals(start, end, margin_fraction)
        return np.concatenate([residuals, self.query_oracles(start, end, margin_fraction)], axis=-1)

    def get_tolerated_residuals(self, braking_residuals: np.ndarray) -> np.ndarray:
        """Return the largest residuals that a motion may have, given those of braking immediately.

        A tool that already violates a constraint may move out, but no deeper. An oracle gives no depth, so for
        oracles only a loss of margin is tolerated, and never a collision.

        Args:
            braking_residuals: (..., n) residuals whose last columns are the oracles'.
        """
        upper_bounds = np.full(braking_residuals.shape[-1], np.inf)
        upper_bounds[len(upper_bounds) - len(self.oracles) :] = MAX_ORACLE_MARGIN_RESIDUAL
        return braking_residuals.clip(0, upper_bounds)

    def check_position(self, position: np.ndarray, label: str) -> None:
        """Raise `ConstraintViolationError` if the tool violates a constraint at `position`, ignoring the margin.

        Args:
            position: (3,) the tool point, in metres in the base frame.
            label: The subject of the error message, such as "The tool".
        """
        point = np.asarray(position, float)[None]
        violated_indices = np.flatnonzero(self.compute_residuals_with_oracles(point, point, 0)[0] > 0)
        if len(violated_indices):
            name = self.names[violated_indices[0]]
            raise ConstraintViolationError(f"{label}, at {point[0].round(3).tolist()}, already breaks {name}.", name)

    def merge(self, other: Constraints) -> Constraints:
        """Return the constraints of both, with the stricter value of each limit and the method of `self`."""
        changes: dict[str, Any] = {name: (*getattr(self, name), *getattr(other, name)) for name in _LIST_FIELD_TYPES}
        for name, select_strictest in _STRICTEST_VALUE_SELECTORS.items():
            values = [value for value in (getattr(self, name), getattr(other, name)) if value is not None]
            changes[name] = select_strictest(values, default=None)
        return replace(self, **changes)

    @cached_property
    def _residual_sources(self) -> list[tuple[str, int]]:
        """The field name and list index for each residual column. A `keep_in` region has one column per face."""
        sources = [("keep_in", index) for index, region in enumerate(self.keep_in) for _ in region.get_faces()]
        for field_name in ("keep_out", "functions", "oracles"):
            sources += [(field_name, index) for index in range(len(getattr(self, field_name)))]
        return sources

    def _check_list_fields(self) -> None:
        for name, item_type in _LIST_FIELD_TYPES.items():
            items = getattr(self, name)
            require(
                isinstance(items, list | tuple),
                f"{name} is a list, got {type(items).__name__}. Put a single constraint in square brackets.",
            )
            invalid_type_names = [type(item).__name__ for item in items if not isinstance(item, item_type)]
            require(not invalid_type_names, f"{name} cannot hold a {', '.join(invalid_type_names)}.")
        constraint_count = sum(len(getattr(self, name)) for name in _LIST_FIELD_TYPES)
        require_range("The number of constraints", constraint_count, 0, MAX_CONSTRAINT_COUNT)

    def _check_numeric_fields(self) -> None:
        for name, (low, high) in _NUMERIC_FIELD_RANGES.items():
            value = getattr(self, name)
            if value is None and name in _OPTIONAL_NUMERIC_FIELDS:
                continue
            if name == "candidates":
                require(isinstance(value, Integral), f"{name} cannot be {value!r}. It must be an integer.")
            else:
                require(isinstance(value, Real), f"{name} cannot be {value!r}. It must be a number.")
            require_range(name, value, low, high)

    def _check_method_capabilities(self) -> None:
        capabilities = METHODS[self.method]
        require(
            capabilities.supports_oracles or not self.oracles,
            f"method={self.method} needs gradients, and an oracle has none. Use one of: "
            f"{', '.join(list_method_names(lambda method: method.supports_oracles))}.",
        )
        require(
            capabilities.supports_reward or not self.reward,
            f"method={self.method} cannot raise a reward. Use one of: "
            f"{', '.join(list_method_names(lambda method: method.supports_reward))}.",
        )
        if capabilities.boxes_and_speed_only:
            has_only_boxes = all(isinstance(region, Box) for region in self.keep_in)
            has_other_constraints = self.keep_out or self.functions or self.oracles or self.acceleration
            require(
                has_only_boxes and not has_other_constraints,
                f"method={self.method} handles only keep_in boxes and speed. Use method=detour for other constraints.",
            )

    def _check_keep_in_is_nonempty(self) -> None:
        if not self.keep_in:
            return
        from scipy.optimize import linprog  # SciPy is slow to import.

        offsets = self.faces[:, 3] - self.get_required_clearance(1)
        solution = linprog(np.zeros(3), A_ub=self.faces[:, :3], b_ub=offsets, bounds=(None, None))
        require(
            solution.success,
            "The feasible set is empty: no point is inside all keep_in regions with the clearance that "
            f"tool_radius={self.tool_radius} and margin={self.margin} require.",
        )
