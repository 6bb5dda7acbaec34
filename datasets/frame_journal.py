"""An append-only file of the episode that is being recorded, from which it is recovered if the process is killed.

The first line is a JSON header. Each frame follows as one fixed-size record, so a truncated last record is ignored.
"""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from ..core.specs import ArraySpec

JOURNAL_NAME = ".tcfm-recording"


@dataclass(frozen=True)
class _Header[Index]:
    index: Index
    seed: int | None
    arrays: dict[str, ArraySpec]


class FrameJournal:
    """Writes in a background thread, since the control loop cannot wait for the disk."""

    def __init__(self, store_path: Path, index: object, seed: int | None, arrays: dict[str, ArraySpec]) -> None:
        self._record = np.zeros((), _make_record_type(arrays))
        store_path.mkdir(parents=True, exist_ok=True)
        self._file = (store_path / JOURNAL_NAME).open("wb")
        self._file.write(msgspec.json.encode(_Header(index, seed, arrays)) + b"\n")
        self._file.flush()
        self._executor = ThreadPoolExecutor(1)
        self._has_failed = False

    def append(self, frame: Mapping[str, np.ndarray]) -> None:
        self._executor.submit(self._write_frame, frame)

    def close(self) -> None:
        self._executor.shutdown()
        with suppress(OSError):
            self._file.close()

    def _write_frame(self, frame: Mapping[str, np.ndarray]) -> None:
        if self._has_failed:
            return
        for key in self._record.dtype.names or ():
            self._record[key] = frame[key]
        try:
            self._file.write(self._record.reshape(1).view(np.uint8).data)
            self._file.flush()
        except OSError:
            # The episode is also in memory, and saving it reports the full disk.
            self._has_failed = True


def read_journal[Index](
    store_path: Path, index_type: type[Index]
) -> tuple[Index, int | None, dict[str, np.ndarray]] | None:
    """Return the store's index, the seed and the (frames, ...) arrays, or None if there is no complete frame."""
    path = store_path / JOURNAL_NAME
    with path.open("rb") as file:
        header_line = file.readline()
    if not header_line.endswith(b"\n"):
        return None
    header = msgspec.json.decode(header_line, type=_Header[index_type])  # type: ignore[valid-type]
    record_type = _make_record_type(header.arrays)
    frame_count = (path.stat().st_size - len(header_line)) // record_type.itemsize
    if not frame_count:
        return None
    records = np.fromfile(path, record_type, frame_count, offset=len(header_line))
    return header.index, header.seed, {key: records[key] for key in header.arrays}


def _make_record_type(arrays: dict[str, ArraySpec]) -> np.dtype:
    return np.dtype([(key, spec.dtype, spec.shape) for key, spec in arrays.items()])
