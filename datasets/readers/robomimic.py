"""The HDF5 files of robomimic and Isaac Lab, which have one `data/demo_N` group per episode."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...core.errors import TcfmError
from ...core.specs import ArraySpec
from ..analysis.camera_motion import detect_camera_motion
from ..analysis.sampling import select_spaced_indices
from ..schema import ViewSchema
from .conventions import HALF_PIXEL_OFFSET
from .hdf5 import Hdf5Reader, get_member
from .key_names import derive_view_name, select_proprioceptive_keys
from .view_detection import create_named_view

MOTION_SAMPLE_EPISODES = 4
MIN_ROBOT_MOTION = 0.02  # metres or radians


class RobomimicReader(Hdf5Reader):
    """Exposes the calibration in each episode's `camera_info` attribute as keys under `camera_info/`."""

    layout = "robomimic HDF5"

    def __init__(self, path: Path, demo_names: list[str]) -> None:
        super().__init__(path, [(path, f"data/{name}") for name in demo_names], length_key="actions")
        first_group = self._open_episode_group(0)
        if "success" in first_group.attrs:
            self.layout = "Isaac Lab HDF5"
            self.failed = {
                index
                for index in range(len(demo_names))
                if not self._open_episode_group(index).attrs.get("success", True)
            }
        self.subsets = self._read_subsets(demo_names)
        observation_keys = [key for key in self.keys if key.startswith("obs/")]
        self.declared_schema.rate_hz = _compute_rate(dict(json.loads(first_group.parent.attrs.get("env_args", "{}"))))
        self.declared_schema.action.key = "actions"
        self.declared_schema.state.keys = select_proprioceptive_keys(observation_keys)
        self._declare_views(observation_keys)

    def _read_subsets(self, demo_names: list[str]) -> dict[str, set[int]]:
        root = self._open_episode_group(0).file
        if "mask" not in root:
            return {}
        subsets = {}
        for subset_name in get_member(root, "mask"):
            listed_names = set(np.ravel(get_member(root, f"mask/{subset_name}")[()]).astype(str).tolist())
            subsets[subset_name] = {index for index, name in enumerate(demo_names) if name in listed_names}
        return subsets

    def _declare_views(self, observation_keys: list[str]) -> None:
        camera_info = self._read_camera_info(0)
        for key in observation_keys:
            if view := create_named_view(key, self.get_array_spec(key).shape):
                self.add_view(key, view)
                camera_name = derive_view_name(key)
                if view.depth and not view.skip and camera_name in camera_info:
                    self._add_calibration(view, camera_name)

    def _add_calibration(self, view: ViewSchema, camera_name: str) -> None:
        # The script that writes `camera_info` also converts depth to metres.
        view.metres_per_unit = 1
        view.intrinsics = f"camera_info/{camera_name}/intrinsics"
        self.keys.append(view.intrinsics)
        if (color_key := f"obs/{camera_name}_image") in self.keys:
            view.color = color_key
            view.color_max = 255
        if "extrinsics" not in self._read_camera_info(0)[camera_name]:
            return
        pose_key = f"camera_info/{camera_name}/extrinsics"
        self.keys.append(pose_key)
        self.initial_pose_keys.add(pose_key)
        view.base_from_camera = pose_key
        self.uses_world_frame = True
        with suppress(TcfmError):  # Damage is reported when the episode is read.
            if not self._has_valid_pose(view.key, camera_name):
                view.base_from_camera = None

    def _has_valid_pose(self, depth_key: str, camera_name: str) -> bool:
        """Return whether the pose at reset holds throughout a sample of episodes. Conversion checks the others."""
        episode_indices = select_spaced_indices(len(self.lengths), MOTION_SAMPLE_EPISODES)
        # The unit only scales the motion threshold. Integer depth is in millimetres or finer.
        metres_per_unit = 1.0 if np.dtype(self.get_array_spec(depth_key).dtype).kind == "f" else 0.001
        depth_arrays = (self._open_checked_array(index, depth_key) for index in episode_indices)
        if any(detect_camera_motion(depth, metres_per_unit) for depth in depth_arrays):
            return False
        if "eye_in_hand" not in camera_name:
            return True
        # robomimic writes a tool-relative matrix under such a name, so it is a world pose only if the camera is
        # proven fixed. A stationary robot proves nothing.
        state_keys = self.declared_schema.state.keys
        return any(
            state_keys and np.ptp(self.read_columns(index, state_keys[:1]), axis=0).max() > MIN_ROBOT_MOTION
            for index in episode_indices
        )

    def _get_array_spec(self, key: str) -> ArraySpec:
        if key.startswith("camera_info/"):
            return ArraySpec(self._read(0, key).shape[1:], "float64")
        return super()._get_array_spec(key)

    def _read(self, episode_index: int, key: str) -> np.ndarray:
        if not key.startswith("camera_info/"):
            return super()._read(episode_index, key)
        _, camera_name, matrix_name = key.split("/")
        matrix = np.array(self._read_camera_info(episode_index)[camera_name][matrix_name], float)
        if matrix_name == "intrinsics":
            matrix = matrix - HALF_PIXEL_OFFSET
        return np.tile(matrix, (self.lengths[episode_index], 1, 1))

    def _read_camera_info(self, episode_index: int) -> dict:
        return json.loads(self._open_episode_group(episode_index).attrs.get("camera_info", "{}")) or {}


def _compute_rate(env_args: dict) -> float | None:
    """Return robosuite's control frequency, or Isaac Lab's, which is 1 / (physics step x decimation)."""
    sim_args = dict(env_args.get("sim_args") or {})
    if period := float(sim_args.get("dt") or 0) * float(sim_args.get("decimation") or 0):
        return round(1 / period, 6)
    return float(dict(env_args.get("env_kwargs") or {}).get("control_freq") or 0) or None
