"""Export of the whole sampler, with its input features and normalization, as one ONNX graph."""

import io
import warnings

import onnx
import torch

from ..core.backend import Backend
from ..core.errors import require
from ..core.policy_spec import POLICY_SPEC_KEY
from ..core.weights import WEIGHTS_KEY, compute_weights_digest
from .backends.verification import MAX_BACKEND_ERROR, measure_backend_error
from .migration import convert_to_stored_keys
from .model import PolicyModel

OPSET_VERSION = 18


def export_to_onnx(model: PolicyModel) -> bytes:
    """Return a serialized ONNX model whose metadata holds the policy spec and a digest of the weights."""
    inputs = model.make_example_inputs()
    buffer = io.BytesIO()
    # The tracing exporter takes a fraction of a second. `dynamo=True` gives a graph with the same latency, but takes
    # about 6 s for an MLP head and minutes for a U-Net's 120 calls.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=["actions"],
            opset_version=OPSET_VERSION,
            dynamo=False,
        )
    onnx_model = onnx.load_from_string(buffer.getvalue())
    # The digest is compared with the checkpoint's, and depends on the order of the stored keys.
    weights = {key: tensor.cpu().numpy() for key, tensor in convert_to_stored_keys(model.state_dict()).items()}
    metadata = {POLICY_SPEC_KEY: model.policy_spec.to_json(), WEIGHTS_KEY: compute_weights_digest(weights)}
    onnx.helper.set_model_props(onnx_model, metadata)
    return onnx_model.SerializeToString()


def check_exported_actions(model: PolicyModel, exported: Backend) -> None:
    """Raise a `TcfmError` if the `exported` backend's actions differ from those of `model`."""
    error = measure_backend_error(model, exported, torch.device("cpu"))
    require(
        error < MAX_BACKEND_ERROR,
        f"The exported graph's actions differ from torch's by {error:.2g} of their range. "
        f"The limit is {MAX_BACKEND_ERROR}.",
    )
