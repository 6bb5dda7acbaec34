"""A session with Spot: login, its clock, and the authority to command it."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import bosdyn.client
from bosdyn.client import estop, keepalive, lease, robot_command
from bosdyn.client.exceptions import Error as SpotError
from bosdyn.client.exceptions import LeaseUseError, RpcError
from bosdyn.util import timestamp_to_sec

from ...core.errors import require
from ...core.hardware import Fault

LOGIN_TIMEOUT = 5.0  # seconds
RPC_TIMEOUT = 0.5  # seconds; the client's own default is 30
MOTORS_OFF_TIMEOUT = 3.0  # seconds without a check-in from this program
ESTOP_TIMEOUT = 5.0  # seconds
CONNECTION_LOSS_WARNING = (
    f"After {MOTORS_OFF_TIMEOUT:g} s without a connection, Spot sits and powers off: "
    "an empty arm stows first, and a loaded one comes down with the body."
)
CLIENT_ERRORS = SpotError, lease.Error


def log_in(address: str, port: int | None, certificate: str | None, login: str) -> bosdyn.client.Robot:
    """Authenticate with the environment variables whose prefix is `login`, and synchronize the clocks."""
    variable_names = f"{login}_USERNAME", f"{login}_PASSWORD"
    require(
        all(os.environ.get(name) for name in variable_names), f"Set {' and '.join(variable_names)} to Spot's login."
    )
    robot = bosdyn.client.create_standard_sdk("tcfm", cert_resource_glob=certificate).create_robot(str(address))
    if port:
        robot.update_secure_channel_port(port)
    try:
        robot.authenticate(*(os.environ[name] for name in variable_names), timeout=LOGIN_TIMEOUT)
        robot.sync_with_directory()
        robot.time_sync.wait_for_sync(LOGIN_TIMEOUT)
    except SpotError as error:
        raise Fault(f"Cannot log in to Spot at {address}: {type(error).__name__}.") from None
    return robot


def log_out(robot: bosdyn.client.Robot) -> None:
    robot.time_sync.stop()
    robot.shutdown()


def convert_to_monotonic(robot: bosdyn.client.Robot, timestamp: Any) -> float:
    """Convert a past timestamp on the robot's clock to `time.monotonic`'s clock."""
    local_time = timestamp_to_sec(timestamp) - timestamp_to_sec(robot.time_sync.get_robot_clock_skew())
    return time.monotonic() - max(0, time.time() - local_time)


def convert_client_error(error: Exception) -> Fault:
    if isinstance(error, Fault):
        return error
    if isinstance(error, LeaseUseError | lease.Error | lease.LeaseResponseError):
        return Fault(f"Spot's lease is lost, or another client holds it ({type(error).__name__}).")
    if isinstance(error, RpcError):
        return Fault(f"The connection to Spot is lost ({type(error).__name__}). {CONNECTION_LOSS_WARNING}")
    if isinstance(error, robot_command.NotPoweredOnError):
        return Fault("Spot's motors are off. Release its e-stop if that is pressed.")
    return Fault(f"Spot refused: {error}")


class ControlAuthority:
    """The lease, the keepalive policy and the optional e-stop endpoint, each with its check-in thread."""

    def __init__(self, robot: bosdyn.client.Robot, on_failure: Callable[[Exception], None]) -> None:
        self._robot = robot
        self._on_failure = on_failure
        self._lease_stack = ExitStack()
        self._estop_stack = ExitStack()

    def register_estop(self) -> None:
        """Replace every software e-stop with this program's. Spot accepts that only while its motors are off."""
        self._estop_stack.close()
        endpoint = estop.EstopEndpoint(self._robot.ensure_client("estop"), "tcfm", ESTOP_TIMEOUT)
        endpoint.force_simple_setup()
        self._estop_stack.enter_context(estop.EstopKeepAlive(endpoint)).allow()

    def acquire_lease(self) -> None:
        """Acquire the lease, and never take it: its owner may be the operator's tablet."""
        with suppress(*CLIENT_ERRORS):
            self._lease_stack.close()
        lease_keepalive = lease.LeaseKeepAlive(
            self._robot.ensure_client("lease"),
            rpc_interval_seconds=0.5,
            on_failure_callback=self._on_failure,
            warnings=False,
            must_acquire=True,
            return_at_exit=True,
        )
        self._lease_stack.enter_context(lease_keepalive)
        policy = keepalive.Policy()
        policy.name = "tcfm"
        policy.add_controlled_motors_off_action(MOTORS_OFF_TIMEOUT)
        policy.add_associated_lease(lease_keepalive.lease_wallet.get_lease())
        client = self._robot.ensure_client(keepalive.KeepaliveClient.default_service_name)
        self._lease_stack.enter_context(
            keepalive.PolicyKeepalive(client, policy, RPC_TIMEOUT, remove_policy_on_exit=True)
        )

    def close(self) -> None:
        for stack in (self._lease_stack, self._estop_stack):
            with suppress(*CLIENT_ERRORS):
                stack.close()
