"""Counts the frames that have a fault, and records the location of the first."""

import numpy as np


class IssueCounter:
    """A counter that is true once it has a frame. Its string is a phrase that locates the faults."""

    def __init__(self) -> None:
        self._frame_count = 0
        self._first_location = ""
        self._columns: set[int] = set()

    def __bool__(self) -> bool:
        return self._frame_count > 0

    def add_episode(self, episode_index: int, fault_mask: np.ndarray, first_frame: int = 0) -> None:
        """Count the faults in a (T,) or (T, column_count) mask whose first row is the frame `first_frame`."""
        if fault_mask.ndim == 2:
            self._columns.update(np.flatnonzero(fault_mask.any(axis=0)).tolist())
            fault_mask = np.asarray(fault_mask.any(axis=1))
        if fault_mask.any() and not self._first_location:
            self._first_location = f"episode {episode_index}, frame {first_frame + fault_mask.argmax()}"
        self._frame_count += int(fault_mask.sum())

    def __str__(self) -> str:
        columns = f" in columns {sorted(self._columns)}" if self._columns else ""
        if self._frame_count == 1:
            return f"at {self._first_location}{columns}"
        return f"in {self._frame_count:,} frames, first at {self._first_location}{columns}"
