"""The operator's confirmation of unfiltered motions, on a stub controller."""

import io
import re

import pytest

from tcfm.core.constraints import Constraints, Sphere
from tcfm.core.errors import TcfmError
from tcfm.core.hardware import Fault
from tcfm.deploy.drivers.spot_sweep import READY_JOINTS, STOWED_JOINTS, SWEEP_RADIUS, sample_arm_motion
from tcfm.deploy.unfiltered_motion import UnfilteredMotion, review_motion
from tcfm.perception.arm import Arm
from tcfm.workflows.operator import Operator

ARM = Arm("spot")


class LeggedRobot:
    def __init__(self, is_holding_item=False):
        self.is_holding_item = is_holding_item
        self.points = sample_arm_motion(ARM, STOWED_JOINTS, READY_JOINTS, 0)

    def predict_enable_motion(self):
        return UnfilteredMotion("It raises its arm", self.points, SWEEP_RADIUS)

    def predict_park_motion(self):
        return UnfilteredMotion("It stows", self.points, SWEEP_RADIUS, is_blocked_by_item=self.is_holding_item)


class StubController:
    simulation = None
    dry_run = False
    enabled = True

    def __init__(self, robot, constraints=None):
        self.robot = robot
        self.calls = []
        self.review_enable_motion = lambda: review_motion(robot, "enable", constraints)
        self.review_park_motion = lambda: review_motion(robot, "park", constraints)

    def home(self):
        self.calls.append("home")

    def park(self):
        self.calls.append("park")

    def open_gripper(self):
        self.calls.append("open_gripper")
        self.robot.is_holding_item = False


def test_confirmation_names_the_swept_extent(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("go\nstart\n"))
    controller = StubController(LeggedRobot())
    assert Operator(controller).prepare_episode("Episode 1", seed=0)
    extent = re.search(r"It raises its arm.* x \S+ to (\S+), y \S+ to \S+, z \S+ to (\S+) m", capsys.readouterr().out)
    assert 1.06 < float(extent[1]) < 1.2  # the fingertip in the ready pose
    assert 0.55 < float(extent[2]) < 0.9  # the forearm, as it passes over the shoulder
    assert controller.calls == ["home"]


def test_motion_is_refused_if_only_the_elbow_path_intersects_a_zone(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("go\nstart\nyes\n"))
    zones = [Sphere((0.8, 0.3, 0.1), 0.05), Sphere((0.2, 0, 0.56), 0.02)]
    assert review_motion(LeggedRobot(), "enable", Constraints(keep_out=zones[:1], tool_radius=0)).refusal is None
    controller = StubController(LeggedRobot(), Constraints(keep_out=zones, tool_radius=0))
    with pytest.raises(Fault, match=r"keep_out\[1\] intersects"):
        Operator(controller).prepare_episode("Episode 1", seed=0)
    Operator(controller).finish_session()
    assert "keep_out[1] intersects" in capsys.readouterr().out
    assert controller.calls == []


@pytest.mark.parametrize(("answers", "expected_calls"), [("\n", []), ("yes\nyes\n", ["open_gripper", "park"])])
def test_parking_with_an_item_asks_to_open_the_gripper(monkeypatch, answers, expected_calls):
    monkeypatch.setattr("sys.stdin", io.StringIO(answers))
    controller = StubController(LeggedRobot(is_holding_item=True))
    Operator(controller).finish_session()
    assert controller.calls == expected_calls


def test_prompts_for_another_robot_do_not_mention_spot(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("go\nstart\nyes\n"))
    controller = StubController(object())
    Operator(controller).prepare_episode("Episode 1", seed=0)
    Operator(controller).finish_session()
    assert controller.calls == ["home", "park"]
    assert not re.search("Spot|sweeps", capsys.readouterr().out)


def test_teleoperation_class_needs_every_method_but_close(tmp_path, monkeypatch):
    source = "class Partial:\n    def read(self, state): return state\n"
    source += "class Documented(Partial):\n    def reset(self): pass\n    def pause(self): pass\n"
    (tmp_path / "documented_device.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    operator = Operator(StubController(object()))
    with pytest.raises(TcfmError, match="lacks reset, pause"):
        operator.open_teleop_device("documented_device:Partial")
    device = operator.open_teleop_device("documented_device:Documented")
    assert device.read("state") == "state"
    device.close()
