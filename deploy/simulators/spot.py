"""A Spot whose arm is a MuJoCo model, behind TLS and gRPC. Its behaviour follows the vendor's documentation."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import trustme
from bosdyn.api.robot_state_pb2 import BehaviorFault

from ...core.cell import Cell
from ...envs.tabletop.tasks import load_task
from ...envs.tabletop.world import World
from ..drivers.spot_sweep import STOWED_JOINTS
from .base import ProtocolSimulator
from .replica import SharedState, WorldReplica
from .spot_image_service import ImageService
from .spot_motion_services import STOW_TOLERANCE, CommandServices, StateServices
from .spot_robot import ArmCommand, ArmMode, SimulatedSpot
from .spot_rpc import Dispatcher
from .spot_services import AuthorityServices, SessionServices

TABLET_CLIENT_NAME = "tablet"
BEHAVIOR_FAULTS = {
    "lease_timeout": BehaviorFault(
        behavior_fault_id=1, cause=BehaviorFault.CAUSE_LEASE_TIMEOUT, status=BehaviorFault.STATUS_CLEARABLE
    ),
    "hardware": BehaviorFault(
        behavior_fault_id=2, cause=BehaviorFault.CAUSE_HARDWARE, status=BehaviorFault.STATUS_UNCLEARABLE
    ),
}


class SpotSimulator(ProtocolSimulator):
    """The `connection` fault closes the server permanently. An `outage` lasts until `clear_faults`."""

    timestep = 0.01
    fault_names = "lease", "estop", "connection", "outage", "blocked_camera", *BEHAVIOR_FAULTS

    def __init__(self, cell: Cell, task_name: str, shared_state: SharedState) -> None:
        self.world = World(cell.arm, load_task(task_name))
        self._robot = SimulatedSpot(self.world, self.timestep)
        self._dispatcher = Dispatcher()
        self._session = SessionServices(self._dispatcher.token)
        self._authority = AuthorityServices(self._robot)
        self._images = ImageService(WorldReplica(cell.arm, task_name, shared_state))
        commands = CommandServices(self._robot, self._authority)
        states = StateServices(self._robot, self._authority)
        handlers = self._dispatcher.make_handlers([self._session, self._authority, commands, states, self._images])

        certificate_authority = trustme.CA()
        self._temporary_directory = tempfile.TemporaryDirectory()
        self._certificate_path = Path(self._temporary_directory.name, "authority.pem")
        certificate_authority.cert_pem.write_to_path(self._certificate_path)
        certificate = certificate_authority.issue_cert("*.spot.robot")
        key_pair = certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes()
        self._server = grpc.server(ThreadPoolExecutor(8), handlers)
        self._port = self._server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([key_pair]))
        self._server.start()
        super().__init__(shared_state)

    def get_driver_settings(self) -> dict[str, object]:
        return {
            "address": "127.0.0.1",
            "port": self._port,
            "certificate": str(self._certificate_path),
            "login": "TCFM_SIMULATED_SPOT",
        }

    def get_environment_variables(self) -> dict[str, str]:
        return {"TCFM_SIMULATED_SPOT_USERNAME": "user", "TCFM_SIMULATED_SPOT_PASSWORD": self._session.password}

    def step(self) -> None:
        self._authority.enforce_timeouts()
        self._robot.step(time.monotonic())

    def _apply_fault(self, fault_name: str) -> None:
        """After a lost lease or connection, the last trajectory runs to its end: arm commands do not expire."""
        match fault_name:
            case "connection":
                self._server.stop(0)
            case "outage":
                self._dispatcher.is_reachable = False
            case "lease":
                self._authority.transfer_lease(TABLET_CLIENT_NAME)
            case "estop":
                self._authority.is_estop_pressed = True
            case "blocked_camera":
                self._images.is_blocked = True
            case _:
                self._robot.behavior_faults[BEHAVIOR_FAULTS[fault_name].behavior_fault_id] = BEHAVIOR_FAULTS[fault_name]
                self._robot.command = ArmCommand(ArmMode.STOP)

    def clear_faults(self) -> None:
        """End an outage, release the e-stop and the tablet's lease, uncover the camera, and clear behaviour faults."""
        self._authority.release_lease(TABLET_CLIENT_NAME)
        self._dispatcher.is_reachable = True
        self._authority.is_estop_pressed = False
        self._images.is_blocked = False
        self._robot.behavior_faults.clear()

    def set_body_disturbance(self, offset: np.ndarray) -> None:
        """Move the standing body to a (6,) offset in metres and radians, about which it goes on swaying."""
        self._robot.body_disturbance = np.array(offset, float)

    def set_hand_force(self, force: np.ndarray) -> None:
        """Apply a (3,) force to the hand, in newtons along the world's axes, until the next call."""
        self.world.data.xfrc_applied[self.world.model.jnt_bodyid[self.world.joints.stop - 1], :3] = force

    def get_arm_mode(self) -> str:
        return self._robot.command.mode.name

    def get_sent_image_byte_count(self) -> int:
        return self._images.sent_byte_count

    def get_status(self) -> dict[str, bool]:
        is_stowed = self._robot.is_at(STOWED_JOINTS, STOW_TOLERANCE)
        return {"powered": self._robot.is_powered, "standing": self._robot.is_standing, "stowed": is_stowed}

    def close(self) -> None:
        self._server.stop(0)
        self._temporary_directory.cleanup()
