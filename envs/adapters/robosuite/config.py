"""The task, robot and controller of a robosuite environment, as a demonstration file specifies them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ....core.errors import TcfmError, require, require_range
from ....core.specs import ROTATION_NAMES, ActionSpec
from . import ROBOSUITE_PREFIX
from .library import import_robosuite

TASK_ALIASES = {"Can": "PickPlaceCan", "Square": "NutAssemblySquare"}
ARM = "right"
DEFAULT_ROBOT = "Panda"
DEFAULT_CONTROLLER = {
    "type": "OSC_POSE",
    "input_max": 1,
    "input_min": -1,
    "output_max": [0.05, 0.05, 0.05, 0.5, 0.5, 0.5],
    "output_min": [-0.05, -0.05, -0.05, -0.5, -0.5, -0.5],
    "kp": 150,
    "damping_ratio": 1,
    "uncouple_pos_ori": True,
}
CONTROLLER_AXIS_COUNTS = {"OSC_POSE": 6, "OSC_POSITION": 3}
# The arguments of `robosuite.make` that a file may set. The others configure rendering, rewards and observations.
TASK_OPTION_NAMES = (
    "base_types",
    "bin1_pos",
    "bin2_pos",
    "gripper_types",
    "initialization_noise",
    "nut_type",
    "object_type",
    "single_object_mode",
    "table_friction",
    "table_full_size",
    "use_latch",
    "z_offset",
    "z_rotation",
)


@dataclass(frozen=True)
class RobosuiteConfig:
    """The settings from which a robosuite environment is rebuilt.

    Attributes:
        task: `robosuite/` and the environment's name or its alias.
        robot: The name of a single-arm robosuite robot.
        controller: The arm's part controller, in robosuite's keys.
        rate_hz: The control frequency.
        options: Other arguments of `robosuite.make`, among `TASK_OPTION_NAMES`.
    """

    task: str
    robot: str = DEFAULT_ROBOT
    controller: dict[str, Any] = field(default_factory=lambda: dict(DEFAULT_CONTROLLER))
    rate_hz: float = 20.0
    options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_make_arguments(cls, arguments: Mapping[str, Any]) -> RobosuiteConfig:
        """Read the arguments of `robosuite.make`, as any version from 1.0 stores them in a demonstration file."""
        robots = arguments.get("robots", DEFAULT_ROBOT)
        robots = [robots] if isinstance(robots, str) else robots
        require(
            isinstance(robots, list) and len(robots) == 1,
            f"robosuite files must have one robot, got {robots}. Record with a single arm.",
        )
        env_name = str(arguments.get("env_name"))
        aliases = {name: alias for alias, name in TASK_ALIASES.items()}
        return cls(
            task=ROBOSUITE_PREFIX + aliases.get(env_name, env_name),
            robot=str(robots[0]),
            controller=_get_arm_controller(arguments.get("controller_configs")),
            rate_hz=float(arguments.get("control_freq", 20)),
            options={name: arguments[name] for name in TASK_OPTION_NAMES if name in arguments},
        )

    @property
    def env_name(self) -> str:
        name = self.task.removeprefix(ROBOSUITE_PREFIX)
        return TASK_ALIASES.get(name, name)

    def make_action_spec(self) -> ActionSpec:
        """Describe the controller's own actions. Its scales are nominal: the arm achieves about a quarter of them."""
        controller = DEFAULT_CONTROLLER | self.controller
        controller_type = str(controller["type"])
        is_delta = controller.get("control_delta", True) and controller.get("input_type", "delta") == "delta"
        impedance_mode = controller.get("impedance_mode", "fixed")
        require(
            controller_type in CONTROLLER_AXIS_COUNTS and is_delta and impedance_mode == "fixed",
            f"The robosuite controller {controller_type} with {'delta' if is_delta else 'absolute'} actions and "
            f"{impedance_mode} impedance is not supported. Record with {' or '.join(CONTROLLER_AXIS_COUNTS)}, "
            "delta actions and fixed impedance.",
        )
        axis_count = CONTROLLER_AXIS_COUNTS[controller_type]
        input_limits = _get_symmetric_limits(controller, "input", axis_count)
        scales = _get_symmetric_limits(controller, "output", axis_count) / input_limits
        return ActionSpec(
            names=(*("dx", "dy", "dz", *ROTATION_NAMES)[:axis_count], "gripper"),
            kind="delta",
            frame="base",
            translation=(0, 1, 2),
            metres_per_unit=float(scales[0]),
            gripper=axis_count,
            gripper_closes="high",
            rate_hz=self.rate_hz,
            bounds=(*((-limit, limit) for limit in input_limits.tolist()), (-1.0, 1.0)),
            rotation=(3, 4, 5) if axis_count == 6 else None,
            radians_per_unit=float(scales[-1]) if axis_count == 6 else 1.0,
        )

    def make_simulation(self) -> Any:
        """Return the robosuite environment, with no renderer and no observations of its own."""
        robosuite = import_robosuite()
        _require_supported("task", self.env_name, _list_single_arm_tasks(robosuite))
        _require_supported("robot", self.robot, _list_fixed_single_arm_robots(robosuite))
        require_range("control_freq", self.rate_hz, 1, 500)
        axis_count = self.make_action_spec().dimension - 1
        defaults = {
            key: value[:axis_count] if isinstance(value, list) else value for key, value in DEFAULT_CONTROLLER.items()
        }
        arm_controller = defaults | {"interpolation": None, "ramp_ratio": 0.2} | self.controller
        try:
            simulation = robosuite.make(
                self.env_name,
                robots=self.robot,
                controller_configs={
                    "type": "BASIC",
                    "body_parts": {ARM: arm_controller | {"gripper": {"type": "GRIP"}}},
                },
                control_freq=self.rate_hz,
                has_offscreen_renderer=False,
                renderer="mujoco",
                use_camera_obs=False,
                use_object_obs=False,
                ignore_done=True,
                **{name: value for name, value in self.options.items() if name in TASK_OPTION_NAMES},
            )
        except (AssertionError, KeyError, NotImplementedError, TypeError, ValueError) as error:
            raise TcfmError(
                f"robosuite {robosuite.__version__} cannot build {self.env_name} with the options {self.options} and "
                f"the controller {self.controller}: {str(error).strip() or type(error).__name__}. "
                "Correct them in the file's `env_info` attribute."
            ) from error
        gripper = simulation.robots[0].gripper[ARM]
        require(
            gripper.dof == 1 and {"left_fingerpad", "right_fingerpad"} <= set(gripper.important_geoms),
            f"The robosuite gripper {type(gripper).__name__} is not supported. Record with a two-finger gripper.",
        )
        for name in simulation.observation_names:
            simulation.modify_observable(name, "enabled", False)
            simulation.modify_observable(name, "active", False)
        return simulation


