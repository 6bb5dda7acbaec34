"""LeRobot datasets of versions 2.0, 2.1 and 3."""

import io
import math
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import parquet

from ...core.errors import TcfmError
from ...core.specs import ArraySpec
from ..read_errors import translate_read_errors
from ..schema import ViewSchema
from . import video
from .base import DatasetReader
from .key_names import derive_view_name, select_proprioceptive_keys
from .lerobot_index import EpisodeIndex
from .lerobot_metadata import Feature, flatten_names, read_dataset_info, require_inside
from .parquet import ColumnCursor, to_numpy
from .timestamps import infer_seconds_per_unit
from .view_detection import create_named_view

TIMESTAMP_KEY = "timestamp"


class LeRobotReader(DatasetReader):
    """Reads numeric and image columns from Parquet files, and video features from MP4 or Matroska files."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._info = read_dataset_info(path)
        self._index = EpisodeIndex(path, self._info)
        self._cursors: dict[str, ColumnCursor] = {}
        self.layout = f"LeRobot {self._info.codebase_version}"
        self.lengths = [episode.length for episode in self._index.episodes]

        features = self._info.features
        features.setdefault(TIMESTAMP_KEY, Feature("float32"))
        column_names = parquet.read_schema(self._index.episodes[0].path).names
        column_keys = [key for key, feature in features.items() if key in column_names and feature.dtype != "string"]
        video_keys = [key for key, feature in features.items() if feature.dtype == "video"]
        stored_video_keys = [key for key in video_keys if self._index.get_video_path(0, key).is_file()]
        self.keys = column_keys + stored_video_keys
        self.problems += self._index.iter_issues(video_keys, len(stored_video_keys))
        self._declare_columns()
        self._declare_views()

    def _declare_columns(self) -> None:
        schema = self.declared_schema
        schema.rate_hz = self._info.fps
        if action_key := self._find_first_key("action", "actions"):
            schema.action.key = action_key
            schema.action.names = self._get_column_names([action_key])
        schema.state.keys = self._select_state_keys()
        schema.state.names = self._get_column_names(schema.state.keys or [])

    def _select_state_keys(self) -> list[str] | None:
        if state_key := self._find_first_key("observation.state", "state"):
            return [state_key]
        component_keys = [key for key in self.keys if key.startswith("observation.state.")]
        return component_keys or select_proprioceptive_keys([key for key in self.keys if "action" not in key])

    def _declare_views(self) -> None:
        # LeRobot labels any integer depth as millimetres, whatever the camera's scale, so no unit is declared.
        for key, feature in self._info.features.items():
            view = ViewSchema(depth=key) if feature.is_depth else create_named_view(key, feature.shape)
            if view is None or (view.depth and key not in self.keys):
                continue
            if view.depth and feature.dtype in ("video", "image"):
                with suppress(TcfmError):  # Damage is reported when the view is read.
                    has_color_channels = sum(length > 1 for length in self.get_array_spec(key).shape) > 2
                    view.skip = True if has_color_channels else None
            self.add_view(key, view)

    def _get_column_names(self, keys: list[str]) -> list[str] | None:
        """Return the declared name of every column of `keys`, or None if any is missing."""
        names: list[str] = []
        for key in keys:
            column_names = flatten_names(self._info.features[key].names)
            if len(column_names) != self.get_column_count(key):
                return None
            names += column_names
        return names or None

    def get_frame_shape(self, key: str) -> tuple[int, ...]:
        return self._info.features[key].shape

    def read_first_frame(self, key: str) -> np.ndarray:
        feature = self._info.features[key]
        with translate_read_errors(self.format_key(key)):
            if feature.dtype != "video":
                return self._read_column(0, key, 1)[0]
            with closing(self._open_video(0, key)) as frames:
                frame = next(frames, None)
                if frame is None:
                    raise TcfmError(f"The dataset is damaged: {self.format_key(key)} has 0 video frames in episode 0.")
                return video.decode_frame(frame, feature.details)

    def _get_array_spec(self, key: str) -> ArraySpec:
        frame = self.read_first_frame(key)
        return ArraySpec(frame.shape, frame.dtype.name)

    def _read(self, episode_index: int, key: str) -> np.ndarray:
        if self._info.features[key].dtype == "video":
            return self._read_video(episode_index, key)
        return self._read_column(episode_index, key, self.lengths[episode_index])

    def _read_column(self, episode_index: int, key: str, row_count: int) -> np.ndarray:
        shape = self._info.features[key].shape
        location = self._index.episodes[episode_index]
        cursor = self._cursors.setdefault(key, ColumnCursor(key))
        batches = list(cursor.read_rows(location.path, location.start, row_count))
        if pa.types.is_struct(batches[0].type) or batches[0].type in (pa.binary(), pa.large_binary()):
            return np.array([self._decode_image(cell) for batch in batches for cell in batch.to_pylist()])
        values = np.concatenate([to_numpy(batch) for batch in batches])
        return values.reshape(-1, *shape) if values.ndim == 2 and len(shape) > 1 else values

    def _decode_image(self, cell: dict | bytes) -> np.ndarray:
        """Decode an image file's bytes, or a struct that has either `bytes` or a `path` within the dataset."""
        fields: dict = cell if isinstance(cell, dict) else {"bytes": cell}
        content = fields.get("bytes") or (self.path / require_inside(self.path, fields["path"])).read_bytes()
        return np.asarray(Image.open(io.BytesIO(content), formats=["PNG", "TIFF", "JPEG"]))

    def _read_video(self, episode_index: int, key: str) -> np.ndarray:
        details = self._info.features[key].details
        images = []
        frame_times = []
        for frame in self._open_video(episode_index, key):
            images.append(video.decode_frame(frame, details))
            frame_times.append(frame.time or 0)
        start, _ = self._index.get_video_span(episode_index, key)
        rate_hz = self._get_video_rate(key)
        row_times = self._read_row_times(episode_index)
        is_subsampled = rate_hz < 0.9 * self._info.fps
        indices = video.match_frames(row_times, np.array(frame_times) - start, rate_hz, is_subsampled)
        if indices is None:
            episode_id = self._index.episodes[episode_index].episode_id
            raise TcfmError(
                f"The dataset is damaged: episode {episode_id} has {len(row_times)} rows, but "
                f"{self.format_key(key)} has {len(images)} video frames in its span, and none at some rows' "
                f"timestamps. To omit the view, set views.{derive_view_name(key)}.skip=true."
            )
        return np.array([images[index] for index in indices])

    def _read_row_times(self, episode_index: int) -> np.ndarray:
        """Return each row's time in seconds from the start of the episode's video."""
        nominal_times = np.arange(self.lengths[episode_index]) / self._info.fps
        if TIMESTAMP_KEY not in self.keys or len(nominal_times) < 2:
            return nominal_times
        times = self.read(episode_index, TIMESTAMP_KEY).ravel().astype(float)
        interval = float(np.median(np.diff(times)))
        if not 0 < interval < math.inf or interval == 1:
            return nominal_times
        times *= infer_seconds_per_unit(interval, self._info.fps)
        # A first timestamp beyond the episode's duration is on a clock that did not restart with the episode.
        return times - times[0] if times[0] > times[-1] - times[0] else times

    def _open_video(self, episode_index: int, key: str) -> Generator[av.VideoFrame]:
        start, end = self._index.get_video_span(episode_index, key)
        return video.read_frames(self._index.get_video_path(episode_index, key), start, end, self._get_video_rate(key))

    def _get_video_rate(self, key: str) -> float:
        return float(self._info.features[key].details.get("video.fps") or self._info.fps)
