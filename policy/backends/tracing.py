"""A tracer that records a function as a flat sequence of torch calls, with constant folding.

The solver's times, their embeddings and the Python between the calls take half of a compact policy's latency.
torch's own tracers need a compiler, or take seconds to start and produce code that is no faster than eager mode.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import getitem
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode

# These read only the dtype and the device of their tensor argument, so their results are constants.
VALUE_INDEPENDENT_FUNCTIONS = (Tensor.new_zeros, Tensor.new_full)


@torch.no_grad()
def trace_function(function: Callable[..., Tensor], example_inputs: Sequence[Tensor]) -> Callable[..., Tensor]:
    """Return an equivalent of `function` for inputs with the shapes of `example_inputs`.

    `function` must not branch on the inputs' values, or write them into a tensor that does not depend on the inputs.
    """
    with _GraphRecorder(example_inputs) as recorder:
        result = function(*example_inputs)
    recorder.graph.output(recorder.convert_argument(result))
    return partial(fx.GraphModule({}, recorder.graph).forward, *recorder.constants)


class _GraphRecorder(TorchFunctionMode):
    """Builds a graph of the calls that depend on the inputs. Its arguments are the constants, then the inputs."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.graph = fx.Graph()
        self.constants: list[Tensor] = []
        self._node_by_tensor = {tensor: self.graph.placeholder(f"input_{index}") for index, tensor in enumerate(inputs)}
        self._first_input_node = self._node_by_tensor[inputs[0]]

    def convert_argument(self, value: Any) -> Any:
        """Return a tensor's graph node, adding a constant if the tensor has none. Other values are unchanged."""
        if not isinstance(value, Tensor):
            return value
        if value in self._node_by_tensor:
            return self._node_by_tensor[value]
        # A detached tensor keeps its storage if the model later moves to another device.
        self.constants.append(value.detach())
        with self.graph.inserting_before(self._first_input_node):
            return self.graph.placeholder(f"constant_{len(self.constants)}")

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        outputs = result if type(result) is tuple else (result,)
        if not self._depends_on_inputs(func, args, kwargs) or not isinstance(outputs[0], Tensor):
            return result
        node_arguments = map_aggregate((args, kwargs), self.convert_argument)
        function_name = func.__name__
        if getattr(Tensor, function_name, None) is func:
            node = self.graph.call_method(function_name, *node_arguments)
        else:
            node = self.graph.call_function(func, *node_arguments)
        for index, output in enumerate(outputs):
            output_node = node if output is result else self.graph.call_function(getitem, (node, index))
            self._node_by_tensor[output] = output_node
        return result

    def _depends_on_inputs(self, function: Any, args: tuple, kwargs: dict) -> bool:
        if function in VALUE_INDEPENDENT_FUNCTIONS:
            return False
        leaves: list[Any] = []
        map_aggregate((args, kwargs), leaves.append)
        return any(isinstance(leaf, Tensor) and leaf in self._node_by_tensor for leaf in leaves)
