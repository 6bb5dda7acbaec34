"""Declaring a dataset's schema, and its effect on conversion."""

import inspect
import re
from dataclasses import fields

import numpy as np
import pytest

from tcfm.core.errors import TcfmError
from tcfm.datasets.conversion.converter import ConvertedDataset
from tcfm.datasets.readers.registry import open_reader
from tcfm.datasets.schema import ActionSchema, DatasetSchema, StateSchema, ViewSchema
from tcfm.workflows.data_options import DataOptions
from tcfm.workflows.options import parse_arguments


@pytest.fixture
def read_opengl_cloud(tmp_path, write_buffer, random_walk_episodes):
    """A function that converts the first episode of a cloud whose points all have negative z."""
    for episode in random_walk_episodes:
        episode["point_cloud"][..., 2] -= 1
    reader = open_reader(write_buffer(tmp_path, random_walk_episodes))

    def read_cloud(camera_axes):
        pose = np.eye(4).tolist()
        view = ViewSchema(metres_per_unit=1, frame="camera", base_from_camera=pose, camera_axes=camera_axes)
        schema = reader.declared_schema.merge_overrides(DatasetSchema(views={"cloud": view}))
        return ConvertedDataset(reader, schema).read(0)["cloud_points"]

    return read_cloud


def test_cloud_behind_camera_raises_without_declared_axes(read_opengl_cloud):
    with pytest.raises(TcfmError, match="behind the camera"):
        read_opengl_cloud(camera_axes=None)


def test_opengl_axes_negate_y_and_z(read_opengl_cloud, random_walk_episodes):
    expected_points = random_walk_episodes[0]["point_cloud"][..., :3] * [1, -1, -1]
    np.testing.assert_equal(read_opengl_cloud(camera_axes="opengl"), expected_points)


@pytest.fixture
def merged_schema(tmp_path, monkeypatch):
    """The schema from a spec file in the home directory, with dataset keys from the command line."""
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "camera.txt").touch()
    (tmp_path / "spec.yaml").write_text("action: {kind: delta}\nviews: {000010: {intrinsics: ~/camera.txt}}")
    options = parse_arguments(DataOptions, ["data=x", "spec=~/spec.yaml", "action.key=other", "views.000010.depth=z"])
    return options.resolve_schema(DatasetSchema())


def test_command_line_key_keeps_fields_of_spec_file(merged_schema):
    assert merged_schema.action == ActionSchema(key="other", kind="delta")


def test_tilde_in_spec_file_is_expanded(merged_schema, tmp_path):
    assert merged_schema.views == {"000010": ViewSchema(depth="z", intrinsics=str(tmp_path / "camera.txt"))}


@pytest.mark.parametrize("schema_class", [ActionSchema, StateSchema, ViewSchema, DatasetSchema])
def test_docstring_describes_every_schema_field(schema_class):
    documented_names = re.findall(r"^    (\w+): ", inspect.getdoc(schema_class), re.MULTILINE)
    assert documented_names == [field.name for field in fields(schema_class)]
