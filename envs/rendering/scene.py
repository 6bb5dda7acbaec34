"""The visible geometry of a MuJoCo model, as input to the rasterizer."""

from collections.abc import Callable, Collection

import mujoco
import numpy as np

from ...core.errors import require
from ...perception.camera import PinholeCamera
from .meshes import Mesh, make_box, make_capsule, make_cylinder, make_ellipsoid, make_rectangle
from .rasterizer import Raster, Rasterizer, merge_depths

DEFAULT_GEOM_GROUPS = (0, 1, 2)
INFINITE_PLANE_HALF_SIZE = 50.0  # metres
TEXEL_STRIDE = 101  # for estimating a texture's mean colour

BACKGROUND_COLOR = (236, 238, 241)
LIGHT_DIRECTION = (0.45, -0.3, 0.84)
AMBIENT_INTENSITY = 0.68
DIFFUSE_INTENSITY = 0.32

# (M, 3, 3) rotations and (M, 3) positions in the base frame.
Poses = tuple[np.ndarray, np.ndarray]

# Each factory takes `MjvGeom.size`, in which a plane's size of 0 means infinite.
_PRIMITIVE_FACTORIES: dict[int, Callable[[np.ndarray], Mesh]] = {
    mujoco.mjtGeom.mjGEOM_PLANE.value: lambda size: make_rectangle(
        size[0] or INFINITE_PLANE_HALF_SIZE, size[1] or INFINITE_PLANE_HALF_SIZE
    ),
    mujoco.mjtGeom.mjGEOM_SPHERE.value: make_ellipsoid,
    mujoco.mjtGeom.mjGEOM_ELLIPSOID.value: make_ellipsoid,
    mujoco.mjtGeom.mjGEOM_CAPSULE.value: lambda size: make_capsule(size[0], size[2]),
    mujoco.mjtGeom.mjGEOM_CYLINDER.value: lambda size: make_cylinder(size[0], size[2]),
    mujoco.mjtGeom.mjGEOM_BOX.value: make_box,
}


class Layer:
    """A set of coloured rigid meshes that are rendered together."""

    def __init__(self, meshes: list[Mesh], colors: list[np.ndarray], get_poses: Callable[[], Poses]) -> None:
        """Prepare the meshes for rendering.

        Args:
            colors: One (3,) RGB colour from 0 to 255 per mesh.
            get_poses: Returns the current poses of the meshes.
        """
        self._rasterizer = Rasterizer(meshes)
        self._get_poses = get_poses
        # The background's face index is -1, so its colour is the last entry.
        palette = np.array([*colors, BACKGROUND_COLOR], np.uint8)
        face_counts = [len(mesh.faces) for mesh in meshes]
        self._face_colors = _pack_colors(np.repeat(palette, [*face_counts, 1], axis=0))

    @classmethod
    def from_model(cls, model: mujoco.MjModel, data: mujoco.MjData, shapes: list[mujoco.MjvGeom]) -> Layer:
        """Return a layer of geoms and sites whose poses are read from `data` at each rendering."""
        pose_indices = np.array([model.ngeom + shape.objid if _is_site(shape) else shape.objid for shape in shapes])

        def get_poses() -> Poses:
            rotations = np.concatenate([data.geom_xmat, data.site_xmat])[pose_indices].reshape(-1, 3, 3)
            positions = np.concatenate([data.geom_xpos, data.site_xpos])[pose_indices]
            return rotations, positions

        meshes = [_make_mesh(model, shape) for shape in shapes]
        colors = [_compute_flat_color(model, shape) for shape in shapes]
        return cls(meshes, colors, get_poses)

    def draw(self, camera: PinholeCamera) -> Raster:
        """Render the meshes at their current poses."""
        return self._rasterizer.draw(camera, *self._get_poses())

    def render_packed_colors(self, raster: Raster, shaded: bool) -> np.ndarray:
        """Return the (H, W) packed colours of `raster`. Without `shaded`, each mesh has one flat colour."""
        face_colors = self._shade_visible_faces(raster) if shaded else self._face_colors
        return face_colors.take(raster.face_indices)

    def _shade_visible_faces(self, raster: Raster) -> np.ndarray:
        face_colors = self._face_colors.copy()
        is_visible = np.zeros(len(face_colors), bool)
        is_visible[raster.face_indices] = True
        visible_indices = np.flatnonzero(is_visible[:-1])
        rotations, _ = self._get_poses()
        light_cosines = self._rasterizer.compute_normals(visible_indices, rotations) @ LIGHT_DIRECTION
        intensities = AMBIENT_INTENSITY + DIFFUSE_INTENSITY * light_cosines
        face_colors[visible_indices] = _pack_colors(_unpack_colors(face_colors[visible_indices]) * intensities[:, None])
        return face_colors


