"""Suggests a crop box and a table height from a dataset's points."""

import numpy as np

from .preview import Crop

TOOL_MARGIN = 0.25  # metres around the end effector's path
PADDING_FRACTION = 0.03  # of the box's longest side
TABLE_THICKNESS = 0.01  # metres
MIN_TABLE_POINT_FRACTION = 0.2
MIN_TABLE_HEIGHT = 0.3  # metres above the floor
# The floor is in view if over MAX_FLOOR_POINT_FRACTION of the points are more than DEPTH_BELOW_TABLE under the table.
DEPTH_BELOW_TABLE = 0.1  # metres
MAX_FLOOR_POINT_FRACTION = 0.01


def suggest_crop(points: np.ndarray, tool_positions: np.ndarray | None) -> Crop:
    """Fit a box around most of the points, near the end effector's path and above the floor.

    Args:
        points: (N, 3) points of several frames, in metres.
        tool_positions: (M, 3) end-effector positions in the same frame, if they are known.
    """
    lower, upper = np.percentile(points, [0.5, 99.5], axis=0)
    padding = PADDING_FRACTION * (upper - lower).max()
    lower = lower - padding
    upper = upper + padding
    if tool_positions is not None:
        reachable_lower = np.maximum(lower, tool_positions.min(axis=0) - TOOL_MARGIN)
        reachable_upper = np.minimum(upper, tool_positions.max(axis=0) + TOOL_MARGIN)
        if (reachable_lower < reachable_upper).all():
            lower = reachable_lower
            upper = reachable_upper

    inside_points = points[((points >= lower) & (points <= upper)).all(axis=1)]
    heights = inside_points[:, 2]
    table_height = _find_table_height(heights)
    if table_height is not None and (heights < table_height - DEPTH_BELOW_TABLE).mean() > MAX_FLOOR_POINT_FRACTION:
        # The task is on the table, so the crop is the space above the table's own points.
        table_points = inside_points[np.abs(heights - table_height) < TABLE_THICKNESS]
        lower[:2], upper[:2] = np.percentile(table_points[:, :2], [0.1, 99.9], axis=0)
        lower[2] = table_height - DEPTH_BELOW_TABLE
    return Crop([round(float(bound), 3) for bound in (*lower, *upper)], table_height)


def _find_table_height(heights: np.ndarray) -> float | None:
    """Return the height of the highest horizontal surface that holds a large fraction of the points."""
    heights = np.sort(heights)
    point_counts = np.searchsorted(heights, heights + TABLE_THICKNESS) - np.arange(len(heights))
    surface_indices = np.flatnonzero(point_counts > MIN_TABLE_POINT_FRACTION * len(heights))
    if not len(surface_indices):
        return None
    # Surfaces that are closer together than a floor and a table are the table and a flat object on it.
    surface_indices = surface_indices[heights[surface_indices] > heights[surface_indices[-1]] - MIN_TABLE_HEIGHT]
    densest_index = surface_indices[point_counts[surface_indices].argmax()]
    median_height = float(heights[densest_index + point_counts[densest_index] // 2])
    return round(median_height, 3) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
