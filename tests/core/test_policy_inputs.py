"""A policy raises for input that would otherwise give plausible but wrong actions."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from tcfm.core.constraints import Box, Constraints, HalfSpace, Sphere
from tcfm.core.errors import TcfmError
from tcfm.datasets.preparation import prepare_training_data
from tcfm.datasets.store import EpisodeStore
from tcfm.deploy import load_onnx
from tcfm.perception.pipeline import Pipeline

pytestmark = pytest.mark.slow

OPENGL_AXES = np.diag([1, -1, -1, 1])


def convert_translation_to_millimetres(pose):
    converted = pose.astype(float)
    converted[:3, 3] *= 1000
    return converted


@pytest.fixture(scope="module")
def observation(reach_store_path):
    return {key: frames[0] for key, frames in EpisodeStore.open(reach_store_path).read(0).items()}


@pytest.fixture
def policy(trained_run_directory):
    return load_onnx(trained_run_directory)


@pytest.mark.parametrize(
    ("key", "corrupt", "expected_message"),
    [
        ("fixed_depth", lambda depth: 1000 * depth, "must be in metres"),
        ("wrist_depth", lambda depth: 100 * depth, "must be in metres"),
        ("wrist_depth", lambda depth: depth / 1000, "must be in metres"),
        ("fixed_intrinsics", np.transpose, r"must be \[\[fx"),
        ("fixed_intrinsics", lambda matrix: np.diag([2, 2, 1]) @ matrix, "principal point"),
        ("wrist_intrinsics", lambda matrix: np.diag([0.75, 1, 1]) @ matrix, "principal point"),
        ("wrist_base_from_camera", np.transpose, "transposed"),
        ("wrist_base_from_camera", np.zeros_like, "0 0 0 1"),
        ("wrist_base_from_camera", lambda pose: pose @ np.diag([1.1, 1, 1, 1]), "not rigid"),
        ("wrist_base_from_camera", lambda pose: pose @ np.diag([-1, 1, 1, 1]), "not rigid"),
        ("fixed_base_from_camera", convert_translation_to_millimetres, "in metres"),
        ("state", lambda state: 100 * state, "far outside the training data"),
        ("state", lambda state: [state, [1]], "is not an array"),
    ],
)
def test_later_frame_in_wrong_unit_is_rejected(policy, observation, key, corrupt, expected_message):
    policy.plan(observation)
    with pytest.raises(TcfmError, match=expected_message):
        policy.plan(observation | {key: corrupt(observation[key])})


def test_fixed_pose_with_opengl_axes_is_rejected(policy, observation):
    with pytest.raises(TcfmError, match="crop is empty"):
        policy.plan(observation | {"fixed_base_from_camera": observation["fixed_base_from_camera"] @ OPENGL_AXES})


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize(("key", "factor"), [("fixed_color", 1 / 255), ("wrist_points", 1000), ("state", 1000)])
def test_cloud_observation_in_wrong_unit_is_rejected(make_config, reach_dataset, has_ranges, key, factor):
    config = make_config("clouds.points=16")
    policy_spec, _ = prepare_training_data(reach_dataset, config.clouds, config.chunking)
    pipeline = Pipeline(policy_spec if has_ranges else replace(policy_spec, observation_ranges=None))
    frame = {key: frames[-1] for key, frames in reach_dataset.episodes[0].items()}
    pipeline(frame)
    with pytest.raises(TcfmError, match=key):
        pipeline(frame | {key: frame[key] * factor})


def test_nested_lists_give_same_chunk_as_arrays(policy, observation):
    policy.reset(seed=0)
    expected = policy.plan(observation)
    policy.reset(seed=0)
    np.testing.assert_allclose(
        policy.plan({key: array.tolist() for key, array in observation.items()}), expected, atol=1e-5
    )


@pytest.mark.parametrize(
    "constraints",
    [
        Constraints(keep_out=[Sphere((0, 72, 10), 4)], tool_radius=0.01),
        Constraints(keep_out=[Box((-5, 55, 0), (5, 65, 10))], tool_radius=0.01),
        Constraints(keep_in=[Box((-40, 0, 0), (40, 90, 50))]),
        Constraints(keep_in=[HalfSpace((0, 0, 30), (0, 0, -1))]),
    ],
)
def test_constraints_in_centimetres_are_rejected(policy, constraints):
    with pytest.raises(TcfmError, match="in metres"):
        policy.constrain(constraints)


def test_overlapping_calls_raise(policy, observation):
    infer = policy.backend.infer
    entered = threading.Event()
    released = threading.Event()

    def infer_slowly(*arguments):
        entered.set()
        released.wait()
        return infer(*arguments)

    policy.backend.infer = infer_slowly
    with ThreadPoolExecutor(1) as executor:
        first_plan = executor.submit(policy.plan, observation)
        entered.wait()
        try:
            with pytest.raises(TcfmError, match="Two threads"):
                policy.plan(observation)
        finally:
            released.set()
        assert np.isfinite(first_plan.result()).all()


def test_episode_can_continue_in_another_thread(policy, observation):
    policy.reset(seed=0)
    with ThreadPoolExecutor(1) as executor:
        chunk = executor.submit(policy.plan, observation).result()
        policy.reset(seed=0)
        np.testing.assert_array_equal(policy.plan(observation), chunk)


def test_interleaved_episodes_raise_until_reset(policy, observation):
    policy.reset(seed=0)
    expected = policy.plan(observation)
    with ThreadPoolExecutor(1) as executor:
        policy.reset(seed=0)
        executor.submit(policy.reset, 1).result()
        with pytest.raises(TcfmError, match="Two threads"):
            policy.plan(observation)
    policy.reset(seed=0)
    np.testing.assert_array_equal(policy.plan(observation), expected)


def test_clones_are_independent_across_threads(policy, observation):
    def plan_chunks(seed):
        clone = policy.clone()
        clone.reset(seed=seed)
        return [clone.plan(observation) for _ in range(5)]

    with ThreadPoolExecutor(4) as executor:
        np.testing.assert_array_equal(list(executor.map(plan_chunks, range(4))), list(map(plan_chunks, range(4))))
