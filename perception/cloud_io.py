"""Reads and writes PLY and PCD point clouds through Open3D."""

import contextlib
import io
import re
from pathlib import Path
from types import ModuleType

import numpy as np

from ..core.errors import TcfmError, require
from ..core.utils.atomic_io import write_atomically

CLOUD_SUFFIXES = (".ply", ".pcd")
MAX_POINTS = 50_000_000
HEADER_BYTES = 2**16
SYSTEM_PACKAGES = "libusb-1.0-0 libegl1 libgl1 libx11-6 libudev1 libidn2-0"


def import_open3d() -> ModuleType:
    """Import Open3D, and name the system packages to install if a shared library is missing."""
    try:
        import open3d
    except ModuleNotFoundError:
        raise
    except (ImportError, OSError) as error:
        raise TcfmError(f"Open3D lacks a system library ({error}). Run: apt-get install {SYSTEM_PACKAGES}") from error
    return open3d


def read_cloud(path: Path) -> np.ndarray:
    """Return a file's (N, 3) float32 points, or (N, 6) with RGB in [0, 1]. A point with no reading is NaN."""
    require(path.suffix.lower() in CLOUD_SUFFIXES, f"{path} must be named .ply or .pcd.")
    point_count = _read_point_count(path)
    open3d = import_open3d()
    with contextlib.redirect_stdout(io.StringIO()) as open3d_log:
        cloud = open3d.io.read_point_cloud(str(path))
    is_complete = len(cloud.points) == point_count and "failed" not in open3d_log.getvalue()
    require(is_complete, f"{path} is damaged: its {point_count:,} points cannot be read.")
    return np.hstack([cloud.points, cloud.colors] if cloud.has_colors() else [cloud.points], dtype=np.float32)


def write_cloud(path: Path, points: np.ndarray) -> None:
    """Write (N, 3) points, or (N, 6) with RGB in [0, 1], in the format of the path's suffix."""
    open3d = import_open3d()
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points[:, :3].astype(float)))
    if points.shape[1] == 6:
        cloud.colors = open3d.utility.Vector3dVector(points[:, 3:].astype(float))
    with write_atomically(path) as temporary_path:
        is_written = open3d.io.write_point_cloud(str(temporary_path), cloud)
        require(is_written, f"Open3D could not write {path}.")


def _read_point_count(path: Path) -> int:
    """Validate a file's header, and return the number of points that it declares."""
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
        count_match = re.search(rb"^(?:POINTS|element vertex)\s+(\d{1,18})", header, re.MULTILINE)
        point_count = int(count_match[1]) if count_match else 0
        require(
            0 < point_count <= MAX_POINTS,
            f"{path} declares {point_count:,} points, but must have from 1 to {MAX_POINTS:,}.",
        )
        require(re.search(rb"^(FIELDS.* x y z|property \w+ x\s)", header, re.MULTILINE), f"{path} has no x, y and z.")
        # Open3D fills a truncated cloud from uninitialised memory, and for an ASCII PCD file it logs no failure.
        if ascii_match := re.search(rb"^DATA ascii", header, re.MULTILINE):
            file.seek(ascii_match.end())
            line_count = sum(1 for line in file if not line.isspace())
            require(
                line_count >= point_count,
                f"{path} is damaged: it is truncated after {line_count:,} of {point_count:,} points.",
            )
    return point_count
