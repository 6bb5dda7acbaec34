import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tcfm.cli.main import main
from tcfm.datasets.inspection.inspector import DatasetInspector
from tcfm.datasets.readers.registry import open_reader


def test_valid_dataset_has_no_issues(run_inspect, write_buffer, random_walk_episodes, tmp_path):
    summary = run_inspect(write_buffer(tmp_path, random_walk_episodes))
    assert summary["status"] == 0
    assert summary["episodes"] == 3
    assert summary["frames"] == 180
    assert summary["problems"] == []


def test_suggested_workspace_encloses_points(write_buffer, random_walk_episodes, tmp_path):
    reader = open_reader(write_buffer(tmp_path, random_walk_episodes))
    inspector = DatasetInspector(reader, reader.declared_schema)
    for episode_index in range(len(reader.lengths)):
        inspector.check_episode(episode_index)
    crop = inspector.complete_summary().suggested
    np.testing.assert_allclose(crop.workspace, [0.3, -0.2, 0, 0.7, 0.2, 0.2], atol=0.03)


@pytest.mark.slow
def test_collected_store_has_only_notes(run_inspect, reach_store_path):
    assert {issue["severity"] for issue in run_inspect(reach_store_path)["problems"]} <= {"note"}


@pytest.mark.slow
def test_suggested_table_height_matches_simulator(run_inspect, reach_store_path):
    assert abs(run_inspect(reach_store_path)["suggested"]["table_height"]) < 0.003


def flip_quaternion(episode):
    quaternions = Rotation.from_rotvec(episode["state"][:, 3:6]).as_quat().astype(np.float32)
    quaternions[20:] *= -1
    episode["state"][:, 3:] = quaternions


def insert_pause(episode):
    for key, frames in episode.items():
        episode[key] = np.insert(frames, [20] * 12, frames[20], axis=0)
    episode["action"][20:32, :6] = 0


def freeze_cloud(episode):
    episode["point_cloud"][8:14] = episode["point_cloud"][7]


def scale_cloud_to_millimetres(episode):
    episode["point_cloud"] *= 1000


def wrap_angle(episode):
    episode["state"][:, 5] = (np.linspace(3, 3.3, 60) + np.pi) % (2 * np.pi) - np.pi


@pytest.mark.parametrize(
    ("inject_fault", "expected_kind", "expected_status", "expected_location"),
    [
        (lambda episode: episode["action"][7].put(2, np.nan), "nan", 2, "episode 1, frame 7 in columns [2]"),
        (lambda episode: episode["point_cloud"][7].put(2, np.inf), "nan", 2, "episode 1, frame 7"),
        (lambda episode: episode["point_cloud"][7].fill(0), "zero_frames", 2, "episode 1, frame 7"),
        (lambda episode: episode["state"][7].fill(0), "zero_frames", 0, "episode 1, frame 7"),
        (freeze_cloud, "frozen_frames", 0, "in 6 frames"),
        (scale_cloud_to_millimetres, "scale", 0, "episode 1"),
        (wrap_angle, "angle_wrap", 0, "columns [5]"),
        (flip_quaternion, "quaternion_flip", 0, "frame 20 in columns [3, 4, 5, 6]"),
        (insert_pause, "idle", 0, "episode 1, frame 20"),
    ],
)
def test_injected_fault_is_reported_with_its_location(
    run_inspect,
    write_buffer,
    random_walk_episodes,
    tmp_path,
    inject_fault,
    expected_kind,
    expected_status,
    expected_location,
):
    inject_fault(random_walk_episodes[1])
    summary = run_inspect(write_buffer(tmp_path, random_walk_episodes))
    assert summary["kinds"] == {expected_kind}
    assert summary["status"] == expected_status
    assert expected_location in summary["problems"][0]["message"]


@pytest.mark.slow
def test_report_escapes_html_in_key_and_path(write_buffer, random_walk_episodes, tmp_path):
    episodes = [episode | {"<script>$x^$": episode["state"]} for episode in random_walk_episodes]
    data_path = write_buffer(tmp_path / "<b>démos", episodes)
    assert (
        main(["inspect", f"data={data_path}", f"out={tmp_path}/page.html", "rerun=1", f"rrd={tmp_path}/one.rrd"]) == 0
    )
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<b>" not in page
    assert page.count("data:image/png") == 3
    assert (tmp_path / "one.rrd").stat().st_size > 60 * 32 * 12 / 2


@pytest.mark.slow
def test_inspect_does_not_import_torch(reach_store_path, tmp_path):
    script = "import sys; from tcfm.cli.main import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, "inspect", f"data={reach_store_path}"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("relative_path", "episode_count", "frame_count", "expected_phrases"),
    [
        ("demogen/egg.zarr", 3, 105, ["action.lag=1", "'data/action' has constant columns: [3, 5, 6]"]),
        ("demogen/flower.zarr", 3, 311, ["action.lag=1", "'data/action' has constant columns: [5]"]),
        ("demogen/jar.zarr", 1, 36, ["'data/agent_pos' wraps at pi", "'data/action' has constant columns: [3, 4, 11]"]),
        ("lerobot_v20_gr00t", 5, 2096, ["wrong totals", "'observation.images.egoview', which has no files"]),
        ("maniskill_stonet", 2, 100, ["2 of 2 episodes are marked as failed"]),
        ("arc_realsense_2cam", 1, 1, ["holes (37%)", "holes (26%)", "0.0001"]),
        ("pcl_scans/table_scene_mug_stereo_textured.pcd", 1, 1, ["97,920 of 307,200 points are NaN"]),
    ],
)
@pytest.mark.slow
def test_public_dataset_has_known_issues(
    run_inspect, public_data, relative_path, episode_count, frame_count, expected_phrases
):
    summary = run_inspect(public_data / relative_path)
    assert summary["status"] == 0
    assert summary["episodes"] == episode_count
    assert summary["frames"] == frame_count
    messages = " ".join(issue["message"] for issue in summary["problems"])
    for phrase in expected_phrases:
        assert phrase in messages
    assert ("angle_wrap" in summary["kinds"]) == ("jar" in relative_path)


@pytest.mark.slow
def test_public_buffer_with_any_chunk_missing_is_rejected(run_inspect, public_data, tmp_path, capsys):
    store_path = shutil.copytree(public_data / "demogen/flower.zarr", tmp_path / "copy")
    for chunk in list(store_path.glob("*/*/[0-9]*")):
        chunk.rename(tmp_path / "removed_chunk")
        assert run_inspect(store_path)["status"] == 2
        assert main(["train", f"data={store_path}", f"out={tmp_path}/run"]) == 2
        assert f"missing the chunk {chunk.name}" in capsys.readouterr().err
        (tmp_path / "removed_chunk").rename(chunk)


def test_gripper_beside_unused_rotation_is_not_quaternion(run_inspect, write_buffer, random_walk_episodes, tmp_path):
    for episode in random_walk_episodes:
        episode["action"][:, 3:6] = 0
    assert "quaternion_flip" not in run_inspect(write_buffer(tmp_path / "data.zarr", random_walk_episodes))["kinds"]
