import json

import numpy as np
import pytest

from tcfm.cli.main import main
from tcfm.core.constraints import Box, Capsule, Constraints, HalfSpace, Sphere
from tcfm.perception.constraint_files import read_constraints
from tcfm.policy.checkpoint import Checkpoint

ALL_CONSTRAINT_TYPES_YAML = """
tool_radius: 1e-2
speed: 0.5
keep_in:
  - box: {low: [-1, 0, 0], high: [1, 1, 1]}
  - half_space: {point: [0, 0, 0.4], normal: [0, 0, -1]}
keep_out:
  - sphere: {centre: [0, 0.72, 0.16], radius: 0.03}
  - capsule: {start: [0.4, 0, 0], end: [0.4, 1, 0], radius: 0.02}
  - cloud: {points: côté.npy, radius: 0.02}
oracles: [my oracles.py:is_feasible]
"""


@pytest.fixture
def constraints_path(tmp_path):
    """A constraints file with a BOM and CRLF line endings, which refers to paths with spaces and accents."""
    np.save(tmp_path / "côté.npy", [[-0.4, 0.6, 0.2]])
    (tmp_path / "my oracles.py").write_text("def is_feasible(points):\n    return points[:, 1] < 0.97\n")
    path = tmp_path / "cell 1.yaml"
    path.write_text(ALL_CONSTRAINT_TYPES_YAML, encoding="utf-8-sig", newline="\r\n")
    return path


def test_read_constraints_parses_every_constraint_type(constraints_path):
    constraints = read_constraints(constraints_path)
    assert constraints.keep_in == (Box((-1, 0, 0), (1, 1, 1)), HalfSpace((0, 0, 0.4), (0, 0, -1)))
    assert constraints.keep_out[:2] == (Sphere((0, 0.72, 0.16), 0.03), Capsule((0.4, 0, 0), (0.4, 1, 0), 0.02))
    assert constraints.keep_out[2].points.tolist() == [[-0.4, 0.6, 0.2]]
    assert constraints.tool_radius == 0.01
    assert constraints.oracles[0](np.array([[0, 0.9, 0], [0, 1, 0]])).tolist() == [True, False]


def test_read_constraints_resolves_built_in_name():
    assert read_constraints("slow") == Constraints(speed=0.1)


@pytest.mark.slow
def test_eval_reports_constraint_outcomes(trained_run_directory, constraints_path, tmp_path):
    arguments = [f"run={trained_run_directory}", f"constraints={constraints_path}", f"out={tmp_path}"]
    assert main(["eval", *arguments, "episodes=2", "runtime=onnx"]) == 0
    result = json.loads((tmp_path / "result.json").read_bytes())
    assert result["violations"] == 0
    assert result["safe_success_rate"] == result["success_rate"]
    for episode in result["per_episode"]:
        assert episode["constraints"]["plans"] == (episode["steps"] + 1) // 2
    assert "0 of 2 episodes broke a constraint" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_train_with_oracle_selects_fm_re(trained_run_directory, reach_store_path, constraints_path, tmp_path):
    arguments = [f"init={trained_run_directory}", f"data={reach_store_path}", f"constraints={constraints_path}"]
    assert main(["train", *arguments, "steps=2", f"out={tmp_path}"]) == 0
    assert Checkpoint(tmp_path).record.tuning.method == "fm_re"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("yaml_text", "expected_message"),
    [
        ("sped: 0.1", "Did you mean 'speed'"),
        ("speed:", "speed has no value"),
        ("speed: 250", "speed must be from"),
        ("keep_out: [{sphere: {center: [0, 0, 0], radius: 1}}]", "Did you mean 'centre'"),
        ("keep_out: [{ball: {}}]", "Choices: box, capsule, cloud, sphere"),
        ("keep_out: [{sphere: {centre: [0, 600, 150], radius: 40}}]", "in metres"),
        ("keep_out: [{cloud: {points: gone.ply, radius: 0.1}}]", "There is no file"),
        ("keep_out: [{box: {low: [0, 0, 0], high: [1, 1, 1], radius: 1}}]", "Unknown key 'radius'"),
        ("functions: [gone.py:f]", "Cannot load"),
        ("tool_radius: 0\nkeep_out: [{sphere: {centre: [0, 0.6, 0.15], radius: 0.05}}]", "already breaks keep_out[0]"),
        ("method: hardflow", "runtime=torch"),
    ],
)
def test_eval_rejects_invalid_constraints_file(
    assert_command_fails, trained_run_directory, tmp_path, yaml_text, expected_message
):
    (tmp_path / "invalid.yaml").write_text(yaml_text)
    assert_command_fails(
        f"eval run={trained_run_directory} constraints=invalid.yaml runtime=onnx out=out", expected_message
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("constraints=slow out=new", "Name it with init="),
        ("init={run} out={run} overwrite=true", "would replace the init= run"),
        ("init={run} out=new policy=paper", "its own policy settings"),
        ("init={run} out=new tuning.method=fm_dd", "needs constraints="),
    ],
)
def test_train_rejects_invalid_fine_tuning_arguments(
    assert_command_fails, trained_run_directory, reach_store_path, arguments, expected_message
):
    assert_command_fails(
        f"train data={reach_store_path} {arguments.format(run=trained_run_directory)}", expected_message
    )
