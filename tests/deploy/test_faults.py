"""Each fault is injected while the tool moves at a constant speed, and the stop is measured in the simulator's trace.

The tests are grouped by robot, so that they share a simulator. A lost connection ends that simulator.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, replace

import numpy as np
import pytest

from tcfm.core.cell import load_cell
from tcfm.core.hardware import Fault
from tcfm.core.policy import Policy
from tcfm.datasets.store import EpisodeStore
from tcfm.deploy import connect
from tcfm.deploy.serving.server import make_server
from tcfm.deploy.simulators.base import ProtocolSimulator
from tcfm.deploy.simulators.spot import SpotSimulator
from tcfm.workflows.deployment import DeployConfig, Deployment
from tcfm.workflows.operator import Operator

pytestmark = [pytest.mark.realtime, pytest.mark.slow]

TOOL_SPEED = 0.1  # m/s
INJECTION_TICK = 20
SAMPLE_INTERVAL = 0.02  # seconds
TELEOP_SOURCE = """
import pathlib
import numpy as np

class Sideways:
    def reset(self): self.tick_count = 0
    def pause(self): pass
    def close(self): pass

    def read(self, state):
        self.tick_count += 1
        if self.tick_count == 20:
            pathlib.Path("at_full_speed").touch()
        return np.array([0, 0.4, 0, 0, 0, 0, 1])
"""


@dataclass(frozen=True)
class StopMeasurement:
    """Times and the distance count from the fault."""

    reaction_seconds: float  # until the tool has lost a quarter of its speed
    rest_seconds: float
    distance: float
    final_opening: float


def measure_stop(simulation, fault_time):
    time.sleep(max(0, fault_time + 1.3 - time.monotonic()))
    trace = simulation.simulator.call(ProtocolSimulator.get_trace)
    trace = trace[trace[:, 0] > fault_time - 0.3]
    path = np.array([simulation.replica.world.arm.compute_tool_pose(sample[2:])[:3, 3] for sample in trace])
    sample_times = np.arange(-0.2, 1.25, SAMPLE_INTERVAL)
    positions = np.array([np.interp(fault_time + sample_times, trace[:, 0], axis) for axis in path.T]).T
    speeds = np.linalg.norm(np.diff(positions, axis=0), axis=1) / SAMPLE_INTERVAL
    speed_times = sample_times[1:] - SAMPLE_INTERVAL / 2
    assert speeds[speed_times < 0].mean() > 0.7 * TOOL_SPEED
    fault_index = np.abs(sample_times).argmin()
    stop = StopMeasurement(
        reaction_seconds=speed_times[speeds > 0.75 * TOOL_SPEED][-1],
        rest_seconds=speed_times[speeds > 0.1 * TOOL_SPEED][-1],
        distance=np.linalg.norm(positions[fault_index:] - positions[fault_index], axis=1).max(),
        final_opening=trace[-1, 1],
    )
    print(stop)
    return stop


def assert_fault_stops_arm(controller, policy, inject_fault, expected_message, output_directory):
    """`inject_fault(fault_times)` is called at full speed. It appends the fault's time, immediately or later."""
    config = DeployConfig(run=output_directory, robot="simulated", seconds=4)
    deployment = Deployment(config, Operator(controller), policy, output_directory)
    should_stop = deployment._handle_tick
    fault_times = []
    pending_injections = [inject_fault]

    def inject_and_check_stop(log):
        if log.ticks >= INJECTION_TICK and pending_injections:
            pending_injections.pop()(fault_times)
        return should_stop(log)

    deployment._handle_tick = inject_and_check_stop
    with pytest.raises(Fault, match=expected_message):
        deployment.run()
    stop = measure_stop(controller.simulation, fault_times[0])
    assert stop.reaction_seconds < 0.3
    assert stop.distance < 0.04
    assert stop.final_opening < 0.01
    with pytest.raises(Fault, match=expected_message):
        controller.home()
    assert len(EpisodeStore.open(output_directory / "episodes.zarr").read(0)["action"]) >= 15
    assert expected_message in json.loads((output_directory / "result.json").read_text())["per_episode"][0]["fault"]


def make_backend_injector(backend, transform_chunk):
    def inject_fault(fault_times):
        def record_time_and_transform(chunk):
            fault_times.append(time.monotonic())
            return transform_chunk(chunk)

        backend.transform_chunk = record_time_and_transform

    return inject_fault


@pytest.fixture
def franka_controller(simulator_cache):
    return simulator_cache.get_controller("franka_sim")


@pytest.fixture
def policy(make_constant_velocity_policy, franka_controller):
    return make_constant_velocity_policy(franka_controller.cell)


@pytest.fixture
def assert_robot_fault_stops_arm(simulator_cache, make_constant_velocity_policy, tmp_path):
    def assert_stop(robot_name, fault_name, expected_message):
        controller = simulator_cache.get_controller(robot_name)
        simulator = controller.simulation.simulator

        def inject_fault(fault_times):
            fault_times.append(simulator.call(ProtocolSimulator.inject_fault, fault_name))

        policy = make_constant_velocity_policy(controller.cell)
        try:
            assert_fault_stops_arm(controller, policy, inject_fault, expected_message, tmp_path)
        finally:
            if fault_name == "connection":
                simulator_cache.close()
            elif robot_name == "spot_sim":
                simulator.call(SpotSimulator.clear_faults)

    return assert_stop


