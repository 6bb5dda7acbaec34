"""Checks that an ONNX export was made from a checkpoint's weights, without importing torch."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from .errors import TcfmError

POLICY_PREFIX = "policy."
WEIGHTS_KEY = "tcfm.weights"
UNEXPORTED_MODULES = ("reference_head",)


def read_policy_weights(checkpoint_path: Path) -> dict[str, np.ndarray]:
    """Return a checkpoint's `policy.*` tensors, by their names without that prefix."""
    try:
        with safe_open(checkpoint_path, framework="np") as file:
            names = sorted(name for name in file.keys() if name.startswith(POLICY_PREFIX))  # noqa: SIM118
            return {name.removeprefix(POLICY_PREFIX): file.get_tensor(name) for name in names}
    except SafetensorError as error:
        raise TcfmError(f"The checkpoint {checkpoint_path} is truncated or damaged: {error}.") from error


def compute_weights_digest(weights: Mapping[str, np.ndarray]) -> str:
    """Return the SHA-256 of the tensors, in the order of their names."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(weights[name].tobytes())
    return digest.hexdigest()


def is_export_of(checkpoint_path: Path, graph: bytes, graph_metadata: Mapping[str, str]) -> bool:
    """Return whether the serialised ONNX `graph` was exported from the checkpoint's weights."""
    weights = read_policy_weights(checkpoint_path)
    if WEIGHTS_KEY in graph_metadata:
        return graph_metadata[WEIGHTS_KEY] == compute_weights_digest(weights)
    # Exports of version 0.6 and earlier have no digest. They hold some trained bias of each module byte for byte.
    biases = defaultdict(list)
    for name, tensor in weights.items():
        module_name = name.partition(".")[0]
        if name.endswith(".bias") and np.ptp(tensor) and module_name not in UNEXPORTED_MODULES:
            biases[module_name].append(tensor.tobytes())
    return all(any(bias in graph for bias in module_biases) for module_biases in biases.values())
