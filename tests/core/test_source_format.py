import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tcfm.core.source_format import RotationColumns


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    form=st.sampled_from(["quaternion_xyzw", "quaternion_wxyz", "rotvec", "6d", "matrix", "euler_xyz", "euler_ZYX"]),
    is_delta=st.booleans(),
    first_column=st.integers(0, 3),
    seed=st.integers(0, 1000),
)
def test_rotation_columns_round_trip(form, is_delta, first_column, seed):
    rng = np.random.default_rng(seed)
    rotation = Rotation.from_rotvec(rng.uniform(-0.6, 0.6, (5, 3)))
    values = {
        "quaternion_xyzw": rotation.as_quat(),
        "quaternion_wxyz": rotation.as_quat(scalar_first=True),
        "rotvec": rotation.as_rotvec(degrees=True),
        "6d": rotation.as_matrix().mT[:, :2].reshape(5, 6),
        "matrix": rotation.as_matrix().reshape(5, 9),
        "euler_xyz": rotation.as_euler("xyz", degrees=True),
        "euler_ZYX": rotation.as_euler("ZYX", degrees=True),
    }[form]
    other_values = rng.normal(size=(5, 3))
    vectors = np.hstack([other_values[:, :first_column], values, other_values[:, first_column:]])
    columns = tuple(range(first_column, first_column + values.shape[1]))
    conversion = RotationColumns(vectors.shape[1], columns, form, is_delta, radians_per_unit=np.pi / 180)
    converted = conversion.convert_vectors(vectors)
    expected = rotation.as_rotvec() if is_delta else rotation.as_matrix().mT[:, :2].reshape(5, 6)
    np.testing.assert_allclose(converted[:, conversion.converted_columns], expected, atol=1e-6)
    np.testing.assert_allclose(conversion.restore_vectors(converted), vectors, atol=1e-4)
