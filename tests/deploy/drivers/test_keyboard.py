import os
import pty
import time

import numpy as np

from tcfm.deploy.drivers.keyboard import Keyboard


def test_keyboard_keys_move_the_tool_only_while_they_repeat():
    keyboard_descriptor, terminal = pty.openpty()
    keyboard = Keyboard(terminal)
    keyboard.reset()

    def read_after_typing(keys, seconds=0.02):
        os.write(keyboard_descriptor, keys)
        time.sleep(seconds)
        return keyboard.read(None)

    assert np.sign(read_after_typing(b"wF ")).tolist() == [1, 0, -1, 0, 0, 0, 1]
    assert read_after_typing(b"\x1b[A", 0.2).tolist() == [0, 0, 0, 0, 0, 0, 1]
    assert read_after_typing(b"\n") is None
    keyboard.close()
