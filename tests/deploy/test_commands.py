"""The commands that use a cell: `doctor`, `record`, `replay`, `deploy` and `calibrate`."""

import io
import json
import os
import pty
import runpy
import shutil
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from tcfm.cli.main import main
from tcfm.core.cell import CELL_DIRECTORY, load_cell
from tcfm.core.constraints import Constraints, Sphere
from tcfm.core.errors import TcfmError
from tcfm.datasets.store import EpisodeStore
from tcfm.deploy.control_loop import EpisodeLog
from tcfm.perception.calibration.pose_csv import read_poses
from tcfm.policy.checkpoint import Checkpoint
from tcfm.workflows.calibration_views import CalibrationViews
from tcfm.workflows.deployment_results import audit_constraints
from tcfm.workflows.operator import Operator

FRANKA_SETTINGS = load_cell("franka_sim").settings | {"address": "127.0.0.1"}


class CountingTeleop:
    """A teleoperation device whose episodes have 3, 4, 5 and so on ticks."""

    episode_length = 2

    def reset(self):
        self.episode_length += 1
        self.remaining_ticks = self.episode_length

    def read(self, state):
        self.remaining_ticks -= 1
        return None if self.remaining_ticks < 0 else np.array([0.1, 0, 0, 0, 0, 0, -1])

    def pause(self): ...

    def close(self): ...


class InterruptedTeleop(CountingTeleop):
    def read(self, state):
        if self.remaining_ticks == 1:
            raise KeyboardInterrupt
        return super().read(state)


@pytest.mark.slow
@pytest.mark.realtime
def test_doctor_reports_measurements_of_documented_robot(documented_cell_path, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("sys.stdin", io.StringIO("go\nstart\nno\n"))
    assert main(["doctor", f"robot={documented_cell_path}", f"out={tmp_path / 'report.json'}"]) == 0
    assert "stops with its grip kept" in capsys.readouterr().out
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["measurements"]["tracking_lag_seconds"] < 0.01  # That robot is always on its path.
    assert report["measurements"]["gripper_delay_seconds"] == 0
    assert report["versions"]["numpy"] == np.__version__


@pytest.mark.slow
def test_documented_script_passes_a_connected_controller_to_check_station(
    documented_cell_path, monkeypatch, capsys, tmp_path
):
    """The test above runs the checks themselves on the same robot."""
    monkeypatch.setattr("tcfm.deploy.conformance.check_station", lambda controller: [controller.get_state().opening])
    monkeypatch.chdir(tmp_path)
    documented_cell_path.rename("my_cell.yaml")
    runpy.run_path("check_my_cell.py")["main"]()
    assert capsys.readouterr().out == "ok 0.08\n"


@pytest.mark.slow
def test_doctor_rejects_end_effector_frame_that_differs_from_geometry(
    documented_cell_path, monkeypatch, capsys, tmp_path
):
    geometry_path = tmp_path / "my_geometry.yaml"
    geometry_path.write_text(geometry_path.read_text().replace("tool: [0, 0, 0,", "tool: [0, 0, -0.02,"))
    monkeypatch.setattr("sys.stdin", io.StringIO("go\n"))
    assert main(["doctor", f"robot={documented_cell_path}", f"out={tmp_path / 'report.json'}"]) == 2
    assert "reported pose is 2.0 cm" in capsys.readouterr().err
    assert "reported pose is 2.0 cm" in json.loads((tmp_path / "report.json").read_text())["failure"]


@pytest.mark.slow
def test_doctor_on_real_robot_requires_confirmation(documented_cell_path, monkeypatch, assert_command_fails):
    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    assert_command_fails(["doctor", f"robot={documented_cell_path}"], "operator's word")


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"limits": {"speed": 0.1}}, "box"),
        ({"limits": {"box": [0, -1, 0, 1, 1, 1], "sped": 0.1}}, "Did you mean 'speed'?"),
        ({"limits": {"box": [0, -1, 0, 1, 1, 1], "speed": 100}}, "limits.speed must be from"),
        ({"limits": {"box": [0, -1, 0, 1, 1, 1], "leash": 0.1}}, "limits.leash must be from"),
        ({"limits": {"box": [0, -400, 0, 800, 400, 600]}}, "limits.box must be in metres"),
        ({"workspace": [25, -35, -5, 75, 35, 40]}, "workspace must be in metres"),
        ({"table_height": 0.08}, "below table_height"),
        ({"home": [0.45, 0, 0.2, 1, 1, 0, 0]}, "unit quaternion"),
        ({"home": [0.45, 0.42, 0.2, 1, 0, 0, 0]}, "home cannot be reached"),
    ],
)
def test_doctor_names_an_invalid_cell_key(write_cell, assert_command_fails, overrides, expected_message):
    assert_command_fails(["doctor", f"robot={write_cell('franka_sim', **overrides)}"], expected_message)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"settings": FRANKA_SETTINGS | {"collision_force": "30"}}, "settings.collision_force must be of type float"),
        ({"settings": FRANKA_SETTINGS | {"real_time_kernel": "false"}}, "Remove the quotes"),
        ({"driver": "tcfm.deploy.drivers.franka:Frank"}, "no class"),
        ({"settings": {"address": "127.0.0.1"}}, "missing a required argument: 'collision_force'"),
    ],
)
def test_doctor_names_an_invalid_driver_setting(write_cell, assert_command_fails, overrides, expected_message):
    assert_command_fails(["doctor", f"robot={write_cell('franka_sim', **overrides)}"], expected_message)


