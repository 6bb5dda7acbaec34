"""A CPU depth rasterizer that needs no OpenGL and no display."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np

from ...perception.camera import PinholeCamera
from .meshes import Mesh

NEAR_PLANE_DISTANCE = 0.02  # metres


class Raster(NamedTuple):
    """The nearest surface at each pixel.

    Attributes:
        depth: (H, W) metres along the optical axis, or 0 for the background.
        face_indices: (H, W) indices into the faces of all meshes, or -1 for the background.
    """

    depth: np.ndarray
    face_indices: np.ndarray


class Rasterizer:
    """Renders a fixed set of rigid meshes at arbitrary poses."""

    def __init__(self, meshes: Sequence[Mesh]) -> None:
        self._vertex_offsets = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes])
        self._face_offsets = np.cumsum([0] + [len(mesh.faces) for mesh in meshes])
        self._vertices = np.ascontiguousarray(np.concatenate([mesh.vertices for mesh in meshes]).T, np.float32)
        self._faces = np.concatenate([mesh.faces for mesh in meshes]).astype(np.uint32)
        self._bounds = np.array([[mesh.vertices.min(0), mesh.vertices.max(0)] for mesh in meshes], np.float64)
        self._face_mesh_indices = np.repeat(np.arange(len(meshes)), np.diff(self._face_offsets))

    def draw(self, camera: PinholeCamera, rotations: np.ndarray, positions: np.ndarray) -> Raster:
        """Render the meshes at (M, 3, 3) `rotations` and (M, 3) `positions` in the base frame."""
        pixel_from_base = camera.intrinsics @ camera.base_from_camera[:3, :3].T
        projections = pixel_from_base @ rotations
        translations = (positions - camera.base_from_camera[:3, 3]) @ pixel_from_base.T
        height, width = camera.shape
        depth, face_indices = _draw_meshes(
            self._vertices,
            self._vertex_offsets,
            self._faces,
            self._face_offsets,
            self._bounds,
            projections,
            translations,
            height,
            width,
        )
        return Raster(depth, face_indices)

    def compute_normals(self, face_indices: np.ndarray, rotations: np.ndarray) -> np.ndarray:
        """Return the (N, 3) base-frame unit normals of (N,) faces, for meshes at (M, 3, 3) `rotations`."""
        mesh_indices = self._face_mesh_indices[face_indices]
        a, b, c = self._vertices.T[self._faces[face_indices].T + self._vertex_offsets[mesh_indices]]
        normals = np.einsum("fij,fj->fi", rotations[mesh_indices], np.cross(b - a, c - a))
        return normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-20)


@numba.vectorize(cache=True)
def merge_depths(first: Any, second: Any) -> Any:
    """Return the nearer reading of two depth images at each pixel, where 0 is no reading."""
    return min(first, second) if (first > 0) & (second > 0) else max(first, second)


# The kernels use homogeneous pixel coordinates (u·z, v·z, z), so triangles that cross the near plane need no clipping.
# A mesh's vertex p has the coordinates `projection @ p + translation`. `a`, `b` and `c` are a face's vertex indices.
_kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "nnan", "nsz"})


@_kernel
def _draw_meshes(
    vertices: np.ndarray,
    vertex_offsets: np.ndarray,
    faces: np.ndarray,
    face_offsets: np.ndarray,
    bounds: np.ndarray,
    projections: np.ndarray,
    translations: np.ndarray,
    height: int,
    width: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the two arrays of a `Raster`."""
    # The buffer holds inverse depth until the end, because that is linear across a triangle.
    depth_buffer = np.zeros((height, width), np.float32)
    face_buffer = np.full((height, width), -1, np.int32)
    max_vertex_count = np.diff(vertex_offsets).max()
    projected = np.empty((3, max_vertex_count), np.float32)
    vertex_boxes = np.empty((4, max_vertex_count), np.int32)
    candidate_faces = np.empty(np.diff(face_offsets).max() + 1, np.uint32)
    for mesh_index in range(len(bounds)):
        projection = projections[mesh_index]
        translation = translations[mesh_index]
        if _is_outside_frustum(bounds[mesh_index], projection, translation, height, width):
            continue
        start = vertex_offsets[mesh_index]
        stop = vertex_offsets[mesh_index + 1]
        x = vertices[0, start:stop]
        y = vertices[1, start:stop]
        z = vertices[2, start:stop]
        _project_vertices(x, y, z, projection, translation, projected)
        _compute_vertex_boxes(projected, stop - start, height, width, vertex_boxes)
        mesh_faces = faces[face_offsets[mesh_index] : face_offsets[mesh_index + 1]]
        # Most faces of a detailed mesh cover no pixel centre. Adding the condition to the count culls them without an
        # unpredictable branch.
        candidate_count = 0
        for index in range(len(mesh_faces)):
            left, right, top, bottom = _compute_face_box(
                vertex_boxes, mesh_faces[index, 0], mesh_faces[index, 1], mesh_faces[index, 2]
            )
            candidate_faces[candidate_count] = index
            candidate_count += (left <= right) & (top <= bottom)
        for index in candidate_faces[:candidate_count]:
            a = mesh_faces[index, 0]
            b = mesh_faces[index, 1]
            c = mesh_faces[index, 2]
            face_box = _compute_face_box(vertex_boxes, a, b, c)
            _fill_triangle(projected, a, b, c, face_box, face_offsets[mesh_index] + index, depth_buffer, face_buffer)
    pixels = depth_buffer.reshape(-1)
    for i in range(len(pixels)):
        pixels[i] = np.float32(1) / pixels[i] if pixels[i] > 0 else np.float32(0)
    return depth_buffer, face_buffer


