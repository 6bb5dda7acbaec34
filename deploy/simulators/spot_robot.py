"""The simulated Spot's physics and onboard behaviour. The world frame is the mean pose of its standing body."""

import time
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
from bosdyn.api.robot_state_pb2 import BehaviorFault, ManipulatorState

from ...core.hardware import RobotState
from ...core.motion import TimedPath, apply_pose_delta, from_matrix, to_matrix
from ...envs.tabletop.impedance import ImpedanceController
from ...envs.tabletop.world import World
from ..drivers.spot_frames import transform_poses
from ..drivers.spot_sweep import STOWED_JOINTS

IDENTITY_POSE = np.array([0, 0, 0, 0, 0, 0, 1.0])
MUJOCO_POSE_ORDER = [0, 1, 2, 4, 5, 6, 3]  # its quaternions have w first
# The vendor gives no figures for the sway. These move an extended hand by up to 7 mm.
SWAY_AMPLITUDES = np.array([0.002, 0.0015, 0.001, 0.0035, 0.005, 0])  # metres, then radians
SWAY_PERIODS = np.array([9.0, 13.0, 8.0, 7.0, 11.0, 10.0])  # seconds
# Less than a real Spot's drop: the table is an unbounded plane, and the stowed arm has to stay above it.
SITTING_OFFSET = np.array([0, 0, -0.15, 0, 0, 0])
BODY_SPEEDS = np.array([0.1, 0.1, 0.3, 0.1, 0.1, 0.1])  # m/s, then rad/s
FREEZE_GAIN = 8.0  # relative to the joint servo's stiffness
JOINT_TOLERANCE = 0.005  # radians
MIN_HELD_OPENING = 0.005  # metres
MAX_BLOCKED_JAW_SPEED = 0.1  # rad/s
FORCE_TIME_CONSTANT = 0.03  # seconds


class ArmMode(Enum):
    STOP = auto()
    FREEZE = auto()
    NAMED_POSITION = auto()
    TRAJECTORY = auto()


@dataclass
class ArmCommand:
    """
    Attributes:
        joints: The goal of FREEZE and NAMED_POSITION, in radians.
        path: The tool's TRAJECTORY, in the world frame or, with `is_body_relative`, in the body frame.
        max_tracking_error: Metres from `path` at which the command is cancelled.
    """

    mode: ArmMode
    joints: np.ndarray | None = None
    path: TimedPath | None = None
    is_body_relative: bool = False
    max_tracking_error: float = np.inf
    is_cancelled: bool = False


@dataclass(frozen=True)
class Measurement:
    """The arm's state and the (7,) body pose at one time, both in the world frame."""

    arm: RobotState
    body_pose: np.ndarray


