"""The ChArUco calibration board."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.errors import require, require_choice, require_range

DOTS_PER_METRE = 10_000  # 254 dpi
BORDER_WIDTH = 0.01  # metres of white border around the printed board
MAX_IMAGE_PIXELS = 2**27


@dataclass
class Board:
    """The geometry and markers of a ChArUco board.

    Attributes:
        columns: The number of squares across the board.
        rows: The number of squares down the board.
        square: The side of a printed square, in metres. Measure it, since printers may scale the page.
        marker_share: The side of a marker as a fraction of the side of a square.
        dictionary: The name of OpenCV's marker dictionary, without the DICT_ prefix.
        legacy: Use the layout of OpenCV before 4.6, which differs for a board with an even number of rows.
    """

    columns: int = 7
    rows: int = 5
    square: float = 0.035
    marker_share: float = 0.75
    dictionary: str = "4X4_100"
    legacy: bool = False

    def __post_init__(self) -> None:
        require_range("board.columns", self.columns, 4, 40)
        require_range("board.rows", self.rows, 4, 40)
        require_range("board.square, in metres,", self.square, 0.003, 0.2)
        require_range("board.marker_share", self.marker_share, 0.3, 0.95)

    def make_charuco_board(self) -> Any:
        """Build OpenCV's `CharucoBoard`, and raise if `dictionary` is unknown or too small."""
        from cv2 import aruco

        dictionary_names = [name.removeprefix("DICT_") for name in dir(aruco) if name.startswith("DICT_")]
        require_choice("board.dictionary", self.dictionary, dictionary_names)
        dictionary = aruco.getPredefinedDictionary(getattr(aruco, f"DICT_{self.dictionary}"))
        available_count = len(dictionary.bytesList)
        required_count = self.columns * self.rows // 2
        require(
            available_count >= required_count,
            f"board.dictionary {self.dictionary} has too few markers: {available_count}, and the board needs "
            f"{required_count}.",
        )
        marker_side = self.square * self.marker_share
        charuco_board = aruco.CharucoBoard((self.columns, self.rows), self.square, marker_side, dictionary)
        charuco_board.setLegacyPattern(self.legacy)
        return charuco_board

    def render_image(self) -> np.ndarray:
        """Return the (H, W) uint8 image to print, at `DOTS_PER_METRE` and with a white border."""
        square_pixels = round(self.square * DOTS_PER_METRE)
        width = self.columns * square_pixels
        height = self.rows * square_pixels
        require(
            width * height < MAX_IMAGE_PIXELS,
            f"The board is too large to draw, at {width} x {height} pixels. Reduce its squares' size or number.",
        )
        image = self.make_charuco_board().generateImage((width, height))
        return np.pad(image, round(BORDER_WIDTH * DOTS_PER_METRE), constant_values=255)
