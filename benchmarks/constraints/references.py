"""Whether three reference demonstrations select one of two demonstrated routes."""

from dataclasses import dataclass

import numpy as np

from ...core.policy import Policy
from ...envs.metaworld import MetaWorldEnv
from ...policy.backends.factory import make_torch_policy
from ...policy.config import TuningConfig
from ...policy.devices import choose_device
from ...workflows.evaluation.rollout import run_policy_episode
from .policy_cache import SuiteContext
from .tool_paths import downsample_path, get_tool_path

DEMONSTRATION_COUNT = 20
REFERENCE_COUNT = 3
REFERENCE_SEED_OFFSET = 500  # Keeps the references apart from the training demonstrations.
PLOTTED_PATH_COUNT = 20

ROUTE_SIGNS = {"left": -1, "right": 1}  # The sign of x on each route.
# The expert passes through (±VIA_POINT_X, VIA_POINT_Y), in metres.
VIA_POINT_X = 0.1
VIA_POINT_Y = 0.7
MIN_ROUTE_OFFSET = 0.04  # Metres in x that a path must reach before VIA_POINT_Y. Otherwise it is on neither route.
LATERAL_GAIN = 20  # Action units per metre.
FORWARD_ACTION = 0.7


class TwoRouteReachEnv(MetaWorldEnv):
    """`reach`, with an expert that first moves to a via point on one side. The scene does not reveal which."""

    def __init__(self, route_sign: int | None = None) -> None:
        """Create the environment with a fixed route. With `route_sign=None`, the route alternates with the seed."""
        super().__init__("reach")
        self._fixed_route_sign = route_sign

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        alternating_sign = 1 if (seed or 0) % 2 else -1
        self._route_sign = self._fixed_route_sign or alternating_sign
        return super().reset(seed=seed, options=options)

    def get_expert_action(self) -> np.ndarray:
        action = super().get_expert_action()
        x, y, _ = self.get_tool_position()
        if y < VIA_POINT_Y:
            action[0] = np.clip(LATERAL_GAIN * (self._route_sign * VIA_POINT_X - x), -1, 1)
            action[1] = FORWARD_ACTION
        return action


@dataclass(frozen=True)
class RouteResult:
    """One policy's results. `shares` holds the fraction of episodes on each route."""

    success_rate: float
    episodes: int
    shares: dict[str, float]
    paths: list[list[tuple[float, float, float]]]


def compare_methods(context: SuiteContext) -> dict[str, RouteResult]:
    """Evaluate the policy without references, and under RMG and SPG with references of each route."""
    env = TwoRouteReachEnv()
    device = choose_device("cpu")
    seeds = context.evaluation_seeds
    base = context.load_or_train(env, "two-routes", DEMONSTRATION_COUNT)
    results = {"no references": _evaluate_routes(env, make_torch_policy(base.load_model(), device), seeds)}
    models = {"RMG": base.load_model(), "SPG": context.fine_tune_policy(env, base, TuningConfig("spg"))}
    for method, model in models.items():
        for route_name, route_sign in ROUTE_SIGNS.items():
            reference_env = TwoRouteReachEnv(route_sign)
            references = context.collect_demonstrations(reference_env, REFERENCE_COUNT, REFERENCE_SEED_OFFSET)
            policy = make_torch_policy(model, device, references)
            results[f"{method}, {route_name}"] = _evaluate_routes(env, policy, seeds)
    return results


def _evaluate_routes(env: MetaWorldEnv, policy: Policy, seeds: range) -> RouteResult:
    rollouts = [run_policy_episode(env, policy, seed) for seed in seeds]
    paths = [get_tool_path(env, rollout.states) for rollout in rollouts]
    offsets = np.array([_get_lateral_offset(path) for path in paths])
    return RouteResult(
        success_rate=float(np.mean([rollout.success for rollout in rollouts])),
        episodes=len(rollouts),
        shares={name: float(np.mean(sign * offsets > MIN_ROUTE_OFFSET)) for name, sign in ROUTE_SIGNS.items()},
        paths=[downsample_path(path) for path in paths[:PLOTTED_PATH_COUNT]],
    )


def _get_lateral_offset(path: np.ndarray) -> float:
    """Return the x of greatest magnitude before the (n, 3) path first reaches `VIA_POINT_Y`."""
    is_before_via_point = np.maximum.accumulate(path[:, 1]) < VIA_POINT_Y
    return max(path[is_before_via_point, 0], key=abs)
