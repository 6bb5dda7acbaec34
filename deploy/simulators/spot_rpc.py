"""What the simulated Spot's gRPC services share: dispatch, authorization, the clock and the frame tree."""

import importlib
import secrets
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import grpc
import numpy as np
from bosdyn.util import seconds_to_timestamp
from google.protobuf.message_factory import GetMessageClass

from ...core.motion import from_matrix, to_matrix
from ..drivers.spot_frames import write_pose

CLOCK_OFFSET = 1000.0  # seconds by which the robot's clock is ahead, which exposes a missing conversion
ODOM_FROM_WORLD = to_matrix(np.array([2.0, -1.0, 0.5, 0, 0, 0.6, 0.8]))
SERVICE_MODULES = {
    "auth": "auth_service",
    "directory": "directory_service",
    "robot-id": "robot_id_service",
    "time-sync": "time_sync_service",
    "lease": "lease_service",
    "estop": "estop_service",
    "power": "power_service",
    "robot-command": "robot_command_service",
    "robot-state": "robot_state_service",
    "manipulation": "manipulation_api_service",
    "image": "image_service",
    "keepalive": "keepalive.keepalive_service",
}
UNAUTHENTICATED_METHODS = "GetAuthToken", "GetRobotId"


class Dispatcher:
    """Routes each RPC to the method of the same name, which takes the request and fills in the response.

    Attributes:
        is_reachable: While it is false, every RPC fails as UNAVAILABLE.
    """

    def __init__(self) -> None:
        self.token = secrets.token_urlsafe()
        self.is_reachable = True

    def make_handlers(self, implementations: Iterable[object]) -> list[Any]:
        handlers = []
        for service in map(load_service_descriptor, SERVICE_MODULES.values()):
            methods = {
                method.name: grpc.unary_unary_rpc_method_handler(
                    partial(self._handle_request, method, getattr(implementation, method.name)),
                    GetMessageClass(method.input_type).FromString,
                    lambda response: response.SerializeToString(),
                )
                for method in service.methods
                for implementation in implementations
                if hasattr(implementation, method.name)
            }
            handlers.append(grpc.method_handlers_generic_handler(service.full_name, methods))
        return handlers

    def _handle_request(self, method: Any, respond: Callable[[Any, Any], None], request: Any, context: Any) -> Any:
        if not self.is_reachable:
            context.abort(grpc.StatusCode.UNAVAILABLE, "The network is down.")
        is_authorized = ("authorization", f"Bearer {self.token}") in context.invocation_metadata()
        if not is_authorized and method.name not in UNAUTHENTICATED_METHODS:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "No valid token.")
        response = GetMessageClass(method.output_type)()
        response.header.request_header.CopyFrom(request.header)
        response.header.request_received_timestamp.CopyFrom(make_timestamp(time.monotonic()))
        response.header.error.code = response.header.error.CODE_OK
        respond(request, response)
        response.header.response_timestamp.CopyFrom(make_timestamp(time.monotonic()))
        return response


def load_service_descriptor(module_name: str) -> Any:
    module = importlib.import_module(f"bosdyn.api.{module_name}_pb2")
    return next(iter(module.DESCRIPTOR.services_by_name.values()))


def make_timestamp(monotonic_time: float) -> Any:
    """Convert a time on `time.monotonic`'s clock to a timestamp on the robot's."""
    return seconds_to_timestamp(monotonic_time - time.monotonic() + time.time() + CLOCK_OFFSET)


def write_frame_tree(snapshot: Any, body_pose: np.ndarray, world_from_frames: dict[str, np.ndarray]) -> None:
    """Write `odom` and some named (4, 4) frames as children of `body`, whose (7,) pose is also in the world frame."""
    body_from_world = np.linalg.inv(to_matrix(body_pose))
    edges = snapshot.child_to_parent_edge_map
    edges["body"].parent_frame_name = ""
    for name, world_from_frame in (world_from_frames | {"odom": np.linalg.inv(ODOM_FROM_WORLD)}).items():
        edges[name].parent_frame_name = "body"
        write_pose(edges[name].parent_tform_child, from_matrix(body_from_world @ world_from_frame))
