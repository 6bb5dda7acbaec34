"""Invalid input ends a command with one message and exit status 2, and changes no file."""

import json
import sys

import numpy as np
import pytest
import zarr

from tcfm.cli.main import main


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("trian", "Did you mean 'train'?"),
        ("collect task=pick-plaec out=d.zarr", "Did you mean 'pick-place'?"),
        ("demo task=pick-place-v3", "Did you mean 'pick-place'?"),
        ("collect task=reach out=d.zarr epsiodes=2", "Did you mean 'episodes'?"),
        ("collect task=reach", "Missing out="),
        ("collect reach", "key=value"),
        ("collect task=reach out=", "key=value"),
        ("collect task=reach out=d.zarr episodes=ten", "Bad value for episodes"),
        ("collect task=reach out=d.zarr episodes=1,2", "episodes=1,2"),
        ("collect task=reach out=d.zarr episodes=0", "episodes must be from 1"),
        ("collect task=reach out=d.zarr seed=-1", "seed must be from 0"),
        ("train data=nowhere.zarr out=run", "no dataset at nowhere.zarr"),
        ("train data=. out=run", "not a tcfm episode store"),
        ("train data=d out=run policy=papr", "Did you mean 'paper'?"),
        ("train data=d out=run horizon=4", "Did you mean 'policy.chunking.horizon'?"),
        ("train data=d out=run steps=0", "steps must be from 1"),
        ("train data=d out=run policy.chunking.horizon=0", "horizon must be from 1"),
        ("train data=d out=run policy.chunking.execute=9", "execute must be from 1 to the horizon (8)"),
        ("train data=d out=run policy.clouds.crop=[0,0,0,1,0,1]", "is empty"),
        ("train data=d out=run policy.flow.weights.smooth=nan", "weights.smooth"),
        ("train data=d out=run policy.clouds.crop=[0,0,-inf,1,1,1]", "clouds.crop must be from"),
        ("train data=~nobody_at_all/d out=run", "no dataset at"),
        ("demo demonstrations=0", "demonstrations must be"),
        pytest.param("demo policy.chunking.horizon=500", "longer than the longest episode", marks=pytest.mark.slow),
        ("eval run=nowhere", "no checkpoint at nowhere"),
        ("export run=nowhere", "no checkpoint at nowhere"),
        ("bench", "suite"),
        ("bench suite=ablation suite.tasks=[puhs]", "Did you mean 'push'?"),
    ],
)
def test_invalid_argument_is_rejected(assert_command_fails, command, expected_message):
    assert_command_fails(command, expected_message)


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ("policy.chunking.horizon=500", "longer than the longest episode"),
        ("policy.clouds.crop=[2,2,2,3,3,3]", "crop is empty"),
        ("policy.clouds.color=true", "has no colour"),
        ("device=cuda:99", "CUDA devices"),
    ],
)
@pytest.mark.slow
def test_train_with_invalid_setting_keeps_existing_run(
    assert_command_fails, reach_store_path, run_copy, setting, expected_message
):
    assert_command_fails(f"train data={reach_store_path} out={run_copy} overwrite=true {setting}", expected_message)


@pytest.mark.slow
def test_train_rejects_store_with_missing_chunk(assert_command_fails, store_copy):
    next((store_copy / "episode_000001/fixed_depth").glob("c*")).unlink()
    assert_command_fails(f"train data={store_copy} out=run", "episode_000001/fixed_depth is missing the chunk c.")


@pytest.mark.parametrize("key", ["action", "state", "wrist_depth"])
@pytest.mark.slow
def test_train_rejects_nan_in_data(assert_command_fails, store_copy, key):
    zarr.open_array(store_copy / "episode_000002" / key, mode="r+")[5] = np.nan
    assert_command_fails(
        f"train data={store_copy} out=run", f"episode_000002: '{key}' holds NaN or infinity at frame 5"
    )


