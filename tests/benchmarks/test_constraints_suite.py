import json
import shutil

import pytest

from tcfm.cli.main import main

pytestmark = pytest.mark.slow

COMMAND = [
    "bench",
    "suite=constraints",
    "suite.tasks=[reach]",
    "suite.episodes=1",
    "suite.overrides=['policy.training.steps=5']",
    "workers=1",
]


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """A finished run of the `limits` part."""
    directory = tmp_path_factory.mktemp("constraints")
    assert main([*COMMAND, "suite.parts=[limits]", f"out={directory}"]) == 0
    return directory


def test_only_the_unguided_policy_violates_the_limits(output_directory):
    results = json.loads((output_directory / "result.json").read_text())["limits"]
    violation_counts = {method: result["violations"] for method, result in results.items()}
    assert violation_counts == {"unguided": 1, "detour": 0, "coordinates": 0, "hardflow": 0}


def test_second_call_does_not_repeat_a_finished_job(output_directory):
    (result_path,) = (output_directory / "cells").iterdir()
    modification_time = result_path.stat().st_mtime_ns
    assert main([*COMMAND, "suite.parts=[limits]", f"out={output_directory}"]) == 0
    assert result_path.stat().st_mtime_ns == modification_time


def test_result_of_other_parts_is_not_replaced(output_directory, tmp_path, assert_command_fails):
    shutil.copytree(output_directory, tmp_path / "out")
    assert_command_fails([*COMMAND, "suite.parts=[moons]", "out=out"], "other settings")
