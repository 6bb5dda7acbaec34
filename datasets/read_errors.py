"""Translates the exceptions of file format libraries into `TcfmError`."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..core.errors import TcfmError, require

READ_ERRORS = (OSError, ValueError, RuntimeError, LookupError, TypeError, EOFError, zipfile.BadZipFile, zlib.error)
LFS_POINTER_SIGNATURE = b"version https://"


@contextmanager
def translate_read_errors(source: str | Path) -> Iterator[None]:
    """Raise a `TcfmError` that names `source` for any exception that a library raises on a corrupt file."""
    try:
        yield
    except TcfmError:
        raise
    except READ_ERRORS as error:
        if isinstance(source, Path) and source.is_file():
            reject_lfs_pointer(source)
        reason = " ".join(str(error).split())
        raise TcfmError(f"The dataset is damaged: cannot read {source} ({reason}).") from error


def reject_lfs_pointer(path: Path) -> None:
    """Raise if `path` is a Git LFS pointer in place of the file's content."""
    with path.open("rb") as file:
        signature = file.read(len(LFS_POINTER_SIGNATURE))
    require(signature != LFS_POINTER_SIGNATURE, f"{path} is a Git LFS pointer. Run `git lfs pull`.")
