"""Opens a dataset in any supported layout as an `EpisodeSource`."""

from pathlib import Path

from ..core.errors import require
from .conversion.converter import ConvertedDataset
from .issues import DatasetIssue
from .readers.episode_store import EpisodeStoreReader
from .readers.registry import open_reader
from .source import EpisodeSource


def open_dataset(path: str | Path) -> tuple[EpisodeSource, list[DatasetIssue]]:
    """Open a dataset read-only, with the schema that its files declare.

    Returns:
        The episodes that are not marked as failed, and the issues to report to the user.
    """
    reader = open_reader(path)
    require(
        not reader.needs_rendering,
        f"{path} holds simulator states only. Render them with `tcfm import data={path} out=DATA.zarr`, which reads "
        "files from robosuite 1.1 or later, or with robomimic's dataset_states_to_obs.py.",
    )
    if isinstance(reader, EpisodeStoreReader) and not reader.failed:
        return reader.store, []
    dataset = ConvertedDataset(reader, reader.declared_schema)
    require(
        not reader.failed.issuperset(dataset.source_indices),
        f"Every episode of {path} is marked as failed. To train on them, run `tcfm import unmark_failed=true`.",
    )
    return dataset, dataset.problems
