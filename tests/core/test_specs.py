import numpy as np
import pytest

from tcfm.core.errors import TcfmError
from tcfm.core.specs import ActionSpec, BoundingBox, ObservationSpec, ViewSpec


@pytest.mark.parametrize(
    ("spec_class", "fields", "expected_message"),
    [
        (BoundingBox, {"low": (0, 0, -np.inf), "high": (1, 1, 1)}, "finite"),
        (ViewSpec, {"name": "../front", "shape": (8,)}, "name"),
        (ViewSpec, {"name": "front", "shape": (8, 8, 3)}, "shape"),
        (ObservationSpec, {"views": (ViewSpec("a", (8,)),) * 2, "state_names": ("x",)}, "same name"),
        (ObservationSpec, {"views": (), "state_names": ("x", "y"), "tool_position": (0, 1, 2)}, "tool_position"),
        (ActionSpec, {"names": ("a",), "gripper": 1}, "gripper"),
        (ActionSpec, {"names": ("a",), "bounds": ((0, np.inf),)}, "finite"),
    ],
)
def test_invalid_spec_is_rejected(spec_class, fields, expected_message):
    with pytest.raises(TcfmError, match=expected_message):
        spec_class(**fields)


@pytest.mark.parametrize(
    ("corners", "expected_message"),
    [([0, 0, 0, 1, 1], "crop must be six numbers"), ([0, 0, 0, 1, 0, 1], "crop is empty")],
)
def test_invalid_box_corners_raise_with_the_reason(corners, expected_message):
    with pytest.raises(TcfmError, match=expected_message):
        BoundingBox.from_corners(corners, "crop")
