import json

import numpy as np
import pytest
import zarr
from scipy.spatial.transform import Rotation

from tcfm.cli.main import main
from tcfm.core.errors import TcfmError
from tcfm.core.geometry.transforms import make_transform
from tcfm.datasets.store import EpisodeStore
from tcfm.perception.cloud_io import import_open3d, read_cloud

SPEC = """
rate_hz: 10  # à peu près
action: {kind: delta, translation: [0, 1, 2], metres_per_unit: 1, frame: base, rotation: []}
views:
  cloud:
    metres_per_unit: 1e0
    frame: base
"""
EULER_ARGUMENTS = [
    f"{section}.{key}" for section in ("state", "action") for key in ("rotation=[3,4,5]", "rotation_form=euler_xyz")
]
RADIAN_ARGUMENTS = ["state.radians_per_unit=1", "action.radians_per_unit=1"]


@pytest.fixture
def open3d():
    try:
        return import_open3d()
    except TcfmError as error:
        pytest.skip(str(error))


@pytest.fixture
def make_import_arguments(tmp_path, write_buffer, random_walk_episodes):
    """A function that writes the current `random_walk_episodes` and a spec file, and returns the import command."""

    def make_arguments(*overrides, spec=SPEC, encoding="utf-8"):
        spec_path = tmp_path / "ma spéc.yaml"
        spec_path.write_bytes(spec.encode(encoding))
        data_path = write_buffer(tmp_path / "source.zarr", random_walk_episodes)
        return ["import", f"data={data_path}", f"spec={spec_path}", f"out={tmp_path}/new/store.zarr", *overrides]

    return make_arguments


@pytest.fixture
def import_store(make_import_arguments, tmp_path):
    """A function that imports the current `random_walk_episodes`, and returns the store."""

    def run_import(*overrides, **options):
        assert main(make_import_arguments(*overrides, "overwrite=true", **options)) == 0
        return EpisodeStore.open(tmp_path / "new/store.zarr")

    return run_import


def test_import_without_spec_lists_missing_fields_with_suggestions(
    write_buffer, random_walk_episodes, tmp_path, capsys
):
    for episode in random_walk_episodes:
        episode["point_cloud"] *= 1000
        episode["action"] = np.roll(episode["action"], 1, axis=0)
    data_path = write_buffer(tmp_path / "source.zarr", random_walk_episodes)
    assert main(["import", f"data={data_path}", f"out={tmp_path}/new/out"]) == 2
    advice = dict(line.strip().split(": ", 1) for line in capsys.readouterr().err.splitlines()[1:])
    assert {"action.translation", "action.frame", "action.rotation", "rate_hz", "views.cloud.frame"} < set(advice)
    assert "offsets" in advice["action.kind"]
    assert "suggests 1," in advice["action.lag"]
    assert "0.001 (millimetres)" in advice["views.cloud.metres_per_unit"]
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_spec_file_with_crlf_is_read_in_any_unicode_encoding(import_store, random_walk_episodes, encoding):
    store = import_store("views.cloud.color_max=255", spec=SPEC.replace("\n", "\r\n"), encoding=encoding)
    assert store.action.rate_hz == 10
    assert store.action.kind == "delta"
    np.testing.assert_equal(store.read(2)["cloud_points"], random_walk_episodes[2]["point_cloud"][..., :3])
    np.testing.assert_allclose(store.read(2)["cloud_color"], random_walk_episodes[2]["point_cloud"][..., 3:], atol=0.5)


@pytest.mark.parametrize("lag", [-1, 2])
def test_declared_lag_aligns_actions_with_states(import_store, random_walk_episodes, lag):
    for episode in random_walk_episodes:
        episode["action"] = np.roll(episode["action"], lag, axis=0)
    episode = import_store(f"action.lag={lag}").read(0)
    assert len(episode["action"]) == 60 - abs(lag)
    np.testing.assert_allclose(np.diff(episode["state"][:, :6], axis=0), episode["action"][:-1, :6], atol=1e-6)


def test_trim_idle_removes_only_paused_frames(import_store, random_walk_episodes):
    original_episode = dict(random_walk_episodes[1])
    random_walk_episodes[1] = {
        key: np.insert(frames, [20] * 12, frames[20], axis=0) for key, frames in original_episode.items()
    }
    random_walk_episodes[1]["action"][20:32, :6] = 0
    actions = import_store("trim_idle=true").read(1)["action"]
    assert len(actions) <= 61
    np.testing.assert_equal(actions[actions[:, 0] != 0], original_episode["action"])


