import json
from dataclasses import replace

import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from tcfm.core.errors import TcfmError
from tcfm.core.utils import outputs
from tcfm.datasets import store_arrays
from tcfm.datasets.loading import open_dataset
from tcfm.datasets.store import EpisodeStore


@pytest.fixture
def store(tmp_path, reach_dataset):
    store = EpisodeStore.create(tmp_path / "a store é.zarr", reach_dataset.observation, reach_dataset.action)
    for seed, episode in enumerate(reach_dataset.episodes[:2]):
        store.append(episode, seed)
    return store


def test_store_round_trip_is_exact(store, reach_dataset):
    opened = EpisodeStore.open(store.path)
    assert opened.observation == reach_dataset.observation
    assert opened.action == reach_dataset.action
    assert opened.provenance.seeds == (0, 1)
    np.testing.assert_equal(list(opened), reach_dataset.episodes[:2])


def test_store_is_readable_with_zarr(store, reach_dataset):
    np.testing.assert_equal(
        zarr.open_group(store.path, mode="r")["episode_000001/action"][:], reach_dataset.episodes[1]["action"]
    )


def test_all_zero_episode_is_readable(store, reach_dataset):
    store.append({key: 0 * array for key, array in reach_dataset.episodes[0].items()})
    assert not store.read(2)["action"].any()


def test_missing_or_corrupt_file_raises(store):
    file_paths = [*(store.path / "episode_000001").glob("*/*"), store.path / "zarr.json"]
    assert len(file_paths) == 13
    for path in file_paths:
        content = path.read_bytes()
        flipped = content[:-9] + bytes([content[-9] ^ 255]) + content[-8:]
        for corrupt_content in (None, b"", content[: len(content) // 2], flipped):
            if corrupt_content is None:
                path.unlink()
            else:
                path.write_bytes(corrupt_content)
            with pytest.raises(TcfmError, match=path.parent.name):
                list(EpisodeStore.open(store.path))
        path.write_bytes(content)


def test_interrupted_append_leaves_store_unchanged(store, reach_dataset, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(outputs, "write_json", lambda *_: 1 / 0)
        store.append(reach_dataset.episodes[2])
    reopened = EpisodeStore.open(store.path)
    assert len(reopened) == 2
    reopened.append(reach_dataset.episodes[3])
    np.testing.assert_equal(EpisodeStore.open(store.path).read(2), reach_dataset.episodes[3])


def test_append_with_stale_index_raises(store, reach_dataset):
    stale_store = EpisodeStore.open(store.path)
    store.append(reach_dataset.episodes[2])
    with pytest.raises(TcfmError, match="another program"):
        stale_store.append(reach_dataset.episodes[3])
    np.testing.assert_equal(EpisodeStore.open(store.path).read(2), reach_dataset.episodes[2])


def test_append_rejects_nan(store, reach_dataset):
    action = reach_dataset.episodes[0]["action"].copy()
    action[7, 1] = np.nan
    with pytest.raises(TcfmError, match="'action' holds NaN or infinity at frame 7"):
        store.append(reach_dataset.episodes[0] | {"action": action})
    assert len(EpisodeStore.open(store.path)) == 2


@pytest.mark.parametrize("version", [1, 2])
def test_index_of_earlier_version_is_upgraded(store, version):
    metadata = json.loads((store.path / "zarr.json").read_text())
    index = metadata["attributes"]["tcfm"]
    index["version"] = version
    del index["extras"], index["source_format"]
    for entry in index["episodes"]:
        del entry["failed"]
    (store.path / "zarr.json").write_text(json.dumps(metadata))
    assert EpisodeStore.open(store.path).index == replace(store.index, version=version)


def test_newer_format_version_raises(store):
    index = json.loads((store.path / "zarr.json").read_text())
    index["attributes"]["tcfm"]["version"] = 99
    (store.path / "zarr.json").write_text(json.dumps(index))
    with pytest.raises(TcfmError, match="Upgrade"):
        EpisodeStore.open(store.path)


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", "int64", "bool"])
@pytest.mark.parametrize("shape", [(1,), (7, 3), (11, 5, 4), (3, 0)])
def test_array_encoding_is_compatible_with_zarr(tmp_path, monkeypatch, shape, dtype):
    monkeypatch.setattr(store_arrays, "CHUNK_BYTES", 64)
    array = np.random.default_rng(0).integers(3, size=shape).astype(dtype)
    store_arrays.write_array(tmp_path / "tcfm", array)
    zarr_array = zarr.open_array(tmp_path / "tcfm", mode="r")
    np.testing.assert_array_equal(zarr_array[...], array, strict=True)

    zarr.create_array(
        tmp_path / "zarr",
        data=array,
        chunks=zarr_array.chunks,
        compressors=[BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"), Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True},
    )
    # Earlier versions wrote through zarr, and their arrays must be read without the fallback to zarr.
    monkeypatch.delattr(zarr, "open_array")
    np.testing.assert_array_equal(store_arrays.read_array(tmp_path / "zarr", shape, array.dtype), array, strict=True)


def test_array_rewritten_with_zarr_is_read(store, reach_dataset):
    halved = reach_dataset.episodes[0]["action"] / 2
    zarr.create_array(store.path / "episode_000000/action", data=halved, overwrite=True)
    np.testing.assert_equal(store.read(0)["action"], halved)


def test_append_keeps_unlisted_episode_directory(store, reach_dataset):
    (store.path / "episode_000002").mkdir()
    (store.path / "episode_000002/notes.txt").write_text("copied by hand")
    store.append(reach_dataset.episodes[2])
    assert (store.path / "episode_000002/notes.txt").read_text() == "copied by hand"
    np.testing.assert_equal(EpisodeStore.open(store.path).read(2), reach_dataset.episodes[2])


def test_append_rejects_color_from_zero_to_one(store, reach_dataset):
    episode = reach_dataset.episodes[0]
    with pytest.raises(TcfmError, match="'fixed_color' must hold levels from 0 to 255"):
        store.append(episode | {"fixed_color": episode["fixed_color"] / 255})


def test_store_paths_expand_tilde(tmp_path, monkeypatch, reach_dataset):
    monkeypatch.setenv("HOME", str(tmp_path))
    EpisodeStore.create("~/data.zarr", reach_dataset.observation, reach_dataset.action).append(
        reach_dataset.episodes[0]
    )
    assert EpisodeStore.open("~/data.zarr").path == tmp_path / "data.zarr"


@pytest.mark.parametrize("seed", range(3))
def test_store_reader_returns_written_values(tmp_path, reach_dataset, seed):
    rng = np.random.default_rng(seed)
    store = EpisodeStore.create(tmp_path / "data.zarr", reach_dataset.observation, reach_dataset.action)

    def sample_array(spec, frame_count):
        # Conversion rejects lengths that are implausible in metres.
        high = 200 if spec.dtype == "uint8" else 1
        return rng.uniform(0.01 * high, high, (frame_count, *spec.shape)).astype(spec.dtype)

    episodes = [
        {key: sample_array(spec, frame_count) for key, spec in store.get_array_specs().items()}
        for frame_count in rng.integers(1, 40, 3)
    ]
    for episode_index, episode in enumerate(episodes):
        store.append(episode, failed=episode_index == 1)
    np.testing.assert_equal(list(open_dataset(store.path)[0]), episodes[::2])