class SimulatedSpot:
    """Spot's body and arm. The robot starts sitting, stowed and unpowered.

    Attributes:
        body_disturbance: (6,) an offset of the standing body, in metres and radians.
        is_shutting_down: Whether the response to a loss of communication is in progress.
    """

    def __init__(self, world: World, timestep: float) -> None:
        self.world = world
        self.controller = ImpedanceController(world)
        self.command = ArmCommand(ArmMode.STOP)
        self.is_powered = False
        self.is_shutting_down = False
        self.should_stand = False
        self.carry_state = ManipulatorState.CARRY_STATE_UNKNOWN
        self.behavior_faults: dict[int, BehaviorFault] = {}
        self.body_disturbance = np.zeros(6)
        self._timestep = timestep
        self._body_offset = SITTING_OFFSET.copy()
        self._force = np.zeros(3)
        self._held_body_id: int | None = None
        # The controller's kernels compile on first use, which in real time would look like a lost connection.
        self.controller.servo_joints(world.data.qpos[world.joints].copy(), timestep)
        self.controller.follow(TimedPath(np.zeros(1), world.tool_pose[None]), 0, timestep)
        world.data.qpos[world.joints] = STOWED_JOINTS
        world.data.qvel[world.joints] = 0
        # The shoulder is below the table's plane while the body sits.
        world.model.geom_conaffinity[world.model.geom_bodyid == world.model.jnt_bodyid[0]] = 0
        world.body_pose = apply_pose_delta(IDENTITY_POSE, self._body_offset)
        self.measurement = Measurement(
            replace(world.get_robot_state(time.monotonic()), force=self._force), world.body_pose
        )

    @property
    def is_holding_item(self) -> bool:
        return self._held_body_id is not None

    @property
    def is_standing(self) -> bool:
        return self.should_stand and bool(np.isclose(self._body_offset[2], self.body_disturbance[2]))

    @property
    def is_sitting(self) -> bool:
        return not self.should_stand and np.allclose(self._body_offset, SITTING_OFFSET)

    @property
    def is_stow_stalled(self) -> bool:
        is_stowable = self.carry_state == ManipulatorState.CARRY_STATE_CARRIABLE_AND_STOWABLE
        return self.command.joints is STOWED_JOINTS and self.is_holding_item and not is_stowable

    def is_at(self, joints: np.ndarray, tolerance: float = JOINT_TOLERANCE) -> bool:
        return bool(np.abs(self.measurement.arm.joints - joints).max() < tolerance)

    def get_path(self, command: ArmCommand) -> TimedPath:
        """Return a TRAJECTORY command's path in the world frame, for the current body pose."""
        assert command.path is not None
        if not command.is_body_relative:
            return command.path
        return replace(command.path, poses=transform_poses(self.measurement.body_pose, command.path.poses))

    def cut_power(self) -> None:
        self.is_powered = False
        self.is_shutting_down = False
        self.should_stand = False
        self.command = ArmCommand(ArmMode.STOP)

    def lose_communication(self) -> None:
        """Start the response that robot_state.proto gives for the carry state. Spot then sits and powers off."""
        if not self.is_powered or self.is_shutting_down:
            return
        self.is_shutting_down = True
        if self.carry_state == ManipulatorState.CARRY_STATE_CARRIABLE:
            self.command = ArmCommand(ArmMode.STOP)
            return
        if self.carry_state == ManipulatorState.CARRY_STATE_NOT_CARRIABLE:
            self.controller.opening = self.world.arm.geometry.max_opening
        self.command = ArmCommand(ArmMode.NAMED_POSITION, STOWED_JOINTS)

    def step(self, now: float) -> None:
        if self.is_shutting_down and (self.command.mode is ArmMode.STOP or self.is_at(STOWED_JOINTS, 0.1)):
            self.should_stand = False
            if self.is_sitting:
                self.cut_power()
        self._move_body(now)
        self._move_arm(now)
        self._detect_grasp()
        smoothing = self._timestep / FORCE_TIME_CONSTANT
        self._force = self._force + smoothing * (self.world.compute_external_force() - self._force)
        arm_state = replace(self.world.get_robot_state(now), force=self._force)
        self.measurement = Measurement(arm_state, self.world.body_pose)

    def _move_body(self, now: float) -> None:
        goal = self.body_disturbance if self.should_stand else SITTING_OFFSET
        max_change = BODY_SPEEDS * self._timestep
        self._body_offset = self._body_offset + (goal - self._body_offset).clip(-max_change, max_change)
        standing_fraction = 1 - self._body_offset[2] / SITTING_OFFSET[2]
        sway = standing_fraction * SWAY_AMPLITUDES * np.sin(2 * np.pi * now / SWAY_PERIODS)
        body_pose = apply_pose_delta(IDENTITY_POSE, self._body_offset + sway)
        if self._held_body_id is not None:
            self._move_held_item(from_matrix(to_matrix(body_pose) @ np.linalg.inv(to_matrix(self.world.body_pose))))
        self.world.body_pose = body_pose

    def _move_held_item(self, displacement: np.ndarray) -> None:
        """A mocap body has no velocity, so friction does not carry the item through the body's (7,) displacement."""
        model = self.world.model
        position = self.world.data.qpos[model.jnt_qposadr[model.body_jntadr[self._held_body_id]] :][:7]
        position[MUJOCO_POSE_ORDER] = transform_poses(displacement, position[None, MUJOCO_POSE_ORDER])[0]

    def _move_arm(self, now: float) -> None:
        command = self.command
        joints = self.measurement.arm.joints
        if command.mode is ArmMode.TRAJECTORY:
            self._track_path(command, now)
        elif command.joints is None or self.is_stow_stalled:
            # Damping alone: the arm carries its own weight, and yields to any other load.
            self.controller.servo_joints(joints, self._timestep)
        elif command.mode is ArmMode.FREEZE:
            self.controller.servo_joints(joints + FREEZE_GAIN * (command.joints - joints), self._timestep)
        else:
            self.controller.servo_joints(command.joints, self._timestep)

    def _track_path(self, command: ArmCommand, now: float) -> None:
        path = self.get_path(command)
        pose = self.measurement.arm.pose
        if not command.is_cancelled and np.linalg.norm(path.at(now)[0][:3] - pose[:3]) > command.max_tracking_error:
            path = TimedPath(np.array([now]), pose[None])
            command.is_body_relative = False
            command.path = path
            command.is_cancelled = True
        self.controller.follow(path, now, self._timestep)

    def _detect_grasp(self) -> None:
        world = self.world
        is_squeezing = self.controller.opening < world.opening - MIN_HELD_OPENING
        if not is_squeezing:
            self._held_body_id = None
            self.carry_state = ManipulatorState.CARRY_STATE_UNKNOWN
        elif not self.is_holding_item and abs(world.data.qvel[world.jaws.start]) < MAX_BLOCKED_JAW_SPEED:
            body_pairs = world.model.geom_bodyid[world.data.contact.geom]
            touched_body_ids = body_pairs[:, ::-1][body_pairs == world.model.jnt_bodyid[world.jaws.start]]
            for body_id in touched_body_ids[world.model.body_dofnum[touched_body_ids] == 6]:  # free bodies
                self.carry_state = ManipulatorState.CARRY_STATE_NOT_CARRIABLE
                self._held_body_id = int(body_id)
