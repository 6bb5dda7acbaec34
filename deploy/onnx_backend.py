"""An exported policy on ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

from ..core.backend import ProcessedObservation, make_model_inputs
from ..core.errors import StaleExportError, TcfmError, require, require_choice
from ..core.policy import Policy
from ..core.policy_spec import PolicySpec
from ..core.run_directory import CHECKPOINT, EXPORT
from ..core.weights import is_export_of
from ..datasets.conversion.live import make_observation_converter
from ..perception.pipeline import Pipeline

PROVIDERS = {
    "cpu": ["CPUExecutionProvider"],
    "cuda": ["CUDAExecutionProvider"],
    "tensorrt": ["TensorrtExecutionProvider", "CUDAExecutionProvider"],
}
_LOAD_ERRORS = (
    runtime_errors.InvalidProtobuf,
    runtime_errors.InvalidGraph,
    runtime_errors.InvalidArgument,
    runtime_errors.Fail,
)


class OnnxBackend:
    def __init__(self, model: bytes, threads: int, provider: str = "cpu") -> None:
        require_choice("provider", provider, PROVIDERS)
        providers = PROVIDERS[provider]
        installed_providers = onnxruntime.get_available_providers()
        require(
            providers[0] in installed_providers,
            f"provider={provider} needs onnxruntime-gpu. This build has {', '.join(installed_providers)}.",
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(model, options, providers=providers)
        # ONNX Runtime falls back to the CPU with only a warning.
        require(providers[0] in self.session.get_providers(), f"provider={provider} is installed, but did not start.")
        self.metadata: dict[str, str] = self.session.get_modelmeta().custom_metadata_map
        self._input_names = [entry.name for entry in self.session.get_inputs()]  # The export drops unused inputs.

    def infer(
        self, observation_history: ProcessedObservation, noise: np.ndarray, prefix: np.ndarray, prefix_length: int
    ) -> np.ndarray:
        inputs = make_model_inputs(observation_history, noise, prefix, prefix_length)
        return self.session.run(None, {name: inputs[name] for name in self._input_names})[0][0]


def make_onnx_policy(
    model: bytes, threads: int = 1, source_name: object = "The ONNX model", provider: str = "cpu"
) -> Policy:
    """Build a policy from a serialized ONNX model. `source_name` names the model in error messages."""
    try:
        backend = OnnxBackend(model, threads, provider)
    except _LOAD_ERRORS as error:
        raise TcfmError(f"{source_name} is truncated or damaged: {error}") from error
    policy_spec = PolicySpec.from_metadata(backend.metadata, source_name)
    return Policy(
        policy_spec, Pipeline(policy_spec), backend, convert_source_observation=make_observation_converter(policy_spec)
    )


def load_exported_policy(run: Path, threads: int, provider: str) -> Policy:
    """Load a run directory's export or an `.onnx` file. Raise if it differs from the checkpoint beside it."""
    path = run if run.is_file() else run / EXPORT
    require(path.is_file(), f"There is no exported policy at {path}. `tcfm export` writes one.")
    graph = path.read_bytes()
    policy = make_onnx_policy(graph, threads, path, provider)
    assert isinstance(policy.backend, OnnxBackend)
    checkpoint_path = path.with_name(CHECKPOINT)
    is_in_run = path.name == EXPORT and checkpoint_path.is_file()
    if is_in_run and not is_export_of(checkpoint_path, graph, policy.backend.metadata):
        raise StaleExportError(
            f"{path} was not exported from the weights in {checkpoint_path}. Run `tcfm export run={path.parent} "
            "overwrite=true`, or move the export out of the run to use it as it is."
        )
    return policy
