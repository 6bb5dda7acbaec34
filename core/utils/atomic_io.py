"""Atomic file writes: a process that is killed leaves either the old file or the new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from ..errors import require


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once the block completes. Readers never see a partial file."""
    target = path.resolve()  # preserves a symbolic link at `path`
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".partial.{path.name}")  # some writers select the format by the suffix
    try:
        yield temporary_path
        sync_file(temporary_path)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def sync_file(path: Path) -> None:
    """Flush a file's content to disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def find_existing_ancestor(path: Path) -> Path:
    """Return `path` or its nearest existing parent, which is on the file system that a write to `path` would use."""
    resolved_path = path.resolve()
    ancestor = next(filter(Path.exists, (resolved_path, *resolved_path.parents)))
    require(ancestor.is_dir(), f"{ancestor} is a file, not a directory.")
    return ancestor


def write_bytes(path: Path, content: bytes) -> None:
    """Replace a file's content atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def encode_json(value: Any) -> bytes:
    """Encode a value, which may contain dataclasses, as indented JSON."""
    return msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n"


def write_json(path: Path, value: Any) -> None:
    """Replace a JSON file atomically."""
    write_bytes(path, encode_json(value))
