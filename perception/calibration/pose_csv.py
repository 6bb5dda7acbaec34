"""The CSV file that holds the tool's pose for each calibration image."""

import csv
import re
from pathlib import Path

import numpy as np

from ...core.errors import TcfmError, require
from ...core.geometry.rotations import to_rotation
from ...core.geometry.transforms import make_transform, validate_rigid_transform
from ...core.utils.config_files import read_text

COLUMN_NAMES = ("image", "x", "y", "z", "qx", "qy", "qz", "qw")
MAX_ROW_COUNT = 2000
DELIMITERS = ",;\t|"


def read_poses(path: Path) -> dict[str, np.ndarray]:
    """Return the (4, 4) `base_from_tool` of each image, by its name.

    Columns are identified by name, so no quaternion order is assumed.
    """
    header, cells_by_line = _read_table(path)
    invalid_names = [name for name in COLUMN_NAMES if header.count(name) != 1]
    require(
        not invalid_names,
        f"The header of {path} must name each of {', '.join(COLUMN_NAMES)} once. Check: {', '.join(invalid_names)}.",
    )
    column_indices = [header.index(name) for name in COLUMN_NAMES]
    poses = {}
    for line_number, cells in cells_by_line.items():
        try:
            is_complete = len(cells) > max(column_indices)
            has_extra_cells = any(cells[len(header) :])
            require(is_complete and not has_extra_cells, f"it has {len(cells)} cells for {len(header)} columns")
            image_name, *pose_cells = (cells[index] for index in column_indices)
            require(image_name not in poses, f"{image_name} is listed twice")
            poses[image_name] = _parse_pose(pose_cells)
        except ValueError as error:
            raise TcfmError(f"{path}, line {line_number}: {str(error).rstrip('.')}.") from error
    return poses


def write_poses(path: Path, poses: dict[str, np.ndarray]) -> None:
    """Write the tool's (7,) pose, as x, y, z, qx, qy, qz, qw, for each image name."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMN_NAMES)
        for image_name, pose in poses.items():
            writer.writerow([image_name, *pose.round(7)])


def _read_table(path: Path) -> tuple[list[str], dict[int, list[str]]]:
    """Return the lowercase header, and the cells of each later non-empty line by its line number."""
    lines = dict(enumerate(read_text(path).splitlines(), start=1))
    line_numbers = [line_number for line_number, line in lines.items() if line.strip(" \t,;")]
    # Title rows and Excel's `sep=` line may precede the header, which is the line that names the most columns.
    header_number = max(line_numbers, key=lambda line_number: _count_column_names(lines[line_number]), default=0)
    row_numbers = [line_number for line_number in line_numbers if line_number > header_number]
    require(
        1 <= len(row_numbers) <= MAX_ROW_COUNT,
        f"{path} must have a header and from 1 to {MAX_ROW_COUNT:,} rows, got {len(row_numbers):,} rows.",
    )
    delimiter = max(DELIMITERS, key=lines[header_number].count)
    try:
        header = _split_line(lines[header_number].lower(), delimiter)
        return header, {line_number: _split_line(lines[line_number], delimiter) for line_number in row_numbers}
    except csv.Error as error:
        raise TcfmError(f"{path} is not a CSV file: {error}.") from error


def _split_line(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _count_column_names(line: str) -> int:
    cells = {cell.strip(' "') for cell in re.split(f"[{DELIMITERS}]", line.lower())}
    return len(cells.intersection(COLUMN_NAMES))


def _parse_pose(cells: list[str]) -> np.ndarray:
    """Convert the cells x, y, z, qx, qy, qz and qw to a (4, 4) transform."""
    # A file that is delimited by semicolons uses the comma as its decimal mark.
    pose = np.array([cell.replace(",", ".") for cell in cells], float)
    rotation_matrix = to_rotation(pose[None, 3:], "quaternion_xyzw").as_matrix()[0]
    return validate_rigid_transform(make_transform(rotation_matrix, pose[:3]), "The pose")