def _get_arm_controller(config: Any) -> dict[str, Any]:
    """Return the arm's part of a composite controller (1.5), or a single-part controller (before 1.5)."""
    if isinstance(config, list) and len(config) == 1:
        config = config[0]
    require(
        isinstance(config, dict) and "type" in config,
        "The robosuite file does not state its controller. Add `controller_configs` to its `env_info` attribute.",
    )
    if config["type"] != "BASIC":
        return config
    parts = config.get("body_parts") or config.get("body_parts_controller_configs") or {}
    arm_controller = parts.get("arms", parts).get(ARM)
    require(isinstance(arm_controller, dict), f"The robosuite controller has no '{ARM}' arm, only {list(parts)}.")
    return {key: value for key, value in arm_controller.items() if key != "gripper"}


def _get_symmetric_limits(controller: Mapping[str, Any], prefix: str, axis_count: int) -> np.ndarray:
    """Return the controller's (axis_count,) upper limits. `prefix` is "input" or "output"."""
    low = np.resize(np.array(controller[f"{prefix}_min"], float), axis_count)
    high = np.resize(np.array(controller[f"{prefix}_max"], float), axis_count)
    is_uniform = not np.ptp(high.reshape(-1, 3), axis=1).any()
    require(
        is_uniform and (high > 0).all() and np.array_equal(low, -high),
        f"The robosuite controller's {prefix} range must be symmetric and equal for x, y and z, got {low.tolist()} "
        f"to {high.tolist()}. Record with such a controller.",
    )
    return high


def _list_single_arm_tasks(robosuite: Any) -> list[str]:
    abstract_names = ("ManipulationEnv", "RobotEnv")
    return [name for name in robosuite.ALL_ENVIRONMENTS if not name.startswith("TwoArm") and name not in abstract_names]


def _list_fixed_single_arm_robots(robosuite: Any) -> list[str]:
    models = robosuite.models.robots.robot_model.REGISTERED_ROBOTS
    return [
        name
        for name, robot_class in robosuite.robots.ROBOT_CLASS_MAPPING.items()
        if robot_class is robosuite.robots.FixedBaseRobot and name in models and list(models[name].arms) == [ARM]
    ]


def _require_supported(kind: str, name: str, choices: list[str]) -> None:
    require(
        name in choices,
        f"The robosuite {kind} '{name}' is unknown or not supported. Choices: {', '.join(sorted(choices))}. For a "
        f"{kind} of your own, save observations with its demonstrations, and evaluate with env=MODULE:ID.",
    )
