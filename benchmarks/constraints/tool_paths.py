"""The tool's path in an episode, for metrics and figures."""

import numpy as np

from ...envs.metaworld import MetaWorldEnv


def get_tool_path(env: MetaWorldEnv, states: np.ndarray) -> np.ndarray:
    """Return the (n, 3) tool positions, in metres in the base frame, from (n, state_dim) `states`."""
    return states[:, env.observation_spec.tool_position].astype(float)


def downsample_path(path: np.ndarray) -> list[tuple[float, float, float]]:
    """Keep every second position, rounded to millimetres, to store a path for plotting."""
    return np.round(path[::2], 3).tolist()
