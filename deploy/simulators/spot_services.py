"""The simulated Spot's services for login, time, leases, e-stops, keepalive policies and power."""

import secrets
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from bosdyn.api import estop_pb2, lease_pb2, power_pb2
from bosdyn.util import duration_to_seconds, seconds_to_duration, timestamp_to_sec

from .spot_robot import SimulatedSpot
from .spot_rpc import SERVICE_MODULES, load_service_descriptor

MAX_TIME_SYNC_ROUND_TRIP = 0.008  # seconds


@dataclass
class KeepalivePolicy:
    timeout: float
    check_in_time: float


class SessionServices:
    def __init__(self, token: str) -> None:
        self.password = secrets.token_urlsafe()
        self._token = token

    def GetAuthToken(self, request: Any, response: Any) -> None:
        response.status = response.STATUS_INVALID_LOGIN
        if secrets.compare_digest(request.password.encode(), self.password.encode()):
            response.status = response.STATUS_OK
            response.token = self._token

    def GetRobotId(self, request: Any, response: Any) -> None:
        response.robot_id.serial_number = "spot-00000000"
        response.robot_id.species = "spot"
        response.robot_id.version = "protocol simulator"
        response.robot_id.software_release.version.major_version = 5
        response.robot_id.software_release.version.minor_version = 1

    def ListServiceEntries(self, request: Any, response: Any) -> None:
        for name, module_name in SERVICE_MODULES.items():
            service_type = load_service_descriptor(module_name).full_name
            response.service_entries.add(name=name, type=service_type, authority="api.spot.robot")

    def TimeSyncUpdate(self, request: Any, response: Any) -> None:
        response.clock_identifier = "simulated"
        state = response.state
        state.status = state.STATUS_MORE_SAMPLES_NEEDED
        if request.HasField("previous_round_trip"):
            round_trip = request.previous_round_trip
            request_delay = timestamp_to_sec(round_trip.server_rx) - timestamp_to_sec(round_trip.client_tx)
            response_delay = timestamp_to_sec(round_trip.client_rx) - timestamp_to_sec(round_trip.server_tx)
            state.best_estimate.clock_skew.CopyFrom(seconds_to_duration((request_delay - response_delay) / 2))
            # The first exchange includes the TLS handshake, which delays only the request.
            if request_delay + response_delay < MAX_TIME_SYNC_ROUND_TRIP:
                state.status = state.STATUS_OK


class AuthorityServices:
    """Decides which client may command the robot, and whether its motors may be on."""

    def __init__(self, robot: SimulatedSpot) -> None:
        self.is_estop_pressed = False
        self._robot = robot
        self._lease = lease_pb2.Lease(resource="body", epoch="simulated", sequence=[0])
        self._lease_owner = ""
        self._estop_config = estop_pb2.EstopConfig(unique_id="none")
        self._estop_deadline = np.inf
        self._policies: dict[int, KeepalivePolicy] = {}

    @property
    def is_estopped(self) -> bool:
        return self.is_estop_pressed or time.monotonic() > self._estop_deadline

    def enforce_timeouts(self) -> None:
        now = time.monotonic()
        has_expired_policy = any(
            now - policy.check_in_time > policy.timeout for policy in list(self._policies.values())
        )
        if self.is_estop_pressed:
            self._robot.cut_power()
        elif has_expired_policy or self.is_estopped:
            self._robot.lose_communication()

    def transfer_lease(self, owner: str) -> None:
        self._lease.sequence[0] += 1
        self._lease_owner = owner
        self._policies.clear()

    def release_lease(self, owner: str) -> None:
        if self._lease_owner == owner:
            self._lease_owner = ""

    def check_lease(self, request: Any, response: Any) -> bool:
        """Fill in the response's `lease_use_result`, and return whether the request's lease is the current one."""
        result = response.lease_use_result
        is_current = bool(self._lease_owner) and request.lease.sequence[:1] == self._lease.sequence[:1]
        result.status = result.STATUS_OK if is_current else result.STATUS_OLDER
        result.owner.client_name = self._lease_owner
        result.attempted_lease.CopyFrom(request.lease)
        result.latest_known_lease.CopyFrom(request.lease if is_current else self._lease)
        return is_current

    def AcquireLease(self, request: Any, response: Any) -> None:
        response.status = response.STATUS_RESOURCE_ALREADY_CLAIMED if self._lease_owner else response.STATUS_OK
        if not self._lease_owner:
            self.transfer_lease(request.header.client_name)
            response.lease.CopyFrom(self._lease)

    def RetainLease(self, request: Any, response: Any) -> None:
        self.check_lease(request, response)

    def ReturnLease(self, request: Any, response: Any) -> None:
        response.status = response.STATUS_NOT_ACTIVE_LEASE
        if request.lease.sequence[:1] == self._lease.sequence[:1]:
            response.status = response.STATUS_OK
            self._lease_owner = ""

    def GetEstopSystemStatus(self, request: Any, response: Any) -> None:
        response.status.stop_level = estop_pb2.ESTOP_LEVEL_CUT if self.is_estopped else estop_pb2.ESTOP_LEVEL_NONE

    def GetEstopConfig(self, request: Any, response: Any) -> None:
        response.active_config.CopyFrom(self._estop_config)

    def SetEstopConfig(self, request: Any, response: Any) -> None:
        response.status = response.STATUS_MOTORS_ON if self._robot.is_powered else response.STATUS_SUCCESS
        if not self._robot.is_powered:
            self._estop_config.CopyFrom(request.config)
            self._estop_config.unique_id = secrets.token_hex(4)
            self._estop_config.endpoints[0].unique_id = self._estop_config.unique_id
            self._estop_deadline = 0
            response.active_config.CopyFrom(self._estop_config)

    def RegisterEstopEndpoint(self, request: Any, response: Any) -> None:
        response.status = response.STATUS_SUCCESS
        response.new_endpoint.CopyFrom(self._estop_config.endpoints[0])

    def EstopCheckIn(self, request: Any, response: Any) -> None:
        response.status = response.STATUS_OK
        response.challenge = secrets.randbits(32)
        is_allowed = request.stop_level == estop_pb2.ESTOP_LEVEL_NONE
        self._estop_deadline = time.monotonic() + duration_to_seconds(request.endpoint.timeout) if is_allowed else 0

    def ModifyPolicy(self, request: Any, response: Any) -> None:
        response.status = response.STATUS_OK
        for policy_id in request.policy_ids_to_remove:
            self._policies.pop(policy_id, None)
        for action in request.to_add.actions:
            if action.HasField("controlled_motors_off"):
                policy_id = secrets.randbits(31) + 1
                response.added_policy.policy_id = policy_id
                self._policies[policy_id] = KeepalivePolicy(duration_to_seconds(action.after), time.monotonic())

    def CheckIn(self, request: Any, response: Any) -> None:
        response.status = response.STATUS_OK
        if policy := self._policies.get(request.policy_id):
            policy.check_in_time = time.monotonic()

    def PowerCommand(self, request: Any, response: Any) -> None:
        if not self.check_lease(request, response):
            return
        response.status = power_pb2.STATUS_ESTOPPED if self.is_estopped else power_pb2.STATUS_SUCCESS
        if self.is_estopped or request.request != request.REQUEST_ON_MOTORS:
            self._robot.cut_power()
        else:
            self._robot.is_powered = True
