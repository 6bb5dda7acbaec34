"""A dataset reader that renders observations from the simulator states of a raw robosuite file."""

from collections.abc import Iterator

import mujoco
import numpy as np

from ....core.errors import TcfmError, require
from ....core.policy_spec import Provenance
from ....core.specs import ArraySpec, get_episode_array_specs
from ....datasets.issues import DatasetIssue
from ....datasets.readers.base import DatasetReader
from ....datasets.readers.robosuite import STATES_KEY, RobosuiteStateReader
from ....datasets.schema import DatasetSchema
from ...rendering.scene import Scene
from .config import RobosuiteConfig
from .env import ROBOT_ROOT, VISUAL_GEOM_GROUPS, RobosuiteEnv, find_workspace
from .mjcf import compile_scene

# An operator may keep moving after the task is solved. This duration is kept, as a margin past the success threshold.
SECONDS_AFTER_SUCCESS = 0.6
MAX_TABLE_OFFSET = 0.005  # metres


class RenderedRobosuiteReader(DatasetReader):
    """Renders the objects from each episode's own MJCF, with the robot and cameras that evaluation will use."""

    layout = RobosuiteStateReader.layout
    has_specs = True

    def __init__(self, states: RobosuiteStateReader) -> None:
        super().__init__(states.path)
        self._states = states
        self._env = RobosuiteEnv(RobosuiteConfig.from_make_arguments(states.read_make_arguments()))
        self._arrays = get_episode_array_specs(self._env.observation_spec, self._env.action_spec)
        self._rendered_index: int | None = None
        self._rendered_views: dict[str, np.ndarray] = {}
        self.keys = list(self._arrays)
        provenance = Provenance(self._env.env_config)
        self.declared_schema = DatasetSchema.from_specs(self._env.observation_spec, self._env.action_spec, provenance)
        require(
            "actions" in states.keys and states.get_column_count("actions") == self._env.action_spec.dimension,
            f"{self.path} must have `actions` with {self._env.action_spec.dimension} columns for its controller, "
            f"{self._env.config.controller['type']}. Correct the controller in its `env_info` attribute.",
        )
        self._check_table_height()
        self._find_successes()

    def _get_array_spec(self, key: str) -> ArraySpec:
        return self._arrays[key]

    def _read(self, episode: int, key: str) -> np.ndarray:
        if key == "action":
            return self._states.read(episode, "actions")[: self.lengths[episode]].astype(np.float32)
        if key == "state":
            return np.array([self._env.get_state() for _ in self._replay_states(episode, self.lengths[episode])])
        if episode != self._rendered_index:
            self._rendered_views = self._render_views(episode)
            self._rendered_index = episode
        return self._rendered_views[key]

    def _render_views(self, episode_index: int) -> dict[str, np.ndarray]:
        frame_count = self.lengths[episode_index]
        model, data = self._compile_episode(episode_index)
        scene = self._env.cameras.scene
        scene.world = Scene.make_world_layer(model, data, VISUAL_GEOM_GROUPS)
        # The scene is drawn in the world frame of the episode, where the robot may stand elsewhere.
        robot_root = self._env.model.body(ROBOT_ROOT)
        robot_root.pos[:] = model.body(ROBOT_ROOT).pos
        robot_root.quat[:] = model.body(ROBOT_ROOT).quat
        arrays = {key: np.empty((frame_count, *spec.shape), spec.dtype) for key, spec in self._arrays.items()}
        for frame_index, joint_positions in enumerate(self._replay_states(episode_index, frame_count)):
            data.qpos[:] = joint_positions
            mujoco.mj_kinematics(model, data)
            for key, value in self._env.observe().items():
                arrays[key][frame_index] = value
        return arrays

    def _compile_episode(self, episode_index: int) -> tuple[mujoco.MjModel, mujoco.MjData]:
        document = self._states.read_model(episode_index)
        try:
            model = compile_scene(document, ROBOT_ROOT)
        except TcfmError as error:
            raise TcfmError(f"{self.path}, episode {episode_index}: {error}") from error
        require(
            np.array_equal(model.jnt_type, self._env.model.jnt_type),
            f"{self.path}, episode {episode_index}: the MJCF has {model.njnt} joints that differ from the "
            f"{self._env.model.njnt} of {self._describe_env()}. "
            "Correct the task and robot in its `env_info` attribute.",
        )
        data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, data)
        return model, data

    def _replay_states(self, episode_index: int, frame_count: int) -> Iterator[np.ndarray]:
        """Set the environment to each of an episode's first states in turn, and yield its joint positions."""
        model = self._env.model
        states = self._states.read(episode_index, STATES_KEY)[:frame_count]
        expected_width = 1 + model.nq + model.nv
        require(
            states.ndim == 2 and states.shape[1] in (expected_width, expected_width + model.na),
            f"{self._states.format_key(STATES_KEY)} has shape {states.shape}, but {self._describe_env()} has "
            f"{expected_width} columns. Correct the task and robot in its `env_info` attribute.",
        )
        require(
            np.isfinite(states).all(),
            f"{self._states.format_key(STATES_KEY)}, episode {episode_index} holds NaN or infinity.",
        )
        for joint_positions in states[:, 1 : 1 + model.nq]:
            self._env.data.qpos[:] = joint_positions
            self._env.update_poses()
            yield joint_positions

    def _find_successes(self) -> None:
        """Set `lengths` to end each episode soon after its success, and `failed` to the episodes that have none."""
        margin_frame_count = round(SECONDS_AFTER_SUCCESS * self._env.config.rate_hz)
        for episode_index, frame_count in enumerate(self._states.lengths):
            is_solved = []
            for _ in self._replay_states(episode_index, frame_count):
                mujoco.mj_collision(self._env.model, self._env.data)
                is_solved.append(self._env.is_solved())
            # A success that does not last for the margin, or until the end, is accidental.
            is_lasting = [all(is_solved[index : index + margin_frame_count]) for index in range(frame_count)]
            if any(is_lasting):
                frame_count = min(frame_count, is_lasting.index(True) + margin_frame_count)
            elif not any(is_solved):
                self.failed.add(episode_index)
            self.lengths.append(frame_count)
        if trimmed_count := sum(self._states.lengths) - sum(self.lengths):
            message = f"{trimmed_count:,} frames are over {SECONDS_AFTER_SUCCESS} s after success, and are left out."
            self.problems.append(DatasetIssue("note", "after_success", STATES_KEY, message))

    def _check_table_height(self) -> None:
        recorded_height = find_workspace(*self._compile_episode(0))[1]
        installed_height = self._env.observation_spec.table_height
        require(
            abs(recorded_height - (installed_height or 0)) <= MAX_TABLE_OFFSET,
            f"The table in {self.path} is {recorded_height} m above the robot's base, but {self._describe_env()} has "
            f"it at {installed_height} m, so the task cannot be rebuilt. Save observations with the demonstrations, "
            "and evaluate in your own environment with env=MODULE:ID.",
        )

    def _describe_env(self) -> str:
        return f"robosuite's {self._env.config.env_name} with a {self._env.config.robot}"
