"""Converts clouds and depth images to metres, with the calibration that relates them to the base frame."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import require, require_choice
from ...core.geometry.transforms import validate_rigid_transform
from ...core.specs import Observation, ViewSpec
from ...core.utils.config_files import expand_path, parse_matrix, read_matrix, read_yaml
from ...perception.camera import PinholeCamera, check_intrinsics
from ...perception.unprojection import unproject
from ..analysis.camera_motion import detect_camera_motion
from ..analysis.sampling import select_spaced_indices
from ..analysis.units import (
    OPENGL_BUFFER_DESCRIPTION,
    describe_implausible_scale,
    describe_points_behind_camera,
    is_opengl_buffer,
)
from ..readers.base import DatasetReader
from ..readers.view_detection import MAX_POINT_WIDTH
from ..schema import MATRIX_FIELDS, POSE_FIELDS, ViewSchema
from .columns import StateConverter, require_positive_or_unset

MOUNT_SAMPLE_EPISODES = 16
# A camera is fixed if no element of its pose matrix varies by more than this within an episode.
FIXED_POSE_TOLERANCE = 1e-4


class ViewConverter:
    """Reads one view of a dataset as the arrays that its `ViewSpec` defines.

    Attributes:
        spec: The spec of the converted view.
    """

    def __init__(
        self, reader: DatasetReader, view_name: str, schema: ViewSchema, state_converter: StateConverter | None
    ) -> None:
        """Validate `schema`. `state_converter` supplies the end-effector pose for `tool_from_camera`."""
        schema = resolve_calibration(schema)
        self._reader = reader
        self._section = f"views.{view_name}"
        self._schema = schema
        self._state_converter = state_converter
        self._pose_field = self._find_pose_field()
        self._check_schema()
        shape = get_view_shape(reader, schema)
        is_in_base_frame = schema.metres_per_unit and (self._pose_field or schema.frame == "base")
        is_on_wrist = schema.mount == "wrist" if schema.mount else self._has_varying_pose()
        self.spec = ViewSpec(
            name=view_name,
            shape=shape,
            mount="wrist" if is_on_wrist else "fixed",
            color=schema.color_max is not None,
            frame="base" if is_in_base_frame else "unknown",
            shows_robot=not schema.robot_mask if schema.depth else schema.shows_robot is not False,
            shows_table=schema.shows_table is not False,
        )
        self._check_aligned_arrays()

    def read(self, episode_index: int) -> dict[str, np.ndarray]:
        """Return the view's (T, ...) arrays in an episode, by observation key."""
        schema = self._schema
        source_frames = self._reader.read(episode_index, schema.key)
        if schema.points:
            self._check_camera_axes(episode_index, source_frames)
            arrays = self._read_color(episode_index, source_frames)
            arrays["points"] = self._convert_points(episode_index, source_frames)
            _fill_holes(self._find_holes(source_frames), *arrays.values())
            self._check_readings(episode_index, arrays["points"])
        else:
            self._check_source_depth(episode_index, source_frames)
            arrays = self._convert_depth(episode_index, source_frames) | self._read_color(episode_index, source_frames)
            self._check_readings(episode_index, arrays["depth"])
        return {self.spec.get_key(suffix): array for suffix, array in arrays.items()}

    def _convert_depth(self, episode_index: int, source_depth: np.ndarray) -> dict[str, np.ndarray]:
        """Return depth in metres, with 0 for holes and saturated pixels, and its calibration and robot mask."""
        source_depth = source_depth.reshape(-1, *self.spec.shape)
        depth = np.multiply(source_depth, self._schema.metres_per_unit or 1, dtype=np.float32)
        depth[~((depth > 0) & (depth < np.inf))] = 0
        if source_depth.dtype.kind in "iu":
            depth[source_depth == np.iinfo(source_depth.dtype).max] = 0
        intrinsics = self._read_matrices("intrinsics", episode_index)
        check_intrinsics(intrinsics, self.spec.shape, f"{self._section}.intrinsics")
        arrays = {
            "depth": depth,
            "intrinsics": intrinsics.astype(np.float32),
            "base_from_camera": self._read_camera_poses(episode_index).astype(np.float32),
        }
        if self._schema.robot_mask:
            arrays["robot_mask"] = self._reader.read(episode_index, self._schema.robot_mask).reshape(depth.shape) != 0
        return arrays

    def _convert_points(self, episode_index: int, source_points: np.ndarray) -> np.ndarray:
        points = np.multiply(source_points[..., :3], self._schema.metres_per_unit or 1, dtype=np.float32)
        if self._schema.camera_axes == "opengl":
            points[..., 1:] *= -1
        if not self._pose_field:
            return points
        base_from_camera = self._read_camera_poses(episode_index).astype(np.float32)
        return points @ base_from_camera[:, :3, :3].mT + base_from_camera[:, None, :3, 3]

    def _find_holes(self, source_points: np.ndarray) -> np.ndarray:
        """Return (T, N) booleans that flag missing points. Many writers pad short clouds with zeros."""
        x, y, z = np.moveaxis(source_points[..., :3], -1, 0)
        is_hole = (x == 0) & (y == 0) & (z == 0)
        if self._schema.nan_is_hole:
            is_hole |= ~(np.isfinite(x) & np.isfinite(y) & np.isfinite(z))
        return is_hole

    def _read_color(self, episode_index: int, source_frames: np.ndarray) -> dict[str, np.ndarray]:
        """Return the `color` array, or an empty dictionary for a view without colour."""
        schema = self._schema
        if not schema.color_max:
            return {}
        color = self._reader.read(episode_index, schema.color)[..., :3] if schema.color else source_frames[..., 3:6]
        return {"color": self._convert_to_uint8(color, schema.color_max).reshape(-1, *self.spec.shape, 3)}

    def _convert_to_uint8(self, color: np.ndarray, color_max: float) -> np.ndarray:
        if color.dtype == np.uint8 and color_max == 255:
            return color
        color = color * np.float32(255 / color_max)
        color[np.isnan(color)] = 0
        source_min = color.min() * color_max / 255
        source_max = color.max() * color_max / 255
        declaration = f"{self._section}.color_max is {color_max:g}"
        require(
            source_min >= 0 and source_max <= 1.01 * color_max,
            f"{declaration}, but colours span {source_min:.4g} to {source_max:.4g}.",
        )
        require(not 0 < source_max <= 1 < color_max, f"{declaration}, but no colour is above 1.")
        return np.rint(color, out=color).clip(max=255, out=color).astype(np.uint8)

    def _read_camera_poses(self, episode_index: int) -> np.ndarray:
        """Return an episode's (T, 4, 4) `base_from_camera` transforms."""
        matrices = self._read_matrices(str(self._pose_field), episode_index)
        poses = validate_rigid_transform(matrices, f"{self._section}.{self._pose_field}")
        if self._pose_field == "tool_from_camera" and self._state_converter:
            return self._state_converter.read_tool_poses(episode_index) @ poses
        return np.linalg.inv(poses) if self._pose_field == "camera_from_base" else poses

    def _read_matrices(self, field_name: str, episode_index: int) -> np.ndarray:
        """Return one matrix per frame for a schema field that holds numbers, a dataset key or a file path."""
        value: Any = getattr(self._schema, field_name)
        parameter_name = f"{self._section}.{field_name}"
        frame_count = self._reader.lengths[episode_index]
        if not isinstance(value, str):
            matrix = parse_matrix(value, parameter_name)
        elif value in self._reader.keys:
            matrices = self._reader.read(episode_index, value).astype(float)
            return matrices.reshape(frame_count, *parse_matrix(matrices[0], parameter_name).shape)
        else:
            require(
                expand_path(value).is_file(),
                f"{parameter_name}={value} is neither a file nor a key in {self._reader.path}.",
            )
            matrix = read_matrix(Path(value))
        return np.tile(matrix, (frame_count, 1, 1))

    def _find_pose_field(self) -> str | None:
        pose_fields = [field_name for field_name in POSE_FIELDS if getattr(self._schema, field_name) is not None]
        require(len(pose_fields) < 2, f"{self._section} has both {' and '.join(pose_fields)}. Set only one.")
        return pose_fields[0] if pose_fields else None

    def _has_varying_pose(self) -> bool:
        if self._pose_field is None:
            return False
        if self._pose_field == "tool_from_camera":
            return True
        return any(
            np.ptp(self._read_matrices(self._pose_field, episode_index), axis=0).max() > FIXED_POSE_TOLERANCE
            for episode_index in select_spaced_indices(len(self._reader.lengths), MOUNT_SAMPLE_EPISODES)
        )

    def _check_schema(self) -> None:
        schema = self._schema
        section = self._section
        require_choice(f"{section}.frame", schema.frame or "unknown", ("base", "camera", "unknown"))
        require_choice(f"{section}.mount", schema.mount or "fixed", ("fixed", "wrist"))
        require_choice(f"{section}.camera_axes", schema.camera_axes or "opencv", ("opencv", "opengl"))
        require(
            not schema.camera_axes or (schema.points and schema.frame == "camera"),
            f"{section}.camera_axes applies only to a cloud with {section}.frame=camera.",
        )
        require_positive_or_unset(f"{section}.metres_per_unit", schema.metres_per_unit)
        require_positive_or_unset(f"{section}.color_max", schema.color_max)
        require(
            not self._pose_field or schema.depth or schema.frame == "camera",
            f"{section}.{self._pose_field} applies to a cloud only with {section}.frame=camera.",
        )
        state = self._state_converter
        require(
            self._pose_field != "tool_from_camera" or (state and state.position and state.rotation),
            f"{section}.tool_from_camera needs the end-effector pose. Set state.tool_position and state.rotation.",
        )

    def _check_aligned_arrays(self) -> None:
        """Raise unless the colours and the robot mask have one entry per point or pixel."""
        schema = self._schema
        shape = self.spec.shape
        if schema.color:
            color_shape = self._reader.get_array_spec(schema.color).shape
            require(
                color_shape in ((*shape, 3), (*shape, 4)),
                f"{self._reader.format_key(schema.color)} has shape {color_shape}, expected {(*shape, 3)}. "
                f"Align the colours with '{schema.key}'.",
            )
        elif schema.color_max:
            require(
                schema.points and self._reader.get_array_spec(schema.points).shape[1] >= 6,
                f"'{schema.key}' has no colour columns. Set {self._section}.color to the key of the colours.",
            )
        if schema.robot_mask:
            mask_shape = tuple(length for length in self._reader.get_array_spec(schema.robot_mask).shape if length > 1)
            require(
                mask_shape == shape,
                f"{self._reader.format_key(schema.robot_mask)} has shape {mask_shape}, expected {shape}.",
            )

    def _check_camera_axes(self, episode_index: int, source_points: np.ndarray) -> None:
        # A checkpoint that records no camera_axes may pair OpenGL points with a pose in the same axes.
        if self._reader.is_live and not self._schema.camera_axes:
            return
        description = describe_points_behind_camera(source_points, self._schema, self.spec.name)
        require(not description, f"{self._format_source_name(episode_index)} {description}.")

    def _check_source_depth(self, episode_index: int, source_depth: np.ndarray) -> None:
        schema = self._schema
        section = self._section
        source_name = self._format_source_name(episode_index)
        require(
            not is_opengl_buffer(source_depth, schema),
            f"{source_name} {OPENGL_BUFFER_DESCRIPTION}, or set {section}.skip=true.",
        )
        pose_key = schema.base_from_camera
        if isinstance(pose_key, str) and pose_key in self._reader.initial_pose_keys and schema.mount != "fixed":
            require(
                not detect_camera_motion(source_depth, schema.metres_per_unit or 1),
                f"{source_name} shows a moving camera, but '{pose_key}' holds only its initial pose. Set "
                f"{section}.tool_from_camera or {section}.skip=true, or {section}.mount=fixed if it is fixed.",
            )

    def _check_readings(self, episode_index: int, frames: np.ndarray) -> None:
        """Raise if a converted frame is empty, or if the scene's scale is implausible."""
        schema = self._schema
        is_empty = ~frames.reshape(len(frames), -1).any(axis=1)
        require(
            not is_empty.any(),
            f"{self._reader.format_key(schema.key)} has no reading at episode {episode_index}, "
            f"frame {is_empty.argmax()}.",
        )
        if schema.metres_per_unit:
            description = describe_implausible_scale(frames[len(frames) // 2], is_depth=bool(schema.depth))
            require(
                not description,
                f"With {self._section}.metres_per_unit={schema.metres_per_unit:g}, "
                f"{self._format_source_name(episode_index)} {description}.",
            )

    def _format_source_name(self, episode_index: int) -> str:
        return f"{self._reader.format_key(self._schema.key)}, episode {episode_index}"


def extract_points(view: ViewSpec, observation: Observation) -> np.ndarray:
    """Return the distinct points of one converted frame as (N, 3), or as (N, 6) with RGB in [0, 1]."""
    if view.is_cloud:
        points = observation[view.get_key("points")]
        finite_indices = np.flatnonzero(np.isfinite(points).all(axis=1))
        _, first_occurrences = np.unique(points[finite_indices], axis=0, return_index=True)
        source_indices = finite_indices[np.sort(first_occurrences)]
        points = points[source_indices]
    else:
        depth = observation[view.get_key("depth")]
        camera = PinholeCamera.from_view(view, observation)
        empty_mask = np.zeros(view.shape, bool)
        coordinates, source_indices = unproject(depth, camera, empty_mask, np.full(3, -np.inf), np.full(3, np.inf))
        points = coordinates.T
    if not view.color:
        return points
    colors = observation[view.get_key("color")].reshape(-1, 3)[source_indices] / 255
    return np.hstack([points, colors])


def get_view_shape(reader: DatasetReader, schema: ViewSchema) -> tuple[int, ...]:
    """Return (point_count,) for a cloud or (height, width) for depth. Raise if the array has neither shape."""
    shape = reader.get_array_spec(schema.key).shape
    description = f"{reader.format_key(schema.key)} has shape {shape} per frame"
    if schema.points:
        require(len(shape) == 2 and shape[0] > 0 and shape[1] >= 3, f"{description}, expected (points, 3 or more).")
        require(not shape[0] <= MAX_POINT_WIDTH < shape[1], f"{description}, which looks transposed.")
        return shape[:1]
    image_shape = tuple(length for length in shape if length != 1)
    require(len(image_shape) == 2 and all(image_shape), f"{description}, expected (height, width).")
    return image_shape


def resolve_calibration(schema: ViewSchema) -> ViewSchema:
    """Return the schema with its undeclared matrices read from its `calibration` file."""
    if not schema.calibration:
        return schema
    calibration = read_yaml(Path(schema.calibration))
    matrices: dict[str, Any] = {
        field_name: parse_matrix(calibration[field_name], f"'{field_name}' in {schema.calibration}")
        for field_name in MATRIX_FIELDS
        if field_name in calibration
    }
    require(matrices, f"{schema.calibration} has none of {', '.join(MATRIX_FIELDS)}.")
    updates = {field_name: matrix for field_name, matrix in matrices.items() if getattr(schema, field_name) is None}
    return replace(schema, calibration=None, **updates)


def _fill_holes(is_hole: np.ndarray, *arrays: np.ndarray) -> None:
    """Overwrite the (T, N) holes in place with each frame's first valid point. Sampling never selects a duplicate."""
    for frame_index in np.flatnonzero(is_hole.any(axis=1)):
        frame_holes = is_hole[frame_index]
        for array in arrays:
            array[frame_index, frame_holes] = 0 if frame_holes.all() else array[frame_index, frame_holes.argmin()]
