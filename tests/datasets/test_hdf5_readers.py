"""The readers of robomimic, Isaac Lab, ManiSkill and RoboTwin files."""

import json

import h5py
import numpy as np
import pytest

from tcfm.core.errors import TcfmError
from tcfm.datasets.conversion.converter import ConvertedDataset
from tcfm.datasets.loading import open_dataset
from tcfm.datasets.readers.key_names import select_proprioceptive_keys
from tcfm.datasets.readers.registry import open_reader
from tcfm.datasets.schema import DatasetSchema

INTRINSICS = np.array([[20.0, 0, 8], [0, 20, 6], [0, 0, 1]])
BASE_FROM_CAMERA = np.array([[1.0, 0, 0, 0.5], [0, -1, 0, 0], [0, 0, -1, 1], [0, 0, 0, 1]])
OBSERVATION_WIDTHS = {"object": 10, "robot0_eef_pos": 3, "robot0_eef_quat": 4, "robot0_gripper_qpos": 2}
# The depth images of a camera that approaches a plane.
APPROACH_DEPTH = np.linspace(0.35, 0.15, 20)[:, None, None] * np.ones((16, 16))


def write_robomimic(path, episode_count):
    """Write a file whose actions equal the episode index, and whose observations equal their own width."""
    calibration = {"intrinsics": INTRINSICS.tolist(), "extrinsics": BASE_FROM_CAMERA.tolist()}
    camera_names = ("agentview", "robot0_eye_in_hand")
    with h5py.File(path, "w") as file:
        file.create_group("data").attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 20}})
        for episode_index in range(episode_count):
            frame_count = 5 + episode_index
            demo = file.create_group(f"data/demo_{episode_index}")
            demo["actions"] = np.full((frame_count, 7), episode_index)
            for key, width in OBSERVATION_WIDTHS.items():
                demo.create_dataset(f"obs/{key}", data=np.full((frame_count, width), width), compression="gzip")
            for camera_name in camera_names:
                demo[f"obs/{camera_name}_depth"] = np.full((frame_count, 12, 16, 1), 0.8, np.float32)
            demo.attrs["camera_info"] = json.dumps(dict.fromkeys(camera_names, calibration))
    return path


def write_masked_robomimic(path, depth=APPROACH_DEPTH):
    """Write two episodes with `depth`, Isaac Lab's rate attributes, and a `mask/train` that lists the second."""
    calibration = {"intrinsics": [[20, 0, 8], [0, 20, 8], [0, 0, 1]], "extrinsics": np.eye(4).tolist()}
    with h5py.File(path, "w") as file:
        for episode_index in range(2):
            demo = file.create_group(f"data/demo_{episode_index}")
            demo.update({"actions": np.ones((20, 3)), "obs/eef_pos": np.ones((20, 3)), "obs/front_depth": depth})
            demo.attrs["camera_info"] = json.dumps({"front": calibration})
        file["data"].attrs["env_args"] = json.dumps({"sim_args": {"dt": 0.01, "decimation": 5}})
        file["mask/train"] = [b"demo_1"]
    return path


@pytest.fixture(scope="module")
def robomimic_dataset(tmp_path_factory):
    """A dataset of eleven episodes, in a file without a suffix."""
    dataset, _ = open_dataset(write_robomimic(tmp_path_factory.mktemp("robomimic") / "any name", episode_count=11))
    return dataset


def test_robomimic_episodes_are_in_numeric_order(robomimic_dataset):
    assert [episode["action"][0, 0] for episode in robomimic_dataset] == list(range(11))


def test_robomimic_state_excludes_object_poses(robomimic_dataset):
    assert robomimic_dataset.read(0)["state"][0].tolist() == [3] * 3 + [4] * 4 + [2] * 2


def test_robomimic_rate_is_control_frequency(robomimic_dataset):
    assert robomimic_dataset.action.rate_hz == 20


def test_robomimic_principal_point_is_shifted_by_half_pixel(robomimic_dataset):
    np.testing.assert_equal(robomimic_dataset.read(0)["agentview_intrinsics"][0, :2, 2], [7.5, 5.5])


def test_robomimic_wrist_view_without_valid_pose_is_omitted(robomimic_dataset):
    assert [view.name for view in robomimic_dataset.observation.views] == ["agentview"]
    assert "views.robot0_eye_in_hand.base_from_camera" in robomimic_dataset.problems[0].message