@pytest.fixture
def assert_signal_stops_recording(simulator_cache, write_cell, wait_until, tmp_path):
    def assert_stop(robot_name, signal_number):
        simulation = simulator_cache.get_simulation(robot_name)
        (tmp_path / "device.py").write_text(TELEOP_SOURCE)
        cell_path = write_cell(robot_name, settings=simulation.cell.settings)
        arguments = ["record", f"robot={cell_path}", "teleop=device:Sideways", "out=data.zarr"]
        command = [sys.executable, "-m", "tcfm.cli", *arguments]
        with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, start_new_session=True) as process:
            process.stdin.write(b"go\nstart\n")
            process.stdin.flush()
            wait_until(lambda: (tmp_path / "at_full_speed").exists() or process.poll() is not None, timeout=120)
            assert process.poll() is None
            os.killpg(process.pid, signal_number)
            stop = measure_stop(simulation, time.monotonic())
        assert stop.rest_seconds < 1
        assert stop.distance < 0.04
        assert stop.final_opening < 0.01
        if robot_name == "spot_sim":
            assert not simulation.simulator.call(SpotSimulator.get_status)["stowed"]
        if signal_number != signal.SIGKILL:
            assert process.returncode == 130
            assert [entry.failed for entry in EpisodeStore.open(tmp_path / "data.zarr").index.episodes] == [True]

    return assert_stop


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM], ids=lambda value: value.name)
def test_signal_during_recording_stops_franka(assert_signal_stops_recording, signal_number):
    assert_signal_stops_recording("franka_sim", signal_number)


def test_nan_action_stops_arm(franka_controller, policy, tmp_path):
    inject_fault = make_backend_injector(policy.backend, lambda chunk: chunk * np.nan)
    assert_fault_stops_arm(franka_controller, policy, inject_fault, "NaN", tmp_path)


def test_hung_policy_stops_arm(franka_controller, policy, tmp_path):
    inject_fault = make_backend_injector(policy.backend, lambda _: threading.Event().wait(5))
    assert_fault_stops_arm(franka_controller, policy, inject_fault, "hung", tmp_path)


def test_frozen_camera_stops_arm(franka_controller, policy, tmp_path, monkeypatch, wait_until):
    stream = franka_controller._camera_streams["fixed"]

    def freeze_camera(fault_times):
        frame = stream.get_latest_frame()

        def repeat_frame():
            time.sleep(0.03)
            return replace(frame, time=time.monotonic())

        monkeypatch.setattr(stream, "_setup", load_cell("franka_sim").cameras["fixed"])  # The default `max_age`.
        monkeypatch.setattr(stream.camera, "read", repeat_frame)
        fault_times.append(time.monotonic())

    assert_fault_stops_arm(franka_controller, policy, freeze_camera, "'fixed' is frozen", tmp_path)
    monkeypatch.undo()
    wait_until(lambda: time.monotonic() - stream.get_latest_frame(check_age=False).time < 0.1)


def test_lost_server_connection_stops_arm(franka_controller, policy, tmp_path):
    with make_server(policy, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        remote_backend = connect(f"ws://127.0.0.1:{server.socket.getsockname()[1]}").backend

        def drop_connection(chunk):
            remote_backend._connection.socket.shutdown(2)
            return chunk

        remote_policy = Policy(policy.card, policy.preprocess, remote_backend)
        inject_fault = make_backend_injector(policy.backend, drop_connection)
        assert_fault_stops_arm(franka_controller, remote_policy, inject_fault, "is gone", tmp_path)


def test_stalled_control_loop_stops_arm(franka_controller, policy, tmp_path):
    def stall_loop(fault_times):
        fault_times.append(time.monotonic())
        time.sleep(0.8)

    assert_fault_stops_arm(franka_controller, policy, stall_loop, "sent no command", tmp_path)


@pytest.mark.parametrize(
    ("fault_name", "expected_message"), [("reflex", "cartesian_reflex"), ("connection", "is lost")]
)
def test_franka_fault_stops_arm(assert_robot_fault_stops_arm, fault_name, expected_message):
    assert_robot_fault_stops_arm("franka_sim", fault_name, expected_message)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT], ids=lambda value: value.name)
def test_signal_during_recording_stops_spot(assert_signal_stops_recording, simulator_cache, monkeypatch, signal_number):
    # With `own_estop`, Spot would power off 5 s after the recording, during the next test.
    monkeypatch.setitem(simulator_cache.get_simulation("spot_sim").cell.settings, "own_estop", False)
    assert_signal_stops_recording("spot_sim", signal_number)


@pytest.mark.parametrize(
    ("fault_name", "expected_message"), [("lease", "lease"), ("estop", "e-stop"), ("connection", "is lost")]
)
def test_spot_fault_stops_arm(assert_robot_fault_stops_arm, fault_name, expected_message):
    assert_robot_fault_stops_arm("spot_sim", fault_name, expected_message)
