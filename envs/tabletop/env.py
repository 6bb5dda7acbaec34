"""The Gymnasium environment of a tabletop task, which runs as fast as the CPU allows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import gymnasium
import mujoco
import numpy as np

from ...core.cell import SIMULATED_CELLS, load_cell
from ...core.constraints import Constraints
from ...core.errors import require, require_choice
from ...core.geometry.transforms import look_at
from ...core.hardware import Fault, RobotState
from ...core.safety.filter import SafetyFilter
from ...perception.camera import PinholeCamera
from ...perception.observation import make_state_vector, make_view_observation
from ..spaces import check_action, make_action_space, make_observation_space
from .cameras import Renderer
from .expert import ExpertController
from .impedance import ImpedanceController
from .task import TASKS as TASKS
from .task import load_task
from .world import World

TARGET_UPDATE_SECONDS = 0.01  # The period at which the impedance controller's target is updated.
KEY_SPEED_FRACTION = 0.6  # of the cell's limits, as with teleop=keyboard

# The camera of `render_rgb`. Its offsets are from the centre of the working area, in metres.
REPORT_IMAGE_SHAPE = (300, 400)
REPORT_FIELD_OF_VIEW = np.radians(36)
REPORT_CAMERA_OFFSET = (0.8, -0.45, 0.5)
REPORT_TARGET_OFFSET = (0, 0, 0.1)


class TabletopEnv(gymnasium.Env):
    """A tabletop task with a simulated cell's cameras, limits and safety filter, as in `tcfm deploy`.

    A safety fault truncates the episode. `info["applied"]` is the action after the safety filter, and `info["stages"]`
    maps each of the task's stages to whether the episode has reached it.

    Attributes:
        definition: The `Task` that `task` names.
        constraints: Additional constraints for the safety filter. They take effect at the next reset.
        applied_action: (7,) the latest action after the safety filter.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    constraints: Constraints | None = None

    def __init__(
        self, task: str = "cube-place", robot: str | None = None, render_mode: str | None = None, cameras: bool = True
    ) -> None:
        """Build the environment.

        Args:
            task: One of `TASKS`.
            robot: A simulated cell. The default is the task's own.
            cameras: False removes the cell's cameras, so that observations hold only the state.
        """
        self.task = task
        self.render_mode = render_mode
        self.definition = load_task(task)
        self.robot = robot or self.definition.robot
        require_choice("simulated robot", self.robot, SIMULATED_CELLS)
        self.cell = load_cell(self.robot)
        if not cameras:
            self.cell = replace(self.cell, cameras={})
        self.step_limit = round(self.definition.seconds * self.cell.rate_hz)
        self.observation_spec = self.cell.observation_spec
        self.action_spec = self.cell.action_spec
        self.observation_space = make_observation_space(self.observation_spec)
        self.action_space = make_action_space(self.action_spec)
        self.applied_action = np.zeros(7, np.float32)

        self.world = World(self.cell.arm, self.definition)
        self._controller = ImpedanceController(self.world)
        self._renderer = Renderer(self.world)
        self._reached_stage_count = 0
        centre = np.array(self.world.simulation_config.centre)
        base_from_camera = look_at(centre + REPORT_CAMERA_OFFSET, centre + REPORT_TARGET_OFFSET)
        self._report_camera = PinholeCamera.from_field_of_view(
            REPORT_IMAGE_SHAPE, REPORT_FIELD_OF_VIEW, base_from_camera
        )

    @property
    def env_config(self) -> dict[str, object]:
        return {"simulator": "tabletop", "task": self.task, "robot": self.robot}

    @property
    def stages(self) -> dict[str, bool]:
        """The task's stages in order, and whether this episode has reached each."""
        return {name: index < self._reached_stage_count for index, name in enumerate(self.definition.stages)}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self._seed = int(self.np_random.integers(2**32)) if seed is None else seed
        mujoco.mj_resetData(self.world.model, self.world.data)
        self._controller.reset_to_pose(np.array(self.cell.home))
        self.world.reset_objects(self._seed)
        self._safety_filter = SafetyFilter(
            self.cell, self.world.arm.collision_model, self._measure_state(), self.constraints
        )
        self._expert_script = self.start_plan(np.random.default_rng([self._seed, 1]), resolution=None)
        self._step_count = 0
        self._reached_stage_count = 0
        self.applied_action = np.zeros(7, np.float32)
        return self.observe(), {"success": False, "stages": self.stages}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        reward, truncated, success = self.step_physics(action)
        info = {"success": success, "stages": self.stages, "applied": self.applied_action}
        return self.observe(), reward, False, truncated, info

    def step_physics(self, action: np.ndarray) -> tuple[float, bool, bool]:
        """Apply a (7,) action without rendering. Return (reward, truncated, success)."""
        check_action(action, self.action_spec)
        safety_filter = self._safety_filter
        try:
            safety_filter.plan(np.asarray(action)[None], self._measure_state())
        except Fault:
            return 0.0, True, False
        self._controller.follow_segment(
            start_pose=safety_filter.poses[0],
            end_pose=safety_filter.poses[1],
            closed=safety_filter.closed,
            seconds=self.cell.period,
            update_count=round(self.cell.period / TARGET_UPDATE_SECONDS),
        )
        self.applied_action = np.append(safety_filter.steps[1], 1 if safety_filter.closed else -1).astype(np.float32)
        safety_filter.advance()
        self._step_count += 1
        success = self.definition.is_solved(self.world)
        self._reached_stage_count = self.definition.count_reached_stages(self.world, self._reached_stage_count)
        return float(success), self._step_count >= self.step_limit, success

    def get_state(self) -> np.ndarray:
        return make_state_vector(self.world.get_robot_state(0))

    def observe(self) -> dict[str, np.ndarray]:
        return self.render_observation(self._seed, self._step_count)

    def render_observation(self, seed: int, step_index: int) -> dict[str, np.ndarray]:
        """Observe the world's current state, with the sensor noise of step `step_index` in the episode of `seed`."""
        state = self.world.get_robot_state(0)
        rng = np.random.default_rng([seed, 2, step_index])
        observation = {"state": make_state_vector(state)}
        for name, setup in self.cell.cameras.items():
            frame = self._renderer.render_frame(setup, 0, rng)
            observation |= make_view_observation(self.cell, self.world.arm, name, frame, state)
        return observation

    def get_expert_action(self) -> np.ndarray:
        """Return the scripted expert's next (7,) action. Call it once per step."""
        return next(self._expert_script).astype(np.float32)

    @property
    def key_motion(self) -> np.ndarray:
        return KEY_SPEED_FRACTION * self.cell.max_teleop_action[:6]

    def start_plan(self, rng: np.random.Generator, resolution: float | None) -> Iterator[np.ndarray]:
        return self.definition.expert(ExpertController(self.world, self.cell.period, rng, resolution))

    def convert_motion(self, motion: np.ndarray) -> np.ndarray:
        return motion.astype(np.float32)

    def render(self) -> Any:
        return self.render_rgb() if self.render_mode == "rgb_array" else None

    def render_rgb(self) -> np.ndarray:
        """Return a shaded (300, 400, 3) uint8 image for reports."""
        return self._renderer.scene.capture(self._report_camera).render_colors(shaded=True)

    def _measure_state(self) -> RobotState:
        return replace(self.world.get_robot_state(0), force=self.world.compute_external_force())


def make_env(config: Mapping[str, Any], constraints: Constraints | None) -> TabletopEnv:
    """Build the environment of an `env_config`, for the registry."""
    require("sensors" not in config, f"{config['task']} uses its robot's cameras. Leave out sensors.*.")
    env = TabletopEnv(config["task"], config.get("robot"))
    env.constraints = constraints
    return env