@pytest.mark.parametrize(("filter_key", "expected_indices"), [(None, [1]), ("all", [0, 1])])
def test_robomimic_mask_selects_episodes(tmp_path, filter_key, expected_indices):
    reader = open_reader(write_masked_robomimic(tmp_path / "demo.hdf5"))
    schema = reader.declared_schema.merge_overrides(DatasetSchema(filter_key=filter_key))
    assert ConvertedDataset(reader, schema).source_indices == expected_indices


@pytest.mark.parametrize(("changing_row_count", "expected_view_count"), [(16, 0), (5, 1)])
def test_robomimic_reset_pose_is_used_only_for_fixed_camera(tmp_path, changing_row_count, expected_view_count):
    depth = APPROACH_DEPTH.copy()
    depth[:, changing_row_count:] = 0.5
    dataset, _ = open_dataset(write_masked_robomimic(tmp_path / "demo.hdf5", depth))
    assert len(dataset.observation.views) == expected_view_count


@pytest.mark.parametrize("is_buffer", [True, False])
def test_opengl_buffer_is_detected_in_wrist_view(tmp_path, run_inspect, is_buffer):
    depth = APPROACH_DEPTH.copy()
    depth[:, -2:] = 0.05
    path = write_masked_robomimic(tmp_path / "demo.hdf5", 1 - 0.01 / depth if is_buffer else depth)
    assert ("scale" in run_inspect(path)["kinds"]) == is_buffer


def test_robomimic_cloud_views_have_unique_names_and_exclude_labels(tmp_path):
    with h5py.File(write_robomimic(tmp_path / "demo.hdf5", episode_count=1), "a") as file:
        for key in ("left/point_cloud", "right/point_cloud", "waypoints", "keypoints"):
            file[f"data/demo_0/obs/{key}"] = np.random.default_rng(0).uniform(0, 1, (5, 20, 3))
    dataset, _ = open_dataset(tmp_path)
    cloud_names = [view.name for view in dataset.observation.views if view.is_cloud]
    assert cloud_names == ["point_cloud", "obs_right_point_cloud"]


def test_isaac_lab_rate_is_computed_from_decimation(tmp_path):
    assert open_reader(write_masked_robomimic(tmp_path / "demo.hdf5")).declared_schema.rate_hz == 20


def test_isaac_lab_failed_episodes_are_omitted(tmp_path):
    with h5py.File(tmp_path / "lab.hdf5", "w") as file:
        for episode_index in range(3):
            demo = file.create_group(f"data/demo_{episode_index}")
            demo.attrs["success"] = episode_index != 1
            demo["actions"] = np.full((4, 7), episode_index)
            for key in ("obs/policy/eef_pos", "obs/policy/cube_positions", "states/articulation/robot/joint_position"):
                demo[key] = np.ones((4, 3))
    dataset, issues = open_dataset(tmp_path)
    assert [episode["action"][0, 0] for episode in dataset] == [0, 2]
    assert {episode["state"].shape for episode in dataset} == {(4, 3)}
    assert "1 failed" in issues[0].message


@pytest.fixture(scope="module")
def maniskill_cloud():
    """Six frames of 40 homogeneous points, of which the first 10 hit nothing."""
    cloud = np.ones((6, 40, 4), np.float32)
    cloud[..., :3] = np.random.default_rng(0).uniform(0, 0.5, (6, 40, 3))
    cloud[:, :10] = [99, 99, 99, 0]
    return cloud


@pytest.fixture(scope="module")
def maniskill_episode(tmp_path_factory, maniskill_cloud):
    """The converted episode of a file with five actions and six observations."""
    path = tmp_path_factory.mktemp("maniskill") / "trajectory.h5"
    observations = {
        "agent/qpos": np.ones((6, 9)),
        "extra/goal_pos": np.ones((6, 3)),
        "pointcloud/xyzw": maniskill_cloud,
        "sensor_data/base_camera/depth": np.full((6, 12, 16, 1), 800, np.int16),
        "sensor_param/base_camera/intrinsic_cv": np.tile(INTRINSICS, (6, 1, 1)),
        "sensor_param/base_camera/extrinsic_cv": np.tile(np.linalg.inv(BASE_FROM_CAMERA)[:3], (6, 1, 1)),
    }
    with h5py.File(path, "w") as file:
        file["traj_0/actions"] = np.ones((5, 8))
        file.create_group("traj_0/obs").update(observations)
    (episode,) = open_dataset(path)[0]
    return episode


