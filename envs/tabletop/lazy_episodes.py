"""Demonstrations that are stored as simulator states and rendered on access.

As images, the demonstrations of one task would need up to 20 GB.
"""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import count, islice
from typing import Any

import numpy as np

from ...core.policy_spec import Provenance
from ..success import SuccessTracker, filter_successes
from .env import TabletopEnv


@dataclass(frozen=True)
class StateTrajectory:
    """The simulator states and actions of one episode.

    Attributes:
        snapshots: (T, snapshot_dim) from `World.get_snapshot`.
        actions: (T, 7) the action that was applied in each state.
        reported_openings: Each step's `World.reported_opening`, which lags behind the snapshot's opening.
    """

    snapshots: np.ndarray
    actions: np.ndarray
    reported_openings: list[float | None]


@dataclass(frozen=True)
class _LazyArray:
    """One observation array of an episode. It supports only indexing by a single step."""

    render_observation: Callable[[int], dict[str, np.ndarray]]
    key: str

    def __getitem__(self, step_index: int) -> np.ndarray:
        return self.render_observation(int(step_index))[self.key]


class LazyEpisodeSource:
    """An `EpisodeSource` with the seeds and actions that `tcfm collect` would store.

    Attributes:
        takes: The trajectory of each successful seed.
    """

    def __init__(self, env: TabletopEnv, first_seed: int, episode_count: int) -> None:
        self._env = env
        self.observation = env.observation_spec
        self.action = env.action_spec
        attempts = (record_trajectory(env, seed) for seed in count(first_seed))
        self.takes = dict(islice(filter_successes(attempts, env.task, first_seed), episode_count))
        self.provenance = Provenance(env.env_config, tuple(self.takes))

    def __len__(self) -> int:
        return len(self.takes)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for seed, trajectory in self.takes.items():
            # All arrays of one step share a single rendering.
            render_observation = lru_cache(maxsize=1)(partial(self._render_observation, seed))
            arrays = {key: _LazyArray(render_observation, key) for key in self.observation.get_array_specs()}
            yield arrays | {"action": trajectory.actions}

    def with_env(self, env: TabletopEnv) -> LazyEpisodeSource:
        """Return the same trajectories, rendered by the cameras of another environment of the same task."""
        source = copy(self)
        source._env = env
        source.observation = env.observation_spec
        return source

    def _render_observation(self, seed: int, step_index: int) -> dict[str, np.ndarray]:
        trajectory = self.takes[seed]
        self._env.world.restore(trajectory.snapshots[step_index])
        self._env.world.reported_opening = trajectory.reported_openings[step_index]
        return self._env.render_observation(seed, step_index)


def record_trajectory(env: TabletopEnv, seed: int) -> StateTrajectory | None:
    """Run one expert episode without rendering. Return None if the expert fails."""
    env.reset(seed=seed)
    tracker = SuccessTracker()
    snapshots = []
    reported_openings = []
    actions = []
    truncated = False
    while not (truncated or tracker.is_complete):
        snapshots.append(env.world.get_snapshot())
        reported_openings.append(env.world.reported_opening)
        _, truncated, success = env.step_physics(env.get_expert_action())
        actions.append(env.applied_action)
        tracker.record_step(success)
    if not tracker.has_succeeded:
        return None
    return StateTrajectory(np.array(snapshots), np.array(actions), reported_openings)
