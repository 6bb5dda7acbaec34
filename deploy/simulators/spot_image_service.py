"""The simulated Spot's image service: the hand camera's aligned pairs, and the front depth cameras."""

import io
import threading
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from bosdyn.api.image_pb2 import Image, ImageResponse, ImageSource
from PIL import Image as PillowImage

from ...core.geometry.transforms import look_at
from ...core.hardware import Frame
from ...core.motion import to_matrix
from ...envs.tabletop.cameras import SPOT_FIELD_OF_VIEW, SPOT_WRIST_FROM_CAMERA, Renderer
from ...perception.camera import PinholeCamera
from ..drivers.spot_frames import WRIST_FRAME
from .replica import WorldReplica
from .spot_rpc import make_timestamp, write_frame_tree

FRAME_RATE_HZ = 15
DEFAULT_JPEG_QUALITY = 75


@dataclass(frozen=True, eq=False)
class Sensor:
    """
    Attributes:
        field_of_view: Across the rows, in radians.
        parent_from_sensor: (4, 4) in the wrist's frame if `is_on_wrist`, or else in the body's.
        depth_scale: Raw units per metre.
    """

    frame_name: str
    shape: tuple[int, int]
    field_of_view: float
    parent_from_sensor: np.ndarray
    is_on_wrist: bool = True
    depth_scale: float = 1000.0


@dataclass(frozen=True)
class Capture:
    """A frame, with the (7,) body pose and the (4, 4) wrist and sensor frames in the world at its time."""

    frame: Frame
    body_pose: np.ndarray
    world_from_frames: dict[str, np.ndarray]


def _make_front_sensor(frame_name: str, side: int) -> Sensor:
    """The poses are approximate: each front camera is rolled 90°, and looks down and across the body's axis."""
    position = np.array([0.445, 0.037 * side, 0.023])
    upright = look_at(position, position + [0.79, -0.51 * side, -0.34])
    rolled = upright @ to_matrix(np.array([0, 0, 0, 0, 0, np.sqrt(0.5), np.sqrt(0.5)]))
    return Sensor(frame_name, (240, 424), np.radians(58.8), rolled, is_on_wrist=False, depth_scale=999.0)


HAND_DEPTH_SENSOR = Sensor("hand_depth_sensor", (171, 224), SPOT_FIELD_OF_VIEW, SPOT_WRIST_FROM_CAMERA)
HAND_COLOR_SENSOR = Sensor(
    "hand_color_image_sensor",
    (480, 640),
    np.radians(46.4),
    to_matrix(np.array([0.138, 0.02, 0.0245, -0.459229, 0.459229, -0.537688, 0.537688])),
)
DEPTH_SOURCES = {
    "hand_depth": HAND_DEPTH_SENSOR,
    "hand_depth_in_hand_color_frame": HAND_COLOR_SENSOR,
    "frontleft_depth": _make_front_sensor("frontleft", 1),
    "frontright_depth": _make_front_sensor("frontright", -1),
}
COLOR_SOURCES = {"hand_color_in_hand_depth_frame": HAND_DEPTH_SENSOR, "hand_color_image": HAND_COLOR_SENSOR}
SOURCES = DEPTH_SOURCES | COLOR_SOURCES


