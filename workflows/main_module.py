"""Lets a script call a workflow without an `if __name__ == "__main__":` guard."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec


@contextmanager
def skip_main_import_in_subprocesses() -> Iterator[None]:
    """Keep processes that are spawned within the block from running the calling script again.

    `multiprocessing` imports the parent's main module in each child, unless the name in its spec is `__main__`. An
    unguarded script would otherwise repeat its workflows, and move a robot, from inside a worker. In exchange, a driver
    or environment that a child loads must be defined in an importable module, not in the script.
    """
    main_module = sys.modules["__main__"]
    previous_spec = getattr(main_module, "__spec__", None)
    main_module.__spec__ = ModuleSpec("__main__", loader=None)
    try:
        yield
    finally:
        main_module.__spec__ = previous_spec
