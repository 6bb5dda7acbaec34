"""Checks on a view's clouds or depth images, which accumulate their results one episode at a time."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from ..analysis.camera_motion import detect_camera_motion
from ..analysis.units import (
    OPENGL_BUFFER_DESCRIPTION,
    describe_implausible_scale,
    describe_points_behind_camera,
    is_opengl_buffer,
    suggest_unit,
)
from ..issues import DatasetIssue
from ..schema import ViewSchema
from .issue_counter import IssueCounter

# A view is frozen if a frame is followed by this many identical ones.
MIN_FROZEN_FRAMES = 3


class ViewChecks:
    """Finds holes, empty and frozen frames, implausible scales, wrong axes and undeclared camera motion."""

    def __init__(self, view_name: str, schema: ViewSchema, has_constant_pose: bool) -> None:
        self._view_name = view_name
        self._schema = schema
        self._is_depth = bool(schema.depth)
        self._is_assumed_fixed = has_constant_pose and schema.mount != "fixed"
        self._non_finite_frames = IssueCounter()
        self._empty_frames = IssueCounter()
        self._frozen_frames = IssueCounter()
        self._reading_count = 0
        self._hole_count = 0
        # Each of these describes the first episode that has the fault.
        self._scale_message: str | None = None
        self._axes_message: str | None = None
        self._motion_message: str | None = None

    def add_episode(self, episode_index: int, frames: np.ndarray, is_robot_moving: np.ndarray) -> None:
        """Check one episode.

        Args:
            episode_index: The index to name in issues.
            frames: (T, H, W) depth or (T, N, 3) points, in the dataset's own unit.
            is_robot_moving: (T - 1,) booleans, true where the state changes between consecutive frames.
        """
        self._count_faulty_frames(episode_index, frames, is_robot_moving)
        source_name = f"'{self._schema.key}' in episode {episode_index}"
        self._scale_message = self._scale_message or self._describe_wrong_scale(frames, source_name)
        if self._is_depth:
            self._motion_message = self._motion_message or self._describe_camera_motion(frames, episode_index)
        else:
            self._axes_message = self._axes_message or self._describe_wrong_axes(frames, source_name)

    def iter_issues(self) -> Iterator[DatasetIssue]:
        """Yield the issues of all episodes added so far."""
        key = self._schema.key
        if self._non_finite_frames:
            message = (
                f"'{key}' holds NaN or infinity {self._non_finite_frames}. "
                f"If those are points with no reading, import with views.{self._view_name}.nan_is_hole=true."
            )
            yield DatasetIssue("error", "nan", key, message)
        if self._empty_frames:
            message = f"'{key}' is all zeros, or has no reading, {self._empty_frames}."
            yield DatasetIssue("error", "zero_frames", key, message)
        if self._axes_message:
            yield DatasetIssue("error", "behind_camera", key, self._axes_message)
        if self._motion_message:
            yield DatasetIssue("warning", "moving_camera", key, self._motion_message)
        if self._frozen_frames:
            message = f"'{key}' is frozen while the robot moves {self._frozen_frames}."
            yield DatasetIssue("warning", "frozen_frames", key, message)
        if self._scale_message:
            yield DatasetIssue("warning", "scale", key, self._scale_message)
        if self._hole_count and not self._non_finite_frames:
            description = "pixels are holes" if self._is_depth else "points are NaN"
            message = (
                f"In '{key}', {self._hole_count:,} of {self._reading_count:,} {description} "
                f"({self._hole_count / self._reading_count:.0%}). They are skipped."
            )
            yield DatasetIssue("note", "holes", key, message)

    def _count_faulty_frames(self, episode_index: int, frames: np.ndarray, is_robot_moving: np.ndarray) -> None:
        is_empty, has_holes, is_repeated = np.zeros((3, len(frames)), bool)
        for t, frame in enumerate(frames):
            is_hole = self._find_holes(frame)
            self._reading_count += is_hole.size
            self._hole_count += int(np.count_nonzero(is_hole))
            is_empty[t] = is_hole.all() or not frame.any()
            has_holes[t] = is_hole.any()
            is_repeated[t] = t > 0 and frame.tobytes() == frames[t - 1].tobytes()
        self._empty_frames.add_episode(episode_index, is_empty)
        if not self._is_depth and not self._schema.nan_is_hole:
            self._non_finite_frames.add_episode(episode_index, has_holes)
        # A simulated cloud from which the robot has been removed can repeat exactly.
        if self._is_depth or self._schema.shows_robot is not False:
            is_stale = is_repeated[1:] & is_robot_moving & ~is_empty[1:]
            is_frozen = ndimage.binary_opening(is_stale, np.ones(MIN_FROZEN_FRAMES))
            self._frozen_frames.add_episode(episode_index, is_frozen, first_frame=1)

    def _find_holes(self, frame: np.ndarray) -> np.ndarray:
        is_finite = np.isfinite(frame)
        if self._is_depth:
            return ~(is_finite & (frame > 0))
        return ~(is_finite[:, 0] & is_finite[:, 1] & is_finite[:, 2])

    def _describe_wrong_scale(self, frames: np.ndarray, source_name: str) -> str | None:
        if self._is_depth and is_opengl_buffer(frames, self._schema):
            return f"{source_name} {OPENGL_BUFFER_DESCRIPTION}, or set views.{self._view_name}.skip=true."
        metres_per_unit = self._schema.metres_per_unit
        middle_frame = frames[len(frames) // 2] * np.float32(metres_per_unit or 1)
        description = describe_implausible_scale(middle_frame, self._is_depth)
        if not description:
            return None
        assumption = f"At {metres_per_unit:g} m per unit" if metres_per_unit else "Taken as metres"
        return (
            f"{assumption}, {source_name} {description}. For views.{self._view_name}.metres_per_unit, "
            f"{suggest_unit(frames[0], self._is_depth)}."
        )

    def _describe_wrong_axes(self, points: np.ndarray, source_name: str) -> str | None:
        description = describe_points_behind_camera(points, self._schema, self._view_name)
        return f"{source_name} {description}." if description else None

    def _describe_camera_motion(self, depth: np.ndarray, episode_index: int) -> str | None:
        metres_per_unit = self._schema.metres_per_unit
        if not (self._is_assumed_fixed and metres_per_unit and detect_camera_motion(depth, metres_per_unit)):
            return None
        section = f"views.{self._view_name}"
        return (
            f"Most of '{self._schema.key}' changes in episode {episode_index}, as if the camera moved, but its pose is "
            f"constant. Set {section}.tool_from_camera, or {section}.mount=fixed if it is fixed."
        )
