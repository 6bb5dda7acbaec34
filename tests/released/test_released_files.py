"""Files written by earlier releases. Each archive has a small store, its runs, and the outputs that they gave."""

import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from websockets.sync.client import ClientConnection
from websockets.sync.client import connect as open_websocket

from tcfm.core.cell import load_cell
from tcfm.core.constraints import Constraints, HalfSpace
from tcfm.datasets.preparation import prepare_training_data
from tcfm.datasets.store import EpisodeStore
from tcfm.deploy import connect, load_onnx
from tcfm.deploy.serving.protocol import unpack
from tcfm.deploy.serving.server import make_server
from tcfm.envs.registry import make_env_from_config
from tcfm.policy import load
from tcfm.policy.checkpoint import Checkpoint, save_checkpoint
from tcfm.policy.training.trainer import Trainer

pytestmark = pytest.mark.slow


def unpack_release(name, directory):
    """Unpack an archive into `directory`, and return its expected outputs."""
    shutil.unpack_archive(Path(__file__).with_name(f"{name}.zip"), directory)
    return json.loads((directory / "expected.json").read_text())


def get_observation(episode, frame_index):
    return {key: frames[frame_index] for key, frames in episode.items()}


@pytest.fixture(params=["0.1.0", "0.2.0"])
def bin_picking_release(request, tmp_path):
    """The store, the run directory and the expected outputs of a release."""
    expected = unpack_release(request.param, tmp_path)
    return EpisodeStore.open(tmp_path / "data.zarr"), tmp_path / "run", expected


def test_released_store_has_all_frames(bin_picking_release):
    store, _, expected = bin_picking_release
    assert [len(episode["action"]) for episode in store] == expected["frames"]


@pytest.mark.parametrize("loader", [load, load_onnx])
def test_released_policy_returns_released_actions(bin_picking_release, loader):
    store, run_directory, expected = bin_picking_release
    policy = loader(run_directory)
    episode = store.read(1)
    policy.reset(seed=0)
    chunk = policy.plan(get_observation(episode, 30), episode["action"][30:32])
    np.testing.assert_allclose(chunk, expected["chunk"], atol=2e-3)


def test_rebuilt_environment_reproduces_released_observation(bin_picking_release):
    store, run_directory, _ = bin_picking_release
    env = make_env_from_config(store.provenance.environment)
    episode = store.read(0)
    Checkpoint(run_directory).policy_spec.require_fit(env.observation_spec, env.action_spec, "the environment")
    # The files are from MuJoCo 3.3, in which the hand settles 0.1 mm and 0.3° (5.2 mrad) from where it does now. That
    # angle adds up to 5.2e-3 to an entry of the wrist camera's rotation, and to a depth of the hand or from it, since
    # no lever is a metre long. The state's vertical speed may differ by the 0.1 mm per 12.5 ms step.
    extra_tolerances = {
        "wrist_base_from_camera": 5.2e-3,
        "wrist_depth": 5.2e-3,
        "fixed_depth": 5.2e-3 * episode["fixed_robot_mask"][0],
        "state": np.array([0, 0, 0, 0, 1e-4 / 0.0125]),
    }
    for key, array in env.reset(seed=store.provenance.seeds[0])[0].items():
        tolerance = 1e-3 + extra_tolerances.get(key, 0)
        differences = np.abs(array.astype(float) - episode[key][0])
        assert np.median(differences) < 5e-4
        assert (differences < tolerance).mean() > 0.98


def make_resumed_trainer(store, run_directory):
    """Return a trainer that has resumed the run, with one step left."""
    checkpoint = Checkpoint(run_directory)
    config = checkpoint.record.config.with_steps(checkpoint.record.step + 1)
    policy_spec, demonstrations = prepare_training_data(
        store, config.clouds, config.chunking, resampling=checkpoint.policy_spec.resampling
    )
    trainer = Trainer(policy_spec, demonstrations, config, checkpoint.record.seed, "cpu")
    trainer.resume(checkpoint)
    return trainer


def test_resuming_released_run_restores_weights_and_optimizer_state(bin_picking_release, tmp_path):
    store, run_directory, _ = bin_picking_release
    released_tensors = load_file(run_directory / "checkpoint.safetensors")
    trainer = make_resumed_trainer(store, run_directory)
    save_checkpoint(tmp_path, trainer.policy_model, trainer.record, trainer.optimizer.get_state())
    assert released_tensors["adam.0.exp_avg"].any()
    torch.testing.assert_close(load_file(tmp_path / "checkpoint.safetensors"), released_tensors, rtol=0, atol=0)


