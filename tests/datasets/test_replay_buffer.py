import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

from tcfm.cli.main import main
from tcfm.core.errors import TcfmError
from tcfm.datasets.loading import open_dataset
from tcfm.datasets.readers.registry import open_reader
from tcfm.policy import load

RNG = np.random.default_rng(0)
ARRAYS = {
    "data/point_cloud": RNG.normal(size=(30, 16, 6)),
    "data/state": RNG.normal(size=(30, 9)),
    "data/action": RNG.normal(size=(30, 22)),
    "meta/episode_ends": np.array([12, 30]),
}


def read_episodes(path):
    return list(open_dataset(path)[0])


def write_replay_buffer(path, overrides=None, zarr_format=2, is_sharded=False):
    root = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    for key, array in (ARRAYS | (overrides or {})).items():
        if array is not None:
            shards = {"shards": (16, *array.shape[1:])} if is_sharded else {}
            root.create_array(key, data=array, chunks=(8, *array.shape[1:]), **shards)
    return path


@pytest.mark.parametrize("container", ["directory", "zip of content", "zip of directory"])
@pytest.mark.parametrize("options", [{}, {"zarr_format": 3}, {"zarr_format": 3, "is_sharded": True}])
def test_episodes_are_independent_of_container_and_format(tmp_path, container, options):
    path = write_replay_buffer(tmp_path / "in/mes démos", **options)
    if container != "directory":
        path = Path(shutil.make_archive(tmp_path / "packed", "zip", path if "content" in container else path.parent))
    first_episode, second_episode = read_episodes(path)
    np.testing.assert_equal(first_episode["action"], ARRAYS["data/action"][:12].astype(np.float32))
    np.testing.assert_equal(second_episode["cloud_points"], ARRAYS["data/point_cloud"][12:, :, :3].astype(np.float32))


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"data/state": None}, "no robot state .* data/action, data/point_cloud"),
        ({"meta/episode_ends": np.array([12, 31])}, "30 frames, but meta/episode_ends counts 31"),
        ({"meta/episode_ends": np.array([12, 12, 30])}, "episode 1 has 0 frames"),
        ({"meta/episode_ends": np.zeros(0, int)}, "no episodes"),
        ({"data/action": np.ones((30, 2, 4))}, r"'data/action' .* has shape \(30, 2, 4\)"),
        ({"data/point_cloud": np.ones((30, 16, 2))}, "'data/point_cloud' .* has shape"),
        (
            {"data/state": np.where(np.arange(30)[:, None] == 14, np.nan, 1)},
            "episode 1: 'data/state' holds NaN .* frame 2",
        ),
    ],
)
def test_invalid_array_raises_with_its_key(tmp_path, overrides, expected_message):
    with pytest.raises(TcfmError, match=expected_message):
        read_episodes(write_replay_buffer(tmp_path, overrides))


@pytest.mark.parametrize("options", [{}, {"zarr_format": 3, "is_sharded": True}])
@pytest.mark.slow
def test_missing_or_truncated_array_file_raises(tmp_path, options):
    file_paths = [
        path
        for path in write_replay_buffer(tmp_path, **options).glob("*/*/**/*")
        if path.is_file() and path.name != ".zattrs"
    ]
    assert len(file_paths) > 10
    for path in file_paths:
        content = path.read_bytes()
        for corrupt_file in (path.unlink, lambda path=path, content=content: path.write_bytes(content[:10])):
            corrupt_file()
            with pytest.raises(TcfmError, match="damaged"):
                read_episodes(tmp_path)
        path.write_bytes(content)


@pytest.mark.parametrize("overrides", [{"filters": [{"id": "pickle"}]}, {"compressor": {"id": "pickle"}}])
def test_pickle_codec_raises(tmp_path, overrides):
    metadata_path = write_replay_buffer(tmp_path) / "data/action/.zarray"
    metadata_path.write_text(json.dumps(json.loads(metadata_path.read_text()) | overrides))
    with pytest.raises(TcfmError, match=r"'data/action'.*'pickle'"):
        open_dataset(tmp_path)


