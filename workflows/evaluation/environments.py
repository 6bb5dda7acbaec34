"""Chooses the environment in which a policy is evaluated."""

from ...core.constraints import Constraints
from ...core.policy_spec import PolicySpec
from ...envs.base import TaskEnv
from ...envs.registry import make_env_from_config


def make_evaluation_env(
    policy_spec: PolicySpec,
    task: str | None = None,
    env_id: str | None = None,
    step_limit: int | None = None,
    constraints: Constraints | None = None,
) -> TaskEnv:
    """Return the Gymnasium environment `env_id`, or else `task`, or else the task that was demonstrated."""
    if env_id:
        from ...envs.adapters.gymnasium import GymnasiumEnv

        return GymnasiumEnv(env_id, policy_spec, step_limit)
    env = make_env_from_config(policy_spec.provenance.environment, task, constraints)
    if step_limit:
        env.step_limit = step_limit
    return env
