"""Converts an external dataset to an episode store or a DP3 replay buffer, or one frame to a point-cloud file."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.errors import require, require_choice, require_range
from ..core.specs import ViewSpec
from ..core.utils.outputs import lock_file
from ..datasets.issues import DatasetIssue
from ..datasets.schema import DatasetSchema
from ..perception.cloud_io import CLOUD_SUFFIXES, write_cloud
from .data_options import DataOptions
from .dataset_issues import log_dataset_issues
from .options import build_config, load_preset, option
from .progress import track_progress

if TYPE_CHECKING:
    from ..datasets.conversion.missing_fields import MissingField
    from ..datasets.readers.base import DatasetReader

logger = logging.getLogger(__name__)

XYZRGB_COLUMN_COUNT = 6


@dataclass
class ImportConfig(DataOptions):
    out: Path = option("The dataset to write, or a .ply or .pcd file for one frame")
    format: str = option("tcfm, or dp3 for a zarr 2 replay buffer of the first view", "tcfm")
    points: int = option("With format=dp3, the number of points per cloud", 1024)
    episode: int = option("For a .ply or .pcd file, the episode's index", 0)
    frame: int = option("For a .ply or .pcd file, the frame's index", 0)
    trim_idle: bool = option("Remove the pauses that `tcfm inspect` reports", False)
    keep_failed: bool = option("Keep the episodes that the file marks as failed, with that mark", False)
    unmark_failed: bool = option("Keep the failed episodes without the mark, so that they are trained on", False)
    overwrite: bool = option("Replace an output that tcfm wrote before", False)

    def __post_init__(self) -> None:
        require_choice("format", self.format, ("tcfm", "dp3"))


@dataclass(frozen=True)
class ImportResult:
    """What was written.

    Attributes:
        issues: The problems that conversion found, which are also logged.
        point_count: For a .ply or .pcd file, the number of points.
    """

    output_path: Path
    episode_count: int
    frame_count: int
    view_names: list[str]
    issues: list[DatasetIssue]
    point_count: int | None = None


def import_dataset(**options: Any) -> ImportResult:
    """Convert a dataset, as `tcfm import` does.

    Args:
        **options: The fields of `ImportConfig`. `data` and `out` are required.

    Raises:
        TcfmError: If the dataset does not declare a unit, frame or column that conversion needs. The message lists
            the keys to set.
    """
    config = build_config(ImportConfig, options)

    from ..datasets.readers.registry import open_reader
    from ..datasets.store import is_nonempty_path, lock_store
    from .rendering import render_observations

    reader = open_reader(config.data)
    require(not _overlaps_input(config.out, reader), f"out={config.out} overlaps the data, which is never changed.")
    is_cloud_file = config.out.suffix.lower() in CLOUD_SUFFIXES
    with lock_file(config.out) if is_cloud_file else lock_store(config.out):
        require(
            config.overwrite or not is_nonempty_path(config.out), f"{config.out} already exists. Add overwrite=true."
        )
        reader = render_observations(reader)
        schema = config.resolve_schema(reader.declared_schema)
        if is_cloud_file:
            return _write_frame(config, reader, schema)
        return _write_dataset(config, reader, schema)


def _overlaps_input(output_path: Path, reader: DatasetReader) -> bool:
    input_path = reader.path.resolve()
    output_path = output_path.resolve()
    if input_path.is_relative_to(output_path):
        return True
    # A directory of scans may receive a new file, provided that it replaces none of the scans.
    is_new_scan = reader.layout == "scans" and output_path.name not in reader.keys
    return output_path.is_relative_to(input_path) and not is_new_scan


def _write_dataset(config: ImportConfig, reader: DatasetReader, schema: DatasetSchema) -> ImportResult:
    from ..datasets.conversion.converter import ConvertedDataset
    from ..datasets.conversion.missing_fields import find_missing_fields
    from ..datasets.writers import write_replay_buffer, write_store

    if config.format == "tcfm":
        _require_no_missing_fields(reader, find_missing_fields(reader, schema))
    source = ConvertedDataset(reader, schema, config.trim_idle, config.keep_failed or config.unmark_failed)
    failed_flags = [index in reader.failed and not config.unmark_failed for index in source.source_indices]
    require(
        config.format == "tcfm" or not any(failed_flags),
        f"format={config.format} cannot mark episodes as failed. Add unmark_failed=true to write them as successes.",
    )
    source.check_workspace_has_points()

    episodes = track_progress(source, "Import", len(source))
    if config.format == "dp3":
        cloud_settings = load_preset("default", [f"clouds.points={config.points}"]).clouds
        frame_count = write_replay_buffer(config.out, source, episodes, cloud_settings)
        written_views = source.observation.views[:1]
    else:
        frame_count = write_store(config.out, source, episodes, failed_flags)
        written_views = source.observation.views

    log_dataset_issues(source.problems)
    if omitted_names := [view.name for view in source.observation.views[len(written_views) :]]:
        logger.info(
            "Note: format=%s holds one view, so these are left out: %s.", config.format, ", ".join(omitted_names)
        )
    _log_unused_color(reader, schema, written_views)
    result = ImportResult(
        output_path=config.out,
        episode_count=len(source),
        frame_count=frame_count,
        view_names=[view.name for view in written_views],
        issues=list(source.problems),
    )
    logger.info(
        "%s: %d episodes, %d of %d frames, views: %s",
        result.output_path,
        result.episode_count,
        result.frame_count,
        sum(reader.lengths),
        ", ".join(result.view_names) or "none",
    )
    return result


def _log_unused_color(reader: DatasetReader, schema: DatasetSchema, views: Sequence[ViewSpec]) -> None:
    for view in views:
        points_key = schema.views[view.name].points
        if points_key and not view.color and reader.get_array_spec(points_key).shape[1] >= XYZRGB_COLUMN_COUNT:
            logger.info("Note: to keep the colour in '%s', set views.%s.color_max to 1 or 255.", points_key, view.name)


def _write_frame(config: ImportConfig, reader: DatasetReader, schema: DatasetSchema) -> ImportResult:
    """Write one frame's points from all views, cropped to the workspace."""
    from ..datasets.conversion.converter import get_workspace_box
    from ..datasets.conversion.missing_fields import find_missing_view_fields
    from ..datasets.inspection.preview import read_view_clouds

    require_range("episode", config.episode, 0, len(reader.lengths) - 1)
    require_range("frame", config.frame, 0, reader.lengths[config.episode] - 1)
    view_schemas = {name: view_schema for name, view_schema in schema.views.items() if not view_schema.skip}
    require(view_schemas, f"{reader.path} has no clouds or depth.")
    missing_fields = []
    for name, view_schema in view_schemas.items():
        if view_schema.depth:
            missing_fields.extend(find_missing_view_fields(reader, name, view_schema))
    _require_no_missing_fields(reader, missing_fields)

    clouds = [next(read_view_clouds(reader, schema, name, config.episode, [config.frame])) for name in view_schemas]
    column_count = min(cloud.shape[1] for cloud in clouds)  # Colour is kept only if every view has it.
    points = np.vstack([cloud[:, :column_count] for cloud in clouds])
    if box := get_workspace_box(schema):
        is_inside = ((points[:, :3] >= box.low) & (points[:, :3] <= box.high)).all(axis=1)
        points = points[is_inside]
    require(len(points), f"The crop is empty: no view has a point in {box or 'its field of view'}.")
    write_cloud(config.out, points)
    logger.info("%s: %s points", config.out, f"{len(points):,}")
    return ImportResult(
        output_path=config.out,
        episode_count=1,
        frame_count=1,
        view_names=list(view_schemas),
        issues=[],
        point_count=len(points),
    )


def _require_no_missing_fields(reader: DatasetReader, missing_fields: list[MissingField]) -> None:
    listing = "".join(f"\n  {missing_field.key}: {missing_field.advice}" for missing_field in missing_fields)
    require(
        not missing_fields, f"{reader.path} does not say these. Set them as key=value, or in a spec= file:{listing}"
    )