def test_oversized_array_raises_before_reading(tmp_path):
    metadata_path = write_replay_buffer(tmp_path) / "data/point_cloud/.zarray"
    metadata_path.write_text(json.dumps(json.loads(metadata_path.read_text()) | {"shape": [30, 10**12, 6]}))
    with pytest.raises(TcfmError, match="point_cloud"):
        open_dataset(tmp_path)


def test_unused_cloud_key_is_reported(tmp_path, write_buffer, random_walk_episodes):
    write_buffer(tmp_path, [episode | {"wrist": episode["point_cloud"]} for episode in random_walk_episodes])
    _, issues = open_dataset(tmp_path)
    assert [(issue.kind, issue.key) for issue in issues] == [("unused_view", "data/wrist")]


def write_buffer_with_omitted_chunk(path):
    """Write a buffer whose last action chunk zarr omits, since it is all zeros. Return the actions."""
    actions = np.random.default_rng(0).normal(size=(21, 3)).astype("f4")
    actions[[6, 20]] = 0
    root = zarr.open_group(path, mode="w", zarr_format=2)
    root.create_array("data/action", data=actions, chunks=(10, 3))
    root["data/state"] = actions.cumsum(axis=0) - actions
    root["meta/episode_ends"] = np.array([7, 21])
    assert not (path / "data/action/2.0").exists()
    return actions


def test_omitted_zero_chunk_is_read_as_zeros(tmp_path):
    actions = write_buffer_with_omitted_chunk(tmp_path)
    np.testing.assert_equal(open_reader(tmp_path).read(1, "data/action"), actions[7:])


def test_missing_nonzero_chunk_raises(tmp_path):
    write_buffer_with_omitted_chunk(tmp_path)
    (tmp_path / "data/action/1.0").unlink()
    with pytest.raises(TcfmError, match=r"missing the chunk 1\.0"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("overrides", "expected_note"), [({}, "Tool-relative points"), ({"data/point_cloud": None}, "state alone")]
)
@pytest.mark.slow
def test_train_reports_features_that_missing_schema_disables(tmp_path, capsys, overrides, expected_note):
    assert (
        main(
            ["train", f"data={write_replay_buffer(tmp_path / 'data', overrides)}", f"out={tmp_path / 'run'}", "steps=2"]
        )
        == 0
    )
    assert expected_note in capsys.readouterr().out
    assert main(["eval", f"run={tmp_path / 'run'}", "task=reach"]) == 2
    assert "does not fit" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "episode_count", "frame_count", "constant_columns"),
    [("egg", 3, 105, [3, 5, 6]), ("flower", 3, 311, [5]), ("jar", 1, 36, [3, 4, 11])],
)
@pytest.mark.slow
def test_public_buffer_trains_without_import(public_data, tmp_path, name, episode_count, frame_count, constant_columns):
    episodes = read_episodes(public_data / f"demogen/{name}.zarr")
    expected_actions = np.concatenate([episode["action"] for episode in episodes])
    assert len(episodes) == episode_count
    assert len(expected_actions) == frame_count
    assert main(["train", f"data={public_data}/demogen/{name}.zarr", f"out={tmp_path}", "steps=300"]) == 0
    policy = load(tmp_path)
    policy.reset(seed=0)
    observations = [
        {key: frames[t] for key, frames in episode.items()}
        for episode in episodes
        for t in range(len(episode["action"]))
    ]
    actions = np.array([policy.plan(observation)[0] for observation in observations])
    np.testing.assert_equal(actions[:, constant_columns], expected_actions[:, constant_columns])
    assert abs(actions - expected_actions).mean() < 0.8 * abs(expected_actions - expected_actions.mean(axis=0)).mean()
