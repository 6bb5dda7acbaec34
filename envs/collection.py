"""Collection of demonstrations from the scripted experts and the simulated operators."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import count, islice
from pathlib import Path

import numpy as np

from ..core.errors import require
from ..core.policy_spec import Provenance
from ..core.specs import get_episode_array_specs, list_differences
from ..core.utils.outputs import make_temporary_directory
from ..core.utils.parallel import get_core_count, map_in_workers
from ..datasets.analysis.trajectory import get_control_period
from ..datasets.source import EpisodeList
from ..datasets.store import EpisodeStore, is_nonempty_path, lock_store
from .base import TaskEnv
from .operators.selection import EXPERT, get_step_limit, start_operator
from .registry import make_env_from_config
from .settings import Sensors
from .success import SuccessTracker, filter_successes

# The default worker count gives each worker at least this much simulated time, assuming that every episode reaches the
# step limit. With less, the worker's start-up costs more than it saves.
SIMULATED_SECONDS_PER_WORKER = 37.5
MAX_DEFAULT_WORKER_COUNT = 8  # Each worker uses up to 0.8 GB.


def open_store(path: Path, env: TaskEnv, operator: str = EXPERT) -> EpisodeStore:
    """Open the store at `path`, or create it. An existing store must have the same task, settings and operator."""
    env_config = env.env_config if operator == EXPERT else env.env_config | {"operator": operator}
    if not is_nonempty_path(path):
        return EpisodeStore.create(path, env.observation_spec, env.action_spec, env_config)
    store = EpisodeStore.open(path)
    remedy = "Use the same settings, or another out=."
    stored_task = store.index.environment.get("task")
    require(stored_task == env.task, f"{path} does not hold demonstrations of {env.task}. Choose another out=.")
    stored_operator = _get_operator(store)
    require(stored_operator == operator, f"{path} was recorded with operator={stored_operator}. {remedy}")
    # Rebuilding the environment adds the defaults of any settings that the store omits.
    stored_config = make_env_from_config(store.index.environment).env_config
    sensor_differences = list_differences(
        Sensors(**stored_config.get("sensors", {})), Sensors(**env.env_config.get("sensors", {}))
    )
    require(
        not sensor_differences, f"{path} was recorded with other sensors: {'; '.join(sensor_differences)}. {remedy}"
    )
    changed_settings = [f"{key}={value}" for key, value in stored_config.items() if env_config.get(key) != value]
    require(not changed_settings, f"{path} was recorded with {', '.join(changed_settings)}. {remedy}")
    return store


def fill_store(
    store: EpisodeStore, env: TaskEnv, episode_count: int, first_seed: int, worker_count: int | None = None
) -> Generator[int]:
    """Append demonstrations until `store` has `episode_count`, and yield the seed of each new one.

    Args:
        first_seed: The first seed to try. Collection resumes after the store's largest seed if that is later.
        worker_count: The number of processes. The default depends on the core count and the amount of work.
    """
    first_seed = max([first_seed, *(seed + 1 for seed in store.provenance.seeds)])
    missing_count = episode_count - len(store)
    if missing_count <= 0:
        return
    worker_count = worker_count or _choose_worker_count(env, missing_count)
    with lock_store(store.path):
        staging_directory = make_temporary_directory(store.path, "episodes")
        if worker_count > 1:
            make_worker = partial(_make_staging_worker, store, staging_directory)
            frame_counts = map_in_workers(make_worker, count(first_seed), worker_count, worker_count + 1)
        else:
            frame_counts = (_stage_episode(store, staging_directory, env, seed) for seed in count(first_seed))
        with closing(frame_counts):
            for seed, frame_count in islice(filter_successes(frame_counts, env.task, first_seed), missing_count):
                store.commit_episode(staging_directory / str(seed), frame_count, seed)
                yield seed


def collect_in_memory(env: TaskEnv, first_seed: int, episode_count: int) -> EpisodeList:
    """Return the expert's first `episode_count` successful demonstrations, trying seeds from `first_seed`."""
    seeds, episodes = zip(*islice(iterate_demonstrations(env, first_seed), episode_count), strict=True)
    return EpisodeList(env.observation_spec, env.action_spec, episodes, Provenance(env.env_config, seeds))


def iterate_demonstrations(env: TaskEnv, first_seed: int) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    """Yield (seed, episode) for each seed from `first_seed` on which the expert succeeds."""
    attempts = (record_demonstration(env, seed) for seed in count(first_seed))
    return filter_successes(attempts, env.task, first_seed)


def record_demonstration(env: TaskEnv, seed: int, operator: str = EXPERT) -> dict[str, np.ndarray] | None:
    """Return the (T, ...) observations and applied actions of one episode, or None if the operator fails."""
    task_step_limit = env.step_limit
    env.step_limit = get_step_limit(env, operator)
    try:
        return _record_episode(env, seed, operator)
    finally:
        env.step_limit = task_step_limit


def _record_episode(env: TaskEnv, seed: int, operator: str) -> dict[str, np.ndarray] | None:
    observation, _ = env.reset(seed=seed)
    specs = get_episode_array_specs(env.observation_spec, env.action_spec)
    episode = {key: np.empty((env.step_limit, *spec.shape), spec.dtype) for key, spec in specs.items()}
    tracker = SuccessTracker()
    step_count = 0
    for action in start_operator(env, operator, seed):
        next_observation, _, _, truncated, info = env.step(action)
        for key, value in (observation | {"action": info.get("applied", action)}).items():
            episode[key][step_count] = value
        observation = next_observation
        step_count += 1
        tracker.record_step(info["success"])
        if truncated or tracker.is_complete:
            break
    if not tracker.has_succeeded:
        return None
    return {key: frames[:step_count] for key, frames in episode.items()}


def _get_operator(store: EpisodeStore) -> str:
    return str(store.index.environment.get("operator", EXPERT))


def _choose_worker_count(env: TaskEnv, episode_count: int) -> int:
    simulated_seconds = episode_count * env.step_limit * get_control_period(env.action_spec)
    useful_worker_count = int(simulated_seconds / SIMULATED_SECONDS_PER_WORKER)
    return min(get_core_count(), MAX_DEFAULT_WORKER_COUNT, episode_count, useful_worker_count)


def _make_staging_worker(store: EpisodeStore, staging_directory: Path) -> Callable[[int], int | None]:
    return partial(_stage_episode, store, staging_directory, make_env_from_config(store.index.environment))


def _stage_episode(store: EpisodeStore, staging_directory: Path, env: TaskEnv, seed: int) -> int | None:
    """Record an episode into `staging_directory`. Return its frame count, or None if the operator fails.

    The worker writes the episode itself, since sending it between processes takes as long as simulating it.
    """
    episode = record_demonstration(env, seed, _get_operator(store))
    if episode is None:
        return None
    return store.write_episode(episode, staging_directory / str(seed))
