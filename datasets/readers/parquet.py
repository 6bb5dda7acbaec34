"""Streams one column of Parquet files in small batches."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

BATCH_ROWS = 64
BUFFER_BYTES = 2**20


class ColumnCursor:
    """Keeps its position between reads, so that consecutive episodes of one file are decoded only once."""

    def __init__(self, column_name: str) -> None:
        self._column_name = column_name
        self._path: Path | None = None
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._buffer = pa.array([])
        self._buffer_start = 0  # The row index in the file of the buffer's first row.

    def read_rows(self, path: Path, start: int, row_count: int) -> Iterator[pa.Array]:
        """Yield `row_count` rows from the row `start` of a file, in batches."""
        if path != self._path or start < self._buffer_start:
            self._seek_row(path, start)
        stop = start + row_count
        while self._buffer_start < stop:
            if not len(self._buffer):
                batch = next(self._batches, None)
                if batch is None:
                    raise EOFError(f"{path} has fewer than {stop} rows")
                self._buffer = batch.column(self._column_name)
            consumed_count = min(len(self._buffer), stop - self._buffer_start)
            values = self._buffer[max(0, start - self._buffer_start) : consumed_count]
            self._buffer = self._buffer[consumed_count:]
            self._buffer_start += consumed_count
            if len(values):
                yield values

    def _seek_row(self, path: Path, row_index: int) -> None:
        """Move to the start of the row group that contains `row_index`."""
        file = parquet.ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False)
        group_lengths = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
        group_starts = np.cumsum([0, *group_lengths])
        first_group = int(np.searchsorted(group_starts, row_index, side="right")) - 1
        self._batches = file.iter_batches(
            BATCH_ROWS, range(first_group, file.num_row_groups), [self._column_name], use_threads=False
        )
        self._path = path
        self._buffer = pa.array([])
        self._buffer_start = int(group_starts[first_group])


def to_numpy(values: pa.Array) -> np.ndarray:
    """Convert a column of numbers, or of nested lists with equal lengths, to a (row_count, ...) array."""
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    shape = [len(values)]
    while pa.types.is_nested(values.type):
        if not hasattr(values, "value_lengths"):
            raise ValueError(f"it holds {values.type}, not lists of numbers")
        lengths = values.value_lengths()
        if len(lengths.unique()) != 1 or lengths.null_count:
            raise ValueError("its rows differ in length")
        shape.append(lengths[0].as_py())
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(shape)