@pytest.mark.parametrize(
    ("form", "unit", "encode"),
    [
        ("euler_xyz", np.pi / 180, lambda rotation: rotation.as_euler("xyz", degrees=True)),
        ("euler_ZYX", 1, lambda rotation: rotation.as_euler("ZYX")),
        (
            "quaternion_wxyz",
            1,
            lambda rotation: np.roll(rotation.as_quat(), 1, axis=1) * (-1) ** np.arange(60)[:, None],
        ),
        ("quaternion_xyzw", 1, lambda rotation: rotation.as_quat()),
        ("matrix", 1, lambda rotation: rotation.as_matrix().reshape(-1, 9)),
    ],
)
def test_rotation_conversion_matches_scipy(import_store, random_walk_episodes, form, unit, encode):
    rotations = Rotation.random(60, rng=np.random.default_rng(0))
    for episode in random_walk_episodes:
        for key in ("state", "action"):
            episode[key] = np.hstack([episode[key][:, :3], encode(rotations), episode[key][:, 6:]])
    gripper_column = random_walk_episodes[0]["state"].shape[1] - 1
    keys = f"rotation={list(range(3, gripper_column))}", f"rotation_form={form}", f"radians_per_unit={unit}"
    gripper_keys = f"action.gripper={gripper_column}", "action.gripper_closes=high", "action.lag=0"
    store = import_store(*(f"{section}.{key}" for section in ("state", "action") for key in keys), *gripper_keys)
    episode = store.read(0)
    np.testing.assert_allclose(episode["action"][:, store.action.rotation], rotations.as_rotvec(), atol=1e-4)
    axes = np.hstack([rotations.apply([1, 0, 0]), rotations.apply([0, 1, 0])])
    np.testing.assert_allclose(episode["state"][:, store.observation.tool_rotation], axes, atol=1e-4)
    np.testing.assert_equal(
        episode["action"][:, store.action.gripper], random_walk_episodes[0]["action"][:, gripper_column]
    )


def test_wrist_camera_pose_is_composed_with_tool_pose(import_store, random_walk_episodes, tmp_path):
    tool_from_camera = make_transform(Rotation.from_euler("x", 0.4).as_matrix(), [0.05, 0, 0.02])
    np.savetxt(tmp_path / "main à œil.txt", tool_from_camera, delimiter=", ", encoding="utf-8-sig", newline="\r\n")
    for episode in random_walk_episodes:
        episode["z"] = np.random.default_rng(0).integers(2000, 4000, (60, 12, 16)).astype(np.uint16)
        episode["z"][:, 0, :2] = 0, 65535
    view_keys = "depth=data/z", "metres_per_unit=0.0001", "intrinsics=[[20,0,7.5],[0,20,5.5],[0,0,1]]"
    store = import_store(
        *(f"views.hand.{key}" for key in (*view_keys, f"tool_from_camera={tmp_path}/main à œil.txt")),
        *("state.tool_position=[0,1,2]", "state.metres_per_unit=1", *EULER_ARGUMENTS, *RADIAN_ARGUMENTS),
    )
    episode = store.read(1)
    state = random_walk_episodes[1]["state"][17]
    expected = make_transform(Rotation.from_euler("xyz", state[3:6]).as_matrix(), state[:3]) @ tool_from_camera
    np.testing.assert_allclose(episode["hand_base_from_camera"][17], expected, atol=1e-5)
    np.testing.assert_allclose(episode["hand_depth"][:, 1:], random_walk_episodes[1]["z"][:, 1:] / 10_000, rtol=1e-6)
    assert not episode["hand_depth"][:, 0, :2].any()
    assert store.observation.views[1].mount == "wrist"


