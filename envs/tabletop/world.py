"""The MuJoCo scene of a tabletop task, shared by the fast environment and the protocol simulators."""

from collections.abc import Callable
from typing import Protocol
from xml.etree import ElementTree

import mujoco
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from ...core.hardware import RobotState
from ...core.motion import from_matrix, to_matrix
from ...perception.arm import Arm
from .arms import ARM_SIMULATION_CONFIGS, get_worldbody, make_arm_document

# A position in metres relative to the centre of the table's working area, and a yaw in radians.
Placement = tuple[tuple[float, float, float], float]
# The initial placement of each body, by name.
Layout = dict[str, Placement]

MIN_LIFT_HEIGHT = 0.02  # metres
FIXED_JAW_CLEARANCE = 0.007  # metres between the fixed jaw and an object, before the gripper closes
FIXED_JAW_DEPTH = 0.003  # metres from the grasp's centre down to the fixed jaw's tip
MAX_SEATED_OFFSET = 0.005  # metres, horizontally
MAX_SEATED_HEIGHT_ERROR = 0.002  # metres
MAX_SEATED_TILT = 0.06  # radians


class TaskObjects(Protocol):
    """The part of a `Task` that defines its scene."""

    @property
    def bodies(self) -> str: ...

    @property
    def layout(self) -> Callable[[np.random.Generator], Layout]: ...


