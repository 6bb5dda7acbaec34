"""A single-arm robosuite task, observed through two of its own cameras."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium
import msgspec
import mujoco
import numpy as np

from ....core.cell import STATE_NAMES
from ....core.constraints import Constraints
from ....core.errors import require
from ....core.geometry.transforms import make_transform
from ....core.motion import from_matrix
from ....core.specs import BoundingBox, ObservationSpec
from ...spaces import check_action, make_action_space, make_observation_space
from ...tabletop.expert import ExpertController
from ..mujoco import DepthCameras
from .config import ARM, RobosuiteConfig
from .plans import PLANS

TASKS = tuple(PLANS)
ROBOT_ROOT = "robot0_base"
CAMERA_SHAPES = {"agentview": (160, 160), "robot0_eye_in_hand": (96, 96)}
REPORT_IMAGE_SHAPE = (256, 320)
VISUAL_GEOM_GROUPS = (1,)
SUPPORT_BODY_NAMES = ("table", "bin1", "bin2")
MIN_TABLE_WORKSPACE_WIDTH = 0.8  # metres
WORKSPACE_DEPTH = 0.02  # metres below the table top
WORKSPACE_HEIGHT = 0.45  # metres above it
DEFAULT_STEP_LIMIT = 500
STEP_LIMITS = {"Lift": 200, "Stack": 400, "PickPlaceCan": 400, "NutAssemblySquare": 400, "ToolHang": 700}
# The metres and radians that the default controller achieves for a command of 1, for the scripted plans.
ACHIEVED_MOTION = np.repeat([0.0125, 0.12], 3)
# The size of one key pulse in the real keyboard demonstrations, as a command.
KEY_COMMAND = np.repeat([1.0, 0.3], 3)


class RobosuiteEnv(gymnasium.Env):
    """Actions are the robosuite controller's own. Observations are in the frame of the robot's base.

    The seed determines the initial state. `info["success"]` is robosuite's own success check.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, task: str | RobosuiteConfig = "robosuite/Lift", render_mode: str | None = None) -> None:
        self.config = task if isinstance(task, RobosuiteConfig) else RobosuiteConfig(task)
        self.task = self.config.task
        self.render_mode = render_mode
        self.step_limit = STEP_LIMITS.get(self.config.env_name, DEFAULT_STEP_LIMIT)
        self.action_spec = self.config.make_action_spec()
        with _seed_global_rng(0):
            self.simulation = self.config.make_simulation()
        self._bind_model()
        workspace, table_height = find_workspace(self.model, self.data)
        self.observation_spec = ObservationSpec(
            views=self.cameras.views,
            state_names=STATE_NAMES,
            tool_position=(0, 1, 2),
            workspace=workspace,
            table_height=table_height,
            tool_rotation=tuple(range(3, 9)),
        )
        self.observation_space = make_observation_space(self.observation_spec)
        self.action_space = make_action_space(self.action_spec)
        self._step_count = 0

    @property
    def env_config(self) -> dict[str, Any]:
        return {"simulator": "robosuite"} | msgspec.to_builtins(self.config)

    @property
    def stages(self) -> dict[str, bool]:
        return {}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        with _seed_global_rng(int(self.np_random.integers(2**32))):
            self.simulation.reset()
        # robosuite compiles a new model for each episode, since some objects vary in size.
        self._bind_model()
        self._step_count = 0
        return self.observe(), {"success": False}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        reward, truncated, success = self.step_physics(action)
        return self.observe(), reward, False, truncated, {"success": success}

    def step_physics(self, action: np.ndarray) -> tuple[float, bool, bool]:
        check_action(action, self.action_spec)
        self.simulation.step(np.array(action, float))
        # Stepping leaves the body poses one physics step behind the joint positions.
        self.update_poses()
        self._step_count += 1
        success = self.is_solved()
        return float(success), self._step_count >= self.step_limit, success

    def update_poses(self) -> None:
        """Recompute the body and camera poses from the joint positions."""
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_camlight(self.model, self.data)

    def is_solved(self) -> bool:
        return bool(self.simulation._check_success())

    def observe(self) -> dict[str, np.ndarray]:
        return {"state": self.get_state()} | self.cameras.read_views(self._get_base_from_world())

    def get_state(self) -> np.ndarray:
        base_from_tool = self._get_base_from_tool()
        return np.concatenate(
            [base_from_tool[:3, 3], base_from_tool[:3, :2].T.ravel(), [self.opening]], dtype=np.float32
        )

    def render(self) -> Any:
        return self.render_rgb() if self.render_mode == "rgb_array" else None

    def render_rgb(self) -> np.ndarray:
        camera = self.cameras.get_camera("agentview", REPORT_IMAGE_SHAPE)
        return self.cameras.scene.capture(camera).render_colors(shaded=True)

    def close(self) -> None:
        self.simulation.close()

    @property
    def tool_pose(self) -> np.ndarray:
        """The tool's (7,) pose in the base frame."""
        return from_matrix(self._get_base_from_tool())

    @property
    def opening(self) -> float:
        """The distance between the finger pads, in metres."""
        return max(0.0, mujoco.mj_geomDistance(self.model, self.data, *self._finger_pad_ids, 1.0, None))

    def get_body_pose(self, body: str) -> np.ndarray:
        """Return a body's (7,) pose in the base frame. It is for the scripted plans, and never observed."""
        frame = self.data.body(body)
        return from_matrix(self._get_base_from_world() @ make_transform(frame.xmat.reshape(3, 3), frame.xpos))

    @property
    def key_motion(self) -> np.ndarray:
        return KEY_COMMAND * ACHIEVED_MOTION

    def start_plan(self, rng: np.random.Generator, resolution: float | None) -> Iterator[np.ndarray]:
        require(self.task in PLANS, f"{self.task} has no scripted plan to collect with. Choices: {', '.join(PLANS)}.")
        return PLANS[self.task](ExpertController(self, 1 / self.config.rate_hz, rng, resolution))

    def convert_motion(self, motion: np.ndarray) -> np.ndarray:
        return np.append(motion[:6] / ACHIEVED_MOTION, motion[6]).clip(-1, 1).astype(np.float32)

    def _bind_model(self) -> None:
        robot = self.simulation.robots[0]
        self.model = self.simulation.sim.model._model
        self.data = self.simulation.sim.data._data
        self.cameras = DepthCameras(
            self.model, self.data, CAMERA_SHAPES, ROBOT_ROOT, color=True, geom_groups=VISUAL_GEOM_GROUPS
        )
        self._grip_site_id = robot.eef_site_id[ARM]
        self._hand_body_id = self.model.body(robot.robot_model.eef_name[ARM]).id
        pads = robot.gripper[ARM].important_geoms
        self._finger_pad_ids = [self.model.geom(pads[f"{side}_fingerpad"][0]).id for side in ("left", "right")]

    def _get_base_from_world(self) -> np.ndarray:
        return np.linalg.inv(self.cameras.get_world_from_base())

    def _get_base_from_tool(self) -> np.ndarray:
        world_from_tool = make_transform(
            self.data.xmat[self._hand_body_id].reshape(3, 3), self.data.site_xpos[self._grip_site_id]
        )
        return self._get_base_from_world() @ world_from_tool


