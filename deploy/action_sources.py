"""The action sources other than a policy: teleoperation and replay."""

import numpy as np

from ..core.cell import Cell
from ..core.errors import require
from ..core.hardware import Teleop
from ..core.motion import compute_delta_norms, compute_pose_delta, poses_from_states
from .cell_controller import CellController, SensorSnapshot

START_POSITION_TOLERANCE = 0.02  # metres
START_ANGLE_TOLERANCE = 0.1  # radians
LIMIT_TOLERANCE_FACTOR = 1.001  # Recorded actions are rounded to float32.


class Teleoperation:
    """Scales a teleoperation device's commands to the cell's speed limits."""

    def __init__(self, device: Teleop) -> None:
        self._device = device
        self._action_scale = np.zeros(7)

    def start_episode(self, controller: CellController) -> None:
        self._action_scale = controller.cell.max_teleop_action
        self._device.reset()

    def get_actions(self, tick: int, snapshot: SensorSnapshot) -> np.ndarray | None:
        command = self._device.read(snapshot.state)
        return None if command is None else np.tile(command * self._action_scale, (2, 1))

    def record_accepted_actions(self, tick: int, actions: np.ndarray) -> None:
        pass


class Replay:
    """Plays a recorded episode's actions open loop."""

    def __init__(self, episode: dict[str, np.ndarray]) -> None:
        self._start_pose = poses_from_states(episode["state"][:1])[0]
        self._actions = episode["action"]

    def start_episode(self, controller: CellController) -> None:
        distance, angle = compute_delta_norms(compute_pose_delta(controller.get_state().pose, self._start_pose))
        require(
            controller.dry_run or (distance < START_POSITION_TOLERANCE and angle < START_ANGLE_TOLERANCE),
            f"The episode began {100 * distance:.0f} cm and {np.degrees(angle):.0f}° away. "
            "Set home to the pose with which it was recorded.",
        )
        self._check_limits(controller.cell)

    def get_actions(self, tick: int, snapshot: SensorSnapshot) -> np.ndarray | None:
        return self._actions[tick:] if tick < len(self._actions) else None

    def record_accepted_actions(self, tick: int, actions: np.ndarray) -> None:
        pass

    def _check_limits(self, cell: Cell) -> None:
        """Reject actions that the safety filter would shorten, since the tool would then leave the recorded path."""
        steps = self._actions[:, :6]
        speeds = compute_delta_norms(steps).max(axis=0) * cell.rate_hz
        accelerations = compute_delta_norms(np.diff(steps, axis=0, prepend=0)).max(axis=0) * cell.rate_hz**2
        limits = cell.limits
        maxima = np.array([limits.speed, limits.turn_speed, limits.acceleration, limits.turn_acceleration])
        require(
            (np.append(speeds, accelerations) <= LIMIT_TOLERANCE_FACTOR * maxima).all(),
            f"The episode reaches {speeds[0]:.2f} m/s, {speeds[1]:.2f} rad/s, {accelerations[0]:.1f} m/s² and "
            f"{accelerations[1]:.1f} rad/s², which is over the cell's limits.",
        )
