"""The checks that every driver must pass. They move the arm 3 cm from its home pose, and close the gripper."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ..core.errors import require
from ..core.hardware import Fault
from ..core.motion import apply_pose_delta
from ..perception.camera import check_intrinsics
from .cell_controller import CellController
from .supervisor import COMMAND_LEAD_SECONDS

MAX_STOP_DISTANCE = 0.02  # metres
STOP_TEST_SECONDS = 0.4
STOP_TEST_DISTANCE = 0.018  # metres that the arm is commanded to rise before the stop
STOP_SETTLING_SECONDS = 1.0
TEST_SPEED = 0.04  # m/s
TEST_STROKE_SECONDS = 0.5
CAMERA_MEASUREMENT_SECONDS = 1.0
CAMERA_POLL_SECONDS = 0.005
GRIPPER_TIMEOUT_SECONDS = 4.0
LAG_CANDIDATES = np.arange(0, 0.5, 0.001)  # seconds


@dataclass
class CameraMeasurements:
    """One camera's timing and calibration error.

    Attributes:
        rate_hz: New frames per second.
        median_age_seconds, max_age_seconds: The age of the newest frame, over the measurement.
        offset_metres: The distance between the observed arm and its model, or None if it could not be measured.
    """

    rate_hz: float
    median_age_seconds: float
    max_age_seconds: float
    offset_metres: float | None = None


@dataclass
class CellMeasurements:
    """What the checks have measured so far.

    Attributes:
        tracking_lag_seconds: The delay of the measured pose behind its target, at 4 cm/s.
        gripper_delay_seconds: From the command to close until the measured opening has shrunk by a tenth.
        gripper_close_seconds: From the same command until the opening has shrunk to a quarter.
        resting_force_newtons: The force estimate with nothing touching the arm. None if the robot has none.
    """

    cameras: dict[str, CameraMeasurements] = field(default_factory=dict)
    tracking_lag_seconds: float | None = None
    gripper_delay_seconds: float | None = None
    gripper_close_seconds: float | None = None
    resting_force_newtons: float | None = None


def check_station(controller: CellController, measurements: CellMeasurements | None = None) -> Iterator[str]:
    """Run the checks in order. Yield a description of each one that passes, and raise at the first that fails.

    Args:
        controller: The cell's controller, inside its `with` block.
        measurements: Receives each measurement as it is made, so it is valid after a failure too.
    """
    measurements = measurements or CellMeasurements()
    controller.home()
    state = controller.get_state()
    require(0 <= time.monotonic() - state.time < 0.1, "The state's time must be recent, on time.monotonic's clock.")
    controller.arm.check_tool_pose(state)
    force_text = "it estimates no contact force, so limits.force does not apply"
    if state.force is not None:
        measurements.resting_force_newtons = float(np.linalg.norm(state.force))
        force_text = f"its contact force at rest is {measurements.resting_force_newtons:.1f} N"
    yield f"reaches home, its pose agrees with its joints, and {force_text}"

    yield from _check_cameras(controller, measurements)

    home_pose = np.array(controller.cell.home)
    controller.move_to_pose(apply_pose_delta(home_pose, np.array([0.015, -0.015, 0.02, 0, 0, 0.2])))
    controller.move_to_pose(home_pose)
    measurements.tracking_lag_seconds = _measure_tracking_lag(controller)
    yield f"follows paths, {1000 * measurements.tracking_lag_seconds:.0f} ms behind its target"

    initial_opening = controller.get_state().opening
    delay_seconds, close_seconds = _close_gripper(controller, initial_opening)
    measurements.gripper_delay_seconds = delay_seconds
    measurements.gripper_close_seconds = close_seconds
    yield f"closes its gripper without blocking: it starts after {delay_seconds:.2f} s, and takes {close_seconds:.2f} s"

    _check_stop(controller, initial_opening)
    yield "stops with its grip kept, and resumes once that is acknowledged"


def _check_cameras(controller: CellController, measurements: CellMeasurements) -> Iterator[str]:
    if not controller.cell.cameras:
        return
    observation = controller.read().observation
    poll_times = []
    frame_times = []
    deadline = time.monotonic() + CAMERA_MEASUREMENT_SECONDS
    while time.monotonic() < deadline:
        frame_times.append(controller.get_frame_times())
        poll_times.append(time.monotonic())
        time.sleep(CAMERA_POLL_SECONDS)
    for name, setup in controller.cell.cameras.items():
        check_intrinsics(observation[f"{name}_intrinsics"], setup.shape, f"The intrinsics of camera '{name}'")
        depth = observation[f"{name}_depth"]
        require(depth.any() and 0.02 < np.median(depth[depth > 0]) < 10, f"Camera '{name}' must give depth in metres.")
        capture_times = np.array([times[name] for times in frame_times])
        ages = np.array(poll_times) - capture_times
        rate_hz = (len(np.unique(capture_times)) - 1) / max(np.ptp(capture_times), CAMERA_POLL_SECONDS)
        measurements.cameras[name] = CameraMeasurements(float(rate_hz), float(np.median(ages)), float(ages.max()))
    offsets = controller.check_cameras()
    for name, camera in measurements.cameras.items():
        max_age_milliseconds = 1000 * camera.max_age_seconds
        description = (
            f"camera '{name}' gives depth at {camera.rate_hz:.0f} Hz, at most {max_age_milliseconds:.0f} ms old"
        )
        if (offset := offsets.get(name)) and offset.translation is not None:
            camera.offset_metres = float(np.linalg.norm(offset.translation))
            description += f", and {offset}"
        elif controller.cell.cameras[name].needs_offset_check:
            description += ", but sees too little of the arm for a moved camera to be noticed"
        yield description


def _measure_tracking_lag(controller: CellController) -> float:
    """Move up and down again, and return the delay that best aligns the measured heights with the targets."""
    period = controller.cell.period
    stroke_ticks = round(TEST_STROKE_SECONDS / period)
    targets = []
    samples = []
    target_height = 0.0
    with controller.start_motion() as ticks:
        for tick, scheduled_time in ticks:
            if tick >= 2.5 * stroke_ticks:
                break
            state = controller.get_state()
            samples.append((state.time, state.pose[2]))
            direction = (1, -1, 0)[tick // stroke_ticks]
            command = controller.send_actions(
                scheduled_time, np.tile([0, 0, direction * TEST_SPEED * period, 0, 0, 0, -1], (2, 1))
            )
            target_height += command.skipped_steps[:, 2].sum() + command.actions[0, 2]
            targets.append((scheduled_time + COMMAND_LEAD_SECONDS + period, target_height))
    sample_times, heights = np.transpose(samples)
    target_times, target_heights = np.transpose([(targets[0][0] - period, 0), *targets])
    errors = [np.var(heights - np.interp(sample_times - lag, target_times, target_heights)) for lag in LAG_CANDIDATES]
    return float(LAG_CANDIDATES[np.argmin(errors)])


def _close_gripper(controller: CellController, initial_opening: float) -> tuple[float, float]:
    """Return the seconds until the gripper starts to close, and until it is nearly closed."""
    delay_seconds = None
    with controller.start_motion() as ticks:
        for tick, scheduled_time in ticks:
            controller.send_actions(scheduled_time, np.array([[0, 0, 0, 0, 0, 0, 1.0]]))
            opening = controller.get_state().opening
            seconds = tick * controller.cell.period
            if delay_seconds is None and opening < 0.9 * initial_opening:
                delay_seconds = seconds
            if opening < initial_opening / 4 or seconds > GRIPPER_TIMEOUT_SECONDS:
                break
    require(
        opening < initial_opening / 4, f"The gripper must close: it went from {initial_opening:.3f} to {opening:.3f} m."
    )
    return delay_seconds or 0.0, seconds


def _check_stop(controller: CellController, initial_opening: float) -> None:
    test_fault = Fault("This is a test of the stop.")
    try:
        with controller.start_motion() as ticks:
            for tick, scheduled_time in ticks:
                controller.send_actions(
                    scheduled_time, np.tile([0, 0, TEST_SPEED * controller.cell.period, 0, 0, 0, 1], (8, 1))
                )
                if tick * controller.cell.period > STOP_TEST_SECONDS:
                    raise test_fault
    except Fault as fault:
        if fault is not test_fault:
            raise
    time.sleep(STOP_SETTLING_SECONDS)
    controller.acknowledge()
    controller.enable()
    state = controller.get_state()
    rise = state.pose[2] - controller.cell.home[2]
    max_rise = STOP_TEST_DISTANCE + MAX_STOP_DISTANCE
    require(
        rise < max_rise, f"The arm must stop when it is told to: it rose {rise:.3f} m, expected under {max_rise:g} m."
    )
    require(state.opening < initial_opening / 4, "The gripper must keep its grip through a stop.")
    controller.home()