@_kernel
def _is_outside_frustum(
    bounds: np.ndarray, projection: np.ndarray, translation: np.ndarray, height: int, width: int
) -> bool:
    """Return whether all corners of a mesh's (2, 3) bounding box are outside the same plane of the view frustum."""
    is_too_near = True
    is_left = True
    is_right = True
    is_above = True
    is_below = True
    for corner in range(8):
        x = bounds[corner & 1, 0]
        y = bounds[corner >> 1 & 1, 1]
        z = bounds[corner >> 2, 2]
        u = projection[0, 0] * x + projection[0, 1] * y + projection[0, 2] * z + translation[0]
        v = projection[1, 0] * x + projection[1, 1] * y + projection[1, 2] * z + translation[1]
        w = projection[2, 0] * x + projection[2, 1] * y + projection[2, 2] * z + translation[2]
        is_too_near &= w < NEAR_PLANE_DISTANCE
        is_left &= u < 0
        is_right &= u > (width - 1) * w
        is_above &= v < 0
        is_below &= v > (height - 1) * w
    return is_too_near or is_left or is_right or is_above or is_below


@_kernel
def _project_vertices(
    x: np.ndarray, y: np.ndarray, z: np.ndarray, projection: np.ndarray, translation: np.ndarray, projected: np.ndarray
) -> None:
    """Write the homogeneous pixel coordinates of each vertex into the columns of `projected`."""
    for axis in range(3):
        x_weight = np.float32(projection[axis, 0])
        y_weight = np.float32(projection[axis, 1])
        z_weight = np.float32(projection[axis, 2])
        constant = np.float32(translation[axis])
        coordinates = projected[axis]
        for i in range(len(x)):
            coordinates[i] = x_weight * x[i] + y_weight * y[i] + z_weight * z[i] + constant


@_kernel
def _compute_vertex_boxes(
    projected: np.ndarray, vertex_count: int, height: int, width: int, vertex_boxes: np.ndarray
) -> None:
    """Write each vertex's (ceil u, floor u, ceil v, floor v) into the columns of `vertex_boxes`.

    A vertex behind the camera gets the whole image, since its faces may cover any pixel.
    """
    for axis, pixel_count in enumerate((width, height)):
        coordinates = projected[axis]
        depths = projected[2]
        first_pixels = vertex_boxes[2 * axis]
        last_pixels = vertex_boxes[2 * axis + 1]
        last_index = np.int32(pixel_count - 1)
        for i in range(vertex_count):
            pixel = min(max(coordinates[i] / depths[i], np.float32(-1)), np.float32(pixel_count))
            is_behind = depths[i] < np.float32(1e-6)
            first_pixels[i] = np.int32(0) if is_behind else max(np.int32(np.ceil(pixel)), np.int32(0))
            last_pixels[i] = last_index if is_behind else min(np.int32(np.floor(pixel)), last_index)


