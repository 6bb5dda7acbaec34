"""Data-parallel training in the processes that `torchrun` starts."""

import atexit
import os

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from ...core.errors import require
from ..config import PolicyConfig
from ..shard import SINGLE_PROCESS, Shard


def get_local_shard() -> Shard:
    """Return this process's part of each batch."""
    if not distributed.is_torchelastic_launched():
        return SINGLE_PROCESS
    return Shard(rank=int(os.environ["RANK"]), world_size=int(os.environ["WORLD_SIZE"]))


def get_local_device(device: torch.device) -> torch.device:
    """Return this process's own GPU under `torchrun`, and otherwise `device`."""
    if get_local_shard() == SINGLE_PROCESS or device.type != "cuda":
        return device
    process_count = int(os.environ["LOCAL_WORLD_SIZE"])
    gpu_count = torch.cuda.device_count()
    require(
        process_count <= gpu_count,
        f"torchrun started {process_count} processes, but this machine has {gpu_count} GPUs. Lower --nproc-per-node.",
    )
    require(
        device.index is None,
        f"Under torchrun, device must be cuda, got {device}. Select GPUs with CUDA_VISIBLE_DEVICES.",
    )
    return torch.device("cuda", int(os.environ["LOCAL_RANK"]))


def check_batch_divisibility(config: PolicyConfig, world_size: int) -> None:
    """Raise unless each batch size in `config` is a multiple of the number of processes."""
    batch_sizes = {"training.batch": config.training.batch}
    if config.objective == "flow":
        batch_sizes["flow.trajectory_batch"] = config.flow.trajectory_batch
    for key, batch_size in batch_sizes.items():
        require(
            batch_size % world_size == 0,
            f"policy.{key}={batch_size} does not divide between {world_size} processes. "
            f"Set it to a multiple of {world_size}.",
        )


def wrap_data_parallel(module: nn.Module, device: torch.device) -> nn.Module:
    """Join the process group, and return `module` with its gradients averaged over all processes."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    atexit.register(distributed.destroy_process_group)
    return DistributedDataParallel(module, find_unused_parameters=True)
