from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from tcfm.benchmarks.config import BenchmarkConfig
from tcfm.benchmarks.success import worker
from tcfm.benchmarks.success.jobs import BenchmarkJob, JobResult, TrainingSettings
from tcfm.benchmarks.success.scores import score_variant
from tcfm.benchmarks.success.suite import plan
from tcfm.benchmarks.success.tables import format_stage_tables
from tcfm.core.errors import TcfmError
from tcfm.deploy.onnx_backend import make_onnx_policy
from tcfm.envs.collection import record_demonstration
from tcfm.envs.tabletop.env import TabletopEnv
from tcfm.envs.tabletop.lazy_episodes import LazyEpisodeSource
from tcfm.workflows.evaluation.rollout import run_expert_episode
from tcfm.workflows.options import parse_arguments

TASK = "tool-tip"
DEMONSTRATION_SEED = 3


def plan_jobs(*arguments):
    return plan(parse_arguments(BenchmarkConfig, list(arguments)).suite, seed=0)


def run_one_step(env, policy, seed):
    observation, _ = env.reset(seed=seed)
    _, _, success = env.step_physics(policy.act(observation))
    return SimpleNamespace(success=success)


@pytest.fixture(scope="module")
def demonstrations():
    return LazyEpisodeSource(TabletopEnv(TASK), DEMONSTRATION_SEED, 1)


@pytest.fixture(scope="module")
def control_jobs():
    """The job of each control condition, with one demonstration, two training steps and one episode."""
    jobs_by_variant = plan_jobs(
        "suite=tabletop_controls",
        f"suite.tasks=[{TASK}]",
        "suite.episodes=1",
        "suite.overrides=['policy=tabletop','policy.training.steps=2']",
    )
    return {
        name: replace(job, training=replace(job.training, demonstrations=1)) for name, (job,) in jobs_by_variant.items()
    }


@pytest.mark.parametrize(
    ("control", "expected_digest"), [({}, "1595e002db1f"), ({"control": "replay"}, "c968d04aefe1")]
)
def test_result_path_matches_that_of_released_versions(control, expected_digest):
    # The nested configs are placeholders, so that only this package's part of the digest is pinned.
    training = TrainingSettings(task="pour", seed=1, demonstrations=2, sensors="sensors", policy="policy", **control)
    job = BenchmarkJob(training=training, test_sensors="test sensors", first_start=3, episodes=4)
    assert job.get_result_path(Path("out")) == Path(f"out/cells/pour-{expected_digest}.json")


def test_tabletop_suite_uses_the_papers_demonstration_counts():
    jobs = plan_jobs("suite=tabletop")["tabletop"]
    demonstration_counts = {job.training.task: job.training.demonstrations for job in jobs}
    assert demonstration_counts == {"pot-and-lid": 70, "cup-stack": 101, "pour": 30, "tool-tip": 32}


def test_tabletop_suite_rejects_a_metaworld_task():
    with pytest.raises(TcfmError, match="push is a MetaWorld task"):
        plan_jobs("suite=tabletop", "suite.tasks=[push]")


@pytest.mark.slow
def test_lazy_demonstration_equals_the_collected_one(demonstrations):
    (lazy_episode,) = demonstrations
    stored_episode = record_demonstration(TabletopEnv(TASK), DEMONSTRATION_SEED)
    np.testing.assert_array_equal(lazy_episode["action"], stored_episode["action"])
    for step in (70, 0, 30):
        np.testing.assert_array_equal(lazy_episode["state"][step], stored_episode["state"][step])
        depth_errors = np.abs(lazy_episode["fixed_depth"][step] - stored_episode["fixed_depth"][step])
        assert np.quantile(depth_errors, 0.99) < 0.001


@pytest.mark.slow
def test_replay_solves_the_seed_of_its_demonstration(demonstrations):
    assert worker.replay_demonstration(demonstrations, TabletopEnv(TASK, cameras=False), DEMONSTRATION_SEED)


@pytest.mark.slow
def test_replay_fails_on_a_held_out_seed_that_the_expert_solves(control_jobs, tmp_path):
    job = control_jobs["open-loop replay"]
    worker.run_jobs([job], tmp_path, "cpu")
    result = job.read_result(tmp_path)
    assert result.solved == "0"
    assert result.expert_solved == "1"


@pytest.mark.slow
def test_state_only_control_evaluates_a_policy_without_views(control_jobs, tmp_path):
    job = control_jobs["state only"]
    worker.run_jobs([job], tmp_path, "cpu")
    (export_path,) = (tmp_path / "policies").iterdir()
    assert not make_onnx_policy(export_path.read_bytes()).card.observation.views
    assert list(job.read_result(tmp_path).stages) == ["screwdriver lifted", "tip on cube"]


@pytest.mark.slow
def test_tabletop_job_trains_on_both_rendered_views(control_jobs, tmp_path, monkeypatch):
    job = control_jobs["state only"]
    job = replace(job, training=replace(job.training, control=msgspec.UNSET))
    # A whole rendered episode is slow, and this test is about training.
    monkeypatch.setattr(worker, "run_policy_episode", run_one_step)
    worker.run_jobs([job], tmp_path, "cpu")
    (export_path,) = (tmp_path / "policies").iterdir()
    views = make_onnx_policy(export_path.read_bytes()).card.observation.views
    assert [view.name for view in views] == ["fixed", "wrist"]


@pytest.mark.slow
def test_evaluation_records_the_stages_of_each_episode(control_jobs):
    job = replace(control_jobs["state only"], episodes=2)

    def solve_second_episode(env, seed):
        env.reset(seed=seed)
        return seed != job.first_start and run_expert_episode(env, seed)

    result = worker.evaluate_job(job, TabletopEnv(TASK, cameras=False), solve_second_episode, train_seconds=0)
    assert result.solved == "01"
    assert result.stages == {"screwdriver lifted": "01", "tip on cube": "01"}


@pytest.mark.slow
def test_job_rejects_an_evaluation_seed_that_was_demonstrated(control_jobs, tmp_path):
    job = replace(control_jobs["open-loop replay"], first_start=0)
    with pytest.raises(TcfmError, match=r"training demonstration\. Use suite\.first_start="):
        worker.run_jobs([job], tmp_path, "cpu")


def test_stage_table_pools_the_repeats():
    results = [
        JobResult("0", "1", train_seconds=0, peak_megabytes=0, stages={"lifted": lifted, "placed": "0"})
        for lifted in ("0", "1")
    ]
    table = format_stage_tables({"replay": score_variant((TASK, result) for result in results)})
    assert table == "\n| tool-tip | lifted | placed |\n| --- | --- | --- |\n| replay | 50 | 0 |\n"
