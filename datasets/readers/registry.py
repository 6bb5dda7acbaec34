"""Detects a dataset's layout from its content, and opens the matching reader.

Each reader is imported only when it is selected, since h5py, PyArrow and PyAV are optional dependencies.
"""

import zipfile
from pathlib import Path

from ...core.errors import TcfmError, require
from ...core.utils.config_files import expand_path
from ..read_errors import reject_lfs_pointer, translate_read_errors
from ..store import recover_store
from ..zarr_arrays import GROUP_METADATA_FILES
from .base import DatasetReader
from .timestamps import apply_measured_rate
from .view_detection import add_detected_views

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
SCAN_SIGNATURES = (b"ply", b"# .PCD", b"VERSION", b"\x89PNG")
PICKLE_SIGNATURES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
OTHER_LAYOUTS = "a zarr replay buffer, robomimic, Isaac Lab, ManiSkill or RoboTwin HDF5, a LeRobot dataset, or a scan"


def open_reader(path: str | Path) -> DatasetReader:
    """Open a dataset read-only. A directory that contains exactly one dataset stands for that dataset."""
    reader = _open_layout(expand_path(path))
    if not (reader.has_specs or reader.needs_rendering):
        add_detected_views(reader)
        apply_measured_rate(reader)
    return reader


def _open_layout(path: Path) -> DatasetReader:
    recover_store(path)
    require(path.exists(), f"There is no dataset at {path}.")
    with translate_read_errors(path):
        reader = _open_directory(path) if path.is_dir() else _open_file(path)
    if reader is None:
        raise TcfmError(f"{path} is not a tcfm episode store, nor {OTHER_LAYOUTS}.")
    return reader


def _open_directory(path: Path) -> DatasetReader | None:
    if _is_zarr(path):
        from .replay_buffer import open_zarr_directory

        return open_zarr_directory(path)
    if _is_lerobot(path):
        from .lerobot import LeRobotReader

        return LeRobotReader(path)
    entries = sorted(path.glob("[!.]*"))
    hdf5_paths = [entry for entry in entries if entry.suffix in (".h5", ".hdf5")]
    if hdf5_paths and all(hdf5_path.stem.startswith("episode") for hdf5_path in hdf5_paths):
        from .robotwin import RoboTwinReader

        return RoboTwinReader(path, hdf5_paths)
    dataset_paths = hdf5_paths + [entry for entry in entries if _is_zarr(entry) or _is_lerobot(entry)]
    listing = ", ".join(dataset_path.name for dataset_path in dataset_paths[:20])
    require(len(dataset_paths) < 2, f"{path} holds several datasets. Name one: {listing}.")
    if dataset_paths:
        return _open_layout(dataset_paths[0])
    scan_paths = [entry for entry in entries if entry.suffix.lower() in (".ply", ".pcd") or entry.match("*depth*.png")]
    image_paths = [entry for entry in entries if entry not in scan_paths and _is_16_bit_png(entry)]
    if scan_paths:
        return _open_scans(path, scan_paths, image_paths)
    return _open_scans(path, image_paths, []) if image_paths else None


def _open_file(path: Path) -> DatasetReader | None:
    require(path.is_file(), f"{path} is neither a file nor a directory.")
    with path.open("rb") as file:
        header = file.read(16)
    require(header, f"{path} is empty.")
    require(not header.startswith(PICKLE_SIGNATURES), f"{path} is a pickle, which can run code and so is never opened.")
    if header.startswith(HDF5_SIGNATURE):
        from .hdf5_detection import open_hdf5_reader

        return open_hdf5_reader(path)
    if header.startswith(SCAN_SIGNATURES):
        return _open_scans(path, [path], [])
    if header.startswith(b"PK"):
        from .replay_buffer import open_zarr_zip

        require(zipfile.is_zipfile(path), f"The dataset is damaged: the zip file {path} is truncated.")
        return open_zarr_zip(path)
    reject_lfs_pointer(path)
    return None


def _open_scans(path: Path, scan_paths: list[Path], image_paths: list[Path]) -> DatasetReader:
    from .scans import ScanReader

    return ScanReader(path, scan_paths, image_paths)


def _is_16_bit_png(path: Path) -> bool:
    if path.suffix.lower() != ".png" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(26)[24:] == b"\x10\x00"  # the IHDR fields for a bit depth of 16 and greyscale


def _is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in GROUP_METADATA_FILES)


def _is_lerobot(path: Path) -> bool:
    return (path / "meta/info.json").is_file()
