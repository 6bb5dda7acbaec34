"""Selects the runtime (torch or ONNX Runtime) for a trained policy, and loads the policy."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from ..core.constraints import Constraints
from ..core.constraints.definition import BACKEND_INDEPENDENT_METHOD_NAMES
from ..core.errors import StaleExportError, TcfmError, require, require_choice
from ..core.policy import Policy
from ..core.run_directory import EXPORT
from ..perception.constraint_files import read_constraints
from .options import option
from .torch_state import preserve_torch_state

logger = logging.getLogger(__name__)

CONSTRAINTS_HELP = "A YAML file of constraints on the tool's motion, or the example slow or fixture"
REFERENCES_HELP = "A dataset of a few demonstrations, whose route the policy is to follow"


@dataclass
class RuntimeOptions:
    """The keys that `deploy` and `serve` share."""

    run: Path | None = option("A run directory, or an exported .onnx file", None)
    runtime: str = option("torch, onnx, or auto: the export, if there is one and no other key needs torch", "auto")
    device: str = option("For torch: auto, cpu, cuda or cuda:N. For onnx: auto, cpu, cuda or tensorrt", "auto")
    constraints: str | None = option(CONSTRAINTS_HELP, None)
    references: Path | None = option(REFERENCES_HELP, None)

    def __post_init__(self) -> None:
        require_choice("runtime", self.runtime, ("auto", "torch", "onnx"))


@contextmanager
def open_policy(options: RuntimeOptions) -> Iterator[Policy]:
    """Yield a single-threaded policy. An export is loaded without importing torch."""
    if options.run is None:
        raise TcfmError("Missing run=.... See --help.")
    constraints = read_constraints(options.constraints)
    if _should_use_export(options, options.run, constraints) and (
        policy := _load_current_export(options, options.run, constraints)
    ):
        yield policy
        return
    with preserve_torch_state():
        yield load_single_threaded(options.run, "torch", options.device, constraints, options.references)


def load_single_threaded(
    run: Path, runtime: str, device: str, constraints: Constraints | None = None, references: Path | None = None
) -> Policy:
    """Load a policy that computes on one thread, so that its results are the same in every worker process.

    For `runtime="torch"`, this sets the process's thread count. Call it inside `preserve_torch_state`.
    """
    if runtime == "onnx":
        from ..deploy import load_onnx

        require(not references, "references= steers inside the sampler, which needs a run directory and runtime=torch.")
        return load_onnx(run, threads=1, provider="cpu" if device == "auto" else device, constraints=constraints)
    from ..policy import devices, load

    devices.set_thread_count(1)
    return load(run, device, constraints, references)


def _should_use_export(options: RuntimeOptions, run: Path, constraints: Constraints | None) -> bool:
    if options.runtime != "auto":
        return options.runtime == "onnx"
    if run.is_file() or options.device == "tensorrt":
        return True
    steers_in_sampler = constraints is not None and constraints.method not in BACKEND_INDEPENDENT_METHOD_NAMES
    needs_torch = steers_in_sampler or options.references is not None or options.device != "auto"
    return (run / EXPORT).is_file() and not needs_torch


def _load_current_export(options: RuntimeOptions, run: Path, constraints: Constraints | None) -> Policy | None:
    """Load the export. Return None if it is stale and the checkpoint can run in torch instead."""
    try:
        return load_single_threaded(run, "onnx", options.device, constraints, options.references)
    except StaleExportError:
        was_selected_automatically = options.runtime == "auto" and options.device == "auto" and not run.is_file()
        if not (was_selected_automatically and find_spec("torch")):
            raise
    logger.warning("%s is from other weights than the checkpoint, so the checkpoint runs in torch.", run / EXPORT)
    return None
