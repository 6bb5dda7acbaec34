"""Locates the episodes of a LeRobot dataset from its rows, since the totals in its metadata are often wrong."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pyarrow import parquet

from ...core.errors import TcfmError, require
from ..issues import DatasetIssue
from ..read_errors import translate_read_errors
from .key_names import make_natural_sort_key
from .lerobot_metadata import (
    INFO_FILE,
    PLACEHOLDER_PATTERN,
    DatasetInfo,
    format_path,
    read_episode_listing,
    require_inside,
)
from .parquet import to_numpy


@dataclass(frozen=True)
class EpisodeLocation:
    """The rows of one episode.

    Attributes:
        episode_id: The value of the `episode_index` column, which need not be the episode's position in the dataset.
        path: The Parquet file.
        start: The index of the first row in that file.
        length: The row count.
    """

    episode_id: int
    path: Path
    start: int
    length: int


class EpisodeIndex:
    """The rows and the video segments of each episode.

    Attributes:
        episodes: The location of each episode, in file order.
    """

    def __init__(self, root: Path, info: DatasetInfo) -> None:
        self._root = root
        self._info = info
        self._listing = read_episode_listing(root)
        self._unlisted_file_issues: list[DatasetIssue] = []
        self.episodes = self._find_episodes()

    def get_video_path(self, episode_index: int, key: str) -> Path:
        template = (self._info.video_path or "").replace("{video_key}", key)
        return self._format_episode_path(template, self.episodes[episode_index].episode_id, f"videos/{key}")

    def get_video_span(self, episode_index: int, key: str) -> tuple[float, float]:
        """Return the episode's start and end in its video file, in seconds. It ends before the next episode starts."""
        episode_id = self.episodes[episode_index].episode_id
        entry = self._listing.get(episode_id, {})
        start = entry.get(f"videos/{key}/from_timestamp") or 0.0
        end = entry.get(f"videos/{key}/to_timestamp")
        if end is None:
            end = math.inf
        # A next episode in another video file starts at 0.
        next_start = self._listing.get(episode_id + 1, {}).get(f"videos/{key}/from_timestamp") or 0.0
        return start, min(end, next_start) if next_start > start else end

    def iter_issues(self, video_keys: list[str], stored_video_count: int) -> Iterator[DatasetIssue]:
        """Yield the disagreements between the metadata and the files.

        Args:
            video_keys: The video features that the metadata declares.
            stored_video_count: The number of those that have a file for the first episode.
        """
        yield from self._unlisted_file_issues
        yield from self._check_listing()
        yield from self._check_totals(stored_video_count)
        episode_count = len(self.episodes)
        for key in video_keys:
            missing_count = sum(not self.get_video_path(index, key).is_file() for index in range(episode_count))
            if missing_count:
                message = (
                    f"{INFO_FILE} names the video key '{key}', which has no files for {missing_count} of "
                    f"{episode_count} episodes."
                )
                yield DatasetIssue("warning", "missing_video", key, message)

    def _find_episodes(self) -> list[EpisodeLocation]:
        template = self._info.data_path or "data/{chunk}/{file}.parquet"
        pattern = require_inside(self._root, PLACEHOLDER_PATTERN.sub("[!.]*", template))
        paths = sorted(self._root.glob(pattern), key=make_natural_sort_key)
        require(paths, f"{self._root} has no episodes: no file matches {self._info.data_path}.")
        listed_paths = {self._format_episode_path(template, episode_id, "data") for episode_id in self._listing}
        row_counts: Counter[int] = Counter()
        episodes = []
        # Listed files come first, so that an unlisted copy of one is the file that is ignored.
        for path in sorted(paths, key=lambda path: path not in listed_paths):
            is_listed_file = path in listed_paths
            candidates = self._read_file_episodes(path, is_listed_file)
            selected = [
                episode
                for episode in candidates
                if self._is_expected(episode.episode_id, is_listed_file, row_counts[episode.episode_id])
            ]
            for episode in selected:
                row_counts[episode.episode_id] += episode.length
            episodes += selected
            if not selected or len(selected) < len(candidates):
                file_name = str(path.relative_to(self._root))
                scope = f"{len(candidates) - len(selected)} episodes in {file_name}" if selected else file_name
                message = f"Ignoring {scope}, which meta/ does not list."
                self._unlisted_file_issues.append(DatasetIssue("note", "unlisted_file", file_name, message))
        require(episodes, f"{self._root} has no episodes: its files have no rows of a listed episode.")
        file_order = {path: index for index, path in enumerate(paths)}
        return sorted(episodes, key=lambda episode: file_order[episode.path])

    def _read_file_episodes(self, path: Path, is_listed_file: bool) -> list[EpisodeLocation]:
        """Return the episodes in a file. An unreadable file is an error unless it is known not to be needed."""
        try:
            return _read_episode_locations(path)
        except TcfmError:
            if is_listed_file or not (self._listing or _is_foreign_table(path)):
                raise
            return []

    def _is_expected(self, episode_id: int, is_listed_file: bool, previous_row_count: int) -> bool:
        """Return whether rows of `episode_id` belong to the dataset, given how many other files have supplied."""
        # Without a complete listing, only the files determine which episodes exist.
        is_listing_complete = len(self._listing) >= (self._info.total_episodes or 1)
        if is_listing_complete and episode_id not in self._listing:
            return False
        return is_listed_file or previous_row_count < self._listing.get(episode_id, {}).get("length", 1)

    def _check_listing(self) -> Iterator[DatasetIssue]:
        segment_lengths: dict[int, list[int]] = defaultdict(list)
        for episode in self.episodes:
            segment_lengths[episode.episode_id].append(episode.length)
        mismatched_ids = [
            episode_id
            for episode_id, entry in self._listing.items()
            if segment_lengths[episode_id] != [entry.get("length", sum(segment_lengths[episode_id]))]
        ]
        if mismatched_ids:
            first_id = mismatched_ids[0]
            expected_length = self._listing[first_id].get("length")
            actual_lengths = " + ".join(map(str, segment_lengths[first_id])) or "none"
            message = (
                f"The dataset is damaged: {self._root} lists episode {first_id} with {expected_length} frames, but "
                f"its files hold {actual_lengths}. {len(mismatched_ids)} of {len(self._listing)} episodes differ."
            )
            yield DatasetIssue("error", "damaged", "episode_index", message)
        unlisted_ids = [episode.episode_id for episode in self.episodes if episode.episode_id not in self._listing]
        if unlisted_ids and self._info.codebase_version.lstrip("v").startswith("3"):
            message = f"The dataset is damaged: {self._root / 'meta/episodes'} does not list episode {unlisted_ids[0]}."
            yield DatasetIssue("error", "damaged", "episode_index", message)

    def _check_totals(self, stored_video_count: int) -> Iterator[DatasetIssue]:
        episode_count = len(self.episodes)
        actual_totals = {
            "total_episodes": episode_count,
            "total_frames": sum(episode.length for episode in self.episodes),
            "total_videos": episode_count * stored_video_count,
        }
        mismatches = [
            f"{field_name} is {declared_total}, not {actual_total}"
            for field_name, actual_total in actual_totals.items()
            if (declared_total := getattr(self._info, field_name)) not in (None, actual_total)
        ]
        for split_name, episode_range in (self._info.splits or {}).items():
            stop = episode_range.rpartition(":")[2]
            if stop.isdecimal() and int(stop) > episode_count:
                mismatches.append(f"the split '{split_name}' is {episode_range}, of {episode_count} episodes")
        if mismatches:
            message = f"{INFO_FILE} has wrong totals: {'; '.join(mismatches)}. The files were counted instead."
            yield DatasetIssue("note", "wrong_totals", INFO_FILE, message)

    def _format_episode_path(self, template: str, episode_id: int, column_prefix: str) -> Path:
        entry = self._listing.get(episode_id, {})
        fields = {"episode_index": episode_id, "episode_chunk": episode_id // self._info.chunks_size}
        fields |= {name: entry.get(f"{column_prefix}/{name}", 0) for name in ("chunk_index", "file_index")}
        return self._root / require_inside(self._root, format_path(template, fields))


def _read_episode_locations(path: Path) -> list[EpisodeLocation]:
    """Return the location of each run of equal `episode_index` values in a Parquet file."""
    with translate_read_errors(path):
        table = parquet.ParquetFile(path).read(["episode_index"])
        episode_ids = to_numpy(table["episode_index"].combine_chunks()).ravel()
        start_indices = np.flatnonzero(np.diff(episode_ids, prepend=-1))
    lengths = np.diff(start_indices, append=len(episode_ids))
    return [
        EpisodeLocation(episode_id=int(episode_ids[start]), path=path, start=start, length=length)
        for start, length in zip(start_indices.tolist(), lengths.tolist(), strict=True)
    ]


def _is_foreign_table(path: Path) -> bool:
    with translate_read_errors(path):
        return "episode_index" not in parquet.read_schema(path).names
