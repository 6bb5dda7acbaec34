"""franky-sim with a task's objects, contact sensing and injectable faults."""

import mujoco
import numpy as np
from franky_sim.franka_robot_protocol import MoveStatus, RobotMode
from franky_sim.mujoco_simulator import MujocoSimulator

from ...core.cell import Cell
from ...envs.tabletop.arms import simplify_model
from ...envs.tabletop.impedance import ImpedanceController
from ...envs.tabletop.tasks import load_task
from ...envs.tabletop.world import World, add_objects
from .base import ProtocolSimulator
from .franka_arm import CARTESIAN_REFLEX, JOINT_POSITION_LIMITS_VIOLATION, JOINT_REFLEX, ArmServer
from .replica import SharedState

TICKS_PER_ESTIMATE = 5  # At every tick, the force estimate would not fit into the 1 ms cycle.
FORCE_FILTER_SECONDS = 0.02  # The time constant of the estimate's low-pass filter. Franka does not publish its own.
OUTWARD_SPEED = 0.01  # rad/s. A joint that rests at its limit raises no second reflex after the recovery.
OPERATOR_MODES = {"user_stop": RobotMode.kUserStopped, "guiding": RobotMode.kGuiding, "brakes": RobotMode.kOther}


class FrankaSimulator(ProtocolSimulator):
    timestep = 0.001
    fault_names = ("reflex", "connection", "unhomed_hand", "gripper_command", *OPERATOR_MODES)

    def __init__(self, cell: Cell, task_name: str, shared_state: SharedState) -> None:
        initial_world = World(cell.arm, load_task(task_name))
        ImpedanceController(initial_world).reset_to_pose(np.array(cell.home))
        self._physics = MujocoSimulator()
        self._physics.init()
        robot = self._physics.add_robot(initial_world.data.qpos[initial_world.joints].tolist(), initial_world.opening)
        simplify_model(self._physics.scene)
        add_objects(self._physics.scene, initial_world.task)
        self._server = ArmServer(robot)
        self._server.init()
        self._hand_server = self._server.gripper_server
        self._hand_server.start_delay_seconds = initial_world.simulation_config.jaw_delay
        self._hand_server.state_period_seconds = initial_world.simulation_config.opening_period
        self._physics.start()
        self.world = World(cell.arm, initial_world.task, (self._physics.model, self._physics.data))
        self.world.data.qpos[:] = initial_world.data.qpos
        self._tick_count = 0
        self._external_torques = np.zeros(7)
        super().__init__(shared_state)

    def get_driver_settings(self) -> dict[str, object]:
        return {"address": self._server.hostname}

    def step(self) -> None:
        self._server.process_commands()
        self._physics.step()
        if self._tick_count % TICKS_PER_ESTIMATE == 0:
            self._check_reflexes(self._estimate_external_forces())
        self._tick_count += 1
        if not self._server.is_unplugged:
            self._server.send_state()

    def _apply_fault(self, fault_name: str) -> None:
        if fault_name == "unhomed_hand":
            self._hand_server.clear_homing()
        elif fault_name == "gripper_command":
            self._hand_server.fails_next_command = True
        elif fault_name in OPERATOR_MODES:
            self._server.operator_mode = OPERATOR_MODES[fault_name]
            self._server.abort_motion(MoveStatus.kEmergencyAborted)
        else:
            # A real arm also stops by itself when commands cease to arrive.
            self._server.is_unplugged = fault_name == "connection"
            self._server.raise_reflex(CARTESIAN_REFLEX)

    def clear_operator_mode(self) -> None:
        """Release the user stop, the guiding buttons and the brakes."""
        self._server.operator_mode = None

    def set_end_effector(self, flange_from_end_effector: np.ndarray) -> None:
        """Set the (4, 4) `F_T_EE`, as Desk does. The reported pose changes, and the physical hand does not."""
        robot = self._server.robot
        flange_from_nominal = np.reshape(robot.state.F_T_NE, (4, 4), order="F")
        robot.set_NE_T_EE(tuple(np.linalg.solve(flange_from_nominal, flange_from_end_effector).ravel(order="F")))

    def get_gripper_commands(self) -> list[str]:
        return self._hand_server.received_commands

    def get_wrench_thresholds(self) -> np.ndarray:
        return self._server.wrench_thresholds

    def close(self) -> None:
        self._server.cleanup()

    def _estimate_external_forces(self) -> np.ndarray:
        """Update the state's estimates, and return the (6,) wrench in the tool's frame.

        As in libfranka, they are what the robot exerts on the environment.
        """
        world = self.world
        model = world.model
        data = world.data
        contact_torques = np.zeros(model.nv)
        constraint_forces = data.efc_force.copy()
        constraint_forces[: data.ne + data.nf + data.nl] = 0  # Equalities, joint friction and limits precede contacts.
        mujoco.mj_mulJacTVec(model, data, contact_torques, constraint_forces)
        filter_gain = TICKS_PER_ESTIMATE * self.timestep / FORCE_FILTER_SECONDS
        self._external_torques += filter_gain * (-contact_torques[world.joints] - self._external_torques)

        base_from_tool = self._server.robot.kinematics(data.qpos[world.joints]).homogeneous
        jacobian = np.zeros((6, model.nv))
        wrist_body = model.jnt_bodyid[world.joints.stop - 1]
        mujoco.mj_jac(model, data, jacobian[:3], jacobian[3:], base_from_tool[:3, 3].copy(), wrist_body)
        base_wrench = np.linalg.lstsq(jacobian[:, world.joints].T, self._external_torques)[0]
        tool_wrench = (base_wrench.reshape(2, 3) @ base_from_tool[:3, :3]).ravel()
        self._server.force_estimates = {
            "tau_ext_hat_filtered": tuple(self._external_torques),
            "O_F_ext_hat_K": tuple(base_wrench),
            "K_F_ext_hat_K": tuple(tool_wrench),
        }
        return tool_wrench

    def _check_reflexes(self, tool_wrench: np.ndarray) -> None:
        server = self._server
        if not server.current_motion_id:
            return
        angles = self.world.data.qpos[self.world.joints]
        speeds = self.world.data.qvel[self.world.joints]
        lower, upper = self.world.model.jnt_range[self.world.joints].T
        if ((angles <= lower) & (speeds < -OUTWARD_SPEED) | (angles >= upper) & (speeds > OUTWARD_SPEED)).any():
            server.raise_reflex(JOINT_POSITION_LIMITS_VIOLATION)
        elif (np.abs(tool_wrench) > server.wrench_thresholds).any():
            server.raise_reflex(CARTESIAN_REFLEX)
        elif (np.abs(self._external_torques) > server.torque_thresholds).any():
            server.raise_reflex(JOINT_REFLEX)