class ImageService:
    """A request gets the sensor's latest frame, so a fast client receives each frame more than once.

    Attributes:
        is_blocked: While it is true, the depth images have no readings.
        sent_byte_count: The size of all image data so far.
    """

    def __init__(self, replica: WorldReplica) -> None:
        self.is_blocked = False
        self.sent_byte_count = 0
        self._replica = replica
        self._renderer = Renderer(replica.world)
        self._rng = np.random.default_rng(0)
        self._lock = threading.Lock()
        self._latest_captures: dict[Sensor, tuple[int, Capture]] = {}
        # The rasteriser compiles and the codec loads on first use, which would exceed a client's timeout.
        _encode_jpeg(np.asarray(self._render(HAND_DEPTH_SENSOR, 0).frame.color), DEFAULT_JPEG_QUALITY)

    def ListImageSources(self, request: Any, response: Any) -> None:
        for name in SOURCES:
            _write_source(name, response.image_sources.add())

    def GetImage(self, request: Any, response: Any) -> None:
        frame_index = int(time.monotonic() * FRAME_RATE_HZ)
        for image_request in request.image_requests:
            image_response = response.image_responses.add(status=ImageResponse.STATUS_OK)
            name = image_request.image_source_name
            if name not in SOURCES:
                image_response.status = ImageResponse.STATUS_UNKNOWN_CAMERA
            elif name in DEPTH_SOURCES and image_request.image_format == Image.FORMAT_JPEG:
                image_response.status = ImageResponse.STATUS_UNSUPPORTED_IMAGE_FORMAT_REQUESTED
            else:
                _write_source(name, image_response.source)
                self._write_shot(image_request, self._get_capture(SOURCES[name], frame_index), image_response.shot)

    def _get_capture(self, sensor: Sensor, frame_index: int) -> Capture:
        with self._lock:
            if sensor not in self._latest_captures or self._latest_captures[sensor][0] < frame_index:
                self._latest_captures[sensor] = frame_index, self._render(sensor, self._replica.synchronize())
            return self._latest_captures[sensor][1]

    def _render(self, sensor: Sensor, capture_time: float) -> Capture:
        world = self._replica.world
        world_from_wrist = to_matrix(world.tool_pose) @ np.linalg.inv(world.arm.hand_from_tool)
        world_from_parent = world_from_wrist if sensor.is_on_wrist else to_matrix(world.body_pose)
        world_from_sensor = world_from_parent @ sensor.parent_from_sensor
        camera = PinholeCamera.from_field_of_view(sensor.shape, sensor.field_of_view, world_from_sensor)
        frame = self._renderer.render(camera, sensor in COLOR_SOURCES.values(), capture_time, self._rng)
        return Capture(frame, world.body_pose, {WRIST_FRAME: world_from_wrist, sensor.frame_name: world_from_sensor})

    def _write_shot(self, request: Any, capture: Capture, shot: Any) -> None:
        sensor = SOURCES[request.image_source_name]
        shot.acquisition_time.CopyFrom(make_timestamp(capture.frame.time))
        shot.frame_name_image_sensor = sensor.frame_name
        write_frame_tree(shot.transforms_snapshot, capture.body_pose, capture.world_from_frames)
        image = shot.image
        image.rows = sensor.shape[0]
        image.cols = sensor.shape[1]
        image.format = request.image_format or Image.FORMAT_RAW
        if request.image_source_name in DEPTH_SOURCES:
            scale = 0 if self.is_blocked else sensor.depth_scale
            image.pixel_format = Image.PIXEL_FORMAT_DEPTH_U16
            image.data = (capture.frame.depth * scale).round().clip(max=65_535).astype("<u2").tobytes()
        else:
            color = np.asarray(capture.frame.color)
            quality = round(request.quality_percent) or DEFAULT_JPEG_QUALITY
            image.pixel_format = Image.PIXEL_FORMAT_RGB_U8
            image.data = _encode_jpeg(color, quality) if image.format == Image.FORMAT_JPEG else color.tobytes()
        self.sent_byte_count += len(image.data)


def _write_source(name: str, source: Any) -> None:
    sensor = SOURCES[name]
    source.name = name
    source.rows = sensor.shape[0]
    source.cols = sensor.shape[1]
    intrinsics = PinholeCamera.from_field_of_view(sensor.shape, sensor.field_of_view, np.eye(4)).intrinsics
    source.pinhole.intrinsics.focal_length.x = intrinsics[0, 0]
    source.pinhole.intrinsics.focal_length.y = intrinsics[1, 1]
    source.pinhole.intrinsics.principal_point.x = intrinsics[0, 2]
    source.pinhole.intrinsics.principal_point.y = intrinsics[1, 2]
    if name in DEPTH_SOURCES:
        source.image_type = ImageSource.IMAGE_TYPE_DEPTH
        source.depth_scale = sensor.depth_scale
        source.pixel_formats.append(Image.PIXEL_FORMAT_DEPTH_U16)
    else:
        source.image_type = ImageSource.IMAGE_TYPE_VISUAL
        source.pixel_formats.append(Image.PIXEL_FORMAT_RGB_U8)


def _encode_jpeg(color: np.ndarray, quality: int) -> bytes:
    buffer = io.BytesIO()
    PillowImage.fromarray(color).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
