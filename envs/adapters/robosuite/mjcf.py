"""Compiles the scene of an untrusted MJCF document, without reading any file outside robosuite's assets."""

import posixpath
from pathlib import Path
from xml.etree import ElementTree

import mujoco

from ....core.errors import TcfmError, require
from .library import import_robosuite

MAX_DOCUMENT_CHARACTERS = 16_000_000
MAX_TEXTURE_PIXELS = 4096 * 4096
ASSET_PATH_MARKER = "models/assets/"
# Everything else is dropped, so a document cannot include other files, load plugins or generate geometry.
ALLOWED_CHILDREN = {
    "mujoco": {"compiler", "default", "asset", "worldbody"},
    "default": {"default", "geom", "joint", "mesh", "material"},
    "asset": {"mesh", "texture", "material"},
    "worldbody": {"body", "geom"},
    "body": {"body", "geom", "joint", "freejoint", "inertial"},
}
ALLOWED_COMPILER_ATTRIBUTES = ("angle", "eulerseq")
# The model is only posed, never simulated, and the robot's bodies lose the geoms that gave them mass.
FIXED_COMPILER_ATTRIBUTES = {"boundmass": "0.001", "boundinertia": "0.001", "balanceinertia": "true"}


def compile_scene(document: str, robot_root: str) -> mujoco.MjModel:
    """Return a model with the document's joints and objects, and a robot that has no geoms.

    robosuite has replaced its robots' meshes between versions, so the robot is drawn from the installed model.
    """
    require(
        len(document) <= MAX_DOCUMENT_CHARACTERS,
        f"The MJCF has {len(document):,} characters, over the limit of {MAX_DOCUMENT_CHARACTERS:,}.",
    )
    try:
        root = ElementTree.fromstring(document)
        _remove_unsupported_elements(root)
    except (ElementTree.ParseError, RecursionError) as error:
        raise TcfmError(f"The MJCF is not valid XML: {error}. Record the episode again, or remove it.") from error
    robot = next((body for body in root.iter("body") if body.get("name") == robot_root), None)
    if robot is None:
        raise TcfmError(f"The MJCF has no body '{robot_root}'. Use a file from robosuite 1.0 or later.")
    for body in robot.iter("body"):
        body[:] = [child for child in body if child.tag != "geom"]
    _remove_unused_assets(root)
    for element in root.iter():
        _resolve_files(element)
    root.insert(0, ElementTree.Element("compiler"))
    for compiler in root.iter("compiler"):
        allowed_attributes = {key: value for key, value in compiler.items() if key in ALLOWED_COMPILER_ATTRIBUTES}
        compiler.attrib = allowed_attributes | FIXED_COMPILER_ATTRIBUTES
    try:
        return mujoco.MjModel.from_xml_string(ElementTree.tostring(root, "unicode"))
    except ValueError as error:
        reason = " ".join(str(error).split())
        raise TcfmError(f"MuJoCo cannot compile the MJCF: {reason}. Record the episode again, or remove it.") from error


def _remove_unsupported_elements(element: ElementTree.Element) -> None:
    require(
        element.find("include") is None,
        "The MJCF includes another file, which is not read. Save it with env.sim.model.get_xml().",
    )
    element[:] = [child for child in element if child.tag in ALLOWED_CHILDREN.get(element.tag, ())]
    for child in element:
        _remove_unsupported_elements(child)


def _remove_unused_assets(root: ElementTree.Element) -> None:
    # Materials are pruned before the textures that they refer to.
    for asset_tag, user_tag in (("mesh", "geom"), ("material", "geom"), ("texture", "material")):
        used_names = {element.get(asset_tag) for element in root.iter(user_tag)} - {None}
        for assets in root.findall("asset"):
            assets[:] = [child for child in assets if child.tag != asset_tag or _get_asset_name(child) in used_names]


def _get_asset_name(asset: ElementTree.Element) -> str:
    return asset.get("name") or Path(asset.get("file", "")).stem


def _resolve_files(element: ElementTree.Element) -> None:
    if element.tag == "texture":
        sides = [element.get(key, "1") for key in ("width", "height")]
        require(
            all(side.isdecimal() for side in sides) and int(sides[0]) * max(map(int, sides)) <= MAX_TEXTURE_PIXELS,
            f"The MJCF's texture '{element.get('name')}' must have at most {MAX_TEXTURE_PIXELS:,} pixels, got {sides}.",
        )
    if element.tag == "mesh":
        require("builtin" not in element.attrib, f"The MJCF's mesh '{element.get('name')}' must come from a file.")
    for attribute_name, path in element.items():
        if attribute_name.startswith("file"):
            element.set(attribute_name, str(_resolve_asset_path(path)))


def _resolve_asset_path(recorded_path: str) -> Path:
    """Return the installed copy of an asset that was under `models/assets` on the machine that recorded it."""
    robosuite = import_robosuite()
    asset_directory = Path(robosuite.models.assets_root).resolve()
    _, marker, relative_path = posixpath.normpath(recorded_path.replace("\\", "/")).rpartition(ASSET_PATH_MARKER)
    if marker and not relative_path.startswith("/") and (asset_directory / relative_path).is_file():
        return asset_directory / relative_path
    raise TcfmError(
        f"The MJCF needs the asset '{recorded_path}', which robosuite {robosuite.__version__} does not have. Assets "
        f"are read only from {asset_directory}. Copy the file there, and name it under {ASSET_PATH_MARKER} in the MJCF."
    )
