"""The preprocessing from raw observations to policy inputs, which training, evaluation and deployment all use."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.backend import ProcessedObservation
from ..core.errors import TcfmError, require
from ..core.policy_spec import PolicySpec
from ..core.specs import Observation, ViewSpec, check_arrays
from .camera import PinholeCamera
from .filters.background import Background
from .filters.outliers import compute_inlier_mask, compute_interior_mask
from .filters.table_plane import compute_heights, fit_table
from .observation_checks import ObservationChecker, convert_to_arrays
from .sampling import sample_farthest_points
from .unprojection import unproject


class IndexedPoints(NamedTuple):
    """The points of one view, with the indices that look up their colours.

    Attributes:
        points: (3, N) float32 coordinates.
        source_indices: (N,) each point's flat pixel index, or its index in the input cloud.
    """

    points: np.ndarray
    source_indices: np.ndarray

    def select(self, keep_mask: np.ndarray) -> IndexedPoints:
        selected_indices = np.flatnonzero(keep_mask)
        return IndexedPoints(self.points.take(selected_indices, axis=1), self.source_indices.take(selected_indices))


class Pipeline:
    """Unprojects each view, crops it, removes the robot, the table and outliers, and samples a fixed-size cloud."""

    def __init__(self, policy_spec: PolicySpec, checks_units: bool = True) -> None:
        """Set `checks_units` to False for the training data, which defines the expected magnitudes."""
        self.spec = policy_spec.observation
        self.settings = policy_spec.clouds
        for view in self.spec.views:
            require(view.color or not self.settings.color, f"clouds.color is on, but view '{view.name}' has no colour.")
        self._background = Background(policy_spec.background) if policy_spec.background else None
        self._array_specs = self.spec.get_array_specs()
        self._checker = ObservationChecker(self.spec, policy_spec.observation_ranges) if checks_units else None
        self._crop_box = self.settings.crop_box or self.spec.workspace
        self._low = np.array(self._crop_box.low if self._crop_box else [-np.inf] * 3, np.float32)
        self._high = np.array(self._crop_box.high if self._crop_box else [np.inf] * 3, np.float32)

    def __call__(self, observation: Observation, first: bool = True) -> ProcessedObservation:
        """Validate and preprocess one observation.

        Args:
            observation: The arrays of `spec`, for one frame.
            first: Whether this is an episode's first frame. The arm may occlude every view later in an episode, but
                an empty first frame indicates a wrong crop or calibration, and raises an error.

        Returns:
            The (views, points, channels) clouds and the (state_dim,) state. A view with no points, which is common
            for a wrist camera, is filled with the tool's position.
        """
        views = tuple(_resolve_view(view, observation) for view in self.spec.views)
        observation = self._validate_observation(observation, views)
        tool_position = self._get_tool_position(observation)
        clouds = np.zeros((len(views), self.settings.points, self.settings.channels), np.float32)
        empty_views = []
        for view, cloud in zip(views, clouds, strict=True):
            scene = self._extract_scene(view, observation)
            is_empty = not len(scene.source_indices)
            if view.is_cloud or is_empty:
                _check_has_readings(view, observation)
            if is_empty:
                cloud[:, :3] = 0 if tool_position is None else tool_position
                empty_views.append(view)
            else:
                self._sample_cloud(scene, observation.get(view.get_key("color")), cloud)
        if first and empty_views:
            self._check_initial_visibility(empty_views)
        return ProcessedObservation(clouds, np.array(observation["state"], np.float32))

    def extract_points(self, observation: Observation) -> np.ndarray:
        """Return the (3, N) filtered points of every view, before sampling."""
        return np.hstack([self._extract_scene(view, observation).points for view in self.spec.views])

    def has_points(self, view: ViewSpec, observation: Observation) -> bool:
        """Return whether any point of `view` remains after filtering."""
        return len(self._extract_scene(view, observation).source_indices) > 0

    def _validate_observation(self, observation: Observation, views: tuple[ViewSpec, ...]) -> Observation:
        array_specs = (
            self._array_specs if views == self.spec.views else replace(self.spec, views=views).get_array_specs()
        )
        arrays = convert_to_arrays(observation, array_specs)
        check_arrays(arrays, array_specs, "The observation")
        if self._checker:
            self._checker.check_observation(arrays, views)
        return arrays

    def _check_initial_visibility(self, empty_views: list[ViewSpec]) -> None:
        if len(empty_views) == len(self.spec.views):
            raise TcfmError(
                f"The crop is empty: apart from the robot and the table, no view has a point in "
                f"{self._crop_box or 'sight'}. Check the crop, the depth units and the camera calibration."
            )
        if self._checker:
            for view in empty_views:
                self._checker.check_visibility(view)

    def _extract_scene(self, view: ViewSpec, observation: Observation) -> IndexedPoints:
        """Return the points of a view that pass every filter."""
        if view.is_cloud:
            return self._extract_from_cloud(view, observation)
        return self._extract_from_depth(view, observation)

    def _extract_from_cloud(self, view: ViewSpec, observation: Observation) -> IndexedPoints:
        points = np.asarray(observation[view.get_key("points")]).T.astype(np.float32, order="C")
        is_inside = np.logical_and.reduce((points >= self._low[:, None]) & (points <= self._high[:, None]))
        scene = IndexedPoints(points, np.arange(len(is_inside))).select(is_inside)
        scene = self._remove_table(view, scene)
        return self._crop_to_wrist_radius(view, scene, observation)

    def _extract_from_depth(self, view: ViewSpec, observation: Observation) -> IndexedPoints:
        stride = self._compute_stride(view)
        camera = PinholeCamera.from_view(view, observation).subsample(stride)
        depth = observation[view.get_key("depth")][::stride, ::stride]
        if view.shows_robot:
            robot_mask = np.zeros(depth.shape, bool)
        else:
            robot_mask = observation[view.get_key("robot_mask")][::stride, ::stride]
        scene = IndexedPoints(*unproject(depth, camera, robot_mask, self._low, self._high))
        scene = self._remove_table(view, scene)
        scene = self._crop_to_wrist_radius(view, scene, observation)
        if self.settings.despeckle:
            scene = scene.select(compute_inlier_mask(depth, scene.source_indices, float(camera.intrinsics[0, 0])))
            if self._crop_box:
                scene = scene.select(compute_interior_mask(scene.points, self._low, self._high))
        if stride == 1:
            return scene
        row_indices, column_indices = np.divmod(scene.source_indices, depth.shape[1])
        return IndexedPoints(scene.points, stride * (row_indices * view.shape[1] + column_indices))

    def _compute_stride(self, view: ViewSpec) -> int:
        """Return the pixel stride for a depth image, which may have far more pixels than sampling can use."""
        if not self.settings.despeckle:
            return 1
        min_pixel_count = max(self.settings.min_pixels, self.settings.min_pixels_per_point * self.settings.points)
        return max(1, math.isqrt(math.prod(view.shape) // min_pixel_count))

    def _remove_table(self, view: ViewSpec, scene: IndexedPoints) -> IndexedPoints:
        table_height = self.spec.table_height
        if table_height is None or not view.shows_table:
            return scene
        if view.mount == "fixed":
            plane, margin = fit_table(scene.points, table_height, self.settings.table_margin)
        else:  # at close range, the floor of a tray can fill the view and be mistaken for the table
            plane = np.array([0, 0, table_height], float)
            margin = self.settings.table_margin
        heights = compute_heights(scene.points, plane)
        # Measuring heights from the fitted plane cancels the vertical component of a calibration error.
        scene.points[2] = heights + table_height
        return scene.select(np.abs(heights) > margin)

    def _crop_to_wrist_radius(self, view: ViewSpec, scene: IndexedPoints, observation: Observation) -> IndexedPoints:
        if view.mount != "wrist" or (tool_position := self._get_tool_position(observation)) is None:
            return scene
        squared_distances = np.square(scene.points - tool_position[:, None]).sum(axis=0)
        return scene.select(squared_distances <= self.settings.wrist_radius**2)

    def _sample_cloud(self, scene: IndexedPoints, colors: np.ndarray | None, cloud: np.ndarray) -> None:
        """Fill the (points, channels) `cloud` with farthest-point samples of `scene`."""
        if self._background:
            is_background = self._background.contains(scene.points)
            weights = np.where(is_background, self.settings.background_weight, 1)
            sample_indices = sample_farthest_points(scene.points, len(cloud), weights)
            cloud[:, -1] = is_background[sample_indices]
        else:
            sample_indices = sample_farthest_points(scene.points, len(cloud))
        cloud[:, :3] = scene.points[:, sample_indices].T
        if self.settings.color and colors is not None:
            cloud[:, 3:6] = colors.reshape(-1, 3)[scene.source_indices[sample_indices]] / 255

    def _get_tool_position(self, observation: Observation) -> np.ndarray | None:
        if not self.spec.tool_position:
            return None
        return np.asarray(observation["state"], np.float32)[list(self.spec.tool_position)]


def _resolve_view(view: ViewSpec, observation: Observation) -> ViewSpec:
    """Return `view` as the observation provides it. A depth image may replace a base-frame point cloud."""
    if not view.is_cloud or view.frame != "base" or view.get_key("points") in observation:
        return view
    depth = observation.get(view.get_key("depth"))
    return view if depth is None else replace(view, shape=np.shape(depth), shows_table=True)


def _check_has_readings(view: ViewSpec, observation: Observation) -> None:
    """Raise for an all-zero frame, which indicates a failed sensor unless the robot occludes a wrist camera."""
    readings = observation[view.get_key("points" if view.is_cloud else "depth")]
    is_occluded = view.mount == "wrist" and np.all(observation.get(view.get_key("robot_mask"), False))
    require(np.any(readings) or is_occluded, f"The crop is empty: view '{view.name}' has no readings at all.")
