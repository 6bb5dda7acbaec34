import struct
import time
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

from tcfm.core.errors import TcfmError
from tcfm.core.hardware import Fault


@pytest.fixture
def open_spacemouse(monkeypatch):
    """Open the driver on pyspacemouse's own parser. It returns the driver, and a function that sends a HID report."""
    pyspacemouse = pytest.importorskip("pyspacemouse")
    from tcfm.deploy.drivers.spacemouse import SpaceMouse

    pending_reports = deque()
    hid = SimpleNamespace(read=lambda size: pending_reports.popleft() if pending_reports else b"", close=lambda: None)
    drivers = []

    def send_report(channel, *values):
        pending_reports.append(struct.pack(f"<B{len(values)}h", channel, *values))
        while pending_reports:
            time.sleep(0.002)
        time.sleep(0.01)

    def open_driver(model_name="SpaceMouseCompact"):
        device = pyspacemouse.SpaceMouseDevice(pyspacemouse.get_device_specs()[model_name], hid)

        def open_device(axis_convention, **callbacks):
            device.configure(**callbacks)
            return device

        monkeypatch.setattr(pyspacemouse, "open", open_device)
        drivers.append(SpaceMouse())
        return drivers[-1], send_report

    yield open_driver
    for driver in drivers:
        driver.close()


def test_spacemouse_has_a_dead_zone_and_two_buttons(open_spacemouse):
    mouse, send_report = open_spacemouse()
    send_report(1, 350, 17, 0)
    np.testing.assert_allclose(mouse.read(None), [1, 0, 0, 0, 0, 0, -1])
    send_report(2, 0, 0, -175)
    assert mouse.read(None)[5] == pytest.approx(-0.4 / 0.9)
    send_report(3, 0b01)
    assert [mouse.read(None)[6] for _ in range(2)] == [1, 1]
    send_report(3, 0b10)
    assert mouse.read(None) is None
    mouse._device.close()
    with pytest.raises(Fault, match="disconnected"):
        mouse.read(None)


def test_spacemouse_without_motion_reports_stops_commanding(open_spacemouse):
    mouse, send_report = open_spacemouse()
    send_report(2, 0, 0, 350)
    assert mouse.read(None)[5] == 1
    time.sleep(0.12)
    send_report(3, 0b01)
    assert mouse.read(None).tolist() == [0, 0, 0, 0, 0, 0, 1]


def test_spacemouse_without_buttons_is_rejected_on_opening(open_spacemouse):
    with pytest.raises(TcfmError, match="SpaceMouseUSB has 0 buttons"):
        open_spacemouse("SpaceMouseUSB")
