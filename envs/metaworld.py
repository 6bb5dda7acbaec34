"""The 50 MetaWorld tasks, unmodified, observed through depth cameras."""

import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium
import msgspec
import mujoco
import numpy as np
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.policies import ENV_POLICY_MAP

from ..core.constraints import Constraints
from ..core.errors import require, require_choice
from ..core.geometry.transforms import look_at, make_transform
from ..core.specs import ActionSpec, BoundingBox, ObservationSpec, ViewSpec
from ..perception.camera import PinholeCamera
from .rendering.depth_sensor import SimulatedCamera
from .rendering.distractors import sample_distractor
from .rendering.scene import Scene
from .settings import Sensors
from .spaces import check_action, make_action_space, make_observation_space

TASKS = tuple(sorted(name.removesuffix("-v3") for name in ALL_V3_ENVIRONMENTS))
STEP_LIMIT = 200
RATE_HZ = 80

# The crop extends below the table top, where some tasks have a hole, and excludes the table's rim.
WORKSPACE = BoundingBox(low=(-0.55, 0.33, -0.12), high=(0.55, 0.96, 0.45))

ACTION_SPEC = ActionSpec(
    names=("dx", "dy", "dz", "gripper"),
    kind="delta",
    frame="base",
    translation=(0, 1, 2),
    metres_per_unit=0.01,
    gripper=3,
    gripper_closes="high",
    rate_hz=RATE_HZ,
    bounds=((-1.0, 1.0),) * 4,
)

FIXED_CAMERA_POSITION = (0.6, 0.295, 0.8)
FIXED_FIELD_OF_VIEW = np.radians(60)
# The hand's x axis points down. The camera is 4 cm above the hand and 9 cm to its side, and faces the fingertips.
HAND_FROM_WRIST_CAMERA = look_at(eye=(-0.04, 0, 0.09), target=(0.07, 0, 0), up=(-1, 0, 0))
WRIST_FIELD_OF_VIEW = np.radians(90)
REPORT_CAMERA = PinholeCamera.from_field_of_view(
    (300, 400), np.radians(38), look_at((0.85, 0.05, 0.65), (0, 0.65, 0.1))
)


