"""The metadata of a LeRobot dataset, and the paths that it defines."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from pyarrow import parquet

from ...core.errors import require
from ...core.utils.config_files import read_text
from ..read_errors import translate_read_errors
from .video import DEPTH_FORMATS

INFO_FILE = "meta/info.json"
PLACEHOLDER_PATTERN = re.compile(r"\{(\w+)(?::0?(\d?)d)?\}")


@dataclass(frozen=True)
class Feature:
    """One entry of `features` in `meta/info.json`."""

    dtype: str
    shape: tuple[int, ...] = ()
    names: Any = None
    info: dict | None = None
    video_info: dict | None = None

    @property
    def details(self) -> dict:
        """The encoding parameters, which are under `info` or `video_info` depending on the version."""
        return (self.video_info or {}) | (self.info or {})

    @property
    def is_depth(self) -> bool:
        is_flagged = self.details.get("is_depth_map") or self.details.get("video.is_depth_map")
        return bool(is_flagged or self.dtype == "depth" or self.details.get("video.pix_fmt") in DEPTH_FORMATS)


@dataclass(frozen=True)
class DatasetInfo:
    """The fields of `meta/info.json` that are used."""

    codebase_version: str
    fps: float
    features: dict[str, Feature]
    storage_format: str | None = None
    data_path: str | None = None
    video_path: str | None = None
    chunks_size: int = 1000
    total_episodes: int | None = None
    total_frames: int | None = None
    total_videos: int | None = None
    splits: dict[str, str] | None = None


def read_dataset_info(root: Path) -> DatasetInfo:
    """Read `meta/info.json`. Raise for a version or a storage format that is not supported."""
    info_path = root / INFO_FILE
    with translate_read_errors(info_path):
        info = msgspec.convert(json.loads(read_text(info_path)), DatasetInfo, strict=False)
    require(info.storage_format != "lance", f"{root} is stored as Lance. Convert it to Parquet with LeRobot.")
    require(
        re.match(r"v?[23]\.", info.codebase_version),
        f"{root} is LeRobot {info.codebase_version}. Versions 2 and 3 are supported.",
    )
    require(
        info.fps > 0 and info.chunks_size > 0,
        f"{info_path} must have a positive fps and chunks_size, got {info.fps:g} and {info.chunks_size}.",
    )
    return info


def read_episode_listing(root: Path) -> dict[int, dict]:
    """Return the metadata of each listed episode, by its `episode_index`."""
    entries = []
    if (lines_path := root / "meta/episodes.jsonl").is_file():
        with translate_read_errors(lines_path), lines_path.open(encoding="utf-8-sig") as file:
            entries += [json.loads(line) for line in file if line.strip()]
    for table_path in sorted(root.glob("meta/episodes/*/[!.]*.parquet")):
        with translate_read_errors(table_path):
            column_names = [name for name in parquet.read_schema(table_path).names if not name.startswith("stats")]
            entries += parquet.ParquetFile(table_path).read(column_names).to_pylist()
    return {entry["episode_index"]: entry for entry in entries}


def format_path(template: str, fields: dict[str, Any]) -> str:
    """Fill in a path template. `str.format` would evaluate attribute lookups that the dataset supplies."""
    return PLACEHOLDER_PATTERN.sub(
        lambda match: str(fields.get(match[1], match[0])).zfill(int(match[2] or 0)), template
    )


def require_inside(root: Path, relative_path: str) -> str:
    """Return `relative_path`. Raise if it leads out of the dataset at `root`."""
    is_inside = not Path(relative_path).is_absolute() and ".." not in Path(relative_path).parts
    require(is_inside, f"{root / INFO_FILE} names {relative_path}, which is outside the dataset.")
    return relative_path


def flatten_names(names: Any) -> list[str]:
    """Return the column names in nested lists, in named groups, or in a mapping from name to column index."""
    if isinstance(names, list):
        return [name for item in names for name in flatten_names(item)]
    if not isinstance(names, dict):
        return [] if names is None else [str(names)]
    if all(isinstance(index, int) for index in names.values()):
        return sorted(names, key=names.__getitem__)
    pairs = [(group, name) for group, items in names.items() for name in flatten_names(items)]
    is_unique = len({name for _, name in pairs}) == len(pairs)
    return [name if is_unique else f"{group}_{name}" for group, name in pairs]
