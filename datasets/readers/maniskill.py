"""ManiSkill's HDF5 trajectory files."""

import json
import re
from pathlib import Path

import numpy as np

from ...core.utils.config_files import read_small_file
from ..issues import DatasetIssue
from ..schema import ViewSchema
from .conventions import MANISKILL_CLOUD_KEY, apply_simulator_conventions
from .hdf5 import Hdf5Reader
from .key_names import derive_view_name

STATE_KEY_PATTERN = re.compile(r"obs(/agent/qpos|/extra/tcp_pose)?")
DEPTH_KEY_PATTERN = re.compile(r"obs/sensor_data/(?P<camera>[^/]+)/depth")


class ManiSkillReader(Hdf5Reader):
    """Reads one `traj_N` group per episode. Clouds are in metres and depth is in millimetres, in the world frame."""

    layout = "ManiSkill HDF5"

    def __init__(self, path: Path, trajectory_names: list[str]) -> None:
        super().__init__(path, [(path, name) for name in trajectory_names], length_key="actions")
        self.failed = self._find_failed_episodes(trajectory_names)
        self.declared_schema.action.key = "actions"
        self.declared_schema.state.keys = [key for key in self.keys if STATE_KEY_PATTERN.fullmatch(key)] or None
        if "obs" in self.keys:
            message = "'obs' is one flat array. It usually includes object and goal poses, which no real robot senses."
            self.problems.append(DatasetIssue("warning", "privileged_state", "obs", message))
        self._declare_views()
        self.uses_world_frame = bool(self.declared_schema.views)

    def _read(self, episode_index: int, key: str) -> np.ndarray:
        return apply_simulator_conventions(key, super()._read(episode_index, key))

    def _find_failed_episodes(self, trajectory_names: list[str]) -> set[int]:
        """Return the episodes that fail according to their last step, or to the JSON file beside the dataset."""
        failed_indices: set[int] = set()
        if "success" in self.keys:
            failed_indices = {index for index in range(len(self.lengths)) if not self.read(index, "success")[-1].all()}
        metadata_path = self.path.with_suffix(".json")
        if metadata_path.is_file():
            entries = dict(json.loads(read_small_file(metadata_path))).get("episodes", [])
            failed_names = {f"traj_{entry['episode_id']}" for entry in entries if dict(entry).get("success") is False}
            failed_indices |= {index for index, name in enumerate(trajectory_names) if name in failed_names}
        return failed_indices

    def _declare_views(self) -> None:
        views = self.declared_schema.views
        if MANISKILL_CLOUD_KEY in self.keys:
            views["cloud"] = ViewSchema(points=MANISKILL_CLOUD_KEY, metres_per_unit=1, frame="base", nan_is_hole=True)
            self._add_color(views["cloud"], "obs/pointcloud/rgb")
        for key in self.keys:
            if match := DEPTH_KEY_PATTERN.fullmatch(key):
                views[derive_view_name(key)] = self._create_depth_view(key, match["camera"])

    def _create_depth_view(self, depth_key: str, camera_name: str) -> ViewSchema:
        view = ViewSchema(depth=depth_key, metres_per_unit=0.001)
        self._add_color(view, f"obs/sensor_data/{camera_name}/rgb")
        intrinsics_key = f"obs/sensor_param/{camera_name}/intrinsic_cv"
        extrinsics_key = f"obs/sensor_param/{camera_name}/extrinsic_cv"
        if intrinsics_key in self.keys and extrinsics_key in self.keys:
            view.intrinsics = intrinsics_key
            view.camera_from_base = extrinsics_key
        return view

    def _add_color(self, view: ViewSchema, color_key: str) -> None:
        if color_key in self.keys:
            view.color = color_key
            view.color_max = 255
