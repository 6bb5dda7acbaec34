"""Depth cameras and a robot mask for any MuJoCo scene, with no OpenGL."""

from collections.abc import Collection, Mapping
from typing import Any

import gymnasium
import mujoco
import numpy as np

from ...core.errors import require, require_choice
from ...core.geometry.transforms import make_transform
from ...core.specs import ObservationSpec, ViewSpec
from ...perception.camera import PinholeCamera
from ..rendering.depth_sensor import SimulatedCamera
from ..rendering.scene import DEFAULT_GEOM_GROUPS, Scene
from ..settings import Sensors
from ..spaces import make_observation_space

# MuJoCo's cameras look along -z with y up, and OpenCV's along z with y down.
MUJOCO_TO_OPENCV_AXES = np.array([1, -1, -1])


class DepthCameras:
    """Renders the named cameras of a model as views.

    Attributes:
        views: One spec per camera. A camera on a body that moves with the robot's joints is a wrist camera.
        scene: The geometry that the cameras render.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        cameras: Mapping[str, tuple[int, int]],
        robot_root: str,
        color: bool = False,
        geom_groups: Collection[int] = DEFAULT_GEOM_GROUPS,
    ) -> None:
        """See `DepthCameraWrapper` for the arguments."""
        require_choice("robot_root body", robot_root, [model.body(index).name for index in range(1, model.nbody)])
        root_body = model.body(robot_root)
        require(
            root_body.parentid[0] == 0,
            f"robot_root must be a child of the world body, got '{robot_root}'. "
            f"Its root is '{model.body(root_body.rootid[0]).name}'.",
        )
        self._model = model
        self._data = data
        self._root_body_id = root_body.id
        views = []
        for camera_name, shape in cameras.items():
            require_choice("camera", camera_name, [model.camera(index).name for index in range(model.ncam)])
            is_moving = model.body_weldid[model.camera(camera_name).bodyid[0]] != 0
            views.append(ViewSpec(camera_name, tuple(shape), "wrist" if is_moving else "fixed", color))
        self.views = tuple(views)
        self.scene = Scene(model, data, robot_root, geom_groups, include_sites=False)
        self._sensors = [SimulatedCamera(view, Sensors()) for view in self.views]

    def get_world_from_base(self) -> np.ndarray:
        """Return the (4, 4) pose of the robot's root body."""
        return make_transform(self._data.xmat[self._root_body_id].reshape(3, 3), self._data.xpos[self._root_body_id])

    def get_camera(self, name: str, shape: tuple[int, ...]) -> PinholeCamera:
        """Return one of the model's cameras, with its current pose in the world frame."""
        frame = self._data.camera(name)
        world_from_camera = make_transform(frame.xmat.reshape(3, 3) * MUJOCO_TO_OPENCV_AXES, frame.xpos)
        field_of_view = np.radians(self._model.camera(name).fovy[0])
        return PinholeCamera.from_field_of_view((shape[0], shape[1]), field_of_view, world_from_camera)

    def read_views(self, base_from_world: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Return every view's observation entries. Without the (4, 4) `base_from_world`, the base is the world."""
        observation: dict[str, np.ndarray] = {}
        for sensor in self._sensors:
            camera = self.get_camera(sensor.view.name, sensor.view.shape)
            observation |= sensor.read(self.scene, camera, step_index=0)
            if base_from_world is not None:
                base_from_camera = base_from_world @ camera.base_from_camera
                observation[sensor.view.get_key("base_from_camera")] = base_from_camera.astype(np.float32)
        return observation


class DepthCameraWrapper(gymnasium.ObservationWrapper):
    """Adds depth, calibration and a robot mask to the observations of an environment with `model` and `data`.

    A dictionary observation keeps its entries, and an array becomes the `state` entry. Camera poses are in the world
    frame, which is then the policy's base frame.

    Attributes:
        views: The specs of the added views, for an `ObservationSpec`.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        cameras: Mapping[str, tuple[int, int]],
        robot_root: str,
        color: bool = False,
        geom_groups: Collection[int] = DEFAULT_GEOM_GROUPS,
    ) -> None:
        """Wrap `env`.

        Args:
            cameras: The (height, width) in pixels of each MuJoCo camera to render. Its name becomes the view's.
            robot_root: The robot's root body. Everything under it is masked.
            color: Add each geom's flat colour.
            geom_groups: The geom groups to render. Sites are never rendered.
        """
        super().__init__(env)
        require(
            isinstance(getattr(env.unwrapped, "model", None), mujoco.MjModel) and hasattr(env.unwrapped, "data"),
            f"DepthCameraWrapper needs an environment with MuJoCo's `model` and `data`, got {env.unwrapped}.",
        )
        self._camera_arguments = (cameras, robot_root, color, geom_groups)
        self._model = None
        self.views = self._get_cameras().views
        view_spaces = dict(make_observation_space(ObservationSpec(self.views, state_names=("unused",))).spaces)
        del view_spaces["state"]
        wrapped_space = env.observation_space
        wrapped_spaces = (
            wrapped_space.spaces if isinstance(wrapped_space, gymnasium.spaces.Dict) else {"state": wrapped_space}
        )
        self.observation_space = gymnasium.spaces.Dict({**wrapped_spaces, **view_spaces})

    def observation(self, observation: Any) -> dict[str, np.ndarray]:
        entries = observation if isinstance(observation, Mapping) else {"state": observation}
        return {**entries, **self._get_cameras().read_views()}

    def _get_cameras(self) -> DepthCameras:
        simulation: Any = self.env.unwrapped
        # Some environments compile a new model at each reset.
        if simulation.model is not self._model:
            self._model = simulation.model
            self._cameras = DepthCameras(simulation.model, simulation.data, *self._camera_arguments)
        return self._cameras
