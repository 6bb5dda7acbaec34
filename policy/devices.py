"""Device and precision selection, and CUDA graph capture."""

import re
from collections.abc import Callable

import torch

from ..core.errors import require

WARM_UP_CALL_COUNT = 3

# glibc raises its mmap and trim thresholds to the size of a freed block, if that is at most 32 MiB.
MALLOC_THRESHOLD_BYTES = 30 * 2**20


def choose_device(name: str) -> torch.device:
    """Resolve `auto`, `cpu`, `cuda` or `cuda:N`. `auto` selects a GPU if there is one; a named GPU must exist."""
    require(re.fullmatch(r"auto|cpu|cuda(:\d+)?", name), f"Unknown device '{name}'. Choices: auto, cpu, cuda, cuda:N.")
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto":
        return torch.device("cuda" if gpu_count else "cpu")
    gpu_index = int(name.partition(":")[2] or 0)
    require(
        name == "cpu" or gpu_index < gpu_count,
        f"device={name} was requested, but torch {torch.__version__} finds {gpu_count} CUDA devices. Use device=cpu.",
    )
    return torch.device(name)


def has_native_bfloat16(device: torch.device) -> bool:
    """Return whether the device computes bfloat16 in hardware. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def capture_cuda_graph[Result](
    function: Callable[[], Result], device: torch.device
) -> tuple[torch.cuda.CUDAGraph, Result]:
    """Capture one call of `function`, and return the graph and the call's result, which each replay overwrites."""
    with torch.cuda.device(device):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_CALL_COUNT):
                function()
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            return graph, function()


def raise_malloc_thresholds() -> None:
    """Stop glibc from returning each step's activations to the kernel, which can double a small step's time.

    Freeing one large block raises the thresholds permanently. Other allocators are unaffected.
    """
    torch.empty(MALLOC_THRESHOLD_BYTES, dtype=torch.uint8)


def set_thread_count(thread_count: int) -> None:
    """Set the number of CPU threads that torch uses in this process."""
    torch.set_num_threads(thread_count)


def describe_devices() -> str:
    """Return one line with the torch version, and the device and precision that `auto` selects."""
    device = choose_device("auto")
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    precision = "bfloat16" if has_native_bfloat16(device) else "float32"
    return f"torch {torch.__version__} on {name}, training in {precision}"


def get_processor_name() -> str:
    """Return the CPU's model name."""
    return str(torch.cpu.get_capabilities().get("cpu_name", "unknown"))
