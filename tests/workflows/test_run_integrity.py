"""A command never uses the wrong weights or data, and never scores a policy on what it was trained on."""

import shutil
from dataclasses import replace
from itertools import islice

import numpy as np
import onnx
import pytest

from tcfm.cli.main import main
from tcfm.core.errors import TcfmError
from tcfm.core.specs import ViewSpec
from tcfm.datasets.identity import EpisodeRecognizer, compute_fingerprints
from tcfm.datasets.store import EpisodeStore
from tcfm.deploy import load_onnx
from tcfm.policy import load
from tcfm.policy.checkpoint import Checkpoint
from tcfm.workflows.runtimes import RuntimeOptions, open_policy

SMALL_TRAINING = ["policy.clouds.points=16", "policy.training.batch=8", "device=cpu"]


def write_store(path, source, episodes=None, failed_indices=()):
    store = EpisodeStore.create(
        path, source.observation, replace(source.action, rate_hz=20, gripper=3, gripper_closes="high")
    )
    for episode_index, episode in enumerate(episodes or source.episodes):
        store.append(episode, failed=episode_index in failed_indices)
    return path


def run_short_training(data, out, *arguments):
    return main(["train", f"data={data}", f"out={out}", "steps=2", *SMALL_TRAINING, *arguments])


def plan_first_chunk(policy, episode):
    policy.reset(seed=0)
    return policy.plan({key: frames[0] for key, frames in episode.items()})


@pytest.mark.parametrize("has_digest", [True, False])
@pytest.mark.slow
def test_export_of_other_weights_is_not_used(tmp_path, reach_dataset, has_digest):
    data = write_store(tmp_path / "data", reach_dataset)
    run = tmp_path / "run"
    assert run_short_training(data, run) == 0
    assert run_short_training(data, tmp_path / "other", "seed=1") == 0
    assert main(["export", f"run={run}"]) == 0
    if not has_digest:  # as version 0.6 and earlier wrote it
        graph = onnx.load(run / "policy.onnx")
        del graph.metadata_props[1]
        onnx.save(graph, run / "policy.onnx")
    load_onnx(run)
    shutil.copytree(tmp_path / "other", run, dirs_exist_ok=True)
    for path in (run, run / "policy.onnx"):
        with pytest.raises(TcfmError, match="was not exported from the weights"):
            load_onnx(path)
    expected = plan_first_chunk(load(run, "cpu"), reach_dataset.episodes[0])
    with open_policy(RuntimeOptions(run)) as policy:
        np.testing.assert_allclose(plan_first_chunk(policy, reach_dataset.episodes[0]), expected, atol=1e-4)


@pytest.mark.slow
def test_unfinished_run_is_reported_wherever_it_is_loaded(tmp_path, make_trainer, caplog):
    list(islice(make_trainer("training.checkpoint_every=2").run(tmp_path), 3))
    assert main(["export", f"run={tmp_path}"]) == 0
    load(tmp_path)
    load_onnx((tmp_path / "policy.onnx").rename(tmp_path / "alone.onnx"))
    assert caplog.text.count("stopped at step 2 of 40") == 3


@pytest.mark.parametrize("learning_rate", [1, 0.3])
@pytest.mark.slow
def test_diverged_training_fails_and_keeps_old_run(
    assert_command_fails, reach_store_path, run_copy, capsys, learning_rate
):
    checkpoint_bytes = (run_copy / "checkpoint.safetensors").read_bytes()
    arguments = ["steps=10", "overwrite=true", f"policy.training.learning_rate={learning_rate}"]
    assert main(["train", f"data={reach_store_path}", f"out={run_copy}", *arguments]) == 2
    assert "diverged" in capsys.readouterr().err
    assert (run_copy / "checkpoint.safetensors").read_bytes() == checkpoint_bytes
    assert not (run_copy / "pending").exists()


