"""Normalization of states, points and actions. It is fitted on the training data and stored with the weights."""

import numpy as np
import torch
from torch import Tensor, nn

from ...core.specs import ActionSpec

# An action column whose half-range is at most this is treated as constant.
CONSTANT_TOLERANCE = 1e-7


class _Scaler(nn.Module):
    """Computes (values - centre) / scale for each column."""

    centre: Tensor
    scale: Tensor

    def __init__(self, column_count: int, min_scale: float) -> None:
        super().__init__()
        self._min_scale = min_scale
        self.register_buffer("centre", torch.zeros(column_count))
        self.register_buffer("scale", torch.ones(column_count))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.centre) / self.scale

    def fit(self, values: np.ndarray) -> None:
        """Map the range of each column of (N, column_count) `values` to [-1, 1], or less if it is very narrow."""
        low = torch.tensor(values.min(axis=0))
        high = torch.tensor(values.max(axis=0))
        self.centre.copy_((low + high) / 2)
        self.scale.copy_(((high - low) / 2).clamp(min=self._min_scale))


class StateScaler(_Scaler):
    """Normalizes the robot state, and clamps the result to ±`max_magnitude`."""

    def __init__(self, state_dim: int, min_scale: float, max_magnitude: float) -> None:
        super().__init__(state_dim, min_scale)
        self._max_magnitude = max_magnitude

    def extend(self, state: np.ndarray) -> None:
        """Widen the scale of each column in which further (N, state_dim) states would be clamped."""
        max_deviation = (torch.tensor(state) - self.centre).abs().amax(dim=0)
        is_clamped = max_deviation > self._max_magnitude * self.scale
        self.scale.copy_(torch.where(is_clamped, max_deviation, self.scale))

    def forward(self, values: Tensor) -> Tensor:
        return super().forward(values).clamp(-self._max_magnitude, self._max_magnitude)


class PointScaler(_Scaler):
    """Normalizes points with one scale for all three axes, so that shapes keep their proportions."""

    def __init__(self, min_scale: float) -> None:
        super().__init__(3, min_scale)

    def fit(self, values: np.ndarray) -> None:
        super().fit(values)
        self.scale.fill_(self.scale.max())


class ActionScaler(_Scaler):
    """Normalizes actions, and holds the bounds of the policy's output.

    Attributes:
        low: (action_dim,) lower bounds, in the spec's units.
        high: (action_dim,) upper bounds. For a column that is constant in the data, both bounds are that constant.
    """

    low: Tensor
    high: Tensor

    def __init__(self, spec: ActionSpec) -> None:
        super().__init__(spec.dimension, CONSTANT_TOLERANCE)
        self.spec = spec
        self._vector_columns = [list(columns) for columns in (spec.translation, spec.rotation) if columns]
        bounds = torch.tensor(spec.bounds or [(-torch.inf, torch.inf)] * spec.dimension, dtype=torch.float32)
        self.register_buffer("low", bounds[:, 0].clone())
        self.register_buffer("high", bounds[:, 1].clone())

    def fit(self, values: np.ndarray) -> None:
        """Fit the normalization to (N, action_dim) actions, and clamp the output of their constant columns."""
        super().fit(values)
        is_constant = self.scale <= CONSTANT_TOLERANCE
        self.low[is_constant] = self.centre[is_constant]
        self.high[is_constant] = self.centre[is_constant]
        self.scale[is_constant] = 1
        if self.spec.kind == "delta":
            # Augmentation rotates a vector's columns into each other, so they have one scale and no offset.
            for columns in self._vector_columns:
                self.centre[columns] = 0
                self.scale[columns] = float(np.abs(values[:, columns]).max()) or 1.0

    def find_clamped_columns(self, actions: np.ndarray) -> list[int]:
        """Return the columns that were constant in the fitted data, and differ in (N, action_dim) `actions`."""
        differs = (torch.tensor(actions) - self.low).abs().amax(dim=0) > 2 * CONSTANT_TOLERANCE
        return ((self.low == self.high) & differs).nonzero()[:, 0].tolist()

    def extend(self, actions: np.ndarray) -> None:
        """Remove the clamp of each constant column that takes another value in further (N, action_dim) `actions`."""
        clamped_columns = self.find_clamped_columns(actions)
        if not clamped_columns:
            return
        previous_constants = actions[:1].copy()
        previous_constants[:, clamped_columns] = self.low[clamped_columns].numpy()
        refitted = ActionScaler(self.spec)
        refitted.fit(np.vstack([actions, previous_constants]))
        rescaled_columns = self._select_rescaled_columns(clamped_columns)
        self.low[clamped_columns] = refitted.low[clamped_columns]
        self.high[clamped_columns] = refitted.high[clamped_columns]
        self.centre[rescaled_columns] = refitted.centre[rescaled_columns]
        self.scale[rescaled_columns] = refitted.scale[rescaled_columns]

    def denormalize(self, normalized: Tensor) -> Tensor:
        """Convert (..., action_dim) normalized actions to the spec's units."""
        return normalized * self.scale + self.centre

    def clamp_to_bounds(self, actions: Tensor) -> Tensor:
        """Clamp (..., action_dim) actions, in the spec's units."""
        return torch.minimum(torch.maximum(actions, self.low), self.high)

    def clamp_straight_through(self, actions: Tensor) -> Tensor:
        """Clamp the actions with a straight-through gradient, which does not vanish outside the bounds."""
        return actions + (self.clamp_to_bounds(actions) - actions).detach()

    def _select_rescaled_columns(self, clamped_columns: list[int]) -> list[int]:
        """Return the columns whose normalization changes when `clamped_columns` are released."""
        is_constant = self.low == self.high
        rescaled_columns = set(clamped_columns)
        for columns in self._vector_columns:
            # A delta vector's columns have one scale, which is kept unless the whole vector was constant.
            if self.spec.kind == "delta" and not is_constant[columns].all():
                rescaled_columns -= set(columns)
            elif rescaled_columns.intersection(columns):
                rescaled_columns |= set(columns)
        return sorted(rescaled_columns)
