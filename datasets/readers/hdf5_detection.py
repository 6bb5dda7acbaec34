"""Selects the reader of an HDF5 file from its top-level groups."""

from pathlib import Path

import h5py

from ...core.errors import require
from .base import DatasetReader
from .hdf5 import MAX_LISTED_MEMBERS, get_member, open_file
from .key_names import make_natural_sort_key
from .maniskill import ManiSkillReader
from .robomimic import RobomimicReader
from .robosuite import STATES_KEY, RobosuiteStateReader
from .robotwin import RoboTwinReader


def open_hdf5_reader(path: Path) -> DatasetReader:
    """Open a robomimic, Isaac Lab, robosuite, RoboTwin or ManiSkill file."""
    with open_file(path) as file:
        root_names = sorted(file, key=make_natural_sort_key)
        demo_names = _list_demo_names(file) if "data" in root_names else []
        demo_keys = list(get_member(file, f"data/{demo_names[0]}")) if demo_names else []
    if STATES_KEY in demo_keys and "obs" not in demo_keys:
        return RobosuiteStateReader(path, demo_names, length_key="actions" if "actions" in demo_keys else STATES_KEY)
    if "data" in root_names:
        return RobomimicReader(path, demo_names)
    if "joint_action" in root_names:
        return RoboTwinReader(path, [path])
    trajectory_names = [name for name in root_names if name.startswith("traj_")]
    listing = ", ".join(root_names[:MAX_LISTED_MEMBERS]) or "nothing"
    require(trajectory_names, f"{path} is HDF5, but has no data/demo_N or traj_N. It holds: {listing}.")
    return ManiSkillReader(path, trajectory_names)


def _list_demo_names(file: h5py.File) -> list[str]:
    names = sorted(get_member(file, "data"), key=make_natural_sort_key)
    # Isaac Lab writes an empty group for an episode that was reset before its first step.
    return [name for name in names if get_member(file, f"data/{name}").attrs.get("num_samples") != 0]
