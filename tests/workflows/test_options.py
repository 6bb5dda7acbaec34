from pathlib import Path

import numpy as np
import pytest
from hydra import initialize_config_module

from tcfm.core.errors import TcfmError
from tcfm.envs.settings import Sensors
from tcfm.workflows.collection import CollectConfig
from tcfm.workflows.dataset_import import ImportConfig
from tcfm.workflows.options import build_config, load_preset, parse_arguments
from tcfm.workflows.training import TrainConfig

PATHS = {"data": "data.zarr", "out": "run"}


@pytest.mark.parametrize(
    "options",
    [
        {"policy": {"chunking": {"horizon": 16}}},
        {"policy": {"chunking.horizon": 16}},
        {"policy.chunking.horizon": np.int64(16)},
        {"policy.chunking.horizon": 16, "policy": {"chunking": {"horizon": 12}}},
        {"policy.chunking.horizon": 16, "policy": None},
    ],
)
def test_nested_option_equals_command_line_argument(options):
    expected = parse_arguments(TrainConfig, ["data=data.zarr", "out=run", "policy.chunking.horizon=16"])
    assert expected.policy.chunking.horizon == 16
    assert build_config(TrainConfig, PATHS | options) == expected


def test_preset_object_is_copied_unchanged():
    policy_config = load_preset("dp3", ["clouds.points=32"])
    config = build_config(TrainConfig, PATHS | {"policy": policy_config})
    assert config.policy == policy_config
    assert config.policy.clouds is not policy_config.clouds


def test_preset_inherits_keys_from_its_base():
    assert load_preset("tabletop").head == load_preset("default").head


def test_config_object_is_accepted_for_nested_key():
    config = build_config(CollectConfig, {"task": "reach", "out": "data", "sensors": Sensors(color=True)})
    assert config.sensors == Sensors(color=True)


@pytest.mark.parametrize("path_type", [str, Path])
@pytest.mark.parametrize("name", ["data.zarr", "my run, é ${x} (1)", r"a\${x}"])
def test_path_is_literal_except_for_home_directory(monkeypatch, tmp_path, path_type, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    config = build_config(CollectConfig, {"task": "reach", "out": path_type(f"~/{name}")})
    assert config.out == tmp_path / name


def test_dict_entry_accepts_array():
    config = build_config(ImportConfig, PATHS | {"views": {"front-left": {"intrinsics": np.eye(2)}}})
    assert config.views["front-left"].intrinsics == [[1, 0], [0, 1]]


def test_float_matrix_accepts_integers():
    config = parse_arguments(ImportConfig, ["data=data", "out=store", "action.bounds=[[-1,1]]"])
    assert config.action.bounds == [[-1.0, 1.0]]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (PATHS | {"step": 1}, "Did you mean 'steps'"),
        (PATHS | {"policy": {"chunking": {"horizn": 1}}}, "Did you mean 'policy.chunking.horizon'"),
        (PATHS | {"zzzzzz": 1}, "Choices: data, out, policy"),
        (PATHS | {"policy": "papr"}, "Did you mean 'paper'"),
        (PATHS | {"steps": 1.5}, "Bad value for steps"),
        (PATHS | {"steps": 0}, "steps must be from 1"),
        (PATHS | {"tuning": 3}, "Bad value for tuning"),
        (PATHS | {"constraints": object()}, "Bad value for constraints"),
        (PATHS | {"policy.clouds.crop": {"low": 1}}, "Bad value for policy.clouds"),
        (PATHS | {"out": None}, "Bad value for out"),
        ({"data": "data.zarr"}, "Missing out="),
    ],
)
def test_invalid_option_raises_tcfm_error(options, expected_message):
    with pytest.raises(TcfmError, match=expected_message):
        build_config(TrainConfig, options)


def test_preset_loads_inside_hydra_application():
    with initialize_config_module("tcfm.configs", version_base="1.3"):
        assert load_preset("default", ["training.steps=7"]).training.steps == 7
