import socket
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect as open_socket

from tcfm.core.constraints import Constraints, Sphere
from tcfm.core.errors import TcfmError
from tcfm.datasets.store import EpisodeStore
from tcfm.deploy import connect, load_onnx
from tcfm.deploy.serving import server
from tcfm.deploy.serving.protocol import pack, unpack
from tcfm.policy import load
from tcfm.policy.backends.factory import make_torch_policy

pytestmark = pytest.mark.slow


@contextmanager
def serve_policy(policy):
    with server.make_server(policy, "127.0.0.1", 0) as running_server:
        threading.Thread(target=running_server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{running_server.socket.getsockname()[1]}"


@pytest.fixture
def observation(reach_store_path):
    return {key: values[3] for key, values in EpisodeStore.open(reach_store_path).read(0).items()}


def test_remote_policy_equals_local_policy(trained_run_directory, observation):
    with serve_policy(load_onnx(trained_run_directory)) as url:
        policies = connect(url), load_onnx(trained_run_directory)
        for policy in policies:
            policy.reset(seed=3)
        np.testing.assert_equal(*(policy.plan(observation, np.full((2, 4), 0.5)) for policy in policies))


@pytest.fixture
def two_frame_policy(make_trainer):
    trainer = make_trainer("chunking.history=2")
    return make_torch_policy(trainer.policy_model, trainer.device)


def send_request(client, request):
    client.send(pack(request))
    return client.recv()


def test_each_client_plans_from_the_history_in_its_request(two_frame_policy, reach_dataset):
    policy = two_frame_policy
    episodes = [
        [{key: values[step] for key, values in episode.items()} for step in (0, 8, 9)]
        for episode in reach_dataset.episodes[:2]
    ]
    with serve_policy(policy) as url, open_socket(url, proxy=None) as first, open_socket(url, proxy=None) as second:
        clients = (first, second)
        for client, observations in zip(clients, episodes, strict=True):
            client.recv()
            send_request(client, observations[0] | {"reset": True, "seed": 5})
        replies = [
            unpack(send_request(client, observations[2] | {"history": observations[1:2]}))
            for client, observations in zip(clients, episodes, strict=True)
        ]
    for reply, observations in zip(replies, episodes, strict=True):
        policy.reset(seed=5)
        policy.plan(observations[0])
        policy.append_observation(observations[1])
        np.testing.assert_allclose(reply["actions"], policy.plan(observations[2]), atol=1e-6)


def test_request_without_history_is_rejected_by_a_two_frame_policy(two_frame_policy, reach_dataset):
    observation = {key: values[0] for key, values in reach_dataset.episodes[0].items()}
    with serve_policy(two_frame_policy) as url, open_socket(url, proxy=None) as client:
        client.recv()
        reply = send_request(client, observation)
    assert isinstance(reply, str)
    assert "needs 'history'" in reply


def test_string_array_under_an_unused_key_is_ignored(trained_run_directory, observation):
    with serve_policy(load_onnx(trained_run_directory)) as url, open_socket(url, proxy=None) as client:
        client.recv()
        reply = send_request(client, observation | {"prompt": np.array(["pick"]), "task": np.array(b"cube")})
        assert "actions" in unpack(reply)
        assert "'state' must hold numbers" in send_request(
            client, observation | {"state": observation["state"].astype(str)}
        )


def test_late_reply_is_not_used_for_the_next_request(trained_run_directory, observation, monkeypatch):
    local = load_onnx(trained_run_directory)
    served = load_onnx(trained_run_directory)

    def infer_slowly(observation_history, noise, *_):
        time.sleep(0.4)
        return np.zeros_like(noise)

    with serve_policy(served) as url:
        remote = connect(url, timeout=0.3)
        with monkeypatch.context() as patch:
            patch.setattr(served.backend, "infer", infer_slowly)
            with pytest.raises(TcfmError, match="did not reply"):
                remote.plan(observation)
        for policy in (local, remote):
            policy.reset(seed=1)
        np.testing.assert_equal(remote.plan(observation), local.plan(observation))


def test_server_requires_an_api_key_beyond_loopback(trained_run_directory, monkeypatch):
    monkeypatch.setattr(socket, "create_server", None)  # it must refuse before listening
    with pytest.raises(TcfmError, match="TCFM_API_KEY"):
        server.make_server(load_onnx(trained_run_directory), "0.0.0.0", 0)


def test_server_checks_the_api_key(trained_run_directory, monkeypatch):
    monkeypatch.setenv("TCFM_API_KEY", "sixteen letters!")
    with serve_policy(load_onnx(trained_run_directory)) as url:
        assert connect(url).card.action.dimension == 4
        monkeypatch.setenv("TCFM_API_KEY", "another")
        with pytest.raises(TcfmError, match="401"):
            connect(url)


def test_server_rejects_a_request_with_an_origin(trained_run_directory):
    with serve_policy(load_onnx(trained_run_directory)) as url, pytest.raises(InvalidStatus, match="403"):
        open_socket(url, origin="http://localhost", proxy=None)


@pytest.mark.parametrize(
    ("message", "expected_message"),
    [
        ("text", "binary"),
        (b"\xc1", "malformed"),
        (pack({}), "has no 'state'"),
        (pack({"state": {b"__ndarray__": True, b"data": bytes(8), b"dtype": "O", b"shape": [1]}}), "must hold numbers"),
        (
            pack({"state": {b"__ndarray__": True, b"data": bytes(8), b"dtype": "<f4", b"shape": [10**9]}}),
            "does not fit",
        ),
    ],
)
def test_invalid_request_gets_a_text_frame_and_close_code_1011(trained_run_directory, message, expected_message):
    with serve_policy(load_onnx(trained_run_directory)) as url, open_socket(url, proxy=None) as client:
        client.recv()
        client.send(message)
        assert expected_message in client.recv()
        with pytest.raises(ConnectionClosed, match="1011"):
            client.recv()


def test_oversized_message_gets_close_code_1009(trained_run_directory, monkeypatch):
    monkeypatch.setattr(server, "MAX_MESSAGE_BYTES", 1000)
    with serve_policy(load_onnx(trained_run_directory)) as url, open_socket(url, proxy=None) as client:
        client.recv()
        client.send(bytes(2000))
        with pytest.raises(ConnectionClosed, match="1009"):
            client.recv()


def test_server_constraints_apply_to_every_client(trained_run_directory, observation):
    zone = Sphere(tuple(observation["state"][:3] + [0, 0.07, 0]), 0.03)
    constraints = Constraints(keep_out=[zone], tool_radius=0, speed=0.5, method="hardflow")
    with (
        serve_policy(load(trained_run_directory, "cpu", constraints)) as url,
        open_socket(url, proxy=None) as raw_client,
    ):
        policies = connect(url), load(trained_run_directory, "cpu", constraints)
        for policy in policies:
            policy.reset(seed=3)
        remote, local = ([policy.act(observation) for _ in range(4)] for policy in policies)
        np.testing.assert_allclose(remote, local, atol=1e-5)
        assert policies[0].constraints.keep_out == (zone,)
        assert 0.05 < 0.8 * np.linalg.norm(connect(url, constraints="slow").act(observation)[:3]) <= 0.1
        raw_client.recv()
        raw_client.send(pack(observation))
        steps = 0.01 * unpack(raw_client.recv())["actions"][:, :3]
    assert 0.1 < 80 * np.linalg.norm(steps, axis=1).max() <= 0.5
    assert np.linalg.norm(observation["state"][:3] + steps.cumsum(axis=0) - zone.centre, axis=1).min() > 0.035
