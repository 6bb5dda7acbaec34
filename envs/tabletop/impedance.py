"""The low-level controller of a simulated arm: Cartesian impedance control, as on a Franka."""

import mujoco
import numba
import numpy as np

from ...core.motion import TimedPath, apply_pose_delta, compute_pose_delta, get_rotation_matrix, to_matrix
from .gripper import BlockingGripper
from .world import World

# The null-space controller, which keeps the arm near its nominal posture.
POSTURE_STIFFNESS = 10.0  # N·m/rad
POSTURE_DAMPING = 2.0  # N·m·s/rad

# Joint position control.
JOINT_STIFFNESS = 150.0  # N·m/rad
JOINT_DAMPING = 25.0  # N·m·s/rad
MAX_JOINT_ERROR = 0.3  # radians

FRICTION_COMPENSATION_FRACTION = 0.8
FRICTION_SMOOTHING_SPEED = 0.03  # rad/s

IK_ITERATION_COUNT = 20
IK_STEP_SIZE = 0.5


class ImpedanceController:
    """Computes the torques of the arm and the gripper, and steps the physics.

    Attributes:
        opening: The gripper's target opening, in metres.
    """

    def __init__(self, world: World) -> None:
        config = world.simulation_config
        self._world = world
        self._config = config
        self._model = world.model
        self._data = world.data
        self._cartesian_gains = np.repeat([config.stiffness, config.damping], 3, axis=1).astype(float)
        self._posture = np.array(config.posture, float)
        self._jaw_gains = np.array(config.jaw_gains, float)
        self._jacobian = np.zeros((6, world.model.nv))
        self._friction_torques = FRICTION_COMPENSATION_FRACTION * world.model.dof_frictionloss[world.joints]

        mujoco.mj_forward(self._model, self._data)
        self._hand_body_id = int(world.model.jnt_bodyid[world.joints.stop - 1])
        hand = self._data.body(self._hand_body_id)
        # These are views of MuJoCo's arrays, so every step updates them.
        self._hand_position = hand.xpos
        self._hand_rotation = hand.xmat.reshape(3, 3)
        base_from_hand = to_matrix(np.append(hand.xpos, np.roll(hand.xquat, -1)))
        base_from_tool = world.arm.compute_tool_pose(self._data.qpos[world.joints])
        self._hand_from_tool = np.linalg.inv(base_from_hand) @ base_from_tool
        self._reset_gripper(world.opening)

    def reset_to_pose(self, pose: np.ndarray) -> None:
        """Set the arm at rest at a (7,) tool pose near its nominal posture, with the gripper open."""
        world = self._world
        self._reset_gripper(world.arm.geometry.max_opening)
        self._data.qpos[world.joints] = self._posture
        self._data.qpos[world.jaws] = self.opening * world.jaw_position_per_metre
        self._data.qvel[: world.jaws.stop] = 0
        for _ in range(IK_ITERATION_COUNT):
            mujoco.mj_kinematics(self._model, self._data)
            mujoco.mj_comPos(self._model, self._data)
            jacobian, error = self._compute_jacobian_and_error(to_matrix(pose))
            self._data.qpos[world.joints] += IK_STEP_SIZE * np.linalg.lstsq(jacobian, error)[0]
        mujoco.mj_forward(self._model, self._data)

    def follow(self, path: TimedPath, start_time: float, seconds: float) -> None:
        """Step the physics along `path` for `seconds` from `start_time`, with a constant target orientation."""
        pose, twist = path.at(start_time + seconds / 2)
        self._track_target(to_matrix(pose), twist, seconds, path.closed)

    def follow_segment(
        self, start_pose: np.ndarray, end_pose: np.ndarray, closed: bool | None, seconds: float, update_count: int
    ) -> None:
        """Step the physics along the straight segment between two (7,) poses.

        This is equivalent to `update_count` calls of `follow` with equal durations, but faster.

        Args:
            closed: The gripper command. None keeps the previous command.
            seconds: The duration of the whole segment.
        """
        delta = compute_pose_delta(start_pose, end_pose)
        midpoint_poses = apply_pose_delta(start_pose, delta * (np.arange(update_count)[:, None] + 0.5) / update_count)
        targets = np.tile(np.eye(4), (update_count, 1, 1))
        targets[:, :3, :3] = get_rotation_matrix(midpoint_poses)
        targets[:, :3, 3] = midpoint_poses[:, :3]
        for base_from_target in targets:
            self._track_target(base_from_target, delta / seconds, seconds / update_count, closed)

    def servo_joints(self, target_angles: np.ndarray, seconds: float) -> None:
        """Step the physics for `seconds` under joint position control. `target_angles` is in radians."""
        joints = self._world.joints
        for _ in range(round(seconds / self._model.opt.timestep)):
            error = (target_angles - self._data.qpos[joints]).clip(-MAX_JOINT_ERROR, MAX_JOINT_ERROR)
            self._step_physics(JOINT_STIFFNESS * error - JOINT_DAMPING * self._data.qvel[joints])

    def _track_target(
        self, base_from_target: np.ndarray, twist: np.ndarray, seconds: float, closed: bool | None
    ) -> None:
        """Track a target that moves with a (6,) `twist`, and is at (4, 4) `base_from_target` after `seconds / 2`."""
        self._update_gripper(closed, seconds)
        joints = self._world.joints
        timestep = self._model.opt.timestep
        base_from_target[:3, 3] -= twist[:3] * seconds / 2
        jacobian, _ = self._compute_jacobian_and_error(base_from_target)
        pseudoinverse = np.linalg.pinv(jacobian)
        null_space_projector = np.eye(joints.stop) - pseudoinverse @ jacobian
        friction_torques = self._friction_torques * np.tanh(pseudoinverse @ twist / FRICTION_SMOOTHING_SPEED)
        joint_angles = self._data.qpos[joints]
        joint_velocities = self._data.qvel[joints]
        translation_per_step = twist[:3] * timestep
        for _ in range(round(seconds / timestep)):
            base_from_target[:3, 3] += translation_per_step
            jacobian, error = self._compute_jacobian_and_error(base_from_target)
            posture_error = self._posture - joint_angles
            torques = _compute_impedance_torques(
                jacobian, error, twist, self._cartesian_gains, null_space_projector, posture_error, joint_velocities
            )
            self._step_physics(torques + friction_torques)

    def _reset_gripper(self, opening: float) -> None:
        self.opening = opening
        self._opening_setpoint = opening
        self._gripper = BlockingGripper(self._config.jaw_delay)
        self._next_report_seconds = 0.0
        self._world.reported_opening = None

    def _update_gripper(self, closed: bool | None, seconds: float) -> None:
        """Apply the gripper's command delay and report rate to the next `seconds` of physics."""
        world = self._world
        if self._config.jaw_delay:
            opening_speed = self._data.qvel[world.jaws.start] / world.jaw_position_per_metre
            self._gripper.advance(closed, opening_speed, seconds)
            closed = self._gripper.closed
        if closed is not None:
            self.opening = 0 if closed else world.arm.geometry.max_opening
        if self._config.opening_period:
            if self._next_report_seconds < seconds / 2:
                world.reported_opening = world.opening
                self._next_report_seconds += self._config.opening_period
            self._next_report_seconds -= seconds

    def _step_physics(self, torques: np.ndarray) -> None:
        """Advance one timestep with the arm's `torques`, while the gripper moves towards `opening` at its top speed."""
        world = self._world
        data = self._data
        max_change = self._config.jaw_speed * self._model.opt.timestep
        self._opening_setpoint += min(max(self.opening - self._opening_setpoint, -max_change), max_change)
        jaw_target = self._opening_setpoint * world.jaw_position_per_metre
        _write_applied_forces(
            data.qfrc_applied,
            torques,
            data.qfrc_bias,
            data.qpos,
            data.qvel,
            world.jaws.stop,
            jaw_target,
            self._jaw_gains,
        )
        mujoco.mj_step(self._model, data)

    def _compute_jacobian_and_error(self, base_from_target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the tool's (6, joint_count) Jacobian, and its (6,) error from a target less than 90° away."""
        tool_position, error = _compute_tool_error(
            self._hand_position, self._hand_rotation, self._hand_from_tool, base_from_target
        )
        mujoco.mj_jac(
            self._model, self._data, self._jacobian[:3], self._jacobian[3:], tool_position, self._hand_body_id
        )
        return self._jacobian[:, self._world.joints], error


# These kernels run 500 times per simulated second, on arrays so small that NumPy's overhead would exceed the physics.
@numba.njit(cache=True)
def _compute_tool_error(
    hand_position: np.ndarray, hand_rotation: np.ndarray, hand_from_tool: np.ndarray, base_from_target: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the tool's (3,) position and its (6,) error from the target, both in the base frame."""
    # The tool's axes, and its offset from the hand, in the base frame.
    tool_frame = np.zeros((3, 4))
    for row in range(3):
        for column in range(4):
            for k in range(3):
                tool_frame[row, column] += hand_rotation[row, k] * hand_from_tool[k, column]
    tool_position = np.zeros(3)
    error = np.zeros(6)
    for row in range(3):
        tool_position[row] = hand_position[row] + tool_frame[row, 3]
        error[row] = base_from_target[row, 3] - tool_position[row]
        # The rotation error is half the sum of the cross products of corresponding axes.
        i = (row + 1) % 3
        j = (row + 2) % 3
        for axis in range(3):
            cross = base_from_target[j, axis] * tool_frame[i, axis] - base_from_target[i, axis] * tool_frame[j, axis]
            error[3 + row] += cross / 2
    return tool_position, error


@numba.njit(cache=True)
def _compute_impedance_torques(
    jacobian: np.ndarray,
    error: np.ndarray,
    twist: np.ndarray,
    gains: np.ndarray,
    null_space_projector: np.ndarray,
    posture_error: np.ndarray,
    joint_velocities: np.ndarray,
) -> np.ndarray:
    """Return Jᵀ(stiffness·error + damping·(twist - J·joint_velocities)), plus the null-space posture torques.

    Args:
        gains: (2, 6) the stiffness and the damping of each Cartesian axis.
    """
    joint_count = len(joint_velocities)
    torques = np.zeros(joint_count)
    for axis in range(6):
        velocity_error = twist[axis]
        for joint in range(joint_count):
            velocity_error -= jacobian[axis, joint] * joint_velocities[joint]
        force = gains[0, axis] * error[axis] + gains[1, axis] * velocity_error
        for joint in range(joint_count):
            torques[joint] += jacobian[axis, joint] * force
    for column in range(joint_count):
        posture_torque = POSTURE_STIFFNESS * posture_error[column] - POSTURE_DAMPING * joint_velocities[column]
        for joint in range(joint_count):
            torques[joint] += null_space_projector[joint, column] * posture_torque
    return torques


@numba.njit(cache=True)
def _write_applied_forces(
    applied_forces: np.ndarray,
    torques: np.ndarray,
    bias_forces: np.ndarray,
    positions: np.ndarray,
    velocities: np.ndarray,
    jaw_stop_index: int,
    jaw_target: float,
    jaw_gains: np.ndarray,
) -> None:
    """Write the arm's gravity-compensated torques, followed by each jaw's PD effort, into `applied_forces`."""
    for joint in range(len(torques)):
        applied_forces[joint] = torques[joint] + bias_forces[joint]
    stiffness, damping, max_effort = jaw_gains
    for jaw in range(len(torques), jaw_stop_index):
        effort = stiffness * (jaw_target - positions[jaw]) - damping * velocities[jaw]
        applied_forces[jaw] = min(max(effort, -max_effort), max_effort)