@pytest.mark.parametrize("conversion", [["trim_idle=true"], ["action.lag=1"], ["format=dp3", "points=32"]])
@pytest.mark.slow
def test_converted_training_episodes_are_not_held_out(tmp_path, reach_dataset, capsys, conversion):
    source = replace(
        reach_dataset, observation=replace(reach_dataset.observation, views=reach_dataset.observation.views[:1])
    )
    frame_indices = np.array([*range(5), *[5] * 15, *range(6, 20)])
    episodes = [{key: frames[frame_indices] for key, frames in episode.items()} for episode in reach_dataset.episodes]
    for episode in episodes:
        episode["action"][5:19, :3] = 0
    data = write_store(tmp_path / "data", source, episodes)
    converted = tmp_path / "converted"
    assert main(["import", f"data={data}", f"out={converted}", "action.rotation=[]", *conversion]) == 0
    for training_data, evaluation_data in ((data, converted), (converted, data)):
        run = tmp_path / f"run-{training_data.name}"
        assert run_short_training(training_data, run, "holdout=2") == 0
        capsys.readouterr()
        assert main(["eval", f"run={run}", f"data={evaluation_data}"]) == 0
        assert "on 2 held-out episodes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("episode_index", "frames", "expected"),
    [(3, slice(None), False), (1, slice(70, 85), True)],
    ids=["new", "fragment"],
)
def test_recognizer_matches_frames_after_common_start(episode_index, frames, expected):
    rng = np.random.default_rng(0)
    common_start = rng.normal(size=(50, 4))
    states = [np.vstack([common_start, rng.normal(size=(50, 4))]).astype(np.float32) for _ in range(4)]
    recognizer = EpisodeRecognizer([], compute_fingerprints(states[:3]))
    state = states[episode_index][frames]
    assert recognizer.is_known({"state": state, "action": state}) == expected


@pytest.mark.parametrize(("key", "offset"), [("fixed_points", np.float32([0.001, 0, 0])), ("wrist_color", np.uint8(1))])
@pytest.mark.slow
def test_resume_rejects_changed_sensor_data(tmp_path, reach_dataset, assert_command_fails, key, offset):
    assert run_short_training(write_store(tmp_path / "data", reach_dataset), tmp_path / "run") == 0
    last_episode = reach_dataset.episodes[-1]
    changed_episodes = [
        *reach_dataset.episodes[:-1],
        last_episode | {key: last_episode[key] | offset if key.endswith("color") else last_episode[key] + offset},
    ]
    write_store(tmp_path / "changed", reach_dataset, changed_episodes)
    assert_command_fails(
        ["train", "data=changed", "out=run", "steps=4", "resume=true", *SMALL_TRAINING], "the data differs in its"
    )


@pytest.mark.slow
def test_import_keeps_failed_marks(tmp_path, reach_dataset, assert_command_fails):
    data = write_store(tmp_path / "data", reach_dataset, failed_indices=[1])
    for argument, expected in (("keep_failed=true", [1]), ("unmark_failed=true", [])):
        assert main(["import", f"data={data}", "out=copy", "overwrite=true", "action.rotation=[]", argument]) == 0
        entries = EpisodeStore.open("copy").index.episodes
        assert len(entries) == 6
        assert [index for index, entry in enumerate(entries) if entry.failed] == expected
    assert_command_fails(f"import data={data} out=buffer format=dp3 keep_failed=true", "cannot mark episodes as failed")


def test_train_rejects_store_of_failed_episodes(tmp_path, reach_dataset, assert_command_fails):
    write_store(tmp_path / "data", reach_dataset, failed_indices=range(6))
    assert_command_fails("train data=data out=run steps=1", "Every episode of data is marked as failed")


@pytest.mark.slow
def test_tabletop_preset_uses_color_of_any_layout(tmp_path, reach_dataset):
    data = write_store(tmp_path / "data", reach_dataset)
    assert main(["import", f"data={data}", f"out={tmp_path / 'buffer'}", "format=dp3", "points=32"]) == 0
    assert run_short_training(tmp_path / "buffer", tmp_path / "run", "policy=tabletop") == 0
    assert Checkpoint(tmp_path / "run").policy_spec.clouds.color


@pytest.mark.slow
def test_tabletop_preset_reports_color_that_only_some_views_have(tmp_path, reach_dataset, capsys):
    views = (reach_dataset.observation.views[0], ViewSpec("wrist", (32,), "wrist"))
    mixed_data = write_store(
        tmp_path / "mixed", replace(reach_dataset, observation=replace(reach_dataset.observation, views=views))
    )
    assert run_short_training(mixed_data, tmp_path / "mixed-run", "policy=tabletop") == 0
    assert "The colour of fixed is not used" in capsys.readouterr().out
