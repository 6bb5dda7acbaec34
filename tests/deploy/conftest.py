import re
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml

from tcfm.core.backend import ProcessedObservation
from tcfm.core.cell import CELL_DIRECTORY, load_cell
from tcfm.core.policy import Policy
from tcfm.core.policy_spec import Chunking, CloudSettings, PolicySpec
from tcfm.deploy.cell_controller import CellController
from tcfm.deploy.simulators.simulation import Simulation


class ConstantVelocityBackend:
    """Moves the tool along y at 0.1 m/s with the gripper closed. `transform_chunk` may modify each chunk."""

    def __init__(self):
        self.transform_chunk = None
        self.prefixes = []

    def infer(self, observation_history, noise, prefix, prefix_length):
        self.prefixes.append(prefix[:prefix_length])
        chunk = np.tile(np.float32([0, 0.005, 0, 0, 0, 0, 1]), (len(noise), 1))
        return self.transform_chunk(chunk) if self.transform_chunk else chunk


class SimulatorCache:
    """Keeps one protocol simulator, and one controller on it, running between tests, since both are slow to start."""

    def __init__(self):
        self._simulation_stack = ExitStack()
        self._controller_stack = ExitStack()
        self._robot_name = None
        self._simulation = None
        self._controller = None

    def get_simulation(self, robot_name):
        """Return the robot's simulation, with no controller connected to it."""
        self._disconnect_controller()
        if robot_name != self._robot_name:
            self.close()
            self._simulation = self._simulation_stack.enter_context(closing(Simulation(load_cell(robot_name), None)))
            self._robot_name = robot_name
        return self._simulation

    def get_controller(self, robot_name):
        """Return the shared controller, enabled, with any fault of an earlier test cleared."""
        if robot_name != self._robot_name or self._controller is None:
            self._controller = self.connect_controller(robot_name)
        self._controller.acknowledge()
        self._controller.enable()
        return self._controller

    def connect_controller(self, robot_name, image_shape=(48, 64), constraints=None):
        """Return a new controller. Small images and a long `max_age` keep a busy machine from raising faults."""
        simulation = self.get_simulation(robot_name)
        cameras = {}
        for name, setup in simulation.cell.cameras.items():
            has_fixed_resolution = setup.pose is None  # Spot's own camera.
            cameras[name] = replace(setup, shape=setup.shape if has_fixed_resolution else image_shape, max_age=1.0)
        controller = CellController(replace(simulation.cell, cameras=cameras, simulator=None), constraints=constraints)
        controller.simulation = simulation
        return self._controller_stack.enter_context(controller)

    def close(self):
        self._disconnect_controller()
        self._simulation_stack.close()
        self._robot_name = None

    def _disconnect_controller(self):
        self._controller_stack.close()
        self._controller = None


@pytest.fixture(scope="module")
def simulator_cache():
    with closing(SimulatorCache()) as cache:
        yield cache


@pytest.fixture(scope="session")
def wait_until():
    def wait(condition, timeout=5.0):
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return wait


@pytest.fixture(scope="session")
def make_constant_velocity_policy():
    def make_policy(cell):
        cloud_settings = CloudSettings(8, False, 0.2, 0.004, False)
        policy_spec = PolicySpec(cell.observation_spec, cell.action_spec, cloud_settings, Chunking(1, 16, 2, 6))
        clouds = np.zeros(policy_spec.get_input_shapes()["clouds"][1:], np.float32)

        def preprocess(observation, first=True):
            return ProcessedObservation(clouds, observation["state"])

        return Policy(policy_spec, preprocess, ConstantVelocityBackend())

    return make_policy


@pytest.fixture
def write_cell(tmp_path):
    """Write a user's cell file for a simulated cell's robot, without cameras. It is treated as a real cell."""

    def write_file(robot_name, **overrides):
        values = yaml.safe_load((CELL_DIRECTORY / f"{robot_name}.yaml").read_bytes()) | {"cameras": {}} | overrides
        del values["simulator"]
        path = tmp_path / "ma cellule.yaml"
        path.write_text(yaml.safe_dump(values), "utf-8-sig", newline="\r\n")
        return path

    return write_file


@pytest.fixture
def documented_cell_path(write_cell, tmp_path, monkeypatch):
    """A cell file for the example robot in docs/extending.md, whose source files are in `tmp_path`."""
    manual = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    for file_name, content in re.findall(r"```\w+\n# (\w+\.\w+)\n(.*?)```", manual, re.DOTALL):
        (tmp_path / file_name).write_text(content)
    monkeypatch.syspath_prepend(tmp_path)
    return write_cell("franka_sim", driver="my_arm:MyArm", arm="my_geometry.yaml", settings={})
