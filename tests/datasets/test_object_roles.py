"""Point roles in a pick-and-place along the x axis, with a puck at 0.2 m, its goal at 0.4 m and a distractor."""

import numpy as np
import pytest

from tcfm.datasets.annotation.object_roles import Role, find_roles
from tcfm.datasets.spooled_array import SpooledArray
from tcfm.datasets.training_data import Demonstrations

FRAME_COUNT = 41
POINTS_PER_OBJECT = 5
APPROACH_FRAME = 5
CARRY_FRAME = 25


@pytest.fixture(scope="module")
def object_roles():
    tool_positions = np.linspace([0, 0, 0], [0.4, 0, 0], FRAME_COUNT)
    puck_positions = np.maximum(tool_positions, [0.2, 0, 0])
    goal_positions = np.tile([0.4, 0, 0], (FRAME_COUNT, 1))
    distractor_positions = np.tile([0.1, 0.2, 0], (FRAME_COUNT, 1))
    object_positions = np.stack([puck_positions, goal_positions, distractor_positions], axis=1)
    clouds = SpooledArray()
    clouds.append(np.repeat(object_positions, POINTS_PER_OBJECT, axis=1)[:, None])
    demonstrations = Demonstrations(clouds, tool_positions, tool_positions, lengths=np.array([FRAME_COUNT]))
    return find_roles(demonstrations, tool_position=(0, 1, 2))


def test_puck_is_target_during_approach(object_roles):
    roles = object_roles.roles[APPROACH_FRAME][0, ::POINTS_PER_OBJECT]
    assert roles.tolist() == [Role.TARGET, Role.OTHER, Role.OTHER]


def test_goal_is_target_while_puck_is_carried(object_roles):
    roles = object_roles.roles[CARRY_FRAME][0, ::POINTS_PER_OBJECT]
    assert roles.tolist() == [Role.HANDLED, Role.TARGET, Role.OTHER]


def test_target_displacement_is_remaining_distance(object_roles):
    np.testing.assert_allclose(
        object_roles.target_displacement[[APPROACH_FRAME, CARRY_FRAME]], [[0.15, 0], [0.15, 0]], atol=1e-6
    )
