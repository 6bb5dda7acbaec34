"""Shows a dataset's episode, or a deployed policy's inputs, in the Rerun viewer."""

import os
import sys
import sysconfig
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path

import numpy as np
import rerun

from ...core.errors import require
from ...core.policy import Policy
from ...core.utils.atomic_io import write_atomically
from ...datasets.inspection.preview import provides_points, read_view_clouds
from ...datasets.readers.base import DatasetReader
from ...datasets.schema import DatasetSchema

APPLICATION_ID = "tcfm"
ACTION_ARROW_SCALE = 10  # One step's translation is too short to see.


class LiveView:
    """Shows a deployed policy's point clouds and actions.

    A background thread does the logging, so the control loop never waits. It skips frames if it falls behind.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._stream = _spawn_viewer()
        self._pending_frames: deque[dict[str, np.ndarray]] = deque(maxlen=1)
        self._condition = threading.Condition()
        threading.Thread(target=self._log_pending_frames, daemon=True).start()

    def show_frame(self, frame: dict[str, np.ndarray]) -> None:
        """Queue one control step's observation and `action`, in place of any that has not been logged yet."""
        with self._condition:
            self._pending_frames.append(frame)
            self._condition.notify()

    def _log_pending_frames(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._pending_frames)
                frame = self._pending_frames.pop()
            with suppress(Exception):  # A closed viewer or an invalid frame must not affect the deployment.
                self._log_frame(frame)

    def _log_frame(self, frame: dict[str, np.ndarray]) -> None:
        clouds = self._policy.preprocess(frame, first=False).clouds
        for view, cloud in zip(self._policy.card.observation.views, clouds, strict=True):
            self._stream.log(["scene", view.name], rerun.Points3D(cloud[:, :3]))
        arrow = rerun.Arrows3D(origins=[frame["state"][:3]], vectors=[ACTION_ARROW_SCALE * frame["action"][:3]])
        self._stream.log("scene/tool", arrow)
        self._stream.log("action", rerun.Scalars(frame["action"]))


def show_episode(reader: DatasetReader, schema: DatasetSchema, episode_index: int, output_path: Path | None) -> None:
    """Show an episode in the viewer, or save it as an `.rrd` file if `output_path` is given."""
    if output_path is None:
        with _spawn_viewer() as stream:
            _log_episode(stream, reader, schema, episode_index)
        return
    with write_atomically(output_path) as temporary_path, rerun.RecordingStream(APPLICATION_ID) as stream:
        stream.save(temporary_path)
        _log_episode(stream, reader, schema, episode_index)
        stream.disconnect()


def _spawn_viewer() -> rerun.RecordingStream:
    has_display = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    require(
        has_display,
        "Rerun needs a display, but DISPLAY and WAYLAND_DISPLAY are not set. "
        "With `tcfm inspect`, add rrd=FILE to save the view instead.",
    )
    stream = rerun.RecordingStream(APPLICATION_ID)
    # The environment's scripts directory may not be on PATH.
    rerun.spawn(executable_path=str(Path(sysconfig.get_path("scripts"), "rerun")), recording=stream)
    return stream


def _log_episode(
    stream: rerun.RecordingStream, reader: DatasetReader, schema: DatasetSchema, episode_index: int
) -> None:
    for view_name, view_schema in schema.views.items():
        if not view_schema.skip:
            _log_view(stream, reader, schema, view_name, episode_index)
    if schema.state.keys:
        _log_scalars(stream, "state", reader.read_columns(episode_index, schema.state.keys))
    if schema.action.key:
        _log_scalars(stream, "action", reader.read_columns(episode_index, [schema.action.key]))


def _log_view(
    stream: rerun.RecordingStream, reader: DatasetReader, schema: DatasetSchema, view_name: str, episode_index: int
) -> None:
    """Log a view's point clouds, or its depth images if it has no calibration."""
    has_points = provides_points(reader, schema, view_name)
    frame_indices = range(reader.lengths[episode_index])
    for frame_index, values in enumerate(read_view_clouds(reader, schema, view_name, episode_index, frame_indices)):
        stream.set_time("frame", sequence=frame_index)
        if has_points:
            colors = values[:, 3:] if values.shape[1] == 6 else None
            stream.log(["scene", view_name], rerun.Points3D(values[:, :3], colors=colors))
        else:
            stream.log(["depth", view_name], rerun.DepthImage(values))


def _log_scalars(stream: rerun.RecordingStream, entity_path: str, frames: np.ndarray) -> None:
    for frame_index, values in enumerate(frames):
        stream.set_time("frame", sequence=frame_index)
        stream.log(entity_path, rerun.Scalars(values))
