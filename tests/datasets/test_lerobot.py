import io
import json
from functools import cache

import av
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from tcfm.core.errors import TcfmError
from tcfm.datasets.loading import open_dataset
from tcfm.datasets.readers.registry import open_reader

FPS = 10
EPISODE_LENGTHS = [70, 9, 80]
START_INDICES = np.cumsum([0, *EPISODE_LENGTHS])
FRAME_COUNT = sum(EPISODE_LENGTHS)
CLOUDS = np.random.default_rng(0).uniform(0, 1, (FRAME_COUNT, 12, 3)).astype(np.float32)
DEPTH = np.random.default_rng(1).integers(300, 1500, (FRAME_COUNT, 64, 64)).astype(np.uint16)
DEPTH[:, 0, 0] = 0
DEPTH_KEY = "observation.depth.wrist"
VIDEO_KEY = "observation.images.front_depth"


def encode_png(image):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG")
    return buffer.getvalue()


def get_episode_slice(episode_index):
    return slice(START_INDICES[episode_index], START_INDICES[episode_index + 1])


def write_depth_video(path, millimetres):
    """Write depth with LeRobot's default logarithmic 12-bit quantisation."""
    low = np.log(0.01 + 3.5)
    high = np.log(10 + 3.5)
    codes = (4095 * (np.log(millimetres / 1000 + 3.5) - low) / (high - low)).round().clip(0, 4095).astype("<u2")
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        options = {"x265-params": "lossless=1:log-level=none:keyint=8", "preset": "ultrafast"}
        stream = container.add_stream("libx265", FPS, options, width=64, height=64, pix_fmt="gray12le")
        for image in codes:
            frame = av.VideoFrame(64, 64, "gray12le")
            frame.planes[0].update(image.tobytes())
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@cache
def make_table():
    frame_indices = np.arange(FRAME_COUNT)[:, None]
    return pa.table(
        {
            "episode_index": np.repeat(range(3), EPISODE_LENGTHS),
            "action": pa.array(np.tile(frame_indices, 2).tolist(), pa.list_(pa.float64(), 2)),
            "observation.state": np.tile(frame_indices, 3).tolist(),
            "observation.point_cloud": CLOUDS.tolist(),
            DEPTH_KEY: [{"bytes": encode_png(image), "path": None} for image in DEPTH],
        }
    )


