"""Spot's collision geometry and ready pose."""

import re
from itertools import product

import numpy as np
import pytest

from tcfm.core.cell import CELL_DIRECTORY
from tcfm.deploy.drivers.spot_sweep import READY_JOINTS
from tcfm.perception.arm import Arm

ARM = Arm("spot")
# Measured on the visual meshes of bdaiinstitute/spot_description, in each link's frame.
MESH_BOUNDS = {
    "sh0": [[-0.0794, -0.1056, -0.107], [0.0528, 0.105, 0.0522]],
    "sh1": [[-0.0301, -0.0429, -0.0331], [0.3683, 0.0395, 0.033]],
    "el0": [[-0.0281, -0.0462, -0.0281], [0.1378, 0.0462, 0.1141]],
    "el1": [[-0.264, -0.0682, -0.0391], [0.0333, 0.0376, 0.0391]],
    "wr0": [[-0.0452, -0.0672, -0.0387], [0.054, 0.0396, 0.0387]],
    "wr1": [[0.0555, -0.042, -0.0607], [0.2357, 0.042, 0.0384]],
}
FINGER_BOUNDS = np.add([[-0.0165, -0.0485, -0.0605], [0.125, 0.0485, 0.0166]], [0.11745, 0, 0.01482])  # closed, in wr1


@pytest.mark.parametrize("link", ARM.geometry.links[1:], ids=lambda link: link.name)
def test_each_link_has_the_bounds_of_its_mesh(link):
    corners = np.reshape(link.boxes, (-1, 3))
    np.testing.assert_allclose([corners.min(axis=0), corners.max(axis=0)], MESH_BOUNDS[link.name], atol=0.003)


def test_closed_finger_encloses_the_bounds_of_its_mesh():
    frames = ARM.compute_frames(np.zeros(6), 0)
    wrist_from_finger = np.linalg.solve(frames[-2], frames[-1])
    boxes = np.reshape(ARM.geometry.jaws[0].boxes, (-1, 2, 3))
    corners = np.array([corner for box in boxes for corner in product(*box.T, [1])]) @ wrist_from_finger[:3].T
    excess = np.array([FINGER_BOUNDS[0] - corners.min(axis=0), corners.max(axis=0) - FINGER_BOUNDS[1]])
    assert excess.min() > -0.001
    assert excess.max() < 0.015


def test_box_in_the_template_contains_the_gripper_in_the_ready_pose():
    match = re.search(r"must contain \[(.*?)\]", (CELL_DIRECTORY / "spot.yaml").read_text())
    low, high = np.reshape([float(value) for value in match[1].split(",")], (2, 3))
    base_from_tool = ARM.compute_tool_pose(READY_JOINTS)
    points = ARM.compute_tool_points() @ base_from_tool[:3, :3].T + base_from_tool[:3, 3]
    assert (points > low + 0.02).all()
    assert (points < high - 0.02).all()
