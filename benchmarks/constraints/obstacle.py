"""The steering methods under a keep-out sphere on the policy's own path, or under a box and a speed limit."""

import time
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from ...core.constraints import Box, Constraints, Sphere
from ...core.constraints.detour import UP_DIRECTION
from ...core.constraints.enforcer import ConstraintStatistics
from ...core.policy import Policy
from ...core.specs import Observation
from ...core.utils.array_api import compute_safe_norm
from ...envs.metaworld import MetaWorldEnv
from ...policy.backends.factory import make_torch_policy
from ...policy.devices import choose_device
from ...workflows.evaluation.constraint_metrics import list_violations
from ...workflows.evaluation.rollout import run_policy_episode
from .policy_cache import SuiteContext
from .tool_paths import downsample_path, get_tool_path

SPHERE_RADIUS = 0.04  # Metres.
GRIPPER_CLOSED_THRESHOLD = 0.3  # MetaWorld's experts close the gripper with a command of 0.6 or more.
# The experts move at up to 0.8 m/s along each axis.
BOX_AND_SPEED_CONSTRAINTS = Constraints(keep_in=[Box((-0.5, 0.3, -0.1), (0.5, 0.95, 0.29))], speed=0.5)
UNGUIDED = "unguided"


@dataclass(frozen=True)
class Trial:
    """One method's episode. The field names are stored in the job's result file.

    Attributes:
        success: Whether the task was completed.
        violated: Whether the measured path or the commands violated a constraint.
        plans: The number of plans.
        cut: The number of plans that were truncated.
        residual: The largest residual of a plan before truncation, in metres.
        deviation: The mean distance from the path to the unguided path, in metres.
        side: The quadrant, from 0 to 3, in which the tool passed the sphere.
        milliseconds: The thread's CPU time for each plan, from depth images to the checked chunk.
        centre: The sphere's centre, in metres.
        path: The downsampled path of the tool, in metres.
    """

    success: bool
    violated: bool
    plans: int
    cut: int
    residual: float
    deviation: float
    side: int
    milliseconds: list[float]
    centre: tuple[float, float, float]
    path: list[tuple[float, float, float]]


@dataclass(frozen=True)
class _TimedEpisode:
    success: bool
    actions: np.ndarray
    path: np.ndarray
    plan_milliseconds: list[float]
    statistics: ConstraintStatistics


class _TimedPolicy:
    """A proxy for a policy that records the duration of each `act` call that is given an observation."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.plan_milliseconds: list[float] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._policy, name)

    def act(self, observation: Observation | None) -> np.ndarray:
        start_time = time.thread_time()
        action = self._policy.act(observation)
        if observation is not None:
            self.plan_milliseconds.append(round(1000 * (time.thread_time() - start_time), 2))
        return action


def compare_methods(
    context: SuiteContext, task: str, episode_counts: dict[str, int], *, uses_sphere: bool
) -> dict[str, list[Trial]]:
    """Run the unguided policy and each method from the same initial states and with the same noise.

    Args:
        context: The suite's settings.
        task: The MetaWorld task.
        episode_counts: For each method, the number of evaluation seeds to run.
        uses_sphere: Whether to put a sphere on each unguided path, or to apply `BOX_AND_SPEED_CONSTRAINTS`.
    """
    env = MetaWorldEnv(task)
    policy = make_torch_policy(context.load_or_train(env, task).load_model(), choose_device("cpu"))
    trials: dict[str, list[Trial]] = {method: [] for method in (UNGUIDED, *episode_counts)}
    for episode_index, seed in enumerate(context.evaluation_seeds[: max(episode_counts.values())]):
        policy.constrain(None)
        unguided = _run_timed_episode(env, policy, seed)
        sphere_index = _select_sphere_index(unguided.path, unguided.actions)
        if uses_sphere:
            sphere = Sphere(tuple(unguided.path[sphere_index]), SPHERE_RADIUS)
            constraints = Constraints(keep_out=[sphere], tool_radius=0)
        else:
            constraints = BOX_AND_SPEED_CONSTRAINTS
        trials[UNGUIDED].append(_make_trial(env, constraints, unguided, unguided.path, sphere_index))
        for method, episode_count in episode_counts.items():
            if episode_index < episode_count:
                policy.constrain(replace(constraints, method=method))
                policy.warm_up()
                episode = _run_timed_episode(env, policy, seed)
                trials[method].append(_make_trial(env, constraints, episode, unguided.path, sphere_index))
    return trials


def _select_sphere_index(path: np.ndarray, actions: np.ndarray) -> int:
    """Return the index at which `path` is farthest from its start, its end and its grasps, which must stay free."""
    grasp_indices = np.flatnonzero(np.diff(actions[:, 3] > GRIPPER_CLOSED_THRESHOLD)) + 1
    required_positions = path[[0, -1, *grasp_indices]]
    return int(_compute_nearest_distances(path, required_positions).argmax())


def _compute_nearest_distances(points: np.ndarray, other_points: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points[:, None] - other_points, axis=-1).min(axis=1)


def _run_timed_episode(env: MetaWorldEnv, policy: Policy, seed: int) -> _TimedEpisode:
    timed_policy = _TimedPolicy(policy)
    rollout = run_policy_episode(env, cast(Policy, timed_policy), seed)
    return _TimedEpisode(
        success=rollout.success,
        actions=rollout.actions,
        path=get_tool_path(env, rollout.states),
        plan_milliseconds=timed_policy.plan_milliseconds,
        statistics=policy.report,
    )


def _compute_passing_quadrant(path: np.ndarray, unguided_path: np.ndarray, sphere_index: int) -> int:
    """Return the quadrant around the unguided heading in which `path` comes closest to the sphere's centre."""
    centre = unguided_path[sphere_index]
    heading = unguided_path[min(sphere_index + 1, len(unguided_path) - 1)] - unguided_path[max(sphere_index - 1, 0)]
    left = np.cross(UP_DIRECTION, heading)
    axes = np.array([left, np.cross(heading, left)])
    closest_position = path[np.linalg.norm(path - centre, axis=1).argmin()]
    left_offset, up_offset = axes @ (closest_position - centre) / compute_safe_norm(axes)
    return round(np.arctan2(left_offset, up_offset) / (np.pi / 2)) % 4


def _make_trial(
    env: MetaWorldEnv, constraints: Constraints, episode: _TimedEpisode, unguided_path: np.ndarray, sphere_index: int
) -> Trial:
    return Trial(
        success=episode.success,
        violated=bool(list_violations(constraints, env.action_spec, episode.path, episode.actions)),
        plans=len(episode.plan_milliseconds),
        cut=sum(episode.statistics.cut.values()),
        residual=episode.statistics.largest_residual,
        deviation=float(_compute_nearest_distances(episode.path, unguided_path).mean()),
        side=_compute_passing_quadrant(episode.path, unguided_path, sphere_index),
        milliseconds=episode.plan_milliseconds,
        centre=tuple(unguided_path[sphere_index].round(3).tolist()),
        path=downsample_path(episode.path),
    )
