"""How a dataset's gripper commands and measured opening are read."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class GripperSignals:
    """Reads normalised gripper signals from a trajectory.

    Attributes:
        command_range: The lowest and highest command in the data.
        closes_high: Whether high commands close the gripper. None if that is unknown.
        opening_column: The state column that follows the command, if there is one.
        opening_range: That column's values at the narrowest and the widest opening in the data.
    """

    command_column: int
    command_range: tuple[float, float]
    closes_high: bool | None
    opening_column: int | None = None
    opening_range: tuple[float, float] = (0.0, 1.0)

    def get_closure_command(self, actions: np.ndarray) -> np.ndarray:
        """Return (T,) commands from 0, the most open in the data, to 1, the most closed."""
        low, high = self.command_range
        fraction = (actions[:, self.command_column] - low) / (high - low)
        return 1 - fraction if self.closes_high is False else fraction

    def get_opening(self, state: np.ndarray) -> np.ndarray | None:
        """Return (T,) openings from 0, the narrowest in the data, to 1, the widest. None if no column reports it."""
        if self.opening_column is None:
            return None
        narrowest, widest = self.opening_range
        return (state[:, self.opening_column] - narrowest) / (widest - narrowest)
