"""The tracer and the traced backend."""

import numpy as np
import pytest
import torch

from tcfm.policy.backends.eager import EagerBackend
from tcfm.policy.backends.factory import make_torch_policy
from tcfm.policy.backends.traced import TracedBackend
from tcfm.policy.backends.tracing import trace_function


def test_trace_folds_operations_that_do_not_depend_on_input_values():
    constant = torch.tensor([1.0, 2.0])
    traced = trace_function(lambda x: x * (x.new_zeros(2) + constant).square(), [torch.ones(2)])
    constant.zero_()
    assert traced(torch.tensor([3.0, 5.0])).tolist() == [3, 20]


def test_trace_records_tuple_results_keyword_arguments_and_in_place_operations():
    def compute_output(x, y):
        left, right = (x - 1).split(2)
        right.relu_()
        return torch.cat([1 - left, torch.add(right, other=y)])

    traced = trace_function(compute_output, [torch.zeros(4), torch.zeros(2)])
    assert traced(torch.tensor([1.0, 4, -3, 5]), torch.tensor([10.0, 20])).tolist() == [1, -2, 10, 24]


def test_trace_stays_valid_after_model_moves_to_another_device(make_trainer):
    model = make_trainer().policy_model
    inputs = list(model.make_example_inputs().values())
    traced = trace_function(model, inputs)
    expected = model(*inputs)
    model.double()  # Replaces each weight's storage, as a move does.
    assert torch.equal(traced(*inputs), expected)


@pytest.mark.parametrize("objective", ["flow", "diffusion"])
def test_traced_backend_matches_eager_backend_exactly(make_trainer, reach_dataset, objective):
    model = make_trainer(f"objective={objective}").policy_model
    device = torch.device("cpu")
    traced_policy = make_torch_policy(model, device)
    eager_policy = make_torch_policy(model, device)
    eager_policy.backend = EagerBackend(model, device)
    assert isinstance(traced_policy.backend, TracedBackend)
    for prefix_length, episode in enumerate(reach_dataset.episodes[:5]):
        observation = {key: frames[3] for key, frames in episode.items()}
        prefix = episode["action"][:prefix_length]
        traced_policy.reset(seed=prefix_length)
        eager_policy.reset(seed=prefix_length)
        np.testing.assert_array_equal(traced_policy.plan(observation, prefix), eager_policy.plan(observation, prefix))
