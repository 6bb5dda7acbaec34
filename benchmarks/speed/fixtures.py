"""The datasets and runs that the cases use. Each is created on first use, and reused afterwards."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ... import workflows
from ...core.run_directory import EXPORT
from ...core.specs import Observation
from ...datasets.store import EpisodeStore
from ...workflows.progress import use_progress_display

TASK = "pick-place"
EPISODE_LENGTH = 20
BOX_COUNT = 4
TRAINED_RUN_STEP_COUNT = 600
VIEW_NAMES = ("point_cloud", "wrist_cloud")

# The keys that `inspect` and `import` need to interpret the synthetic replay buffers.
SCHEMA_KEYS: dict[str, Any] = {
    "rate_hz": 10,
    "action.kind": "delta",
    "action.frame": "base",
    "action.translation": [0, 1, 2],
    "action.rotation": [],
    "action.metres_per_unit": 1,
    "state.tool_position": [0, 1, 2],
    "state.metres_per_unit": 1,
    **{f"views.{name}.points": f"data/{name}" for name in VIEW_NAMES},
    **{f"views.{name}.metres_per_unit": 1 for name in VIEW_NAMES},
    **{f"views.{name}.frame": "base" for name in VIEW_NAMES},
    **{f"views.{name}.color_max": 255 for name in VIEW_NAMES},
}


@dataclass(frozen=True)
class DatasetSize:
    """The size of a synthetic dataset of random walks, which has two views of XYZ+RGB points."""

    episode_count: int
    point_count: int
    action_dim: int

    def __str__(self) -> str:
        return f"{self.episode_count:,} episodes, {self.point_count:,} points, {self.action_dim}-D"


BASE_SIZE = DatasetSize(episode_count=100, point_count=820, action_dim=7)
LONG_SIZE = DatasetSize(episode_count=1000, point_count=820, action_dim=7)
WIDE_SIZE = DatasetSize(episode_count=100, point_count=8192, action_dim=22)


@dataclass(frozen=True)
class Fixtures:
    """A cache of datasets and runs in `directory`."""

    directory: Path
    seed: int

    def get_output_path(self, name: str) -> Path:
        """Return a path that a timed command may overwrite."""
        return self.directory / f"output of {name}"

    def get_replay_buffer(self, size: DatasetSize) -> Path:
        """Return a synthetic DP3 replay buffer."""
        buffer_path = self.directory / f"buffer of {size}"
        if not buffer_path.exists():
            _write_replay_buffer(buffer_path, size, np.random.default_rng(self.seed))
        return buffer_path

    def get_store_path(self, size: DatasetSize) -> Path:
        """Return the path that `get_store` uses, without creating the store."""
        return self.directory / f"store of {size}"

    def get_store(self, size: DatasetSize) -> Path:
        """Return the synthetic replay buffer, imported as an episode store."""
        store_path = self.get_store_path(size)
        if not store_path.exists():
            with _suppress_output():
                workflows.import_dataset(data=self.get_replay_buffer(size), out=store_path, **SCHEMA_KEYS)
        return store_path

    def get_demonstrations(self, episode_count: int = 10) -> Path:
        """Return an episode store of expert demonstrations of `TASK`."""
        store_path = self.directory / f"{episode_count} demonstrations"
        if not store_path.exists():
            with _suppress_output():
                workflows.collect_demonstrations(task=TASK, episodes=episode_count, seed=self.seed, out=store_path)
        return store_path

    def get_run(
        self, store_path: Path, keys: Mapping[str, Any] | None = None, export: bool = False, init: Path | None = None
    ) -> Path:
        """Return the directory of a run that was trained on `store_path`.

        Args:
            store_path: The training data.
            keys: Keys of `train`. Without `steps`, training is one small step, since latency seldom depends on the
                weights.
            export: Whether the run must have an ONNX export.
            init: A run to fine-tune.
        """
        keys = dict(keys or {})
        arguments = [f"{key}={value}" for key, value in keys.items()]
        run_directory = self.directory / " ".join(["run on", store_path.name, *arguments])
        if "steps" not in keys:
            keys |= {"steps": 1, "policy.training.batch": 2}
        if init:
            keys["init"] = init
        with _suppress_output():
            if not run_directory.exists():
                workflows.train_policy(data=store_path, out=run_directory, device="cpu", **keys)
            if export and not (run_directory / EXPORT).exists():
                workflows.export_policy(run=run_directory)
        return run_directory

    def get_trained_run(self) -> Path:
        """Return an exported run that solves `TASK`, for cases whose latency depends on the policy's motion."""
        return self.get_run(self.get_demonstrations(), {"steps": TRAINED_RUN_STEP_COUNT}, export=True)


def read_first_frame(store_path: Path) -> Observation:
    """Return the first frame of a store's first episode."""
    return {key: frames[0].copy() for key, frames in EpisodeStore.open(store_path).read(0).items()}


def _write_replay_buffer(buffer_path: Path, size: DatasetSize, rng: np.random.Generator) -> None:
    """Write one episode at a time, so that the dataset is never in memory."""
    import zarr

    root = zarr.open_group(buffer_path, mode="w", zarr_format=2)
    root.create_array("meta/episode_ends", data=EPISODE_LENGTH * np.arange(1, size.episode_count + 1))
    frame_count = EPISODE_LENGTH * size.episode_count
    arrays = {}
    for start_index in range(0, frame_count, EPISODE_LENGTH):
        for key, frames in _make_random_walk(size, rng).items():
            if key not in arrays:
                shape = (frame_count, *frames.shape[1:])
                arrays[key] = root.create_array(f"data/{key}", shape=shape, chunks=frames.shape, dtype="float32")
            arrays[key][start_index : start_index + EPISODE_LENGTH] = frames


def _make_random_walk(size: DatasetSize, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return an episode of random motion, whose points have random colours and lie in a few 5 cm boxes."""
    actions = 0.002 * rng.standard_normal((EPISODE_LENGTH, size.action_dim)).cumsum(axis=0)
    episode = {"action": actions, "state": 0.3 + actions.cumsum(axis=0) - actions}
    box_corners = rng.uniform([0.3, -0.2, 0], [0.7, 0.2, 0.1], (BOX_COUNT, 3))
    cloud_shape = (EPISODE_LENGTH, size.point_count, 3)
    for view_name in VIEW_NAMES:
        points = rng.choice(box_corners, cloud_shape[:2]) + 0.05 * rng.random(cloud_shape)
        colors = rng.integers(256, size=cloud_shape)
        episode[view_name] = np.dstack([points, colors])
    return episode


@contextmanager
def _suppress_output() -> Iterator[None]:
    """Hide the workflows' progress bars and warnings, which are expected for synthetic data and untrained policies."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with use_progress_display(None):
            yield
    finally:
        logging.disable(previous_level)
