"""Each reader returns the arrays that were written, for generated episode lengths, widths and values."""

import json

import av
import h5py
import numpy as np
import pyarrow as pa
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pyarrow import parquet

from tcfm.core.errors import TcfmError
from tcfm.datasets.readers.registry import open_reader

property_settings = settings(derandomize=True, max_examples=4, deadline=None, database=None)
DEPTH_KEY = "observation.images.top_depth"


@st.composite
def generate_episodes(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    width = draw(st.integers(2, 8))
    return [
        {
            "action": rng.normal(size=(length, width)).astype("f4"),
            "state": rng.normal(size=(length, width)).astype("f4"),
            "depth": rng.integers(300, 2000, (length, 16, 16)).astype("u2"),
        }
        for length in draw(st.lists(st.integers(1, 9), min_size=2, max_size=3))
    ]


def concatenate_episodes(episodes, key):
    return np.concatenate([episode[key] for episode in episodes])


def write_replay_buffer(root, episodes):
    group = zarr.open_group(root, mode="w")
    for key, name in {"action": "action", "state": "state", "depth": "range_image"}.items():
        group[f"data/{name}"] = concatenate_episodes(episodes, key)
    group["meta/episode_ends"] = np.cumsum([len(episode["action"]) for episode in episodes])


def write_robomimic(root, episodes):
    with h5py.File(root / "demo.hdf5", "w") as file:
        for index, episode in enumerate(episodes):
            for key, name in {"action": "actions", "state": "obs/joint_pos", "depth": "obs/range_image"}.items():
                file[f"data/demo_{index}/{name}"] = episode[key]


def write_maniskill(root, episodes):
    with h5py.File(root / "trajectory.h5", "w") as file:
        for index, episode in enumerate(episodes):
            file[f"traj_{index}/actions"] = episode["action"]
            for key, name in {"state": "agent/qpos", "depth": "sensor_data/top/depth"}.items():
                file[f"traj_{index}/obs/{name}"] = np.concatenate([episode[key], episode[key][:1]])


def write_robotwin(root, episodes):
    for index, episode in enumerate(episodes):
        with h5py.File(root / f"episode{index}.hdf5", "w") as file:
            file["joint_action/vector"] = episode["state"]
            file["observation/top/depth"] = episode["depth"]


def write_lerobot(root, episodes, row_rate_hz=10):
    """Write version 3, with all the depth frames in one lossless video at 10 Hz."""
    (root / "meta/episodes/chunk-000").mkdir(parents=True)
    (root / "data").mkdir()
    lengths = [len(episode["action"]) for episode in episodes]
    columns = {key: concatenate_episodes(episodes, key).tolist() for key in ("action", "state")}
    columns["episode_index"] = np.repeat(range(len(lengths)), lengths)
    columns["timestamp"] = np.concatenate([np.arange(length) / row_rate_hz for length in lengths])
    parquet.write_table(pa.table(columns), root / "data/0.parquet")
    boundaries = np.cumsum([0, *(len(episode["depth"]) for episode in episodes)]) / 10
    listing = {"episode_index": range(len(lengths)), "length": lengths}
    listing[f"videos/{DEPTH_KEY}/from_timestamp"] = boundaries[:-1]
    parquet.write_table(pa.table(listing), root / "meta/episodes/chunk-000/file-000.parquet")
    with av.open(root / "depth.mkv", "w") as container:
        stream = container.add_stream("ffv1", 10, width=16, height=16, pix_fmt="gray16le")
        for image in concatenate_episodes(episodes, "depth"):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="gray16le")))
        container.mux(stream.encode())
    features = {"action": {"dtype": "float32", "names": [["pan", "lift"]]}, "state": {"dtype": "float32"}}
    features[DEPTH_KEY] = {"dtype": "video", "shape": [16, 16, 1]}
    paths = {"data_path": "data/{file_index}.parquet", "video_path": "depth.mkv"}
    (root / "meta/info.json").write_text(
        json.dumps({"codebase_version": "v3.0", "fps": 10, "features": features} | paths)
    )


def create_episode(row_count, frame_count):
    depth = np.tile(500 + np.arange(frame_count, dtype="u2")[:, None, None], (1, 16, 16))
    return {"action": np.ones((row_count, 2)), "state": np.ones((row_count, 2)), "depth": depth}


@pytest.mark.parametrize(
    "write_dataset", [write_replay_buffer, write_robomimic, write_maniskill, write_robotwin, write_lerobot]
)
@property_settings
@given(episodes=generate_episodes())
def test_reader_returns_written_arrays(tmp_path_factory, write_dataset, episodes):
    root = tmp_path_factory.mktemp("dataset")
    write_dataset(root, episodes)
    reader = open_reader(root)
    (view,) = reader.declared_schema.views.values()
    assert len(reader.lengths) == len(episodes)
    for index, episode in enumerate(episodes):
        expected_actions = episode["state" if write_dataset is write_robotwin else "action"]
        np.testing.assert_equal(reader.read_columns(index, [reader.declared_schema.action.key]), expected_actions)
        np.testing.assert_equal(reader.read_columns(index, reader.declared_schema.state.keys), episode["state"])
        np.testing.assert_equal(reader.read(index, view.depth), episode["depth"])


@property_settings
@given(episodes=generate_episodes())
def test_scan_reader_returns_written_depth(tmp_path_factory, episodes):
    root = tmp_path_factory.mktemp("scan")
    Image.fromarray(episodes[0]["depth"][0]).save(root / "000010.png")
    reader = open_reader(root)
    np.testing.assert_equal(reader.read(0, reader.declared_schema.views["000010"].depth), episodes[0]["depth"][:1])


def test_video_segment_with_too_few_frames_raises(tmp_path):
    write_lerobot(tmp_path, [create_episode(8, 6), create_episode(8, 8)])
    with pytest.raises(TcfmError, match=r"episode 0 has 8 rows.* 6 video frames"):
        open_reader(tmp_path).read(0, DEPTH_KEY)


def test_timestamps_determine_rate_and_video_frames(tmp_path):
    write_lerobot(tmp_path, [create_episode(4, 8), create_episode(4, 8)], row_rate_hz=5)
    reader = open_reader(tmp_path)
    assert reader.read(1, DEPTH_KEY)[:, 0, 0].tolist() == [500, 502, 504, 506]
    assert reader.declared_schema.rate_hz == 5
    assert [issue.kind for issue in reader.problems] == ["rate"]


def test_unlisted_parquet_files_are_ignored(tmp_path):
    write_lerobot(tmp_path, [create_episode(4, 4)])
    parquet.write_table(pa.table({"joint": [1]}), tmp_path / "data/log.parquet")
    (tmp_path / "data/0.parquet").copy(tmp_path / "data/0 copy.parquet")
    reader = open_reader(tmp_path)
    assert reader.lengths == [4]
    assert [issue.kind for issue in reader.problems] == ["unlisted_file"] * 2


def test_nested_column_names_are_flattened(tmp_path):
    write_lerobot(tmp_path, [create_episode(4, 4)])
    assert open_reader(tmp_path).declared_schema.action.names == ["pan", "lift"]
