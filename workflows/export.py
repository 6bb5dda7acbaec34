"""Exports a trained policy as one ONNX graph."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import require
from ..core.run_directory import EXPORT
from ..core.utils.atomic_io import write_bytes
from ..core.utils.outputs import lock_file
from .options import build_config, option
from .torch_state import preserve_torch_state

logger = logging.getLogger(__name__)


@dataclass
class ExportConfig:
    run: Path = option("A run directory")
    overwrite: bool = option("Replace a policy.onnx that differs from this export", False)


@dataclass(frozen=True)
class ExportResult:
    """The ONNX file and its size."""

    output_path: Path
    byte_count: int


def export_policy(**options: Any) -> ExportResult:
    """Write `RUN/policy.onnx` after checking its actions against torch's, as `tcfm export` does.

    Args:
        **options: The fields of `ExportConfig`. `run` is required.
    """
    config = build_config(ExportConfig, options)

    from ..deploy.onnx_backend import OnnxBackend
    from ..policy.checkpoint import Checkpoint
    from ..policy.export import check_exported_actions, export_to_onnx

    checkpoint = Checkpoint(config.run)
    checkpoint.policy_spec.warn_if_unfinished()
    export_path = config.run / EXPORT
    with preserve_torch_state(), lock_file(export_path):
        model = checkpoint.load_model()
        graph = export_to_onnx(model)
        require(
            config.overwrite or not export_path.exists() or export_path.read_bytes() == graph,
            f"{export_path} already exists, and differs from this export. Add overwrite=true.",
        )
        check_exported_actions(model, OnnxBackend(graph, threads=1))
        write_bytes(export_path, graph)
    logger.info("%s: %.1f MB, checked against torch", export_path, len(graph) / 1e6)
    return ExportResult(output_path=export_path, byte_count=len(graph))
