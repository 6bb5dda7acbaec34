"""RoboTwin's datasets, which have one HDF5 file per episode."""

import re
from pathlib import Path

import numpy as np

from ...core.errors import require
from ..schema import ActionSchema, ViewSchema
from .conventions import apply_simulator_conventions
from .hdf5 import MAX_LISTED_MEMBERS, Hdf5Reader, open_file
from .key_names import derive_view_name, make_natural_sort_key

JOINT_TARGETS_KEY = "joint_action/vector"
DEPTH_KEY_PATTERN = re.compile(r"observation/(?P<camera>[^/]+)/depth")


class RoboTwinReader(Hdf5Reader):
    """The files have no action array, so each row's joint targets serve as the previous row's action."""

    layout = "RoboTwin HDF5"

    def __init__(self, path: Path, episode_paths: list[Path]) -> None:
        with open_file(episode_paths[0]) as file:
            listing = ", ".join(list(file)[:MAX_LISTED_MEMBERS])
            require(
                "joint_action" in file, f"{episode_paths[0]} is HDF5 in an unsupported layout. It holds: {listing}."
            )
        locations = [(episode_path, "/") for episode_path in sorted(episode_paths, key=make_natural_sort_key)]
        super().__init__(path, locations, length_key=JOINT_TARGETS_KEY)
        self.declared_schema.action = ActionSchema(key=JOINT_TARGETS_KEY, kind="absolute", translation=[], lag=1)
        self.declared_schema.state.keys = [JOINT_TARGETS_KEY]
        self.declared_schema.views = self._create_views()

    def _read(self, episode_index: int, key: str) -> np.ndarray:
        return apply_simulator_conventions(key, super()._read(episode_index, key))

    def _create_views(self) -> dict[str, ViewSchema]:
        if "pointcloud" in self.keys:
            return {"cloud": ViewSchema(points="pointcloud", metres_per_unit=1, frame="base", color_max=1)}
        return {
            derive_view_name(key): ViewSchema(
                depth=key,
                metres_per_unit=0.001,
                intrinsics=f"observation/{match['camera']}/intrinsic_cv",
                camera_from_base=f"observation/{match['camera']}/extrinsic_cv",
            )
            for key in self.keys
            if (match := DEPTH_KEY_PATTERN.fullmatch(key))
        }
