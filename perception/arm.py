"""An arm's geometry as bounding boxes on a kinematic chain, for the self-filter and the safety filter."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.spatial import ConvexHull

from .. import configs
from ..core.errors import require, require_choice
from ..core.geometry.kinematics import KinematicChain, compute_frames
from ..core.geometry.transforms import apply_transform
from ..core.hardware import RobotState
from ..core.motion import to_matrix
from ..core.safety.collision_model import TOOL_FRAME, CollisionModel, cover_with_spheres, join_spheres
from ..core.safety.stopping_path import measure_path_offsets
from ..core.utils.config_files import convert_config, read_yaml

ARM_DIRECTORY = Path(configs.__file__).parent / "arm"
TOOL_DISTANCE_TOLERANCE = 0.01  # metres
TOOL_ANGLE_TOLERANCE = 0.05  # radians
OPENING_SAMPLES = 9
# In metres. A sphere reaches beyond the surface that it covers by up to 0.7 cell sizes.
HAND_CELL_SIZE = 0.03
HAND_SPACING = 0.004
LINK_CELL_SIZE = 0.06
LINK_SPACING = 0.01

Vector6 = tuple[float, float, float, float, float, float]
Pose = tuple[float, float, float, float, float, float, float]


@dataclass(frozen=True)
class Part:
    """A link or a jaw in an arm's geometry file.

    Attributes:
        name: The part's name, for error messages.
        place: The part's frame in its parent's frame, as [x, y, z, qx, qy, qz, qw].
        motion: The part's translation and rotation vector per radian of its joint, or per metre of gripper opening.
        boxes: Bounding boxes in the part's frame, each as [x_min, y_min, z_min, x_max, y_max, z_max] in metres.
        limits: The joint's range in radians.
    """

    name: str
    place: Pose = (0, 0, 0, 0, 0, 0, 1)
    motion: Vector6 = (0, 0, 0, 0, 0, 0)
    boxes: list[Vector6] = field(default_factory=list)
    limits: tuple[float, float] | None = None


@dataclass(frozen=True)
class ArmGeometry:
    """The content of an arm's geometry file.

    Attributes:
        links: The chain from the base. Its last link is the hand.
        jaws: The gripper's moving parts, which are children of the hand.
        tool: The tool's frame in the hand's frame, as [x, y, z, qx, qy, qz, qw].
        max_opening: The gripper's maximum opening, in metres.
    """

    links: list[Part]
    jaws: list[Part]
    tool: Pose
    max_opening: float


class Arm:
    """Forward kinematics and bounding shapes of an arm.

    Attributes:
        joints: The links that have a joint.
        boxes: (boxes, 2, 3) the minimum and maximum corners of every part's boxes, in that part's frame.
        hand_from_tool: (4, 4).
    """

    def __init__(self, name: str) -> None:
        """Load the built-in geometry `name`, or the YAML file at that path."""
        geometry = _read_geometry(name)
        parts = geometry.links + geometry.jaws
        has_joint = np.array([any(link.motion) for link in geometry.links])
        self.geometry = geometry
        self.joints = [link for link in geometry.links if any(link.motion)]
        self.boxes = np.array([box for part in parts for box in part.boxes], float).reshape(-1, 2, 3)
        self.hand_from_tool = to_matrix(np.array(geometry.tool, float))
        self.chain = KinematicChain(
            origins=np.array([to_matrix(np.array(part.place, float)) for part in parts]),
            motions=np.array([part.motion for part in parts], float),
            joint_indices=np.where(has_joint, has_joint.cumsum() - 1, -1),
            hand_from_tool=self.hand_from_tool,
        )
        self._box_part_indices = np.array([part_index for part_index, part in enumerate(parts) for _ in part.boxes])
        self._hand_index = len(geometry.links) - 1

    def compute_frames(self, joints: np.ndarray, opening: float) -> np.ndarray:
        """Return the (parts, 4, 4) frames of the links and then the jaws, in the base frame.

        Args:
            joints: The joint positions in radians.
            opening: The distance between the fingers, in metres.
        """
        require(
            len(joints) == len(self.joints), f"The robot has {len(joints)} joints, and its geometry {len(self.joints)}."
        )
        return compute_frames(self.chain, np.array(joints, float), float(opening))

    def compute_box_frames(self, joints: np.ndarray, opening: float) -> np.ndarray:
        """Return the (boxes, 4, 4) frame of each of `boxes`, in the base frame."""
        return self.compute_frames(joints, opening)[self._box_part_indices]

    def compute_tool_pose(self, joints: np.ndarray) -> np.ndarray:
        """Return the (4, 4) `base_from_tool` at the joint positions."""
        return self.compute_frames(joints, 0)[self._hand_index] @ self.hand_from_tool

    def locate_root(self, state: RobotState) -> np.ndarray:
        """Return the (4, 4) pose of the first link that a state implies. A legged robot's sways about the identity."""
        return to_matrix(state.pose) @ np.linalg.inv(self.compute_tool_pose(state.joints))

    def check_tool_pose(self, state: RobotState) -> None:
        """Raise if the robot reports another end-effector frame than the geometry's, to which every limit refers."""
        # Measured at the root, a legged robot's slight tilt is only an angle, and a wrong frame is still a distance.
        distance, angle = measure_path_offsets(self.locate_root(state)[None], np.eye(4))
        require(
            distance < TOOL_DISTANCE_TOLERANCE and angle < TOOL_ANGLE_TOLERANCE,
            f"The robot's reported pose is {100 * distance:.1f} cm and {np.degrees(angle):.0f}° from the one that its "
            "joints and the `arm` geometry give. Make the robot's end-effector frame (on a Franka, in Desk) agree with "
            "the geometry's `tool`, and check the quaternion's order.",
        )

    def compute_tool_points(self) -> np.ndarray:
        """Return (N, 3) tool-frame points whose convex hull contains the hand and the jaws at any opening."""
        points = self._sample_hand(spacing=np.inf)
        return points[ConvexHull(points).vertices]

    @cached_property
    def collision_model(self) -> CollisionModel:
        groups = [cover_with_spheres(self._sample_hand(HAND_SPACING), HAND_SPACING, HAND_CELL_SIZE, TOOL_FRAME)]
        # No command can move the links before the first joint.
        first_moving_index = int(np.argmax(self.chain.joint_indices >= 0))
        for link_index in range(first_moving_index, self._hand_index):
            for box in self.boxes[self._box_part_indices == link_index]:
                points = sample_box_surface(box, LINK_SPACING)
                groups.append(cover_with_spheres(points, LINK_SPACING, LINK_CELL_SIZE, link_index))
        return CollisionModel(
            chain=self.chain,
            link_names=tuple(link.name for link in self.geometry.links),
            joint_limits=np.array([joint.limits or (-np.inf, np.inf) for joint in self.joints]).T.copy(),
            hand_points=self.compute_tool_points(),
            spheres=join_spheres(groups),
            max_opening=self.geometry.max_opening,
        )

    def _sample_hand(self, spacing: float) -> np.ndarray:
        """Return (N, 3) points in the tool's frame on the hand, and on the jaws at several openings."""
        joints = np.zeros(len(self.joints))
        box_indices = np.flatnonzero(self._box_part_indices >= self._hand_index)
        surfaces = [sample_box_surface(box, spacing) for box in self.boxes[box_indices]]
        tool_from_base = np.linalg.inv(self.compute_tool_pose(joints))
        points = []
        for opening in np.linspace(0, self.geometry.max_opening, OPENING_SAMPLES):
            frames = tool_from_base @ self.compute_box_frames(joints, opening)[box_indices]
            points += [apply_transform(frame, surface) for surface, frame in zip(surfaces, frames, strict=True)]
        return np.vstack(points)


