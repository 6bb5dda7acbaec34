"""The action chunk that is being executed, indexed by tick."""

import numpy as np


class ActionQueue:
    def __init__(self) -> None:
        self._chunk = np.zeros((0, 7), np.float32)
        self._start_tick = 0

    def get_actions(self, tick: int) -> np.ndarray:
        """Return the (n, 7) actions from `tick` to the chunk's end. There may be none."""
        return self._chunk[tick - self._start_tick :]

    def set_chunk(self, chunk: np.ndarray, start_tick: int) -> None:
        """Replace the queue with a (horizon, 7) chunk whose first action is for `start_tick`."""
        self._chunk = chunk
        self._start_tick = start_tick

    def blend_chunk(self, chunk: np.ndarray, start_tick: int, blend_tick: int, blend_length: int) -> None:
        """Replace the queue as `set_chunk` does, with a linear cross-fade of the pose deltas.

        Args:
            blend_tick: The tick of the first blended action.
            blend_length: The maximum number of blended actions.
        """
        old_actions = self.get_actions(blend_tick)[:blend_length]
        chunk = chunk.copy()
        new_actions = chunk[blend_tick - start_tick :][: len(old_actions)]
        old_weights = np.linspace(1, 0, len(old_actions) + 2)[1:-1, None]
        new_actions[:, :6] += (old_actions - new_actions)[:, :6] * old_weights
        self.set_chunk(chunk, start_tick)

    def clear(self) -> None:
        self._chunk = self._chunk[:0]
