"""A user's Gymnasium environment as a `TaskEnv`, for evaluation."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from ...core.errors import TcfmError, require
from ...core.policy_spec import PolicySpec
from ...core.specs import Observation
from ...datasets.conversion.live import make_observation_converter

# For an environment that is registered without `max_episode_steps`.
DEFAULT_STEP_LIMIT = 1000


class GymnasiumEnv:
    """Takes its specs from the policy, and checks the environment's observations and actions against them."""

    def __init__(self, env_id: str, policy_spec: PolicySpec, step_limit: int | None = None) -> None:
        """Make the environment `env_id`, which is `MODULE:ID` or an ID that is already registered."""
        self.task = env_id
        self.observation_spec = policy_spec.observation
        self.action_spec = policy_spec.action
        self._env = _make_env(env_id, step_limit)
        self.step_limit = (self._env.spec and self._env.spec.max_episode_steps) or DEFAULT_STEP_LIMIT
        self._observation_converter = make_observation_converter(policy_spec)
        self._observation: dict[str, np.ndarray] = {}
        self._step_count = 0

    @property
    def env_config(self) -> dict[str, Any]:
        return {}

    @property
    def stages(self) -> dict[str, bool]:
        return {}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self._observation, info = self._env.reset(seed=seed, options=options)
        self._step_count = 0
        require(
            isinstance(self._observation, Mapping),
            f"env={self.task} must return a dictionary observation with the keys "
            f"{', '.join(self.observation_spec.get_array_specs())}, got {type(self._observation).__name__}. "
            "Wrap it, for example in tcfm.envs.adapters.mujoco.DepthCameraWrapper.",
        )
        try:
            self._check_keys(self._convert_observation())
        except TcfmError as error:
            raise TcfmError(f"env={self.task}: {error}") from error
        return self._observation, info

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        require(
            np.shape(action) == self._env.action_space.shape,
            f"env={self.task} takes actions of shape {self._env.action_space.shape}, but the policy returns "
            f"{np.shape(action)}. Use the controller that recorded the demonstrations.",
        )
        self._observation, reward, terminated, truncated, info = self._env.step(action)
        self._step_count += 1
        require(
            "success" in info,
            f"env={self.task} must report info['success'] from every step, got the keys {list(info)}. "
            "Add it in the environment's step, or in a wrapper.",
        )
        return self._observation, float(reward), terminated, truncated or self._step_count >= self.step_limit, info

    def step_physics(self, action: np.ndarray) -> tuple[float, bool, bool]:
        _, reward, terminated, truncated, info = self.step(action)
        return reward, bool(terminated or truncated), bool(info["success"])

    def observe(self) -> dict[str, np.ndarray]:
        return self._observation

    def get_state(self) -> np.ndarray:
        return np.array(self._convert_observation()["state"], np.float32)

    def render_rgb(self) -> np.ndarray | None:
        """Return the environment's own rendering if it has one that works here, or else its first depth image."""
        if self._env.render_mode == "rgb_array":
            # A renderer that needs a display or OpenGL raises errors of its own types. The result does not need it.
            with suppress(Exception):
                return np.asarray(self._env.render())
        for key, depth in self._convert_observation().items():
            if key.endswith("_depth") and np.any(depth):
                brightness = np.where(depth > 0, 1 - depth / (2 * np.median(depth[depth > 0])), 0).clip(0, 1)
                return np.repeat((255 * brightness).astype(np.uint8)[..., None], 3, axis=-1)
        return None

    def close(self) -> None:
        self._env.close()

    def _convert_observation(self) -> Observation:
        """Return the latest observation with the policy's own keys, if it is in the format of an imported file."""
        if self._observation_converter is None:
            return self._observation
        return self._observation_converter(self._observation) or self._observation

    def _check_keys(self, observation: Observation) -> None:
        expected_keys = ["state"]
        for view in self.observation_spec.views:
            # A depth camera can replace a precomputed cloud. The pipeline then checks the camera's keys.
            if not (view.is_cloud and view.get_key("depth") in observation):
                expected_keys += view.get_array_specs()
        missing_keys = [key for key in expected_keys if key not in observation]
        require(
            not missing_keys,
            f"The observation lacks the policy's keys {', '.join(missing_keys)}. It has "
            f"{', '.join(map(str, observation))}. Rename or add them in a wrapper. "
            "tcfm.envs.adapters.mujoco.DepthCameraWrapper adds depth cameras.",
        )


def _make_env(env_id: str, step_limit: int | None) -> gymnasium.Env:
    # A console script, unlike `python -m`, does not search the working directory.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        env = gymnasium.make(env_id, max_episode_steps=step_limit, disable_env_checker=True)
        if "rgb_array" in env.metadata.get("render_modes", ()) and env.render_mode is None:
            with suppress(TypeError):  # the constructor takes no render_mode
                rendering_env = gymnasium.make(env_id, step_limit, disable_env_checker=True, render_mode="rgb_array")
                env.close()
                env = rendering_env
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        raise TcfmError(
            f"Cannot make env={env_id}: {error} Specify MODULE:ID, where importing MODULE calls gymnasium.register "
            "for ID. The module must be installed, on PYTHONPATH or in the working directory."
        ) from error
    return env
