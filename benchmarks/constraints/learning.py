"""Whether fine-tuning teaches a constraint that the demonstrations violate, with no steering or check at run time."""

from dataclasses import dataclass

import numpy as np

from ...core.constraints import Constraints, HalfSpace
from ...envs.metaworld import MetaWorldEnv
from ...policy.backends.factory import make_torch_policy
from ...policy.config import TuningConfig
from ...policy.devices import choose_device
from ...policy.model import PolicyModel
from ...workflows.evaluation.rollout import run_policy_episode
from .policy_cache import SuiteContext

TASK = "drawer-open"
CEILING_HEIGHT = 0.24  # Metres. The expert rises to about 0.265 m on its way to the handle.


@dataclass(frozen=True)
class LearningResult:
    """One policy's results. `violation_rate` is the fraction of episodes in which the tool exceeds the ceiling."""

    success_rate: float
    violation_rate: float
    episodes: int


def is_below_ceiling(points: np.ndarray) -> np.ndarray:
    return points[:, 2] <= CEILING_HEIGHT


def compare_methods(context: SuiteContext) -> dict[str, LearningResult]:
    """Evaluate the base policy and its FM-RE and FM-DD fine-tunings."""
    env = MetaWorldEnv(TASK)
    base = context.load_or_train(env, TASK)
    constraints_by_method = {
        "FM-RE, from a yes/no oracle": Constraints(oracles=[is_below_ceiling]),
        "FM-DD, from the distance": Constraints(keep_in=[HalfSpace(point=(0, 0, CEILING_HEIGHT), normal=(0, 0, -1))]),
    }
    models = {"plain": base.load_model()}
    for name, constraints in constraints_by_method.items():
        models[name] = context.fine_tune_policy(env, base, TuningConfig(), constraints)
    return {name: _evaluate_model(env, model, context.evaluation_seeds) for name, model in models.items()}


def _evaluate_model(env: MetaWorldEnv, model: PolicyModel, seeds: range) -> LearningResult:
    policy = make_torch_policy(model, choose_device("cpu"))
    successes = []
    violations = []
    for seed in seeds:
        rollout = run_policy_episode(env, policy, seed)
        successes.append(rollout.success)
        violations.append(not is_below_ceiling(rollout.states[:, env.observation_spec.tool_position]).all())
    return LearningResult(
        success_rate=float(np.mean(successes)), violation_rate=float(np.mean(violations)), episodes=len(seeds)
    )