@pytest.mark.parametrize("end_offset", [0, 100, -100])
@pytest.mark.parametrize("command", ["eval run={run}", "export run={run}", "train data={data} out={run} resume=true"])
@pytest.mark.slow
def test_truncated_checkpoint_is_rejected(assert_command_fails, reach_store_path, run_copy, command, end_offset):
    checkpoint_path = run_copy / "checkpoint.safetensors"
    checkpoint_path.write_bytes(checkpoint_path.read_bytes()[:end_offset])
    assert_command_fails(command.format(run=run_copy, data=reach_store_path), "checkpoint.safetensors is truncated")


@pytest.mark.slow
def test_eval_rejects_policy_with_other_control_rate(assert_command_fails, store_copy):
    index = json.loads((store_copy / "zarr.json").read_text())
    index["attributes"]["tcfm"]["action"]["rate_hz"] = 20
    (store_copy / "zarr.json").write_text(json.dumps(index))
    assert main(["train", f"data={store_copy}", "out=run", "steps=1"]) == 0
    assert_command_fails("eval run=run", "does not fit the reach environment: rate_hz is 80")


@pytest.mark.slow
def test_eval_rejects_demonstration_seed(assert_command_fails, trained_run_directory):
    assert_command_fails(
        f"eval run={trained_run_directory} seed=2 out=result", "Seed 2 was a training demonstration. Use seed=3"
    )


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("collect task=reach out={store}", "already exists"),
        ("collect task=push out={store} resume=true", "does not hold demonstrations of push"),
        ("collect task=reach out={store} resume=true sensors.wrist_size=32", "other sensors"),
        ("collect task=reach out=user_files overwrite=true", "not a tcfm episode store"),
        ("train data={store} out={run}", "already holds a run"),
        ("train data={store} out={run} resume=true steps=300 seed=1", "seed is 1, not 0"),
        ("eval run={run} out=user_files", "already exists"),
        ("export run={run}", "already exists"),
        ("bench suite=metaworld50 out=user_files", "other settings"),
        ("bench suite=speed out=user_files", "already holds a result"),
    ],
)
@pytest.mark.slow
def test_existing_output_is_not_replaced(
    assert_command_fails, store_copy, run_copy, tmp_path, command, expected_message
):
    (tmp_path / "user_files").mkdir()
    (tmp_path / "user_files/result.json").write_text("user content")
    (run_copy / "policy.onnx").write_text("user content")
    assert_command_fails(command.format(store=store_copy, run=run_copy), expected_message)


@pytest.mark.parametrize(
    ("command", "expected_extras"),
    [("export run=run", "train"), pytest.param("demo", "sim,train", marks=pytest.mark.slow)],
)
def test_missing_extra_names_install_command(assert_command_fails, monkeypatch, command, expected_extras):
    monkeypatch.delitem(sys.modules, "tcfm.policy.checkpoint")
    monkeypatch.delitem(sys.modules, "tcfm.policy.training.trainer")
    monkeypatch.setitem(sys.modules, "safetensors", None)
    assert_command_fails(command, f'-m pip install "tcfm[{expected_extras}]"')


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("train data={data} out={run} resume=true", "an export but no checkpoint"),
        ("demo out={run}", "other settings"),
        ("collect task=reach out={store} overwrite=true", "Move it out first"),
    ],
)
@pytest.mark.slow
def test_irreplaceable_file_is_not_deleted(
    assert_command_fails, reach_store_path, store_copy, run_copy, command, expected_message
):
    (run_copy / "checkpoint.safetensors").rename(store_copy / "checkpoint.safetensors")
    assert_command_fails(command.format(data=reach_store_path, run=run_copy, store=store_copy), expected_message)


@pytest.mark.slow
def test_resume_rejects_same_episodes_from_other_cameras(assert_command_fails, run_copy):
    assert main(["collect", "task=reach", "episodes=3", "sensors.wrist_size=0", "out=other.zarr"]) == 0
    assert_command_fails(f"train data=other.zarr out={run_copy} resume=true", "the data differs")
