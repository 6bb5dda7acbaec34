"""Runs a policy in an environment. An episode depends on its seed alone, so any number of workers gives one result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ...core.policy import Policy
from ...core.policy_spec import PolicySpec
from ...core.utils.parallel import map_in_workers
from ...envs.base import ExpertEnv, TaskEnv
from .constraint_metrics import ConstraintOutcome, list_violations

BUFFERED_ROLLOUTS_PER_WORKER = 16  # so that no worker waits behind a long failure


@dataclass(frozen=True)
class Rollout:
    """One episode, which ends at its first success.

    Attributes:
        actions: (steps, action_dim) as the environment received them. With the seed, they replay the episode.
        spec_actions: (steps, spec action_dim) the same actions, in the columns of the policy's `ActionSpec`.
        states: (steps + 1, state_dim) the state before each action and after the last.
        expert_success: Whether the scripted expert succeeds with the same seed. None if the environment has no expert.
    """

    seed: int
    success: bool
    actions: np.ndarray
    spec_actions: np.ndarray
    states: np.ndarray
    stages: dict[str, bool] = field(default_factory=dict)
    expert_success: bool | None = None
    constraint_outcome: ConstraintOutcome | None = None


def run_policy_episode(env: TaskEnv, policy: Policy, seed: int) -> Rollout:
    """Run one episode until it succeeds or ends. `seed` sets the initial state and the policy's noise."""
    observation, _ = env.reset(seed=seed)
    policy.reset(seed=seed)
    actions = [policy.act(observation)]
    states = [env.get_state()]
    while True:
        _, is_over, success = env.step_physics(actions[-1])
        states.append(env.get_state())
        if success or is_over:
            break
        actions.append(policy.act(env.observe() if policy.needs_observation else None))
    spec_actions = policy.convert_to_spec_actions("The actions", np.array(actions))
    return Rollout(
        seed=seed,
        success=success,
        actions=np.array(actions),
        spec_actions=spec_actions,
        states=np.array(states),
        stages=env.stages,
    )


def run_scored_episode(env: TaskEnv, policy: Policy, seed: int) -> Rollout:
    """Run the policy, audit its constraints, and run any expert with the same seed."""
    rollout = run_policy_episode(env, policy, seed)
    if constraints := policy.constraints:
        policy_spec = policy.card
        path = rollout.states[:, policy_spec.observation.tool_position].astype(float)
        canonical_actions = policy_spec.action_representation.to_canonical(rollout.spec_actions, rollout.states[0])
        violated_names = list_violations(constraints, policy_spec.canonical_action, path, canonical_actions)
        outcome = ConstraintOutcome(violated=violated_names, plans=policy.report.plans, cut=policy.report.cut)
        rollout = replace(rollout, constraint_outcome=outcome)
    if isinstance(env, ExpertEnv):
        rollout = replace(rollout, expert_success=run_expert_episode(env, seed))
    return rollout


def run_expert_episode(env: TaskEnv, seed: int) -> bool:
    """Return whether the scripted expert succeeds in the episode with this seed."""
    assert isinstance(env, ExpertEnv)
    env.reset(seed=seed)
    for _ in range(env.step_limit):
        _, _, success = env.step_physics(env.get_expert_action())
        if success:
            return True
    return False


def check_evaluation(policy_spec: PolicySpec, env: TaskEnv, seeds: Sequence[int], seed_key: str = "seed") -> None:
    """Reject a policy that does not fit the environment, and seeds that it was trained on, which `seed_key` set."""
    policy_spec.require_fit(env.observation_spec, env.action_spec, f"the {env.task} environment")
    policy_spec.provenance.check_seeds_held_out(seeds, seed_key)


def run_episodes_in_workers(
    make_env: Callable[[], TaskEnv], make_policy: Callable[[], Policy], seeds: Sequence[int], worker_count: int
) -> Iterator[Rollout]:
    """Yield one scored rollout per seed, in order. Both factories must be picklable."""
    make_runner = partial(_make_episode_runner, make_env, make_policy)
    return map_in_workers(make_runner, seeds, worker_count, BUFFERED_ROLLOUTS_PER_WORKER * worker_count)


def _make_episode_runner(
    make_env: Callable[[], TaskEnv], make_policy: Callable[[], Policy]
) -> Callable[[int], Rollout]:
    return partial(run_scored_episode, make_env(), make_policy())
