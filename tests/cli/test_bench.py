import json

import pytest

from tcfm.benchmarks.config import BenchmarkConfig
from tcfm.benchmarks.success.suite import plan
from tcfm.cli.main import main
from tcfm.workflows.options import list_preset_names, parse_arguments

SUCCESS_SUITES = sorted(set(list_preset_names("suite")) - {"speed", "constraints", "robosuite"})


@pytest.mark.slow
@pytest.mark.parametrize("suite_name", SUCCESS_SUITES)
def test_suite_variants_are_valid_and_distinct(suite_name):
    jobs_by_variant = plan(parse_arguments(BenchmarkConfig, [f"suite={suite_name}"]).suite, seed=0)
    assert jobs_by_variant
    assert len({repr(jobs) for jobs in jobs_by_variant.values()}) == len(jobs_by_variant)


@pytest.mark.slow
def test_resumed_suite_tabulates_stored_and_repeated_jobs(tmp_path):
    command = ["bench", "suite=metaworld50", "suite.tasks=[reach,push]", "suite.repeats=1", "suite.episodes=3"]
    command += ["suite.overrides=['policy.training.steps=5']", f"out={tmp_path}"]
    assert main(command) == 0
    edited_path, deleted_path = sorted((tmp_path / "cells").iterdir())
    edited_path.write_text(json.dumps(json.loads(edited_path.read_text()) | {"solved": "110"}))
    success_count = 2 + json.loads(deleted_path.read_text())["solved"].count("1")
    deleted_path.unlink()
    assert main([*command, "launcher.name=joblib", "workers=1"]) == 0
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["success_rate"] == pytest.approx(success_count / 6, abs=1e-4)
    assert "| push (hard) | 66.7 (20.8-93.8) | 100.0 |" in (tmp_path / "table.md").read_text()
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