@pytest.mark.parametrize(
    ("keys", "spec", "expected_message"),
    [
        ([], "acton: {kind: delta}", "Did you mean 'action'?"),
        ([], "views: {cloud: {metres_per_units: 1}}", "Did you mean 'metres_per_unit'?"),
        ([], "rate_hz: 10\nrate_hz: 20", "line 2 gives 'rate_hz' a second time"),
        ([], "rate_hz: fast", "rate_hz"),
        ([], "rate_hz: [", "not valid YAML"),
        ([], "", "key: value"),
        ([], "workspace: &a [*a]", "values"),
        (["views.clod.frame=base"], SPEC, "no view 'clod'"),
        (["views.cloud.frmae=base"], SPEC, "Did you mean 'views.NAME.frame'?"),
        (["views.cloud.metres_per_unit=100"], SPEC, "implausible"),
        (["views.cloud.color_max=1"], SPEC, "colours span"),
        (["views.cloud.points=data/point_clod"], SPEC, "Did you mean 'data/point_cloud'?"),
        (["views.cloud.frame=camera", "views.cloud.base_from_camera=[2,0,0,0,0,1,0,0,0,0,1,0]"], SPEC, "not rigid"),
        (["action.translation=[0,1,7]"], SPEC, "columns 0 to 6"),
        (["action.metres_per_unit=1000"], SPEC, "implausible"),
        (["action.kind=relative"], SPEC, "Choices: absolute, delta"),
        (["state.rotation=[3,4,5,6]", "state.rotation_form=quaternion_xyzw"], SPEC, "not unit quaternions"),
        (["workspace=[300,-200,0,700,200,200]"], SPEC, "crop is empty"),
        (["format=dp3", "state.tool_position=[0,1,2]"], SPEC, "needs state.metres_per_unit"),
        (["format=dp3", *EULER_ARGUMENTS], SPEC, "needs action.radians_per_unit"),
        (["workspace=[0,0,0,1,1]"], SPEC, "six numbers"),
        (["out=source.zarr/inside"], SPEC, "never changed"),
        (["out=.", "overwrite=true"], SPEC, "never changed"),
        (["out=ma spéc.yaml", "overwrite=true"], SPEC, "not a tcfm episode store"),
    ],
)
def test_invalid_argument_fails_without_output(
    make_import_arguments, assert_command_fails, keys, spec, expected_message
):
    assert_command_fails(make_import_arguments(*keys, spec=spec), expected_message)


def test_failed_import_keeps_existing_output(
    import_store, make_import_arguments, random_walk_episodes, assert_command_fails
):
    import_store()
    random_walk_episodes[2]["state"][5, 1] = np.nan
    assert_command_fails(
        make_import_arguments("overwrite=true"), "episode 2: 'data/state' holds NaN or infinity at frame 5"
    )


@pytest.mark.slow
def test_import_of_store_is_identity(reach_store_path, tmp_path):
    assert main(["import", f"data={reach_store_path}", f"out={tmp_path}/same"]) == 0
    source_store = EpisodeStore.open(reach_store_path)
    imported_store = EpisodeStore.open(tmp_path / "same")
    assert imported_store.index == source_store.index
    np.testing.assert_equal(list(imported_store), list(source_store))


@pytest.fixture(scope="module")
def dp3_buffer_path(reach_store_path, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "dp3"
    assert main(["import", f"data={reach_store_path}", f"out={path}", "format=dp3", "points=128"]) == 0
    return path


@pytest.mark.slow
def test_dp3_export_holds_source_episodes(reach_store_path, dp3_buffer_path):
    root = zarr.open_group(dp3_buffer_path, mode="r", zarr_format=2)
    actions = [episode["action"] for episode in EpisodeStore.open(reach_store_path)]
    assert root["meta/episode_ends"][:].tolist() == np.cumsum(list(map(len, actions))).tolist()
    np.testing.assert_equal(root["data/action"][:], np.vstack(actions))
    assert root["data/point_cloud"].shape[1:] == (128, 3)


@pytest.mark.slow
def test_reimported_dp3_export_keeps_environment_and_seeds(dp3_buffer_path, tmp_path):
    assert main(["import", f"data={dp3_buffer_path}", f"out={tmp_path}/store.zarr"]) == 0
    assert main(["train", f"data={tmp_path}/store.zarr", f"out={tmp_path}/run", "steps=3"]) == 0
    assert main(["eval", f"run={tmp_path}/run", "episodes=1"]) == 0
    # Seed 1 is that of a training demonstration.
    assert main(["eval", f"run={tmp_path}/run", "episodes=1", "seed=1", "overwrite=true"]) == 2


@pytest.mark.slow
def test_offline_evaluation_scores_only_held_out_episodes(
    import_store, random_walk_episodes, tmp_path, assert_command_fails
):
    data_path = import_store(*EULER_ARGUMENTS, *RADIAN_ARGUMENTS).path
    run_directory = tmp_path / "run"
    assert main(["train", f"data={data_path}", f"out={run_directory}", "steps=3", "holdout=1"]) == 0
    assert main(["eval", f"run={run_directory}", f"data={data_path}"]) == 0
    result = json.loads((run_directory / "offline/result.json").read_text())
    assert result["episodes"] == 1
    assert result["frames"] == 59
    assert [error["unit"] for error in result["errors"]] == ["mm", "degrees", "as recorded"]
    changes = np.linalg.norm(np.diff(random_walk_episodes[2]["action"][:, :3], axis=0), axis=1)
    assert result["errors"][0]["repeat_last_next"] == pytest.approx(1000 * changes.mean(), rel=1e-4)
    assert main(["train", f"data={data_path}", f"out={run_directory}", "steps=3", "overwrite=true"]) == 0
    assert not (run_directory / "offline/result.json").exists()
    assert_command_fails(["eval", f"run={run_directory}", f"data={data_path}"], "trained on every episode")


@pytest.mark.parametrize("suffix", ["ply", "pcd"])
@pytest.mark.slow
def test_exported_frame_matches_source_cloud(open3d, make_import_arguments, random_walk_episodes, tmp_path, suffix):
    path = tmp_path / f"scène.{suffix}"
    assert main(make_import_arguments(f"out={path}", "episode=1", "frame=4", "views.cloud.color_max=255")) == 0
    expected_cloud = random_walk_episodes[1]["point_cloud"][4] / [1, 1, 1, 255, 255, 255]
    np.testing.assert_allclose(read_cloud(path), expected_cloud, atol=0.003)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["ply", "pcd"])
