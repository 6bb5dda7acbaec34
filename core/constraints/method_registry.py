"""The names and capabilities of the steering methods.

`enforcer.BACKEND_INDEPENDENT_METHODS` and `policy.steering.sampler_methods.SAMPLERS` hold the implementations.
"""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class MethodCapabilities:
    """What a steering method requires and supports.

    Attributes:
        runs_in_sampler: It modifies the ODE solver's steps, so it requires a flow policy on a torch backend.
        supports_oracles: It works with constraints that return only booleans.
        supports_reward: It maximizes `Constraints.reward`.
        differentiates_functions: It backpropagates through `Constraints.functions`.
        boxes_and_speed_only: It supports no constraints other than `keep_in` boxes and `speed`.
    """

    runs_in_sampler: bool = False
    supports_oracles: bool = False
    supports_reward: bool = False
    differentiates_functions: bool = False
    boxes_and_speed_only: bool = False


METHODS = {
    "detour": MethodCapabilities(supports_oracles=True),
    "projection": MethodCapabilities(),
    "rejection": MethodCapabilities(supports_oracles=True),
    "coordinates": MethodCapabilities(boxes_and_speed_only=True),
    "stop": MethodCapabilities(supports_oracles=True),
    "hardflow": MethodCapabilities(runs_in_sampler=True, supports_reward=True),
    "conicflow_t": MethodCapabilities(runs_in_sampler=True, supports_reward=True, differentiates_functions=True),
    "conicflow_h": MethodCapabilities(runs_in_sampler=True, supports_reward=True, differentiates_functions=True),
    "gradient": MethodCapabilities(runs_in_sampler=True, supports_reward=True, differentiates_functions=True),
    "step_projection": MethodCapabilities(runs_in_sampler=True),
}


def list_method_names(predicate: Callable[[MethodCapabilities], bool]) -> list[str]:
    """Return the names of the methods whose capabilities satisfy `predicate`."""
    return [name for name, capabilities in METHODS.items() if predicate(capabilities)]