class World:
    """An arm and a task's objects. A pose is (7,): a base-frame position in metres and an xyzw quaternion.

    Attributes:
        joints: The indices of the arm's joints in `data.qpos` and `data.qvel`.
        jaws: The indices of the jaws' joints.
        jaw_position_per_metre: A jaw's joint position per metre of gripper opening.
        reported_opening: The latest opening, in metres, from a gripper that reports periodically. None for others.
    """

    def __init__(
        self, arm: str, task: TaskObjects, physics: tuple[mujoco.MjModel, mujoco.MjData] | None = None
    ) -> None:
        """Build the scene.

        Args:
            arm: A key of `ARM_SIMULATION_CONFIGS`.
            physics: Another simulator's model and data to use, with the same joints in the same order.
        """
        self.arm = Arm(arm)
        self.simulation_config = ARM_SIMULATION_CONFIGS[arm]
        self.task = task
        self.model, self.data = physics or _compile_physics(arm, task)
        self.joints = slice(len(self.arm.joints))
        self.jaws = slice(self.joints.stop, self.joints.stop + len(self.arm.geometry.jaws))
        self.jaw_position_per_metre = float(np.linalg.norm(self.arm.geometry.jaws[0].motion))
        self.reported_opening: float | None = None
        self.data.qpos[self.joints] = self.simulation_config.posture
        self._robot_root_id = self.model.body_rootid[self.model.jnt_bodyid[0]]
        self._base_mocap_index = int(self.model.body_mocapid[self._robot_root_id])
        # The key and the pose are one tuple, so that another thread never reads a mismatched pair.
        self._tool_pose_cache = (b"", np.zeros(7))

    def reset_objects(self, seed: int) -> None:
        """Put the objects at rest in the layout that `seed` samples."""
        self.data.qvel[self.jaws.stop :] = 0
        for name, (offset, yaw) in self.task.layout(np.random.default_rng(seed)).items():
            body = self.model.body(name)
            position = np.add(offset, self.simulation_config.centre)
            quaternion = Rotation.from_euler("z", yaw).as_quat(scalar_first=True)
            mocap_index = body.mocapid[0]
            if mocap_index >= 0:
                self.data.mocap_pos[mocap_index] = position
                self.data.mocap_quat[mocap_index] = quaternion
            else:
                address = self.model.jnt_qposadr[body.jntadr[0]]
                self.data.qpos[address : address + 7] = np.append(position, quaternion)
        mujoco.mj_forward(self.model, self.data)

    def get_robot_state(self, time: float) -> RobotState:
        """Return the state that the robot reports, with the timestamp `time` in seconds."""
        opening = self.opening if self.reported_opening is None else self.reported_opening
        return RobotState(time, self.tool_pose, self.data.qpos[self.joints].copy(), opening)

    @property
    def body_pose(self) -> np.ndarray:
        """The pose of the arm's root link. It is the identity unless a simulator moves a legged robot's body."""
        index = self._base_mocap_index
        if index < 0:
            return np.array([0, 0, 0, 0, 0, 0, 1.0])
        return np.concatenate([self.data.mocap_pos[index], self.data.mocap_quat[index, [1, 2, 3, 0]]])

    @body_pose.setter
    def body_pose(self, pose: np.ndarray) -> None:
        assert self._base_mocap_index >= 0
        self.data.mocap_pos[self._base_mocap_index] = pose[:3]
        self.data.mocap_quat[self._base_mocap_index] = pose[[6, 3, 4, 5]]

    @property
    def tool_pose(self) -> np.ndarray:
        """The tool's pose by forward kinematics. It is cached, because it is read several times per step."""
        joint_angles = self.data.qpos[self.joints].copy()
        body_pose = self.body_pose
        cache_key = joint_angles.tobytes() + body_pose.tobytes()
        cached_key, pose = self._tool_pose_cache
        if cached_key != cache_key:
            pose = from_matrix(to_matrix(body_pose) @ self.arm.compute_tool_pose(joint_angles))
            self._tool_pose_cache = (cache_key, pose)
        return pose.copy()

    @property
    def opening(self) -> float:
        """The true opening of the gripper, in metres."""
        return float(self.data.qpos[self.jaws].mean() / self.jaw_position_per_metre)

    def compute_external_force(self) -> np.ndarray:
        """Return the (3,) force in newtons that contacts and applied loads exerted on the gripper in the last step."""
        mujoco.mj_rnePostConstraint(self.model, self.data)
        gripper_bodies = self.model.jnt_bodyid[self.joints.stop - 1 : self.jaws.stop]
        return self.data.cfrc_ext[gripper_bodies, 3:].sum(axis=0)

    def compute_grasp_pose(self, centre: np.ndarray, orientation: Rotation, half_width: float) -> np.ndarray:
        """Return the (7,) tool pose from which closing the gripper grasps an object on the table.

        A fixed jaw descends beside the object, and the gripper tilts so that the pivoting jaw clears the table.

        Args:
            centre: (3,) the grasp's centre in the base frame.
            orientation: The downward tool orientation in which the jaws are parallel to the object's faces.
            half_width: Metres from `centre` to each of those faces.
        """
        jaw = self.simulation_config.fixed_jaw
        if jaw is None:
            return np.append(centre, orientation.as_quat())
        tip_position = centre + orientation.apply([0, -half_width - FIXED_JAW_CLEARANCE, FIXED_JAW_DEPTH])
        tilted_orientation = orientation * Rotation.from_euler("x", -jaw.tilt)
        return np.append(tip_position - tilted_orientation.apply(jaw.tip), tilted_orientation.as_quat())

    def get_body_pose(self, body: str) -> np.ndarray:
        """Return the (7,) pose of a body."""
        frame = self.data.body(body)
        return np.append(frame.xpos, np.roll(frame.xquat, -1))

    def transform_to_base(self, body: str, point: ArrayLike) -> np.ndarray:
        """Transform a (3,) point from a body's frame to the base frame."""
        frame = self.data.body(body)
        return frame.xpos + frame.xmat.reshape(3, 3) @ point

    def transform_to_body(self, body: str, points: np.ndarray) -> np.ndarray:
        """Transform (..., 3) points from the base frame to a body's frame."""
        frame = self.data.body(body)
        return (points - frame.xpos) @ frame.xmat.reshape(3, 3)

    def get_tilt(self, body: str) -> float:
        """Return the angle between a body's z axis and the vertical, in radians."""
        return float(np.arccos(self.data.body(body).xmat[8].clip(-1, 1)))

    def is_lifted(self, body: str) -> bool:
        """Return whether the robot holds a body off the table. The body's origin must be on its underside."""
        return bool(self.data.body(body).xpos[2] > MIN_LIFT_HEIGHT and self.is_touched(body))

    def is_seated(self, body: str, support: str, height: float) -> bool:
        """Return whether both bodies are upright, with `body` on the axis of `support` and `height` metres above it."""
        x, y, z = self.transform_to_body(support, self.data.body(body).xpos)
        is_upright = max(self.get_tilt(body), self.get_tilt(support)) < MAX_SEATED_TILT
        return bool(is_upright and np.hypot(x, y) < MAX_SEATED_OFFSET and abs(z - height) < MAX_SEATED_HEIGHT_ERROR)

    def are_geoms_touching(self, first_geom: str, second_geom: str) -> bool:
        """Return whether two named geoms are in contact."""
        geom_ids = sorted(self.model.geom(name).id for name in (first_geom, second_geom))
        return bool((np.sort(self.data.contact.geom) == geom_ids).all(axis=1).any())

    def is_touched(self, body: str) -> bool:
        """Return whether a body is in contact with the robot."""
        body_id_pairs = self.model.geom_bodyid[self.data.contact.geom]
        is_body = body_id_pairs == self.model.body(body).id
        is_robot = self.model.body_rootid[body_id_pairs] == self._robot_root_id
        return bool((is_body & is_robot[:, ::-1]).any())

    def get_snapshot(self) -> np.ndarray:
        """Return the joint positions and mocap poses as one flat array. Velocities are not included."""
        return np.concatenate([self.data.qpos, self.data.mocap_pos.ravel(), self.data.mocap_quat.ravel()])

    def restore(self, snapshot: np.ndarray) -> None:
        """Load a snapshot, and update the poses and contacts that rendering and stage predicates read."""
        offset = 0
        for array in (self.data.qpos, self.data.mocap_pos, self.data.mocap_quat):
            array.flat = snapshot[offset : offset + array.size]
            offset += array.size
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_collision(self.model, self.data)


def add_objects(document: ElementTree.Element, task: TaskObjects) -> None:
    """Append a task's bodies to an MJCF document."""
    get_worldbody(document).extend(ElementTree.fromstring(f"<objects>{task.bodies}</objects>"))


def _compile_physics(arm: str, task: TaskObjects) -> tuple[mujoco.MjModel, mujoco.MjData]:
    document = make_arm_document(arm)
    add_objects(document, task)
    model = mujoco.MjModel.from_xml_string(ElementTree.tostring(document, "unicode"))
    return model, mujoco.MjData(model)