@pytest.mark.parametrize("robot_name", ["franka", "spot"])
def test_cell_template_has_no_default_address(assert_command_fails, tmp_path, robot_name):
    assert_command_fails(f"doctor robot={robot_name}", "Describe your cell first")
    shutil.copy(CELL_DIRECTORY / f"{robot_name}.yaml", tmp_path)
    assert_command_fails(f"doctor robot={robot_name}", "settings.address")


@pytest.mark.slow
@pytest.mark.realtime
def test_record_applies_keep_drop_and_redo(documented_cell_path, tmp_path, monkeypatch):
    answers = "".join(f"\ng\n\ns\n{verdict}\n" for verdict in ("d", "keep", "redo", "")) + "no\n"
    monkeypatch.setattr("sys.stdin", io.StringIO(answers))
    monkeypatch.setattr(Operator, "open_teleop_device", lambda *_: CountingTeleop())
    store_path = tmp_path / "data"
    assert main(["record", f"robot={documented_cell_path}", "teleop=keyboard", "episodes=2", f"out={store_path}"]) == 0
    assert [len(episode["time"]) for episode in EpisodeStore.open(store_path)] == [4, 6]


@pytest.mark.slow
def test_interrupted_first_episode_does_not_replace_a_store(documented_cell_path, store_copy, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("go\nstart\n"))
    monkeypatch.setattr(Operator, "open_teleop_device", lambda *_: InterruptedTeleop())
    command = ["record", f"robot={documented_cell_path}", "teleop=keyboard", f"out={store_copy}", "overwrite=true"]
    assert main(command) == 130
    assert len(list(EpisodeStore.open(store_copy))) == 3


def test_record_rejects_a_store_below_a_file_before_any_motion(documented_cell_path, monkeypatch, capsys):
    monkeypatch.setattr(Operator, "open_teleop_device", lambda *_: CountingTeleop())
    assert main(["record", f"robot={documented_cell_path}", "teleop=keyboard", f"out={documented_cell_path}/data"]) == 2
    assert "is a file, not a directory" in capsys.readouterr().err


def test_fault_inside_a_zone_counts_as_a_violation(make_constant_velocity_policy):
    constraints = Constraints(keep_out=[Sphere((0.45, 0.3, 0.2), 0.04)], tool_radius=0)
    policy = make_constant_velocity_policy(load_cell("franka_sim"))
    policy.constrain(constraints)
    log = EpisodeLog([{"state": np.array([0.45, 0, 0.2]), "action": np.zeros(7)}])
    with pytest.raises(TcfmError) as raised:
        constraints.check_position(np.array([0.45, 0.28, 0.2]), "The tool")
    assert audit_constraints(policy, log, None, dry_run=False).violated == []
    assert audit_constraints(policy, log, raised.value, dry_run=False).violated == ["keep_out[0]"]