@_kernel
def _compute_face_box(vertex_boxes: np.ndarray, a: int, b: int, c: int) -> tuple[int, int, int, int]:
    """Return the inclusive (left, right, top, bottom) range of the pixel centres that a face may cover."""
    return (
        min(vertex_boxes[0, a], vertex_boxes[0, b], vertex_boxes[0, c]),
        max(vertex_boxes[1, a], vertex_boxes[1, b], vertex_boxes[1, c]),
        min(vertex_boxes[2, a], vertex_boxes[2, b], vertex_boxes[2, c]),
        max(vertex_boxes[3, a], vertex_boxes[3, b], vertex_boxes[3, c]),
    )


@_kernel
def _compute_edge_function(projected: np.ndarray, a: int, b: int) -> tuple[float, float, float]:
    """Return the line through two vertices as coefficients of (u, v, 1). Adjacent faces get exactly opposite ones."""
    a_u = np.float64(projected[0, a])
    a_v = np.float64(projected[1, a])
    a_w = np.float64(projected[2, a])
    b_u = np.float64(projected[0, b])
    b_v = np.float64(projected[1, b])
    b_w = np.float64(projected[2, b])
    return a_w * b_v - a_v * b_w, a_u * b_w - a_w * b_u, a_v * b_u - a_u * b_v


@_kernel
def _fill_triangle(
    projected: np.ndarray,
    a: int,
    b: int,
    c: int,
    face_box: tuple[int, int, int, int],
    face_index: int,
    inverse_depths: np.ndarray,
    face_buffer: np.ndarray,
) -> None:
    """Scan-convert one front-facing triangle, with a depth test against `inverse_depths`."""
    edge_bc = _compute_edge_function(projected, b, c)
    determinant = edge_bc[0] * projected[0, a] + edge_bc[1] * projected[1, a] + edge_bc[2] * projected[2, a]
    if determinant <= 0:  # back-face culling
        return
    edges = (edge_bc, _compute_edge_function(projected, c, a), _compute_edge_function(projected, a, b))
    # The plane of inverse depth over the image.
    u_gradient = (edges[0][0] + edges[1][0] + edges[2][0]) / determinant
    v_gradient = (edges[0][1] + edges[1][1] + edges[2][1]) / determinant
    intercept = (edges[0][2] + edges[1][2] + edges[2][2]) / determinant
    left, right, top, bottom = face_box
    for v in range(top, bottom + 1):
        min_u = float(left)
        max_u = float(right)
        for u_coefficient, v_coefficient, constant in edges:
            edge_value = v_coefficient * v + constant
            if u_coefficient > 0:
                min_u = max(min_u, -edge_value / u_coefficient)
            elif u_coefficient < 0:
                max_u = min(max_u, -edge_value / u_coefficient)
            elif edge_value < 0:
                max_u = -1.0
        if min_u > max_u:
            continue
        first_u = int(np.ceil(min_u))
        first_inverse_depth = np.float32(u_gradient * first_u + v_gradient * v + intercept)
        increment = np.float32(u_gradient)
        # Unsigned indices let the compiler vectorize the loop.
        row = np.uint64(v)
        column = np.uint64(first_u)
        for i in range(np.uint64(int(max_u) + 1 - first_u)):
            inverse_depth = first_inverse_depth + increment * np.float32(np.int32(i))
            is_nearest = inverse_depth > inverse_depths[row, column + i]
            if is_nearest & (inverse_depth <= np.float32(1 / NEAR_PLANE_DISTANCE)):
                inverse_depths[row, column + i] = inverse_depth
                face_buffer[row, column + i] = face_index