def sample_box_surface(box: np.ndarray, spacing: float) -> np.ndarray:
    """Return (N, 3) points on a (2, 3) box, corners included, that are at most `spacing` metres apart."""
    low, high = box
    grid_shape = np.maximum(2, np.ceil((high - low) / spacing).astype(int) + 1)
    fractions = np.indices(tuple(grid_shape)).reshape(3, -1).T / (grid_shape - 1)
    is_on_surface = ((fractions == 0) | (fractions == 1)).any(axis=1)
    return low + fractions[is_on_surface] * (high - low)


def _read_geometry(name: str) -> ArmGeometry:
    path = Path(name)
    if not path.suffix:
        require_choice("arm", name, [built_in_path.stem for built_in_path in ARM_DIRECTORY.glob("*.yaml")])
        path = ARM_DIRECTORY / f"{name}.yaml"
    geometry = convert_config(read_yaml(path), ArmGeometry, path)
    require(geometry.links and geometry.links[-1].boxes, f"{path}: the last link is the hand, and needs a box.")
    _check_pose(geometry.tool, f"{path}: tool")
    for part in geometry.links + geometry.jaws:
        _check_pose(part.place, f"{path}: the place of {part.name}")
        for box in part.boxes:
            require(
                np.less(box[:3], box[3:]).all(),
                f"{path}: a box of {part.name} must be its low corner, then its high corner, got {box}.",
            )
    return geometry


def _check_pose(pose: Pose, parameter_name: str) -> None:
    require(
        np.isfinite(pose).all() and any(pose[3:]),
        f"{parameter_name} must be a finite [x, y, z, qx, qy, qz, qw] with a non-zero quaternion, got {pose}.",
    )