def make_env(config: Mapping[str, Any], constraints: Constraints | None) -> RobosuiteEnv:
    """Build the environment of an `env_config`, for the registry. It has no safety filter to take `constraints`."""
    require("sensors" not in config, f"{config['task']} has robosuite's cameras. Leave out sensors.*.")
    return RobosuiteEnv(msgspec.convert(config, RobosuiteConfig))


def find_workspace(model: mujoco.MjModel, data: mujoco.MjData) -> tuple[BoundingBox, float]:
    """Return the crop above the table or bins, and the height of their top, in metres in the robot's base frame."""
    base = data.body(ROBOT_ROOT)
    corners = []
    for body_name in SUPPORT_BODY_NAMES:
        body_id = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, body_name)
        box_ids = np.flatnonzero((model.geom_bodyid == body_id) & (model.geom_type == int(mujoco.mjtGeom.mjGEOM_BOX)))
        if len(box_ids):
            top_id = box_ids[model.geom_size[box_ids, :2].prod(axis=1).argmax()]
            half_sizes = model.geom_size[top_id].copy()
            if body_name == "table":  # a door swings out beyond its narrow table
                half_sizes[:2] = half_sizes[:2].clip(min=MIN_TABLE_WORKSPACE_WIDTH / 2)
            offsets = half_sizes * [[-1, -1, 1], [1, 1, 1]]
            corners += list((data.geom_xpos[top_id] + offsets - base.xpos) @ base.xmat.reshape(3, 3))
    require(corners, f"The robosuite scene has no table: none of {', '.join(SUPPORT_BODY_NAMES)} is a body with a box.")
    low = np.min(corners, axis=0)
    high = np.max(corners, axis=0)
    table_height = round(float(low[2]), 3)
    bounds = np.array([*low[:2], table_height - WORKSPACE_DEPTH, *high[:2], table_height + WORKSPACE_HEIGHT])
    return BoundingBox.from_corners(bounds.round(3).tolist(), "The robosuite workspace"), table_height


@contextmanager
def _seed_global_rng(seed: int) -> Iterator[None]:
    """Seed NumPy's global generator, from which robosuite samples initial states, and restore it on exit."""
    saved_state = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(saved_state)  # noqa: NPY002