def test_maniskill_final_observation_is_omitted(maniskill_episode):
    assert maniskill_episode["state"].shape == (5, 9)


def test_maniskill_points_that_hit_nothing_are_omitted(maniskill_episode, maniskill_cloud):
    actual_points = np.unique(maniskill_episode["cloud_points"][4], axis=0)
    np.testing.assert_equal(actual_points, np.unique(maniskill_cloud[4, 10:, :3], axis=0))


def test_maniskill_depth_is_converted_to_metres(maniskill_episode):
    np.testing.assert_allclose(maniskill_episode["base_camera_depth"], 0.8)


def test_maniskill_extrinsics_are_inverted(maniskill_episode):
    np.testing.assert_allclose(maniskill_episode["base_camera_base_from_camera"][0], BASE_FROM_CAMERA, atol=1e-6)


def test_maniskill_transient_success_is_failure(tmp_path):
    with h5py.File(tmp_path / "trajectory.h5", "w") as file:
        for episode_index, success in enumerate([[False, True], [True, False]]):
            file.create_group(f"traj_{episode_index}").update({"actions": np.ones((2, 3)), "success": success})
    assert open_reader(tmp_path).failed == {1}


def test_robotwin_action_is_next_joint_target(tmp_path):
    for action_count in (2, 10):
        with h5py.File(tmp_path / f"episode{action_count}.hdf5", "w") as file:
            file["joint_action/vector"] = np.tile(np.arange(action_count + 1.0)[:, None], 14)
            file["pointcloud"] = np.random.default_rng(0).uniform(0, 1, (action_count + 1, 16, 6))
    first_episode, second_episode = open_dataset(tmp_path)[0]
    assert first_episode["state"][:, 0].tolist() == [0, 1]
    assert first_episode["action"][:, 0].tolist() == [1, 2]
    assert len(second_episode["action"]) == 10


@pytest.mark.parametrize(
    ("create_array", "expected_message"),
    [
        (lambda demo, key: None, "has no 'robot0_eef_pos'"),
        (lambda demo, key: demo.create_dataset(key, data=np.ones((3, 3))), r"shape \(3, 3\), in an episode of 6"),
        (lambda demo, key: demo.create_dataset(key, (6, 3), "f4"), "never written"),
        (lambda demo, key: demo.create_dataset(key, (6, 3), "f4", chunks=(2, 3)), "missing chunks"),
        (lambda demo, key: demo.create_dataset(key, (6, 3), "f4", external=[("x.bin", 0, 72)]), "another file"),
        (lambda demo, key: demo.update({key: h5py.ExternalLink("other.h5", "/x")}), "not followed"),
    ],
)
def test_incomplete_or_external_array_raises(tmp_path, create_array, expected_message):
    with h5py.File(write_robomimic(tmp_path / "demo.hdf5", episode_count=2), "a") as file:
        del file["data/demo_1/obs/robot0_eef_pos"]
        create_array(file["data/demo_1"], "obs/robot0_eef_pos")
    with pytest.raises(TcfmError, match=expected_message):
        list(open_dataset(tmp_path)[0])


def test_truncated_file_is_reported_as_damaged(tmp_path, run_inspect):
    path = write_robomimic(tmp_path / "demo.hdf5", episode_count=2)
    content = path.read_bytes()
    for byte_count in np.linspace(0, len(content) - 1, 6).astype(int):
        path.write_bytes(content[:byte_count])
        summary = run_inspect(path)
        assert summary["status"] == 2
        assert "demo.hdf5" in summary["problems"][0]["message"]


def test_proprioceptive_keys_start_with_position_and_exclude_objects():
    robot_keys = ["obs/ee_ori", "obs/ee_pos", "obs/ee_states", "obs/hand_joint_state"]
    object_keys = ["obs/cabinet_joint_pos", "obs/object_pos", "obs/object_to_robot0_eef_pos"]
    assert select_proprioceptive_keys(object_keys + robot_keys) == ["obs/ee_pos", "obs/ee_ori", "obs/hand_joint_state"]


def test_proprioceptive_keys_fall_back_to_robot_joints():
    assert select_proprioceptive_keys(["obs/cabinet_joint_pos", "obs/joint_pos"]) == ["obs/joint_pos"]