def write_version_2_files(root, table, listing):
    """Write one Parquet file per episode, and return the path templates."""
    for episode_index in range(len(listing)):
        path = root / f"data/chunk-000/episode_{episode_index:06d}.parquet"
        parquet.write_table(table[get_episode_slice(episode_index)], path)
    (root / "meta/episodes.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in listing))
    return {
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/{video_key}/{episode_index}.mp4",
    }


def write_version_3_files(root, table, listing):
    """Write all episodes to one Parquet file, and return the path templates."""
    parquet.write_table(table, root / "data/chunk-000/file-000.parquet", row_group_size=75)
    listing_table = pa.Table.from_pylist(listing)
    listing_table = listing_table.append_column(f"videos/{VIDEO_KEY}/from_timestamp", [START_INDICES[:-1] / FPS])
    (root / "meta/episodes/chunk-000").mkdir(parents=True)
    parquet.write_table(listing_table, root / "meta/episodes/chunk-000/file-000.parquet")
    return {
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    }


def write_dataset(root, version, table=None, extra_features=None):
    features = {
        "action": {"dtype": "float64", "shape": [2], "names": {"motors": ["pan", "lift"]}},
        "observation.state": {"dtype": "float32", "shape": [3], "names": None},
        "observation.point_cloud": {"dtype": "float32", "shape": [12, 3]},
        DEPTH_KEY: {"dtype": "image", "shape": [64, 64, 1]},
    }
    listing = [{"episode_index": index, "length": length} for index, length in enumerate(EPISODE_LENGTHS)]
    (root / "data/chunk-000").mkdir(parents=True)
    (root / "meta").mkdir()
    write_files = write_version_3_files if version == "v3.0" else write_version_2_files
    path_templates = write_files(root, table or make_table(), listing)
    info = {"codebase_version": version, "fps": FPS, "features": features | (extra_features or {})}
    (root / "meta/info.json").write_text(json.dumps(info | path_templates))
    return root


@pytest.fixture(scope="module", params=["v2.0", "v2.1", "v3.0"])
def dataset_path(request, tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("lerobot"), request.param)


def test_episodes_are_read_in_any_order(dataset_path):
    reader = open_reader(dataset_path)
    assert reader.lengths == EPISODE_LENGTHS
    for episode_index in (0, 1, 2, 1, 0, 2, 2):
        frame_slice = get_episode_slice(episode_index)
        np.testing.assert_equal(reader.read(episode_index, "observation.point_cloud"), CLOUDS[frame_slice])
        np.testing.assert_equal(reader.read(episode_index, DEPTH_KEY), DEPTH[frame_slice])


def test_action_spec_comes_from_metadata(dataset_path):
    dataset, _ = open_dataset(dataset_path)
    assert dataset.action.names == ("pan", "lift")
    assert dataset.action.rate_hz == FPS


def test_depth_without_declared_unit_is_omitted(dataset_path):
    dataset, issues = open_dataset(dataset_path)
    assert [view.name for view in dataset.observation.views] == ["point_cloud"]
    assert "views.wrist.metres_per_unit" in issues[0].message


@pytest.mark.parametrize("storage", ["bytes", "path"])
@pytest.mark.parametrize("feature_dtype", ["image", "depth"])
def test_struct_depth_column_is_read(tmp_path, feature_dtype, storage):
    cells = make_table()[DEPTH_KEY].to_pylist()
    if storage == "path":
        for frame_index, cell in enumerate(cells):
            (tmp_path / f"{frame_index}.png").write_bytes(cell["bytes"])
            cell.update(bytes=None, path=f"{frame_index}.png")
    column = pa.array(cells, pa.struct({"bytes": pa.binary(), "path": pa.string()}))
    table = make_table().drop_columns(DEPTH_KEY).append_column(DEPTH_KEY, column)
    features = {DEPTH_KEY: {"dtype": feature_dtype, "shape": [64, 64, 1]}}
    reader = open_reader(write_dataset(tmp_path, "v3.0", table, features))
    view = reader.declared_schema.views["wrist"]
    assert not view.skip
    np.testing.assert_array_equal(reader.read(1, view.depth), DEPTH[get_episode_slice(1)], strict=True)


def test_depth_video_is_decoded_to_within_one_millimetre(tmp_path):
    features = {VIDEO_KEY: {"dtype": "video", "shape": [64, 64, 1], "info": {"is_depth_map": True}}}
    write_dataset(tmp_path, "v3.0", extra_features=features)
    write_depth_video(tmp_path / f"videos/{VIDEO_KEY}/chunk-000/file-000.mp4", DEPTH)
    reader = open_reader(tmp_path)
    for episode_index in (2, 1):
        expected_depth = DEPTH[get_episode_slice(episode_index)] / 1000
        np.testing.assert_allclose(reader.read(episode_index, VIDEO_KEY), expected_depth, atol=0.001)


def test_missing_episode_file_is_reported_as_damage(tmp_path, run_inspect):
    (write_dataset(tmp_path, "v2.1") / "data/chunk-000/episode_000001.parquet").unlink()
    assert run_inspect(tmp_path)["status"] == 2
    with pytest.raises(TcfmError, match="lists episode 1 with 9 frames, but its files hold none"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"storage_format": "lance"}, "Lance"),
        ({"codebase_version": "v1.6"}, "Versions 2 and 3"),
        ({"data_path": "../{episode_index}.parquet"}, "outside the dataset"),
        ({"fps": None}, "info.json.*fps"),
    ],
)
def test_unsupported_metadata_raises(tmp_path, overrides, expected_message):
    info_path = write_dataset(tmp_path, "v2.1") / "meta/info.json"
    info_path.write_text(json.dumps(json.loads(info_path.read_text()) | overrides))
    with pytest.raises(TcfmError, match=expected_message):
        open_dataset(tmp_path)