def test_resumed_released_run_continues_from_its_step(bin_picking_release):
    store, run_directory, _ = bin_picking_release
    released_step = Checkpoint(run_directory).record.step
    assert list(make_resumed_trainer(store, run_directory).run(run_directory)) == [released_step + 1]
    assert Checkpoint(run_directory).read_tensors("adam.0.")["step"] == released_step + 1


@pytest.mark.parametrize("method", ["fm_dd", "spg"])
def test_fine_tuned_policy_returns_released_actions(tmp_path, method):
    unpack_release("0.2.0", tmp_path)  # The next archive was fine-tuned on this one's store.
    expected = unpack_release("0.3.0-tuned", tmp_path)
    policy = load(tmp_path / method, references=tmp_path / "data.zarr" if method == "spg" else None)
    policy.reset(seed=0)
    chunk = policy.plan(get_observation(EpisodeStore.open(tmp_path / "data.zarr").read(1), 30))
    np.testing.assert_allclose(chunk, expected[method], atol=2e-3)


def test_tabletop_model_returns_released_actions(tmp_path):
    expected = unpack_release("0.3.0-tuned", tmp_path)
    model = Checkpoint(tmp_path / "tabletop").load_model()
    np.testing.assert_allclose(model(**model.make_example_inputs())[0], expected["tabletop"], atol=1e-4)


@pytest.mark.parametrize("loader", [load, load_onnx])
def test_imported_policy_returns_released_source_actions(tmp_path, loader):
    """The 0.6.0 archive is from a robomimic file with millimetres, quaternions and Euler deltas in degrees."""
    expected = unpack_release("0.6.0", tmp_path)
    store = EpisodeStore.open(tmp_path / "data.zarr")
    assert [len(episode["action"]) for episode in store] == expected["frames"]
    policy = loader(tmp_path / "run")
    assert policy.card.provenance.source_format == store.provenance.source_format
    policy.reset(seed=0)
    chunk = policy.plan({key: np.array(value) for key, value in expected["observation"].items()})
    np.testing.assert_allclose(chunk, expected["chunk"], atol=2e-3)


@pytest.fixture
def robot_release(tmp_path):
    """The 0.7.0 archive has a `franka_sim` store, a `tabletop` run, a U-Net run, and a request of tcfm's client."""
    return unpack_release("0.7.0", tmp_path)


@pytest.mark.parametrize(("name", "loader"), [("robot", load), ("robot", load_onnx), ("unet", load)])
def test_robot_policy_fits_its_cell_and_returns_released_actions(tmp_path, robot_release, name, loader):
    policy = loader(tmp_path / name)
    cell = load_cell("franka_sim")
    policy.card.require_fit(cell.observation_spec, cell.action_spec, "franka_sim")
    policy.reset(seed=0)
    chunk = policy.plan(get_observation(EpisodeStore.open(tmp_path / "data.zarr").read(0), 3))
    np.testing.assert_allclose(chunk, robot_release[name], rtol=1e-3, atol=1e-5)


def test_server_and_client_match_released_wire_request(tmp_path, robot_release, monkeypatch):
    ceiling = Constraints(keep_in=[HalfSpace((0, 0, 0.5), (0, 0, -1))])
    released_request = (tmp_path / "request.msgpack").read_bytes()
    episode = EpisodeStore.open(tmp_path / "data.zarr").read(0)
    with make_server(load_onnx(tmp_path / "robot", constraints=ceiling), "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
        with open_websocket(url, proxy=None) as connection:
            connection.recv()
            connection.send(released_request)
            np.testing.assert_allclose(
                unpack(connection.recv())["actions"], robot_release["wire"], rtol=1e-3, atol=1e-5
            )

        requests = []
        send = ClientConnection.send
        monkeypatch.setattr(
            ClientConnection, "send", lambda self, content: requests.append(content) or send(self, content)
        )
        client = connect(url)
        client.reset(seed=0)
        client.plan(get_observation(episode, 3), episode["action"][3:5])
    request = unpack(requests[-1])
    assert request.keys() == unpack(released_request).keys()
    for key, expected in unpack(released_request).items():
        np.testing.assert_allclose(request[key], expected, atol=1e-5, err_msg=key)
