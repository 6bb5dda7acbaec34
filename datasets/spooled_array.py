"""An append-only array that spills to disk when it outgrows memory."""

import math
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np

MEMORY_BYTES = 2**27
BLOCK_BYTES = 2**24


class SpooledArray:
    """An array that grows along its first axis. Beyond `MEMORY_BYTES`, it moves to a temporary file in `directory`.

    The file is read rather than memory-mapped, so that it does not count towards the process's memory limit.
    """

    def __init__(self, directory: Path | None = None) -> None:
        self.directory = directory
        self.shape: tuple[int, ...] = (0,)
        self.dtype = np.dtype(np.float32)
        self._file = tempfile.SpooledTemporaryFile(MEMORY_BYTES, dir=str(directory) if directory else None)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def fits_in_memory(self) -> bool:
        return len(self) * self._row_bytes <= MEMORY_BYTES

    def append(self, values: np.ndarray) -> None:
        """Append (N, ...) values. Every call must use the same dtype and trailing shape."""
        self._file.seek(len(self) * self._row_bytes)
        self._file.write(values.tobytes())
        self.shape = (len(self) + len(values), *values.shape[1:])
        self.dtype = values.dtype

    def __getitem__(self, indices: np.ndarray | int) -> np.ndarray:
        """Return the rows at non-negative `indices` of any shape."""
        buffer = np.empty((np.size(indices), self._row_bytes), np.uint8)
        for index, row_buffer in zip(np.ravel(indices).tolist(), buffer, strict=True):
            self._file.seek(index * self._row_bytes)
            self._file.readinto(row_buffer.data)
        return np.frombuffer(buffer, self.dtype).reshape(*np.shape(indices), *self.shape[1:])

    def iter_blocks(self) -> Iterator[np.ndarray]:
        """Yield all rows in order, in blocks of about `BLOCK_BYTES`."""
        rows_per_block = max(1, BLOCK_BYTES // max(1, self._row_bytes))
        for start in range(0, len(self), rows_per_block):
            yield self[np.arange(start, min(start + rows_per_block, len(self)))]

    @property
    def _row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize
