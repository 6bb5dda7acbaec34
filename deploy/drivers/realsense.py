"""An Intel RealSense camera, or a recording of one."""

import time
from importlib.metadata import version

import numpy as np
import pyrealsense2 as rs

from ...core.cell import CameraSetup, Cell
from ...core.errors import require
from ...core.hardware import Fault, Frame
from .realsense_lens import Undistortion

FRAME_TIMEOUT_MILLISECONDS = 2000
WARM_UP_SECONDS = 1.0  # Auto-exposure needs about this long.
SATURATED_DEPTH = 65_535
DIAGNOSTIC_FIELDS = {
    "model": rs.camera_info.name,
    "firmware": rs.camera_info.firmware_version,
    "USB": rs.camera_info.usb_type_descriptor,
}


class RealSense:
    """With `color`, depth is in the colour camera's frame. Otherwise it is in the left infrared camera's frame.

    Args:
        serial: Needed when several are plugged in. Quote it if it starts with 0.
        file: A .db3 recording to play instead of a camera.
    """

    def __init__(
        self, cell: Cell, setup: CameraSetup, serial: str | None = None, fps: int = 30, file: str | None = None
    ) -> None:
        height, width = setup.shape
        config = rs.config()
        if file:
            config.enable_device_from_file(file, repeat_playback=False)
        else:
            config.enable_device(_select_serial(serial))
        config.enable_stream(rs.stream.depth, width, height, rs.format.z16, fps)
        if setup.color:
            config.enable_stream(rs.stream.color, width, height, rs.format.rgb8, fps)
        self._pipeline = rs.pipeline()
        self._align = rs.align(rs.stream.color) if setup.color else None
        self._is_live = not file
        try:
            profile = self._pipeline.start(config)
        except RuntimeError as error:
            raise Fault(f"The RealSense cannot stream {width} x {height} at {fps} Hz: {error}") from error
        self._device = profile.get_device()
        if file:
            self._device.as_playback().set_real_time(False)
        else:
            for sensor in self._device.query_sensors():
                if sensor.supports(rs.option.auto_exposure_priority):  # It lowers the frame rate in dim light.
                    sensor.set_option(rs.option.auto_exposure_priority, 0)
        self._warm_up_end_time = time.monotonic() + (WARM_UP_SECONDS if self._is_live else 0)
        self._metres_per_unit = np.float32(self._device.first_depth_sensor().get_depth_scale())
        self._arrivals: dict[str, tuple[int, float]] = {}  # Each stream's latest frame number, and when it arrived.
        stream = profile.get_stream(rs.stream.color if setup.color else rs.stream.depth)
        lens = stream.as_video_stream_profile().get_intrinsics()
        self._intrinsics = np.array([[lens.fx, 0, lens.ppx], [0, lens.fy, lens.ppy], [0, 0, 1]])
        self._undistortion = Undistortion(lens) if setup.color and any(lens.coeffs) else None

    def read(self) -> Frame:
        frames = self._wait_for_frames()
        while time.monotonic() < self._warm_up_end_time:
            frames = self._wait_for_frames()
        capture_time = self._get_capture_time("depth", frames.get_depth_frame())
        color = None
        if self._align:
            # The pipeline repeats a stream's last frame until it has a new one, so the older stream dates the set.
            capture_time = min(capture_time, self._get_capture_time("color", frames.get_color_frame()))
            frames = self._align.process(frames)
            color = np.array(frames.get_color_frame().get_data())
        raw_depth = np.asanyarray(frames.get_depth_frame().get_data())
        if self._undistortion and color is not None:
            color = self._undistortion.undistort_color(color)
            raw_depth = self._undistortion.undistort_aligned_depth(raw_depth)
        depth = np.where(raw_depth == SATURATED_DEPTH, 0, raw_depth * self._metres_per_unit)
        return Frame(capture_time, depth, self._intrinsics, color)

    def get_diagnostics(self) -> dict[str, str]:
        device = self._device
        diagnostics = {name: device.get_info(key) for name, key in DIAGNOSTIC_FIELDS.items() if device.supports(key)}
        return diagnostics | {"pyrealsense2": version("pyrealsense2")}

    def close(self) -> None:
        self._pipeline.stop()

    def _wait_for_frames(self) -> rs.composite_frame:
        has_arrived, frames = self._pipeline.try_wait_for_frames(FRAME_TIMEOUT_MILLISECONDS)
        if not has_arrived:
            raise Fault("The RealSense has stopped sending frames.")
        return frames

    def _get_capture_time(self, stream_name: str, frame: rs.frame) -> float:
        """Return the frame's time on `time.monotonic`'s clock, or its first arrival if its own clock is another."""
        now = time.monotonic()
        if self._is_live and frame.get_frame_timestamp_domain() != rs.timestamp_domain.hardware_clock:
            return now - max(0, time.time() - frame.get_timestamp() / 1000)
        if stream_name not in self._arrivals or self._arrivals[stream_name][0] != frame.get_frame_number():
            self._arrivals[stream_name] = (frame.get_frame_number(), now)
        return self._arrivals[stream_name][1]


def _select_serial(serial: str | None) -> str:
    """Check that the camera is plugged in, since starting without one would block for 15 s."""
    serials = [device.get_info(rs.camera_info.serial_number) for device in rs.context().devices]
    require(serials, "No RealSense camera is plugged in.")
    require(
        str(serial) in serials if serial else len(serials) == 1,
        f"Set serial to one of: {', '.join(map(repr, serials))}.",
    )
    return str(serial or serials[0])
