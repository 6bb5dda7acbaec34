"""Colour and depth frames from LeRobot's videos."""

import math
from collections.abc import Generator
from pathlib import Path

import av
import numpy as np

MAX_DEPTH_CODE = 4095
# A seek can stop at a key frame that is presented after the requested frame, so it starts this much earlier.
SEEK_MARGIN_FRAMES = 16
DEPTH_FORMATS = ("gray12le", "gray16le", "gray16be")
# Containers round presentation times, Matroska to 1 ms.
TIME_TOLERANCE = 0.002  # seconds


def read_frames(path: Path, start: float, end: float, rate_hz: float) -> Generator[av.VideoFrame]:
    """Yield the frames whose presentation time is in [start, end) seconds."""
    margin = 0.25 / rate_hz
    # A file object and an explicit format prevent FFmpeg from following a playlist or a URL.
    with (
        path.open("rb") as file,
        av.open(file, "r", format="matroska" if path.suffix == ".mkv" else "mp4") as container,
    ):
        stream = container.streams.video[0]
        container.seek(int(max(0, start - SEEK_MARGIN_FRAMES / rate_hz) / (stream.time_base or 1)), stream=stream)
        for frame in container.decode(stream):
            if (frame.time or 0) >= end - margin:
                return
            if (frame.time or 0) >= start - margin:
                yield frame


def match_frames(
    row_times: np.ndarray, frame_times: np.ndarray, rate_hz: float, is_subsampled: bool
) -> np.ndarray | None:
    """Return the index of each row's video frame, or None if a row has none.

    Args:
        row_times: The time of each row, in seconds from the start of the episode.
        frame_times: The time of each video frame, on the same clock.
        rate_hz: The video's nominal rate.
        is_subsampled: Whether that rate is below the rows' rate, so that rows share frames.
    """
    if not len(frame_times) or (len(frame_times) < len(row_times) and not is_subsampled):
        return None
    intervals = np.diff(frame_times)
    if len(frame_times) == len(row_times) and (not len(intervals) or np.ptp(intervals) <= TIME_TOLERANCE):
        # A constant-rate encoder numbers the frames itself, whatever rate the control loop achieved.
        return np.arange(len(row_times))
    indices = np.searchsorted(frame_times[:-1] + intervals / 2 + TIME_TOLERANCE, row_times)
    is_matched = np.abs(frame_times[indices] - row_times) <= 0.5 / rate_hz + TIME_TOLERANCE
    return indices if is_matched.all() else None


def decode_frame(frame: av.VideoFrame, info: dict) -> np.ndarray:
    """Return (H, W) depth for a 12-bit or 16-bit greyscale frame, and (H, W, 3) RGB for any other."""
    if frame.format.name not in DEPTH_FORMATS:
        return frame.to_ndarray(format="rgb24")
    if frame.format.name == "gray12le":
        padded_codes = np.frombuffer(frame.planes[0], "<u2").reshape(frame.height, -1)
        return _dequantize_depth(padded_codes[:, : frame.width], info)
    values = frame.to_ndarray()
    return _dequantize_depth(values, info) if "video.depth_max" in info else values


def _dequantize_depth(codes: np.ndarray, info: dict) -> np.ndarray:
    """Convert 12-bit codes to the writer's nominal metres. The lowest and highest codes are holes, and become 0."""
    if codes.max() > MAX_DEPTH_CODE:
        raise ValueError(f"video.depth_max implies 12-bit codes, but a pixel is {codes.max()}")
    near = info.get("video.depth_min", 0.01)
    far = info.get("video.depth_max", 10.0)
    if info.get("video.use_log", True):
        shift = info.get("video.shift", 3.5)
        table = np.exp(np.linspace(math.log(near + shift), math.log(far + shift), MAX_DEPTH_CODE + 1)) - shift
    else:
        table = np.linspace(near, far, MAX_DEPTH_CODE + 1)
    table[[0, MAX_DEPTH_CODE]] = 0
    return table.astype(np.float32)[codes]
