"""Access to per-frame arrays as tensors on the training device."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..datasets.spooled_array import SpooledArray


class FrameReader:
    """Indexes a spooled array by frame. An array that fits in memory is copied to the device once.

    Args:
        array: (frame_count, ...) values.
        device: The device of the returned tensors.
        convert_layout: Rearranges the trailing axes of the values that are read.
    """

    def __init__(
        self, array: SpooledArray, device: torch.device, convert_layout: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        self._array = array
        self._device = device
        self._convert_layout = convert_layout
        self._all_frames = self._read_frames(np.arange(len(array))) if array.fits_in_memory else None

    def __getitem__(self, frame_indices: Tensor) -> Tensor:
        if self._all_frames is not None:
            return self._all_frames[frame_indices]
        return self._read_frames(frame_indices.cpu().numpy())

    def _read_frames(self, frame_indices: np.ndarray) -> Tensor:
        frames = torch.as_tensor(self._array[frame_indices], device=self._device)
        return frames if self._convert_layout is None else self._convert_layout(frames)


def select_points(values: Tensor, point_indices: Tensor) -> Tensor:
    """Return `values[..., point_indices]`, several times as fast as indexing does."""
    return values.gather(-1, point_indices.expand(*values.shape[:-1], -1))
