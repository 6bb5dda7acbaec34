import pickle

import numpy as np
import pytest

from tcfm.core.constraints import Box, Constraints, HalfSpace, Sphere
from tcfm.core.errors import ConstraintViolationError, TcfmError

SPHERE = Sphere((0.15, 0, 0.1), 0.04)


def is_above_floor(points):
    return points[:, 2] > 0


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"keep_in": [Box((0, 0, 0), (1, 1, 1)), HalfSpace((2, 0, 0), (1, 0, 0))]}, "feasible set is empty"),
        ({"keep_out": [SPHERE]}, "needs tool_radius"),
        ({"keep_in": [SPHERE]}, "keep_in cannot hold a Sphere"),
        ({"keep_in": SPHERE}, "is a list"),
        ({"speed": float("nan")}, "speed must be"),
        ({"margin": None}, "margin cannot be None"),
        ({"oracles": [is_above_floor], "method": "projection"}, "an oracle has none"),
        ({"reward": is_above_floor}, "cannot raise a reward"),
        ({"acceleration": 1, "method": "coordinates"}, "only keep_in boxes and speed"),
    ],
)
def test_invalid_settings_are_rejected(settings, expected_message):
    with pytest.raises(TcfmError, match=expected_message):
        Constraints(**settings)


def test_violation_error_keeps_constraint_name_and_message_when_pickled():
    constraints = Constraints(keep_out=[Sphere((1, 0, 0), 0.1), SPHERE], tool_radius=0)
    with pytest.raises(ConstraintViolationError) as raised:
        constraints.check_position(np.array(SPHERE.centre), "The tool")
    restored = pickle.loads(pickle.dumps(raised.value))
    assert restored.constraint_name == "keep_out[1]"
    assert str(restored) == str(raised.value)


def test_obstacle_mask_marks_only_keep_out_and_oracles():
    constraints = Constraints(
        keep_in=[HalfSpace((0, 0, 0), (0, 0, 1))],
        keep_out=[SPHERE],
        functions=[lambda points: points[:, 0]],
        oracles=[is_above_floor],
        tool_radius=0,
    )
    expected = {"keep_in[0]": False, "keep_out[0]": True, "functions[0]": False, "oracles[0]": True}
    assert dict(zip(constraints.names, constraints.obstacle_mask, strict=True)) == expected
