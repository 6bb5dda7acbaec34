"""Keeps a workflow's changes to torch's process-wide state from reaching its caller."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def preserve_torch_state() -> Iterator[None]:
    """Restore torch's thread count and random generators after the block. Entering it imports torch."""
    from ..policy.devices import torch

    thread_count = torch.get_num_threads()
    # Reading a GPU's generator would initialize CUDA, which a CPU run must not do.
    gpu_indices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(gpu_indices):
            yield
    finally:
        if torch.get_num_threads() != thread_count:
            torch.set_num_threads(thread_count)