def test_truncated_cloud_file_is_rejected(open3d, make_import_arguments, tmp_path, assert_command_fails, suffix):
    binary_path = tmp_path / f"scène.{suffix}"
    ascii_path = binary_path.with_stem("ascii")
    assert main(make_import_arguments(f"out={binary_path}", "views.cloud.color_max=255")) == 0
    open3d.io.write_point_cloud(str(ascii_path), open3d.io.read_point_cloud(str(binary_path)), write_ascii=True)
    for path in (binary_path, ascii_path):
        path.write_bytes(path.read_bytes()[:-200])
        assert_command_fails(["inspect", f"data={path}"], "damaged")


@pytest.mark.slow
def test_public_depth_unprojection_matches_open3d(open3d, public_data, tmp_path):
    scan_directory = public_data / "arc_realsense_2cam"
    calibration_paths = {
        "intrinsics": scan_directory / "camera-0.intrinsics.txt",
        "base_from_camera": scan_directory / "camera-0.pose.txt",
    }
    keys = [f"views.input_0.{key}={value}" for key, value in (calibration_paths | {"metres_per_unit": 0.0001}).items()]
    assert main(["import", f"data={scan_directory}/input-0.depth.png", f"out={tmp_path}/bin.ply", *keys]) == 0
    expected = open3d.geometry.PointCloud.create_from_depth_image(
        open3d.io.read_image(str(scan_directory / "input-0.depth.png")),
        open3d.camera.PinholeCameraIntrinsic(640, 480, np.loadtxt(calibration_paths["intrinsics"])),
        np.linalg.inv(np.loadtxt(calibration_paths["base_from_camera"])),
        depth_scale=10_000,
    )
    np.testing.assert_allclose(read_cloud(tmp_path / "bin.ply")[:, :3], expected.points, atol=1e-5)


@pytest.mark.parametrize(
    ("existing_format", "foreign_path"), [(None, ".git"), ("tcfm", ".git"), ("dp3", "data/img"), ("dp3", ".notes")]
)
def test_overwrite_rejects_output_with_foreign_files(
    make_import_arguments, tmp_path, assert_command_fails, existing_format, foreign_path
):
    if existing_format:
        assert main(make_import_arguments(f"format={existing_format}")) == 0
    (tmp_path / "new/store.zarr" / foreign_path).mkdir(parents=True)
    assert_command_fails(make_import_arguments("overwrite=true"), "Move it out first")


def test_zero_padding_is_removed_from_clouds(import_store, random_walk_episodes):
    source_clouds = random_walk_episodes[0]["point_cloud"]
    source_clouds[:, 20:] = 0
    actual_points = np.unique(import_store().read(0)["cloud_points"][3], axis=0)
    np.testing.assert_equal(actual_points, np.unique(source_clouds[3, :20, :3], axis=0))


def test_empty_cloud_frame_is_rejected(make_import_arguments, random_walk_episodes, assert_command_fails):
    random_walk_episodes[0]["point_cloud"][7] = 0
    assert_command_fails(make_import_arguments(), "no reading at episode 0, frame 7")
