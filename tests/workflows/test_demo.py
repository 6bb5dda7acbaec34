import json
import re

import pytest

from tcfm.cli.main import main
from tcfm.datasets.store import EpisodeStore
from tcfm.workflows import run_demo

pytestmark = pytest.mark.slow

DEMO_OPTIONS = {"task": "drawer-open", "steps": 600, "episodes": 10}


@pytest.fixture(scope="module")
def demo_result(tmp_path_factory):
    return run_demo(out=tmp_path_factory.mktemp("demo") / "my run, é ${x} (1)", **DEMO_OPTIONS)


def test_demo_learns_task(demo_result):
    assert demo_result.success_rate >= 0.8


def test_demo_writes_result_of_every_episode(demo_result):
    result = json.loads((demo_result.output_path / "eval/result.json").read_text())
    assert result["episodes"] == len(result["per_episode"]) == 10
    assert result["interval"][0] < result["success_rate"] <= result["interval"][1]


def test_demo_report_embeds_its_images(demo_result):
    url_prefixes = re.findall(r'(?:src|href)="(.{10})', demo_result.report_path.read_text())
    assert len(url_prefixes) >= 3
    assert set(url_prefixes) == {"data:image"}


@pytest.mark.parametrize(
    ("arguments", "expected_status"),
    [
        ([], 0),
        (["seed=5"], 2),
        (["demonstrations=11"], 2),
        (["overwrite=true", "policy.chunking.horizon=500"], 2),
    ],
)
def test_second_demo_keeps_data_and_weights(demo_result, arguments, expected_status):
    run_directory = demo_result.output_path
    expected_weights = (run_directory / "checkpoint.safetensors").read_bytes()
    original_arguments = [f"{key}={value}" for key, value in DEMO_OPTIONS.items()]
    assert main(["demo", f"out={run_directory}", *original_arguments, *arguments]) == expected_status
    assert len(EpisodeStore.open(run_directory / "demonstrations.zarr")) == 10
    assert (run_directory / "checkpoint.safetensors").read_bytes() == expected_weights
