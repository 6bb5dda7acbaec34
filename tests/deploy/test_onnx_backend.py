import subprocess
import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pytest

from tcfm.core.errors import TcfmError
from tcfm.deploy import load_onnx
from tcfm.deploy.onnx_backend import make_onnx_policy
from tcfm.policy import load
from tcfm.policy.backends.factory import make_torch_policy
from tcfm.policy.export import export_to_onnx

pytestmark = pytest.mark.slow


def test_onnx_equals_torch_in_closed_loop(trained_run_directory):
    env = gymnasium.make("tcfm.envs:tcfm/MetaWorld-v0", task="reach")
    torch_policy = load(trained_run_directory, "cpu")
    onnx_policy = load_onnx(trained_run_directory)
    observation, _ = env.reset(seed=7)
    torch_policy.reset(seed=7)
    onnx_policy.reset(seed=7)
    for _ in range(30):
        action = torch_policy.act(observation)
        np.testing.assert_allclose(onnx_policy.act(observation), action, atol=1e-4)
        observation, *_ = env.step(action)


@pytest.mark.parametrize(
    ("preset", "view_count"), [("default", 2), ("default", 0), ("paper", 2), ("simple_dp3", 1), ("consistency_fm", 1)]
)
def test_onnx_equals_torch_for_every_preset_and_prefix(make_trainer, reach_dataset, preset, view_count):
    source = replace(
        reach_dataset,
        observation=replace(reach_dataset.observation, views=reach_dataset.observation.views[:view_count]),
    )
    settings = "flow.steps=2", "chunking.max_prefix=3", "clouds.color=true", "training.steps=5"
    trainer = make_trainer(*settings, preset=preset, source=source, is_trained=True)
    policies = (
        make_torch_policy(trainer.policy_model, trainer.device),
        make_onnx_policy(export_to_onnx(trainer.policy_model)),
    )
    for prefix_length, episode in enumerate(reach_dataset.episodes[:4]):
        chunks = []
        for policy in policies:
            policy.reset(seed=prefix_length)
            chunks.append(
                policy.plan({key: values[2] for key, values in episode.items()}, episode["action"][:prefix_length])
            )
        np.testing.assert_allclose(*chunks, atol=1e-4)


def test_load_onnx_imports_neither_torch_nor_mujoco(trained_run_directory):
    script = (
        "import sys, tcfm.deploy; tcfm.deploy.load_onnx(sys.argv[1]); print({'torch', 'mujoco'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, trained_run_directory], text=True) == "set()\n"


@pytest.mark.parametrize("end_offset", [0, 1000, -1000])
def test_load_onnx_names_a_truncated_export(run_copy, end_offset):
    path = run_copy / "policy.onnx"
    path.write_bytes(path.read_bytes()[:end_offset])
    with pytest.raises(TcfmError, match=r"policy\.onnx is truncated"):
        load_onnx(run_copy)
