"""Detection of constraints that were given in a unit other than metres, and would therefore never be active."""

import numpy as np

from ..errors import require
from ..policy_spec import PolicySpec
from .definition import Constraints
from .shapes import Box

MAX_ZONE_DISTANCE = 1.5  # Metres from the workspace, beyond which no link of the arm can be.
MAX_BOX_SIDE = 6.0  # Metres. A `keep_in` box that is larger on every axis cannot limit an arm.
DEFAULT_WORKSPACE_RADIUS = 1.5  # Metres, for a policy that does not store the range of its training states.


def check_zone_scale(
    constraints: Constraints, policy_spec: PolicySpec, tool_position: np.ndarray | None = None
) -> None:
    """Raise `TcfmError` if the boundary of a zone is out of the robot's reach.

    Args:
        constraints: The zones to check.
        policy_spec: Its range of tool positions in the training data defines the workspace.
        tool_position: (3,) the centre of the workspace in metres, if `policy_spec` has no such range. Without
            either, nothing is checked.
    """
    ranges = policy_spec.observation_ranges
    if ranges and (columns := policy_spec.observation.tool_position):
        corners = np.array([ranges.state_low, ranges.state_high])[:, columns]
        workspace_centre = corners.mean(axis=0)
        workspace_radius = float(np.linalg.norm(corners[1] - workspace_centre))
    elif tool_position is not None:
        workspace_centre = np.asarray(tool_position, float)
        workspace_radius = DEFAULT_WORKSPACE_RADIUS
    else:
        return
    centre_distances = {
        f"keep_out[{index}]": float(solid.distance(workspace_centre)) - solid.radius
        for index, solid in enumerate(constraints.keep_out)
    }
    for index, region in enumerate(constraints.keep_in):
        if isinstance(region, Box):
            shortest_side = np.subtract(region.high, region.low).min()
            require(
                shortest_side < MAX_BOX_SIDE,
                f"keep_in[{index}] is at least {shortest_side:.3g} m on every side. Give constraints in metres. For a "
                "single wall or floor, use a half_space.",
            )
        else:
            (face,) = region.get_faces()
            centre_distances[f"keep_in[{index}]"] = float(face[3] - face[:3] @ workspace_centre)
    for name, centre_distance in centre_distances.items():
        distance = centre_distance - workspace_radius
        require(
            distance < MAX_ZONE_DISTANCE,
            f"{name} is {distance:.3g} m from the robot's workspace, so it could never be active. Give constraints "
            "in metres, in the robot's base frame.",
        )