class Scene:
    """The shapes that MuJoCo's own renderer shows: by default, the visible geoms and sites of groups 0 to 2.

    Attributes:
        robot: The shapes under the body `robot_root`. One rendering serves both the image and the self-filter.
        world: The model's other shapes.
        extra_layers: Shapes that are not in the model, such as a distractor.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        robot_root: str,
        geom_groups: Collection[int] = DEFAULT_GEOM_GROUPS,
        include_sites: bool = True,
    ) -> None:
        robot_shapes = []
        world_shapes = []
        for shape in _list_visible_shapes(model, data, geom_groups, include_sites):
            body_ids = model.site_bodyid if _is_site(shape) else model.geom_bodyid
            if model.body_rootid[body_ids[shape.objid]] == model.body(robot_root).id:
                robot_shapes.append(shape)
            else:
                world_shapes.append(shape)
        groups = list(geom_groups)
        require(robot_shapes, f"The body '{robot_root}' has no visible geom in the groups {groups}.")
        require(world_shapes, f"The scene has no visible geom in the groups {groups}, other than the robot's.")
        self.robot = Layer.from_model(model, data, robot_shapes)
        self.world = Layer.from_model(model, data, world_shapes)
        self.extra_layers: list[Layer] = []

    @staticmethod
    def make_world_layer(model: mujoco.MjModel, data: mujoco.MjData, geom_groups: Collection[int]) -> Layer:
        """Return every visible geom of a model that has no robot geoms, to replace another scene's `world`."""
        return Layer.from_model(model, data, _list_visible_shapes(model, data, geom_groups, include_sites=False))

    def capture(self, camera: PinholeCamera) -> Capture:
        """Render all layers from `camera`."""
        return Capture([self.robot, self.world, *self.extra_layers], camera)


class Capture:
    """One camera's rendering of several layers, of which the first is the robot.

    Attributes:
        depth: (H, W) metres, or 0 for the background.
        robot_depth: (H, W) the depth of the robot alone.
    """

    def __init__(self, layers: list[Layer], camera: PinholeCamera) -> None:
        self._layers = layers
        self._rasters = [layer.draw(camera) for layer in layers]
        self.robot_depth = self._rasters[0].depth
        self.depth = self.robot_depth
        for raster in self._rasters[1:]:
            self.depth = merge_depths(self.depth, raster.depth)

    def render_colors(self, shaded: bool = False) -> np.ndarray:
        """Return the (H, W, 3) uint8 image. Policies get flat colours, and `shaded` adds lighting for reports."""
        colors = np.full(self.depth.shape, _pack_colors(np.array(BACKGROUND_COLOR)))
        for layer, raster in zip(self._layers, self._rasters, strict=True):
            np.copyto(colors, layer.render_packed_colors(raster, shaded), where=raster.depth == self.depth)
        return _unpack_colors(colors)


def _list_visible_shapes(
    model: mujoco.MjModel, data: mujoco.MjData, geom_groups: Collection[int], include_sites: bool
) -> list[mujoco.MjvGeom]:
    options = mujoco.MjvOption()
    options.geomgroup[:] = np.isin(np.arange(len(options.geomgroup)), list(geom_groups))
    if not include_sites:
        options.sitegroup[:] = 0
    mujoco_scene = mujoco.MjvScene(model, model.ngeom + model.nsite + 100)
    mujoco.mjv_updateScene(model, data, options, None, mujoco.MjvCamera(), mujoco.mjtCatBit.mjCAT_ALL, mujoco_scene)
    object_types = (mujoco.mjtObj.mjOBJ_GEOM, mujoco.mjtObj.mjOBJ_SITE)
    return [shape for shape in mujoco_scene.geoms[: mujoco_scene.ngeom] if shape.objtype in object_types]


def _pack_colors(colors: np.ndarray) -> np.ndarray:
    """Pack (..., 3) RGB into (...) uint32. NumPy copies one value per pixel several times as fast as three."""
    return (colors.astype(np.uint32) << np.array([0, 8, 16], np.uint32)).sum(axis=-1, dtype=np.uint32)


def _unpack_colors(colors: np.ndarray) -> np.ndarray:
    return np.stack([(colors >> shift).astype(np.uint8) for shift in (0, 8, 16)], axis=-1)


def _is_site(shape: mujoco.MjvGeom) -> bool:
    return bool(shape.objtype == mujoco.mjtObj.mjOBJ_SITE)


def _make_mesh(model: mujoco.MjModel, shape: mujoco.MjvGeom) -> Mesh:
    if shape.type != mujoco.mjtGeom.mjGEOM_MESH:
        type_name = mujoco.mjtGeom(shape.type).name
        require(shape.type in _PRIMITIVE_FACTORIES, f"Depth cameras cannot draw {type_name} geoms. Use a mesh.")
        return _PRIMITIVE_FACTORIES[shape.type](shape.size.astype(float))
    mesh = model.mesh(model.geom_dataid[shape.objid])
    vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
    faces = model.mesh_face[mesh.faceadr[0] :][: model.mesh_facenum[mesh.id]]
    return Mesh(vertices, faces)


def _compute_flat_color(model: mujoco.MjModel, shape: mujoco.MjvGeom) -> np.ndarray:
    """Return a shape's (3,) RGB colour from 0 to 255. A texture is replaced by its mean colour."""
    tint = shape.rgba[:3].clip(0, 1)
    texture_id = model.mat_texid[shape.matid, mujoco.mjtTextureRole.mjTEXROLE_RGB] if shape.matid >= 0 else -1
    if texture_id < 0:
        return 255 * tint
    channel_count = model.tex_nchannel[texture_id]
    value_count = model.tex_width[texture_id] * model.tex_height[texture_id] * channel_count
    texels = model.tex_data[model.tex_adr[texture_id] :][:value_count].reshape(-1, channel_count)
    return texels[::TEXEL_STRIDE, :3].mean(axis=0) * tint
