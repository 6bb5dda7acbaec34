"""Write demonstrations of your own to an episode store, and train on them.

Here the end effector moves to a ball of points. Replace `make_episode` with your own recordings.
"""

import numpy as np

from tcfm.core.specs import ActionSpec, ObservationSpec, ViewSpec
from tcfm.datasets.store import EpisodeStore
from tcfm.workflows import train_policy

FRAME_COUNT = 40
POINT_COUNT = 256
OBSERVATION_SPEC = ObservationSpec(
    views=(ViewSpec("front", shape=(POINT_COUNT,)),), state_names=("x", "y", "z"), tool_position=(0, 1, 2)
)
ACTION_SPEC = ActionSpec(
    names=("dx", "dy", "dz"), kind="delta", frame="base", translation=(0, 1, 2), metres_per_unit=1.0, rate_hz=20.0
)


def make_episode(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return arrays with time as their first axis. Action t is applied after observation t."""
    goal = rng.uniform([0.4, -0.1, 0.05], [0.6, 0.1, 0.1])
    path = np.linspace([0.45, 0, 0.25], goal, FRAME_COUNT + 1)
    return {
        "front_points": rng.normal(goal, 0.01, (FRAME_COUNT, POINT_COUNT, 3)),
        "state": path[:-1],
        "action": np.diff(path, axis=0),
    }


store = EpisodeStore.create("data/reach.zarr", OBSERVATION_SPEC, ACTION_SPEC)
for seed in range(10):
    store.append(make_episode(np.random.default_rng(seed)))
train_policy(data="data/reach.zarr", out="runs/reach", steps=500)
