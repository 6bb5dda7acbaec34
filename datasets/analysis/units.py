"""Checks that clouds and depth images are plausible in their declared unit and camera axes."""

import numpy as np

from ..schema import ViewSchema
from .camera_motion import SAMPLE_FRAME_COUNT, detect_camera_motion
from .sampling import select_spaced_indices

UNIT_NAMES = {
    1.0: "metres",
    0.01: "centimetres",
    0.001: "millimetres",
    0.00025: "an L515's unit",
    0.0001: "a D405's unit",
}
# Limits on the scene scale, which is the median depth or the extent of a cloud, in metres.
MIN_PLAUSIBLE_DEPTH = 0.02
MIN_PLAUSIBLE_EXTENT = 0.004
MAX_PLAUSIBLE_SCALE = 10.0
MIN_TYPICAL_SCALE = 0.15
MAX_TYPICAL_SCALE = 3.0

MAX_SAMPLE_COUNT = 4096
MAX_FRACTION_BEHIND_CAMERA = 0.1
OPENGL_BUFFER_DESCRIPTION = (
    "lies just under 1, like a raw OpenGL depth buffer, which is not linear in distance. "
    "Convert it to metres with its near and far planes"
)


def describe_implausible_scale(frame: np.ndarray, is_depth: bool) -> str | None:
    """Return an error phrase if one (H, W) depth image or (N, 3) cloud cannot be in metres."""
    scale = _measure_scene_scale(frame, is_depth)
    min_scale = MIN_PLAUSIBLE_DEPTH if is_depth else MIN_PLAUSIBLE_EXTENT
    if scale > MAX_PLAUSIBLE_SCALE or 0 < scale < min_scale:
        return f"{_describe_scale(scale, is_depth)} m, which is implausible"
    return None


def suggest_unit(first_frame: np.ndarray, is_depth: bool) -> str:
    """Return a phrase that lists the units in which an (H, W) depth image or (N, 3) cloud has a typical scale."""
    scale = _measure_scene_scale(first_frame, is_depth)
    candidates = [
        f"{metres_per_unit:g} ({unit_name})"
        for metres_per_unit, unit_name in UNIT_NAMES.items()
        if MIN_TYPICAL_SCALE <= scale * metres_per_unit <= MAX_TYPICAL_SCALE
    ]
    suggestion = " or ".join(candidates) or "no common unit"
    return f"the first frame {_describe_scale(scale, is_depth)}, which suggests {suggestion}"


def _measure_scene_scale(frame: np.ndarray, is_depth: bool) -> float:
    return _measure_median_depth(frame) if is_depth else _measure_cloud_extent(frame)


def _measure_median_depth(depth: np.ndarray) -> float:
    readings = depth[(depth > 0) & (depth < np.inf)]
    if not len(readings):
        return 0.0
    return float(np.median(readings[:: len(readings) // MAX_SAMPLE_COUNT + 1]))


def _measure_cloud_extent(points: np.ndarray) -> float:
    """Return the diagonal of the box between the 10th and 90th percentiles of (N, 3) points."""
    points = points[:: len(points) // MAX_SAMPLE_COUNT + 1]
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        return 0.0
    upper, lower = np.percentile(points, [90, 10], axis=0)
    return float(np.linalg.norm(upper - lower))


def _describe_scale(scale: float, is_depth: bool) -> str:
    return f"has a median depth of {scale:.4g}" if is_depth else f"spans {scale:.4g}"


def is_opengl_buffer(depth: np.ndarray, view: ViewSchema) -> bool:
    """Return whether an episode's (T, H, W) depth, in the file's own unit, is a nonlinear OpenGL buffer.

    A buffer holds about 1 - near / distance, so it has no holes, never exceeds 1, and is mostly close to 1.
    """
    middle_frame = depth[len(depth) // 2]
    if depth.dtype.kind != "f" or not (middle_frame.max() <= 1 and middle_frame.min() > 0):
        return False
    if middle_frame.min() > 0.85 and _measure_median_depth(middle_frame) > 0.95 and np.ptp(middle_frame) > 0:
        return True
    # Fingers near a wrist camera have much lower values, as has an arm below a fixed camera that is 1 m above a table.
    # Only a buffer stays just under 1 while the camera moves.
    frames = depth[select_spaced_indices(len(depth), SAMPLE_FRAME_COUNT)]
    if len(frames) < 2 or not frames.max() <= 1:
        return False
    if np.median([_measure_median_depth(frame) for frame in frames]) <= 0.9:
        return False
    return view.mount == "wrist" or view.tool_from_camera is not None or detect_camera_motion(depth)


def describe_points_behind_camera(points: np.ndarray, view: ViewSchema, view_name: str) -> str | None:
    """Return an error phrase if an episode's (T, N, 3) camera-frame points contradict `view.camera_axes`."""
    if view.frame != "camera":
        return None
    is_opengl = view.camera_axes == "opengl"
    distances = points[:, :: points.shape[1] // 1024 + 1, 2] * (-1.0 if is_opengl else 1.0)
    behind_counts = (distances < 0).sum(axis=1)
    fractions = behind_counts / np.maximum(1, behind_counts + (distances > 0).sum(axis=1))
    if fractions.max() <= MAX_FRACTION_BEHIND_CAMERA:
        return None
    description = f"has {fractions.max():.0%} of its points behind the camera in frame {fractions.argmax()}"
    if fractions.min() < 1 - MAX_FRACTION_BEHIND_CAMERA:
        return f"{description}. Check views.{view_name}.frame=camera, which requires z along the optical axis"
    axes = "opencv (y down, z forward)" if is_opengl else "opengl (y up, z backward)"
    return (
        f"{description}. If it is in the camera frame, set views.{view_name}.camera_axes={axes}, "
        "and specify the camera pose for the axes x right, y down, z forward"
    )
