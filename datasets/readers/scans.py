"""PLY or PCD clouds and 16-bit depth images, read as a single frame with no actions."""

import re
from pathlib import Path

import numpy as np
from PIL import Image

from ...core.errors import require
from ...perception.cloud_io import read_cloud
from ..schema import ViewSchema
from .base import SingleFrameReader

MAX_FILES = 16


class ScanReader(SingleFrameReader):
    """Reads each file as the key of its name."""

    layout = "scans"

    def __init__(self, path: Path, view_paths: list[Path], extra_image_paths: list[Path]) -> None:
        """Declare a view for each of `view_paths`. The 16-bit `extra_image_paths` become keys without a view."""
        super().__init__(path, {})
        require(len(view_paths) <= MAX_FILES, f"{path} holds over {MAX_FILES} scans. Name one.")
        views = self.declared_schema.views
        for view_path in view_paths:
            view_name = re.sub(r"\W", "_", re.sub(r"[_.-]depth$", "", view_path.stem))
            if view_name in views:
                view_name += f"_{view_path.suffix[1:]}"
            is_image = view_path.suffix.lower() == ".png"
            views[view_name] = self._load_depth(view_path) if is_image else self._load_cloud(view_path)
        for image_path in extra_image_paths[:MAX_FILES]:
            self._load_depth(image_path)
        self.keys = list(self._arrays)

    def _load_cloud(self, path: Path) -> ViewSchema:
        cloud = read_cloud(path)
        self._arrays[path.name] = cloud
        return ViewSchema(points=path.name, nan_is_hole=True, color_max=1 if cloud.shape[1] == 6 else None)

    def _load_depth(self, path: Path) -> ViewSchema:
        """Load a depth image, and any colour image whose name has `color` or `rgb` in place of `depth`."""
        with Image.open(path, formats=["PNG"]) as image:
            require(image.mode.startswith("I"), f"{path} is an image of mode {image.mode}, not 16-bit depth.")
            self._arrays[path.name] = np.asarray(image)
        for color_label in ("color", "rgb"):
            color_path = path.with_name(path.name.replace("depth", color_label))
            if color_path != path and color_path.is_file():
                with Image.open(color_path, formats=["PNG"]) as image:
                    self._arrays[color_path.name] = np.asarray(image.convert("RGB"))
                return ViewSchema(depth=path.name, color=color_path.name, color_max=255)
        return ViewSchema(depth=path.name)
