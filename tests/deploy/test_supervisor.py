"""Fault latching and the watchdog, on a stub robot."""

import pickle
import sys
import time
import traceback
from dataclasses import replace

import numpy as np
import pytest

from tcfm.core.cell import load_cell
from tcfm.core.errors import ConstraintViolationError
from tcfm.core.hardware import ConstraintFault, Fault
from tcfm.deploy.cell_controller import CellController
from tcfm.deploy.faults import raise_errors_as_faults
from tcfm.deploy.subprocess_rpc import make_picklable
from tcfm.deploy.supervisor import Supervisor
from tcfm.deploy.watchdog import CommandWatchdog

HOLD_ACTIONS = np.zeros((1, 7))
FAILING_ROBOT_SOURCE = """
from my_arm import MyArm
from tcfm.core.errors import ConstraintViolationError

class FailingArm(MyArm):
    def follow(self, path):
        raise ConstraintViolationError("The tool is inside a zone.", "keep_out[0]")
"""


class CodedFault(Fault):
    """Its constructor's signature differs from `args`, so it cannot be unpickled."""

    def __init__(self, message, code):
        super().__init__(f"{message} ({code})")


@pytest.fixture
def supervisor(documented_cell_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "my_arm", raising=False)
    supervisor = Supervisor(load_cell(str(documented_cell_path)))
    supervisor.enable()
    return supervisor


@pytest.mark.slow
def test_latched_fault_is_the_original_object_with_a_bounded_traceback(supervisor, monkeypatch):
    fault = CodedFault("Overheated", 7)

    def raise_fault():
        raise fault

    monkeypatch.setattr(supervisor._robot, "state", raise_fault)
    for _ in range(100):
        supervisor.run_periodic_work()
    monkeypatch.undo()
    with pytest.raises(CodedFault) as raised:
        supervisor.get_states([])
    assert raised.value is fault
    assert len(traceback.extract_tb(fault.__traceback__)) < 10


@pytest.mark.slow
def test_blocked_driver_call_is_not_reported_as_a_stalled_control_loop(supervisor, monkeypatch):
    supervisor.send_actions(time.monotonic(), HOLD_ACTIONS)
    get_state = supervisor._robot.state

    def get_state_after_blocking():
        time.sleep(0.21)
        return get_state()

    monkeypatch.setattr(supervisor._robot, "state", get_state_after_blocking)
    supervisor.run_periodic_work()
    with pytest.raises(Fault, match=r"driver did not respond for \d+ ms.* is lost"):
        supervisor.send_actions(time.monotonic(), HOLD_ACTIONS)


def test_watchdog_names_the_control_loop_if_the_supervisor_kept_polling():
    watchdog = CommandWatchdog()
    watchdog.record_command(now=0)
    for now in np.linspace(0.01, 0.19, 19):
        watchdog.check_timeout(now)
    with pytest.raises(Fault, match="control loop sent no command for 210 ms"):
        watchdog.check_timeout(now=0.21)


@pytest.mark.slow
def test_constraint_name_crosses_the_pipe_and_stays_latched(documented_cell_path, tmp_path):
    (tmp_path / "failing_arm.py").write_text(FAILING_ROBOT_SOURCE)
    with CellController(replace(load_cell(str(documented_cell_path)), driver="failing_arm:FailingArm")) as controller:
        controller.enable()
        with pytest.raises(Fault) as first:
            controller.send_actions(time.monotonic(), HOLD_ACTIONS)
        with pytest.raises(Fault) as latched:
            controller.get_state()
        assert first.value.constraint_name == "keep_out[0]"
        assert latched.value.constraint_name == "keep_out[0]"

        controller.acknowledge()
        with pytest.raises(ConstraintViolationError), controller.start_motion():
            raise ConstraintViolationError("Raised in the control loop.", "keep_out[1]")
        with pytest.raises(Fault) as latched:
            controller.get_state()
        assert latched.value.constraint_name == "keep_out[1]"


def test_constraint_violation_in_inference_becomes_a_picklable_fault():
    with pytest.raises(ConstraintFault) as raised, raise_errors_as_faults():
        raise ConstraintViolationError("The tool is inside a zone.", "keep_out[0]")
    assert pickle.loads(pickle.dumps(raised.value)).constraint_name == "keep_out[0]"


def test_fault_that_cannot_be_unpickled_keeps_its_message():
    fault = pickle.loads(pickle.dumps(make_picklable(CodedFault("Overheated", 7))))
    assert str(fault) == "Overheated (7)"
