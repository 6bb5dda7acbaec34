import json

import pytest
import torch

from tcfm.workflows import evaluate_policy

pytestmark = pytest.mark.slow

EPISODE_COUNT = 6


def read_result(result):
    return json.loads((result.output_path / "result.json").read_text())


@pytest.fixture(scope="module")
def baseline_result(trained_run_directory, tmp_path_factory):
    """An evaluation in torch, in this process."""
    output_directory = tmp_path_factory.mktemp("eval")
    return evaluate_policy(run=trained_run_directory, episodes=EPISODE_COUNT, workers=1, out=output_directory)


def test_returned_success_rate_equals_written_one(baseline_result):
    assert baseline_result.success_rate == read_result(baseline_result)["success_rate"]


def test_result_does_not_depend_on_worker_count(trained_run_directory, baseline_result, tmp_path):
    result = evaluate_policy(run=trained_run_directory, episodes=EPISODE_COUNT, workers=2, out=tmp_path)
    assert read_result(result) == read_result(baseline_result)
    assert len({episode.steps for episode in result.per_episode}) > 1


def test_onnx_result_equals_torch_result(trained_run_directory, baseline_result, tmp_path):
    result = evaluate_policy(run=trained_run_directory, episodes=EPISODE_COUNT, runtime="onnx", out=tmp_path)
    assert read_result(result) == read_result(baseline_result)
    assert result.successes > 0


def test_report_animates_failure(trained_run_directory, tmp_path):
    result = evaluate_policy(run=trained_run_directory, episodes=1, task="push", out=tmp_path)
    assert result.success_rate == 0
    assert "Animation of a failure" in result.report_path.read_text()


def test_evaluation_restores_torch_thread_count(trained_run_directory, tmp_path):
    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        evaluate_policy(run=trained_run_directory, episodes=1, step_limit=1, out=tmp_path)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(original_thread_count)
