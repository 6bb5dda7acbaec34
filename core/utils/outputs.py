"""Exclusive, all-or-nothing writes to the outputs of commands.

A directory output is never renamed itself, so it may be a symbolic link, a mount point or the working directory. Its
new entries are written to a hidden staging directory inside it. A journal then commits them, as in a database: without
the journal the old entries remain valid, and with it the next process that opens the output completes the replacement.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

import msgspec

from ..errors import TcfmError, require
from .atomic_io import find_existing_ancestor, sync_file, write_json
from .signals import defer_signals

LOCK_NAME = ".tcfm-lock"
STAGING_NAME = ".tcfm-staging"
NEW_ENTRIES = f"{STAGING_NAME}/transaction/new"
OLD_ENTRIES = f"{STAGING_NAME}/transaction/old"
JOURNAL = f"{STAGING_NAME}/transaction/journal.json"


class OutputLockedError(TcfmError):
    """Another process or thread is writing to the same output."""


def lock_file(path: Path) -> AbstractContextManager[bool]:
    """Return a reentrant lock on a file output. Entering it raises `OutputLockedError` if another writer holds it."""
    target = path.resolve()
    return _hold_lock(target.with_name(f".{target.name}{LOCK_NAME}"), path)


@contextmanager
def claim_file(path: Path | None, overwrite: bool) -> Iterator[None]:
    """Lock a file output, if there is one, and raise if it exists without `overwrite`."""
    with lock_file(path) if path else nullcontext():
        require(overwrite or not (path and path.exists()), f"{path} already exists. Add overwrite=true.")
        yield


@contextmanager
def lock_directory(path: Path) -> Iterator[bool]:
    """Hold a reentrant lock on a directory output, and complete or discard a killed writer's transaction.

    Yields whether this thread did not hold the lock already.
    """
    with _hold_lock(path.resolve() / LOCK_NAME, path) as is_outermost:
        if not is_outermost:
            yield False
            return
        _clear_staging(path)
        try:
            yield True
        finally:
            with defer_signals():
                _clear_staging(path)


def make_temporary_directory(path: Path, name: str) -> Path:
    """Create a directory inside a locked output, which is deleted when the lock is released."""
    temporary_directory = path / STAGING_NAME / name
    temporary_directory.mkdir(parents=True, exist_ok=True)
    return temporary_directory


@contextmanager
def stage_directory(path: Path, list_obsolete_entries: Callable[[], Iterable[str]] = tuple) -> Iterator[Path]:
    """Yield an empty directory, whose entries move into `path` together once the block completes.

    Args:
        list_obsolete_entries: Returns the names in `path` that the commit deletes. It is called before and after the
            block, and may raise to abort. Other entries are kept, except files that a new one replaces.
    """
    with lock_directory(path):
        _clear_transaction(path)
        list_obsolete_entries()
        new_directory = path / NEW_ENTRIES
        new_directory.mkdir(parents=True)
        yield new_directory
        obsolete_names = list(list_obsolete_entries())
        if obsolete_names:  # the new data must be on disk before the old data is deleted, in case of a power failure
            for file in filter(Path.is_file, new_directory.rglob("*")):
                sync_file(file)
        with defer_signals():
            write_json(path / JOURNAL, obsolete_names)
            _clear_transaction(path)


def recover_directory(path: Path) -> None:
    """Before reading `path`, complete a replacement whose writer was killed after committing it."""
    if (path / JOURNAL).exists():
        with suppress(OutputLockedError), lock_directory(path):
            pass


@contextmanager
def _hold_lock(lock_path: Path, output_path: Path) -> Iterator[bool]:
    """Yield whether this thread did not hold the lock already. No lock file or new, empty directory remains."""
    from filelock import FileLock, Timeout  # imports asyncio, which a command's help does not need

    existing_ancestor = find_existing_ancestor(lock_path.parent)
    lock = FileLock(lock_path, blocking=False, is_singleton=True)
    if lock.is_locked:
        yield False
        return
    with ExitStack() as stack:
        for directory in reversed(lock_path.parents):
            if directory != existing_ancestor and directory.is_relative_to(existing_ancestor):
                directory.mkdir(exist_ok=True)
                stack.callback(_ignore_failure, directory.rmdir)
        try:
            stack.enter_context(lock)
        except Timeout as error:
            raise OutputLockedError(f"{output_path} is being written by another program.") from error
        stack.callback(_ignore_failure, lock_path.unlink)
        yield True


def _ignore_failure(remove: Callable[[], None]) -> None:
    with suppress(OSError):
        remove()


def _clear_staging(path: Path) -> None:
    if (path / STAGING_NAME).exists():
        _clear_transaction(path)
        shutil.rmtree(path / STAGING_NAME)


def _clear_transaction(path: Path) -> None:
    """Complete a committed transaction, or discard an uncommitted one."""
    journal_path = path / JOURNAL
    if journal_path.exists():
        _complete_transaction(path)
    if journal_path.parent.exists():
        shutil.rmtree(journal_path.parent)


def _complete_transaction(path: Path) -> None:
    """Apply the journal. It can be interrupted and called again at any point.

    The files of a dataset index its directories. They are removed first and installed last, so that a program which
    does not know the journal finds no index, and never one of the other dataset.
    """
    old_directory = path / OLD_ENTRIES
    obsolete_names = msgspec.json.decode((path / JOURNAL).read_bytes(), type=list[str])
    # A journal can arrive in a downloaded dataset, so it may not reach outside its directory.
    has_only_local_names = all(Path(name).name == name != ".." for name in obsolete_names)
    has_no_symlinks = all((path / name).resolve() == path.resolve() / name for name in (OLD_ENTRIES, NEW_ENTRIES))
    is_confined = has_only_local_names and has_no_symlinks
    require(is_confined, f"{path / JOURNAL} names files outside {path}. Delete {path / STAGING_NAME}.")
    old_directory.mkdir(exist_ok=True)
    for name in sorted(obsolete_names, key=lambda name: (path / name).is_dir()):
        if not os.path.lexists(old_directory / name):
            (path / name).rename(old_directory / name)
    for entry in sorted((path / NEW_ENTRIES).iterdir(), key=Path.is_file):
        entry.replace(path / entry.name)
    (path / JOURNAL).unlink()
