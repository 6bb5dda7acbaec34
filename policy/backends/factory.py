"""Construction of a `Policy` with the torch backend that suits its model and device."""

from pathlib import Path
from typing import Any

import torch

from ...core.constraints.enforcer import BACKEND_INDEPENDENT_METHODS
from ...core.errors import require, require_range
from ...core.policy import Policy
from ...datasets.conversion.live import make_observation_converter
from ...datasets.preparation import load_demonstrations
from ...datasets.source import EpisodeSource
from ...perception.pipeline import Pipeline
from ..checkpoint import Checkpoint
from ..devices import choose_device
from ..model import PolicyModel
from ..steering.reference_bank import MAX_REFERENCE_EPISODES, ReferenceBank
from ..steering.sampler_methods import SAMPLERS, SamplerMethod
from .cuda_graph import CudaGraphBackend
from .eager import EagerBackend
from .traced import TracedBackend, benefits_from_tracing
from .verification import MAX_BACKEND_ERROR, measure_backend_error


def load_policy(run_directory: Path, device_name: str, references_path: Path | None = None) -> Policy:
    """Load a run's policy, optionally guided by the demonstrations in the dataset at `references_path`."""
    device = choose_device(device_name)
    model = Checkpoint(run_directory).load_model()
    if references_path is None:
        return make_torch_policy(model, device)
    # Imported here because the dataset readers are slow to import, and only references need them.
    from ...datasets.loading import open_dataset

    return make_torch_policy(model, device, open_dataset(references_path)[0])


def make_torch_policy(model: PolicyModel, device: torch.device, references: EpisodeSource | None = None) -> Policy:
    """Wrap a model as a policy.

    Args:
        model: The trained model, which is moved to `device`.
        device: The device that runs inference.
        references: Demonstrations whose route the policy should follow.
    """
    if references is None:
        backend = _make_fastest_backend(model, device)
    else:
        backend = _make_guided_backend(model, device, references)
    sampler_methods: dict[str, Any] = {}
    if model.config.objective == "flow":
        sampler_methods = {name: SamplerMethod(name) for name in SAMPLERS}
    policy_spec = model.policy_spec
    return Policy(
        policy_spec,
        Pipeline(policy_spec),
        backend,
        BACKEND_INDEPENDENT_METHODS | sampler_methods,
        make_observation_converter(policy_spec),
    )


def _make_fastest_backend(model: PolicyModel, device: torch.device) -> EagerBackend:
    backend: EagerBackend
    if device.type == "cuda":
        backend = CudaGraphBackend(model, device)
    elif benefits_from_tracing(model):
        backend = TracedBackend(model, device)
    else:
        return EagerBackend(model, device)
    error = measure_backend_error(model, backend, device)
    if not error <= MAX_BACKEND_ERROR:  # The negation also rejects NaN.
        raise RuntimeError(
            f"{type(backend).__name__}'s actions differ from eager torch's by {error:.2g} of their range, "
            f"and the limit is {MAX_BACKEND_ERROR}. Report this as a bug."
        )
    return backend


def _make_guided_backend(model: PolicyModel, device: torch.device, references: EpisodeSource) -> EagerBackend:
    objective = model.config.objective
    require(objective == "flow", f"references= steers flow policies only, and this policy has objective={objective}.")
    require_range("The number of reference episodes", len(references), 1, MAX_REFERENCE_EPISODES)
    model.policy_spec.require_fit(references.observation, references.action, "the references")
    reference_bank = ReferenceBank(model.to(device), load_demonstrations(model.policy_spec, references))
    return EagerBackend(model, device, reference_bank)