def test_enter_that_ends_an_episode_does_not_answer_the_next_prompt(monkeypatch, wait_until):
    keyboard_descriptor, terminal_descriptor = pty.openpty()
    operator = Operator(SimpleNamespace(simulation=None, dry_run=False))
    with os.fdopen(terminal_descriptor) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        assert not operator.is_stop_requested()
        os.write(keyboard_descriptor, b"\n")
        wait_until(operator.is_stop_requested)
        threading.Timer(0.2, os.write, (keyboard_descriptor, b"y\n")).start()
        assert operator.choose_answer("Did it succeed?", "no", "yes") == "yes"


@pytest.fixture
def views_directory(tmp_path):
    """Calibration views of the camera `front-left`, written by two separate runs."""
    frame = {"front-left_color": np.zeros((4, 4, 3), np.uint8), "front-left_intrinsics": np.eye(3)}
    for x in (0.1, 0.2):
        views = CalibrationViews(tmp_path / "views", "front-left")
        views.add(frame, np.array([x, 0, 0, 0, 0.6, 0, 0.8]))
        views.write()
    return tmp_path / "views"


@pytest.fixture
def uncalibrated_cell_path(write_cell):
    camera = {"driver": "a:B", "shape": [4, 4], "mount": "fixed", "pose": "???", "color": True}
    return write_cell("franka_sim", cameras={"front-left": camera, "right": camera})


def test_calibration_views_are_appended(views_directory):
    poses = read_poses(views_directory / "poses.csv")
    assert {name: pose[0, 3] for name, pose in poses.items()} == {"1.png": 0.1, "2.png": 0.2}


def test_calibrate_rejects_views_of_another_camera(views_directory, uncalibrated_cell_path, assert_command_fails):
    command = ["calibrate", f"robot={uncalibrated_cell_path}", "camera=right", "teleop=keyboard", "views=views"]
    assert_command_fails(command, "else than views from")


def test_record_rejects_an_uncalibrated_camera(uncalibrated_cell_path, assert_command_fails):
    command = ["record", f"robot={uncalibrated_cell_path}", "teleop=keyboard", "out=data"]
    assert_command_fails(command, "fill in cameras.front-left.pose")


@pytest.mark.slow
@pytest.mark.realtime
class TestSpotRecording:
    @pytest.fixture(scope="class")
    @classmethod
    def directory(cls, tmp_path_factory):
        """One recorded episode in `data`, and a policy that was briefly trained on it and exported in `run`."""
        directory = tmp_path_factory.mktemp("recording")
        assert main(["record", "robot=spot_sim", "episodes=1", f"out={directory}/data"]) == 0
        assert main(["train", f"data={directory}/data", f"out={directory}/run", "steps=5"]) == 0
        assert main(["export", f"run={directory}/run"]) == 0
        return directory

    def test_recording_has_measured_timestamps(self, directory):
        (episode,) = EpisodeStore.open(directory / "data")
        assert np.median(np.diff(episode["command_time"])) == pytest.approx(0.05, abs=0.005)
        assert (episode["wrist_time"] < episode["command_time"]).all()

    def test_training_selects_the_tabletop_horizon(self, directory):
        assert Checkpoint(directory / "run").policy_spec.chunking.horizon == 16

    def test_replay_solves_the_task(self, directory, capsys):
        assert main(["replay", f"data={directory}/data", "robot=spot_sim"]) == 0
        assert "The task is solved" in capsys.readouterr().out

    def test_dry_run_of_an_export_needs_no_torch_and_moves_nothing(self, directory, tmp_path):
        program = "import sys; from tcfm.cli.main import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
        export_path = shutil.copy(directory / "run/policy.onnx", tmp_path)
        arguments = ["deploy", f"run={export_path}", "robot=spot_sim", "dry_run=true", "seconds=0.5"]
        process = subprocess.run(
            [sys.executable, "-c", program, *arguments], check=True, capture_output=True, text=True
        )
        assert "from the nearest demonstrated start" in process.stdout
        (output_directory,) = (tmp_path / "deploy").iterdir()
        assert json.loads((output_directory / "result.json").read_text())["dry_run"]
        (episode,) = EpisodeStore.open(output_directory / "episodes.zarr")
        assert np.ptp(episode["joints"], axis=0).max() < 0.01
        assert np.abs(episode["action"]).max() > 0.01

    def test_deploy_rejects_a_policy_for_another_cell(self, directory, assert_command_fails):
        assert_command_fails(["deploy", f"run={directory}/run", "robot=franka_sim"], "does not fit robot=franka_sim")
