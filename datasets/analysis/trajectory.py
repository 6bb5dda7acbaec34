"""An episode's states and actions, and the end-effector motion that they show."""

from dataclasses import dataclass

import numpy as np

from ...core.geometry.rotations import to_rotation
from ...core.specs import ActionSpec, ObservationSpec

DEFAULT_RATE_HZ = 20.0


@dataclass(frozen=True)
class Trajectory:
    """One episode without its views.

    Attributes:
        state: (T, state_dim).
        actions: (T, action_dim), in the units of the dataset's spec.
    """

    state: np.ndarray
    actions: np.ndarray

    def __len__(self) -> int:
        return len(self.actions)


def get_control_period(spec: ActionSpec) -> float:
    """Return the seconds per action. An undeclared rate is assumed to be `DEFAULT_RATE_HZ`."""
    return 1 / (spec.rate_hz or DEFAULT_RATE_HZ)


def count_frames(seconds: float, period: float) -> int:
    """Convert a duration to a number of control periods, which is at least 1."""
    return max(1, round(seconds / period))


def measure_motion(state: np.ndarray, spec: ObservationSpec) -> np.ndarray:
    """Return the (T - 1, 6) translations and base-frame rotation vectors between consecutive (T, state_dim) states.

    The rotation is zero if the spec has no `tool_rotation`.
    """
    motion = np.zeros((len(state) - 1, 6))
    motion[:, :3] = np.diff(state[:, spec.tool_position].astype(float), axis=0)
    if spec.tool_rotation and len(motion):
        orientations = to_rotation(state[:, spec.tool_rotation], "6d")
        motion[:, 3:] = (orientations[1:] * orientations[:-1].inv()).as_rotvec()
    return motion


def find_runs(mask: np.ndarray) -> list[slice]:
    """Return a slice for each run of consecutive true values in a (T,) mask."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]
