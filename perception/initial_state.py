"""Detects an episode whose first frame is outside the distribution of the demonstrations' first frames."""

import numpy as np
from scipy.spatial import KDTree

from ..core.backend import ProcessedObservation
from ..core.geometry.rotations import to_rotation
from ..core.policy_spec import InitialStateSummary, PolicySpec
from ..core.specs import ObservationSpec

MAX_INITIAL_STATES = 200
VOXEL_CENTIMETRES = 4
MAX_TOOL_DISTANCE = 0.1  # metres from the nearest demonstrated start
MAX_TOOL_ANGLE = np.radians(30)
NOVEL_POINT_DISTANCE = 0.08  # metres from every point of the demonstrations' first frames
MAX_NOVEL_FRACTION = 0.3  # of the points


def summarize_initial_states(spec: ObservationSpec, first_frames: ProcessedObservation) -> InitialStateSummary:
    """Summarise the stacked first frames of the demonstrations."""
    points_in_centimetres = 100 * _get_scene_points(spec, first_frames.clouds)
    voxel_centres = VOXEL_CENTIMETRES * (points_in_centimetres / VOXEL_CENTIMETRES).round().astype(int)
    return InitialStateSummary(
        states=first_frames.state.astype(float).round(4).tolist(),
        scene=[(x, y, z) for x, y, z in np.unique(voxel_centres, axis=0).tolist()],
    )


def check_initial_state(policy_spec: PolicySpec, frame: ProcessedObservation) -> list[str]:
    """Describe each way in which one preprocessed frame is far from every demonstration's first frame."""
    spec = policy_spec.observation
    summary = policy_spec.starts
    if not (summary and spec.tool_position and spec.tool_rotation):
        return []
    deviations = []

    states = np.array(summary.states)
    distances = np.linalg.norm((states - frame.state)[:, spec.tool_position], axis=1)
    demonstrated_rotations = to_rotation(states[:, spec.tool_rotation], "6d")
    current_rotation = to_rotation(frame.state[None, spec.tool_rotation], "6d")
    angles = (demonstrated_rotations * current_rotation.inv()).magnitude()
    nearest_index = np.maximum(distances / MAX_TOOL_DISTANCE, angles / MAX_TOOL_ANGLE).argmin()
    distance = distances[nearest_index]
    angle = angles[nearest_index]
    if distance > MAX_TOOL_DISTANCE or angle > MAX_TOOL_ANGLE:
        deviations.append(
            f"the tool is {100 * distance:.0f} cm and {np.degrees(angle):.0f}° from the nearest demonstrated start"
        )

    if summary.scene:
        point_distances, _ = KDTree(np.array(summary.scene) / 100).query(_get_scene_points(spec, frame.clouds))
        novel_fraction = np.mean(point_distances > NOVEL_POINT_DISTANCE)
        if novel_fraction > MAX_NOVEL_FRACTION:
            deviations.append(
                f"{novel_fraction:.0%} of the points are where no demonstration had any, so check whether a camera or "
                "the table has moved"
            )
    return deviations


def _get_scene_points(spec: ObservationSpec, clouds: np.ndarray) -> np.ndarray:
    """Return the (N, 3) points of the fixed views, or of every view if none is fixed."""
    view_indices = [index for index, view in enumerate(spec.views) if view.mount == "fixed"]
    if view_indices:
        clouds = clouds.take(view_indices, axis=-3)
    return clouds[..., :3].reshape(-1, 3)
