"""A thread that reads a camera, and the staleness check on its latest frame."""

import threading
import time
from dataclasses import replace

import numpy as np

from ..core.cell import CameraSetup
from ..core.hardware import Camera, Fault, Frame

FIRST_FRAME_TIMEOUT_SECONDS = 30.0
CLOSE_TIMEOUT_SECONDS = 2.0
RETRY_INTERVAL_SECONDS = 0.05


class CameraStream:
    """Keeps a camera's latest frame.

    A frame that equals the previous one is ignored, since real depth is noisy and a frozen stream keeps publishing.
    The exception is a wrist camera's frame without readings, as from a blocked lens. Only its timestamp is checked.
    """

    def __init__(self, name: str, setup: CameraSetup, camera: Camera) -> None:
        self.camera = camera
        self._name = name
        self._setup = setup
        self._frame: Frame | None = None
        self._error: Exception | None = None
        self._has_frame = threading.Event()
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=self._read_frames, daemon=True)
        self._thread.start()

    def wait_for_first_frame(self) -> None:
        self._has_frame.wait(FIRST_FRAME_TIMEOUT_SECONDS)

    def get_latest_frame(self, check_age: bool = True) -> Frame:
        """Return the latest frame. Raise `Fault` if there is none, or with `check_age` if it exceeds `max_age`."""
        frame = self._frame
        if frame is None:
            raise self._make_fault("gives no frames")
        age = time.monotonic() - frame.time
        if check_age and not 0 <= age <= self._setup.max_age:
            raise self._make_fault(f"is frozen: its newest frame is {1000 * age:.0f} ms old")
        return frame

    def close(self) -> None:
        self._is_closing.set()
        self._thread.join(CLOSE_TIMEOUT_SECONDS)
        self.camera.close()

    def _make_fault(self, symptom: str) -> Fault:
        return Fault(f"Camera '{self._name}' {symptom}. {self._error or ''}".strip())

    def _read_frames(self) -> None:
        while not self._is_closing.is_set():
            try:
                frame = self.camera.read()
                self._error = None
                self._store_frame(frame)
                self._has_frame.set()
            except Exception as error:
                self._error = error
                self._is_closing.wait(RETRY_INTERVAL_SECONDS)

    def _store_frame(self, frame: Frame) -> None:
        if not np.isfinite(frame.depth).all():
            frame = replace(frame, depth=np.nan_to_num(frame.depth, posinf=0, neginf=0))
        is_blocked = self._setup.mount == "wrist" and not frame.depth.any()
        if is_blocked or self._frame is None or not np.array_equal(frame.depth, self._frame.depth):
            self._frame = frame
