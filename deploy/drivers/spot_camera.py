"""One of Spot's own depth cameras."""

import io
import time
from typing import Any

import numpy as np
from bosdyn.api.image_pb2 import Image, ImageSource
from bosdyn.client.frame_helpers import BODY_FRAME_NAME
from bosdyn.client.image import build_image_request

from ...core.cell import CameraSetup, Cell
from ...core.errors import require, require_choice
from ...core.hardware import Fault, Frame
from ...perception.arm import Arm
from .spot_frames import WRIST_FRAME, get_transform
from .spot_session import LOGIN_TIMEOUT, RPC_TIMEOUT, convert_to_monotonic, log_in, log_out

INVALID_DEPTHS = 0, 65_535
MIN_REQUEST_INTERVAL = 0.03  # seconds
JPEG_QUALITY = 90
ALIGNED_COLOR_SOURCES = {
    "hand_depth": "hand_color_in_hand_depth_frame",
    "hand_depth_in_hand_color_frame": "hand_color_image",
    **{
        f"{camera}_depth_in_visual_frame": f"{camera}_fisheye_image"
        for camera in ("frontleft", "frontright", "left", "right", "back")
    },
}


class SpotCamera:
    """Reads an image source with the login of the cell's robot. It needs no lease.

    Args:
        source: A depth source, such as `hand_depth` or `frontleft_depth`. Images are used unrotated.
        color_source: It follows from `source`, so it is only checked.
    """

    def __init__(
        self, cell: Cell, setup: CameraSetup, source: str = "hand_depth", color_source: str | None = None
    ) -> None:
        settings = cell.settings
        self._robot = log_in(
            settings["address"],
            settings.get("port"),
            settings.get("certificate"),
            settings.get("login", "BOSDYN_CLIENT"),
        )
        self._image_client = self._robot.ensure_client("image")
        try:
            sources = {entry.name: entry for entry in self._image_client.list_image_sources(timeout=LOGIN_TIMEOUT)}
            self._requests = [_build_depth_request(sources, source, setup)]
            if setup.color:
                self._requests.append(_build_color_request(sources, source, color_source))
        except BaseException:
            self.close()
            raise
        self._request_time = 0.0
        self._parent_frame = BODY_FRAME_NAME
        self._mount_from_parent = np.eye(4)
        if setup.mount == "wrist":
            self._parent_frame = WRIST_FRAME
            self._mount_from_parent = np.linalg.inv(Arm("spot").hand_from_tool)

    def read(self) -> Frame:
        time.sleep(max(0, self._request_time + MIN_REQUEST_INTERVAL - time.monotonic()))
        self._request_time = time.monotonic()
        responses = self._image_client.get_image(self._requests, timeout=RPC_TIMEOUT)
        shot = responses[0].shot
        source = responses[0].source
        if not source.depth_scale > 0:
            raise Fault(f"Spot gives no depth scale for {source.name}.")
        raw_depth = np.frombuffer(shot.image.data, "<u2").reshape(shot.image.rows, shot.image.cols)
        focal_length = source.pinhole.intrinsics.focal_length
        principal_point = source.pinhole.intrinsics.principal_point
        parent_from_camera = get_transform(shot.transforms_snapshot, self._parent_frame, shot.frame_name_image_sensor)
        return Frame(
            min(convert_to_monotonic(self._robot, response.shot.acquisition_time) for response in responses),
            np.where(np.isin(raw_depth, INVALID_DEPTHS), 0, raw_depth / np.float32(source.depth_scale)),
            np.array([[focal_length.x, 0, principal_point.x], [0, focal_length.y, principal_point.y], [0, 0, 1]]),
            _decode_color(responses[1], raw_depth.shape) if len(responses) > 1 else None,
            self._mount_from_parent @ parent_from_camera,
        )

    def close(self) -> None:
        log_out(self._robot)


def _build_depth_request(sources: dict[str, Any], name: str, setup: CameraSetup) -> Any:
    depth_names = [source.name for source in sources.values() if source.image_type == ImageSource.IMAGE_TYPE_DEPTH]
    require_choice("depth source", name, depth_names)
    shape = [sources[name].rows, sources[name].cols]
    require(list(setup.shape) == shape, f"Spot's {name} needs shape: {shape}, not {list(setup.shape)}.")
    mount = "wrist" if name.startswith("hand_") else "fixed"
    require(setup.mount == mount, f"Spot's {name} needs mount: {mount}, not {setup.mount}.")
    return build_image_request(name, image_format=Image.FORMAT_RAW, pixel_format=Image.PIXEL_FORMAT_DEPTH_U16)


def _build_color_request(sources: dict[str, Any], depth_name: str, configured_name: str | None) -> Any:
    aligned_depth_names = [depth for depth, color in ALIGNED_COLOR_SOURCES.items() if color in sources]
    require(
        depth_name in aligned_depth_names,
        f"No colour image is aligned with {depth_name}. Set color: false, or use {', '.join(aligned_depth_names)}.",
    )
    name = ALIGNED_COLOR_SOURCES[depth_name]
    require(
        configured_name in (None, name),
        f"color_source is {configured_name}, but {depth_name} is aligned with {name}. Remove color_source.",
    )
    # The body cameras of older robots are greyscale, and refuse a request for RGB.
    pixel_format = Image.PIXEL_FORMAT_RGB_U8 if Image.PIXEL_FORMAT_RGB_U8 in sources[name].pixel_formats else None
    return build_image_request(name, JPEG_QUALITY, image_format=Image.FORMAT_JPEG, pixel_format=pixel_format)


def _decode_color(response: Any, depth_shape: tuple[int, ...]) -> np.ndarray:
    """Return the (H, W, 3) RGB image of a JPEG response."""
    from PIL import Image as PillowImage

    color = np.array(PillowImage.open(io.BytesIO(response.shot.image.data)).convert("RGB"))
    if color.shape[:2] != depth_shape:
        raise Fault(f"Spot's {response.source.name} has shape {color.shape[:2]}, and its depth has {depth_shape}.")
    return color
