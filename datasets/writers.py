"""Writes a converted dataset. The output appears at its path only once it is complete."""

import re
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import numcodecs
import numpy as np
import yaml
import zarr

from ..core.policy_spec import Chunking, CloudSettings, PolicySpec
from ..core.specs import ObservationSpec
from ..core.utils.outputs import stage_directory
from ..perception.pipeline import Pipeline
from .conversion.converter import ConvertedDataset
from .schema import SCHEMA_FILE, DatasetSchema, ViewSchema
from .store import EpisodeStore, LabelledEpisode, list_dataset_entries, list_store_entries
from .training_data import preprocess_episode

DP3_CHUNK_FRAMES = 100
WRITER_ATTRIBUTE = "written_by"
REPLAY_BUFFER_PATH_PATTERN = re.compile(
    r"tcfm\.yaml|((data|meta)/)?\.z(group|attrs)|data|meta"
    r"|(data/(state|action|point_cloud)|meta/episode_ends)(/(\.zarray|\.zattrs|[\d.]+))?"
)

type Episodes = Iterable[dict[str, np.ndarray]]


def write_store(path: Path, source: ConvertedDataset, episodes: Episodes, failed_flags: Iterable[bool]) -> int:
    """Write the `episodes` of `source` as an episode store, and return the frame count."""
    with _replace_dataset(path) as staging_directory:
        store = EpisodeStore.create(
            staging_directory,
            observation=source.observation,
            action=source.action,
            environment=source.provenance.environment,
            source_format=source.provenance.source_format,
        )
        store.extend(map(LabelledEpisode, episodes, source.seeds, failed_flags, strict=True))
    return sum(entry.frames for entry in store.index.episodes)


def write_replay_buffer(path: Path, source: ConvertedDataset, episodes: Episodes, clouds: CloudSettings) -> int:
    """Write the `episodes` of `source` as DP3's zarr 2 replay buffer, and return the frame count.

    The buffer holds the first view only, preprocessed with `clouds`, and with colours from 0 to 255.
    """
    views = source.observation.views[:1]
    clouds = replace(clouds, background=False, color=any(view.color for view in views))
    observation = replace(source.observation, views=views)
    pipeline = Pipeline(PolicySpec(observation, source.action, clouds, Chunking(1, 1, 1, 0)), checks_units=False)
    with _replace_dataset(path) as staging_directory:
        root = zarr.create_group(staging_directory, zarr_format=2, attributes={WRITER_ATTRIBUTE: "tcfm"})
        episode_lengths = []
        arrays: dict[str, zarr.Array] = {}
        for episode_index, episode in enumerate(episodes):
            processed = preprocess_episode(episode, pipeline, episode_index)
            processed.clouds[..., 3:] *= 255
            values_by_key = {"data/state": processed.state, "data/action": episode["action"]}
            if views:
                values_by_key["data/point_cloud"] = processed.clouds[:, 0]
            for key, values in values_by_key.items():
                if key not in arrays:
                    arrays[key] = _create_empty_array(root, key, values)
                arrays[key].append(values)
            episode_lengths.append(len(processed.state))
        episode_ends = np.cumsum(episode_lengths, dtype=np.int64)
        _create_empty_array(root, "meta/episode_ends", episode_ends).append(episode_ends)

        schema = _make_replay_buffer_schema(source, observation)
        document = yaml.safe_dump(schema.to_dict(), default_flow_style=None, sort_keys=False, allow_unicode=True)
        (staging_directory / SCHEMA_FILE).write_text(document, encoding="utf-8")
    return sum(episode_lengths)


def _replace_dataset(path: Path) -> AbstractContextManager[Path]:
    """Stage a replacement for `path`. Raise unless it is empty, or holds only a dataset that tcfm wrote."""

    def list_replaced_entries() -> list[str]:
        if (path / ".zgroup").is_file() and zarr.open_group(path, mode="r").attrs.get(WRITER_ATTRIBUTE) == "tcfm":
            return list_dataset_entries(path, REPLAY_BUFFER_PATH_PATTERN.fullmatch)
        return list_store_entries(path)

    return stage_directory(path, list_replaced_entries)


def _make_replay_buffer_schema(source: ConvertedDataset, observation: ObservationSpec) -> DatasetSchema:
    """Describe the buffer's arrays. Fields that the source leaves undeclared stay undeclared."""
    schema = DatasetSchema.from_specs(observation, source.action, source.provenance)
    schema.action.key = "data/action"
    schema.state.keys = ["data/state"]
    for field_name in ("lag", "translation", "rotation"):
        if getattr(source.schema.action, field_name) is None:
            setattr(schema.action, field_name, None)
    for view in observation.views:
        view_schema = schema.views[view.name]
        schema.views[view.name] = ViewSchema(
            points="data/point_cloud",
            metres_per_unit=view_schema.metres_per_unit,
            frame=view.frame,
            color_max=view_schema.color_max,
            mount=view.mount,
            shows_robot=view.shows_robot,
            shows_table=view.shows_table and observation.table_height is None,
        )
    return schema


def _create_empty_array(root: zarr.Group, key: str, template: np.ndarray) -> zarr.Array:
    return root.create_array(
        key,
        shape=(0, *template.shape[1:]),
        dtype=template.dtype,
        chunks=(DP3_CHUNK_FRAMES, *template.shape[1:]),
        compressors=numcodecs.Blosc("zstd", 3, numcodecs.Blosc.SHUFFLE),
        config={"write_empty_chunks": True},
    )
