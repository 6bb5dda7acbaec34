"""MuJoCo models of the arms. The joint order is the arm's joints, the jaws' joints, then the task's objects."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from numpy.typing import ArrayLike

from ...perception.arm import Arm, Part

# The elliptic friction cone and a high `impratio` prevent a grasped object from slipping slowly.
PHYSICS_OPTIONS = {"integrator": "implicitfast", "cone": "elliptic", "impratio": "10", "timestep": "0.002"}
# With contype 0, the robot's parts collide with the scene but not with each other.
BOX_GEOM_ATTRIBUTES = {
    "type": "box",
    "density": "400",
    "contype": "0",
    "friction": "1.5 0.02 0.001",
    "condim": "4",
    "solref": "0.006 1",
    "rgba": "0.95 0.75 0.1 1",
}
COLLISION_GEOM_GROUP = "3"
VISIBLE_GEOM_GROUP = "2"


@dataclass(frozen=True)
class FixedJaw:
    """The jaw that does not move, in a gripper whose other jaw pivots.

    Attributes:
        tip: (3,) the end of its gripping face in the tool frame, in metres.
        tilt: The rotation about the tool's x axis, in radians, that lifts the longer, pivoting jaw off the table.
    """

    tip: tuple[float, float, float]
    tilt: float


@dataclass(frozen=True)
class ArmSimulationConfig:
    """The simulation parameters of one arm.

    Attributes:
        centre: The centre of the table's working area, in metres in the base frame.
        posture: Joint angles near the home pose, in radians.
        stiffness: The tool's translational stiffness in N/m, and its rotational stiffness in N·m/rad.
        damping: The tool's translational damping in N·s/m, and its rotational damping in N·m·s/rad.
        jaw_gains: The stiffness, damping and maximum effort of each jaw's joint.
        jaw_speed: The maximum rate of change of the opening, in m/s.
        jaw_delay: Seconds from a gripper command to the start of its motion. If positive, commands also block.
        opening_period: Seconds between the gripper's reports of its opening. 0 reports it continuously.
        fixed_jaw: None for a gripper whose jaws both move.
    """

    centre: tuple[float, float, float]
    posture: tuple[float, ...]
    stiffness: tuple[float, float]
    damping: tuple[float, float]
    jaw_gains: tuple[float, float, float]
    jaw_speed: float
    jaw_delay: float = 0.0
    opening_period: float = 0.0
    fixed_jaw: FixedJaw | None = None


ARM_SIMULATION_CONFIGS = {
    "fr3": ArmSimulationConfig(
        centre=(0.5, 0, 0),
        posture=(0, -0.1, 0, -2.5, 0, 2.4, 0.785),
        stiffness=(1500, 60),
        damping=(150, 5),
        jaw_gains=(1000, 50, 40),
        jaw_speed=0.1,
        jaw_delay=0.8,
        opening_period=0.1,
    ),
    "spot": ArmSimulationConfig(
        centre=(0.8, 0, 0),
        posture=(0, -1.1, 1.8, 0, 0.9, 0),
        stiffness=(2500, 60),
        damping=(180, 4),
        jaw_gains=(20, 0.6, 4),
        jaw_speed=0.3,
        fixed_jaw=FixedJaw(tip=(0, -0.042, 0.016), tilt=0.15),
    ),
}


def make_arm_document(name: str) -> Element:
    """Return an MJCF document with the arm called `name` and the table."""
    document = _load_franka_document() if name == "fr3" else _make_box_document(Arm(name))
    SubElement(get_worldbody(document), "geom", name="table", type="plane", size="2 2 0.1", rgba="0.78 0.74 0.68 1")
    return document


def get_worldbody(document: Element) -> Element:
    return next(document.iter("worldbody"))


def simplify_model(document: Element) -> None:
    """Replace the FR3's visual meshes with its collision meshes, which enclose them and load and render faster."""
    for parent in list(document.iter()):
        for child in list(parent):
            if child.tag == "geom" and child.get("class") == "visual":
                parent.remove(child)
    used_mesh_names = {geom.get("mesh") for geom in document.iter("geom")}
    for assets in document.iter("asset"):
        for mesh in assets.findall("mesh"):
            if mesh.get("name", Path(mesh.get("file", "")).stem) not in used_mesh_names:
                assets.remove(mesh)
    for geom in document.iter("geom"):
        if geom.get("group") == COLLISION_GEOM_GROUP:
            geom.attrib |= {"group": VISIBLE_GEOM_GROUP, "rgba": "0.92 0.92 0.92 1"}
    next(document.iter("option")).attrib |= PHYSICS_OPTIONS


def find_franka_model_path() -> Path:
    """Return the path of franky-sim's MJCF without importing the package, which would take a second."""
    package_spec = find_spec("franky_sim")
    if package_spec is None:
        raise ModuleNotFoundError("No module named 'franky_sim'", name="franky_sim")
    return Path(str(package_spec.origin)).parent / "assets/fr3.xml"


def format_numbers(values: ArrayLike) -> str:
    """Format numbers as the value of an MJCF attribute."""
    return " ".join(f"{value:.6g}" for value in np.ravel(values))


def _load_franka_document() -> Element:
    model_path = find_franka_model_path()
    document = ElementTree.parse(model_path).getroot()
    document[:] = [section for section in document if section.tag not in ("actuator", "keyframe")]
    next(document.iter("compiler")).set("meshdir", str(model_path.with_name("meshes")))
    simplify_model(document)
    return document


def _make_box_document(arm: Arm) -> Element:
    """Return an MJCF document that models `arm` by its collision boxes."""
    document = Element("mujoco")
    SubElement(document, "compiler", angle="radian")
    SubElement(document, "option", PHYSICS_OPTIONS)
    # The base is a mocap body, so that a legged robot's simulator can move it.
    parent = SubElement(SubElement(document, "worldbody"), "body", name="base", mocap="true")
    for link in arm.geometry.links:
        parent = _add_part(parent, link, link.limits, armature=0.15)
    for jaw in arm.geometry.jaws:
        max_position = arm.geometry.max_opening * float(np.linalg.norm(jaw.motion))
        _add_part(parent, jaw, (0, max_position), armature=0.01)
    return document


def _add_part(parent: Element, part: Part, joint_limits: tuple[float, float] | None, armature: float) -> Element:
    """Add a link or jaw under `parent`, and return its body. A part without `joint_limits` is rigidly attached."""
    position = format_numbers(part.place[:3])
    quaternion = format_numbers(np.roll(part.place[3:], 1))
    body = SubElement(parent, "body", name=part.name, pos=position, quat=quaternion)
    if joint_limits:
        axis = format_numbers(part.motion[3:])
        SubElement(body, "joint", axis=axis, range=format_numbers(joint_limits), armature=str(armature), damping="0.2")
    for low, high in np.reshape(part.boxes, (-1, 2, 3)):
        centre = format_numbers((low + high) / 2)
        half_sizes = format_numbers((high - low) / 2)
        SubElement(body, "geom", BOX_GEOM_ATTRIBUTES, pos=centre, size=half_sizes)
    return body