class MetaWorldEnv(gymnasium.Env):
    """One MetaWorld task. Observations hold only camera images, their calibration and proprioception.

    The seed determines the initial state. Episodes are truncated after 200 steps and never terminate.
    `info["success"]` is whether the task is solved at the current step.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": RATE_HZ}  # noqa: RUF012
    step_limit = STEP_LIMIT

    def __init__(
        self, task: str = "pick-place", sensors: Sensors | None = None, render_mode: str | None = None
    ) -> None:
        require_choice("task", task, TASKS)
        self.task = task
        self.sensors = sensors or Sensors()
        self.render_mode = render_mode
        self._simulator = _make_simulator(task)
        self._expert = ENV_POLICY_MAP[f"{task}-v3"]()  # type: ignore[abstract]
        self._privileged_state = np.empty(0)
        self._step_count = 0
        self.model = self._simulator.model
        self.data = self._simulator.data
        self._left_fingertip = self.data.site("leftEndEffector")
        self._right_fingertip = self.data.site("rightEndEffector")
        self.scene = Scene(self.model, self.data, robot_root="base")

        views = (
            ViewSpec("fixed", (self.sensors.fixed_size,) * 2, "fixed", self.sensors.color),
            ViewSpec("wrist", (self.sensors.wrist_size,) * 2, "wrist", self.sensors.color),
        )
        self.observation_spec = ObservationSpec(
            views=tuple(view for view in views if view.shape[0]),
            state_names=("tool_x", "tool_y", "tool_z", "gripper_opening", "tool_vertical_speed"),
            tool_position=(0, 1, 2),
            workspace=WORKSPACE,
            table_height=0.0,
        )
        self.action_spec = ACTION_SPEC
        self.observation_space = make_observation_space(self.observation_spec)
        self.action_space = make_action_space(self.action_spec)
        self._depth_sensors = [SimulatedCamera(view, self.sensors) for view in self.observation_spec.views]

    @property
    def stages(self) -> dict[str, bool]:
        """MetaWorld tasks have no stages."""
        return {}

    @property
    def env_config(self) -> dict[str, object]:
        """The input of `registry.make_env_from_config`, which is stored with a dataset."""
        return {"simulator": "metaworld", "task": self.task, "sensors": msgspec.to_builtins(self.sensors)}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        # MetaWorld ignores the seed given to its own reset.
        self._simulator.seed(int(self.np_random.integers(2**63)) if seed is None else seed)
        self._privileged_state, _ = self._simulator.reset()
        mujoco.mj_forward(self.model, self.data)
        self._step_count = 0
        for sensor in self._depth_sensors:
            sensor.reset(self.np_random)
        if self.sensors.distractor:
            self.scene.extra_layers = [sample_distractor(self.scene, self.np_random)]
        return self.observe(), {"success": False}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        reward, truncated, success = self.step_physics(action)
        return self.observe(), reward, False, truncated, {"success": success}

    def step_physics(self, action: np.ndarray) -> tuple[float, bool, bool]:
        """Apply a (4,) action without rendering, which costs more than the physics.

        Returns:
            (reward, truncated, success).
        """
        check_action(action, self.action_spec)
        self._privileged_state, reward, _, _, info = self._simulator.step(np.clip(action, -1, 1))
        self._step_count += 1
        return float(reward), self._step_count >= self.step_limit, bool(info["success"])

    def get_tool_position(self) -> np.ndarray:
        """Return the (3,) midpoint of the fingertips, in metres in the base frame."""
        return (self._left_fingertip.xpos + self._right_fingertip.xpos) / 2

    def get_state(self) -> np.ndarray:
        """Return (5,): the tool position and the gripper opening in metres, and the hand's vertical speed in m/s."""
        opening = np.linalg.norm(self._left_fingertip.xpos - self._right_fingertip.xpos)
        hand_id = self.model.body("hand").id
        twist = np.empty(6)  # MuJoCo puts the angular velocity first.
        mujoco.mj_objectVelocity(self.model, self.data, mujoco.mjtObj.mjOBJ_XBODY, hand_id, twist, flg_local=False)
        return np.array([*self.get_tool_position(), opening, twist[5]], np.float32)

    def observe(self) -> dict[str, np.ndarray]:
        observation = {"state": self.get_state()}
        for sensor in self._depth_sensors:
            observation |= sensor.read(self.scene, self.get_camera(sensor.view), self._step_count)
        return observation

    def get_camera(self, view: ViewSpec) -> PinholeCamera:
        """Return a view's camera at its current pose."""
        shape = (view.shape[0], view.shape[1])
        if view.mount == "wrist":
            hand = self.data.body("hand")
            base_from_camera = make_transform(hand.xmat.reshape(3, 3), hand.xpos) @ HAND_FROM_WRIST_CAMERA
            return PinholeCamera.from_field_of_view(shape, WRIST_FIELD_OF_VIEW, base_from_camera)
        # MuJoCo's cameras look along -z, and MetaWorld's corner2 is mounted upside down, so x and z are negated.
        rotation = self.data.camera("corner2").xmat.reshape(3, 3) * [-1, 1, -1]
        base_from_camera = make_transform(rotation, FIXED_CAMERA_POSITION)
        return PinholeCamera.from_field_of_view(shape, FIXED_FIELD_OF_VIEW, base_from_camera)

    def get_expert_action(self) -> np.ndarray:
        """Return the scripted expert's (4,) action, clipped to the bounds. The expert reads the object poses."""
        # MetaWorld's experts warn about actions that need clipping.
        with warnings.catch_warnings(action="ignore"):
            # Some experts modify their input.
            return np.clip(self._expert.get_action(self._privileged_state.copy()), -1, 1).astype(np.float32)

    def render(self) -> Any:
        return self.render_rgb() if self.render_mode == "rgb_array" else None

    def render_rgb(self) -> np.ndarray:
        """Return a shaded (300, 400, 3) uint8 image for reports."""
        return self.scene.capture(REPORT_CAMERA).render_colors(shaded=True)

    def close(self) -> None:
        self._simulator.close()


def make_env(config: Mapping[str, Any], constraints: Constraints | None) -> MetaWorldEnv:
    """Build the environment of an `env_config`, for the registry. It has no safety filter to take `constraints`."""
    task = config["task"]
    require("robot" not in config, f"{task} is a MetaWorld task, which has its own robot. Leave out robot=.")
    return MetaWorldEnv(task, msgspec.convert(config.get("sensors", {}), Sensors))


def _make_simulator(task: str) -> Any:
    """Return a task that samples a new initial state and goal at each reset. MetaWorld's benchmarks hold only 50."""
    simulator: Any = ALL_V3_ENVIRONMENTS[f"{task}-v3"]()
    simulator.max_path_length = np.inf  # `step_limit` truncates episodes instead
    simulator._set_task_called = True
    simulator._freeze_rand_vec = False
    simulator.seeded_rand_vec = True
    # The expert needs the goal.
    simulator._partially_observable = False
    del simulator.sawyer_observation_space
    return simulator
