"""The steps around a robot episode that need the operator's confirmation: homing, fault recovery and parking."""

import logging
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..core.errors import require, require_choice
from ..core.hardware import Fault, Teleop
from ..core.utils.signals import TERMINATION_SIGNALS
from .main_module import skip_main_import_in_subprocesses
from .progress import get_status_display
from .prompts import get_operator_prompt

if TYPE_CHECKING:
    from ..core.cell import Cell
    from ..core.constraints import Constraints
    from ..deploy.cell_controller import CellController
    from ..deploy.control_loop import EpisodeLog

logger = logging.getLogger(__name__)

ROBOT_HELP = "franka_sim, spot_sim, a cell's YAML file, or franka or spot for ./franka.yaml or ./spot.yaml"
EXPERT_TELEOP = "expert"
TELEOP_CLASSES = {
    "spacemouse": "tcfm.deploy.drivers.spacemouse:SpaceMouse",
    "keyboard": "tcfm.deploy.drivers.keyboard:Keyboard",
}
TELEOP_METHODS = ("read", "reset", "pause")
MIN_EPISODE_SECONDS = 0.1
MAX_EPISODE_SECONDS = 600


class _TeleopWithoutClose:
    """Adapts a device that has nothing to release."""

    def __init__(self, device: Teleop) -> None:
        self.read = device.read
        self.reset = device.reset
        self.pause = device.pause

    def close(self) -> None:
        pass


class Operator:
    """Runs the confirmed steps on a cell.

    Attributes:
        is_interactive: True for a real robot, which moves only after a confirmation. A simulation or a dry run asks
            for none, and a fault ends it.
    """

    def __init__(self, controller: CellController) -> None:
        self.controller = controller
        self.prompt = get_operator_prompt()
        self.is_interactive = not controller.simulation and not controller.dry_run

    def choose_answer(self, question: str, *answers: str, allow_default: bool = True) -> str:
        """Return the answer that the operator chooses. The first one is the default."""
        return self.prompt.choose_answer(question, answers, allow_default)

    def is_stop_requested(self) -> bool:
        """Return whether the operator of a real robot wants to end the episode."""
        return self.is_interactive and self.prompt.is_stop_requested()

    def open_teleop_device(self, name: str) -> Teleop:
        """Open the teleoperation device `name`: `expert`, a key of `TELEOP_CLASSES`, or `module:Class`."""
        from ..deploy.plugins import build_plugin

        if name == EXPERT_TELEOP and (simulation := self.controller.simulation):
            from ..deploy.simulators.expert import ScriptedTeleop

            return ScriptedTeleop(simulation, self.controller.cell)
        device = build_plugin(TELEOP_CLASSES.get(name, name))
        missing_methods = [method for method in TELEOP_METHODS if not callable(getattr(device, method, None))]
        require(
            not missing_methods,
            f"teleop={name} lacks {', '.join(missing_methods)}. "
            f"A teleoperation class needs the methods {', '.join(TELEOP_METHODS)}; close is optional.",
        )
        return device if hasattr(device, "close") else _TeleopWithoutClose(device)

    def prepare_episode(self, title: str, seed: int) -> bool:
        """Home the arm and reset the scene, from `seed` if it is simulated. Return False if the operator quits."""
        if self.is_interactive:
            review = self.controller.review_enable_motion()
            review.require_allowed()
            sentences = (f"{title}.", review.notice, "Stand clear: the gripper will open and the arm go home.")
            if self.choose_answer(" ".join(filter(None, sentences)), "go", "quit", allow_default=False) == "quit":
                return False
        self.controller.home()
        if self.controller.simulation:
            self.controller.simulation.reset_objects(seed)
        if not self.is_interactive:
            return True
        return self.choose_answer("Set the scene, and stand clear.", "start", "quit", allow_default=False) == "start"

    def handle_fault(self, fault: Fault) -> None:
        """Clear the fault if the operator acknowledges it, and otherwise raise it."""
        if not self.is_interactive:
            raise fault
        self._notify(f"\nFault: {fault}\nThe arm has been told to stop. It keeps its grip while it has power.")
        if self.choose_answer("Clear the cause first.", "quit", "acknowledge") == "quit":
            raise fault
        self.controller.acknowledge()

    def finish_session(self) -> None:
        """Park the robot, if that is safe and the operator agrees."""
        if not self.controller.enabled:
            if self.is_interactive:
                self._notify("Done. The robot is not under control, so it is left as it stands.")
            return
        review = self.controller.review_park_motion()
        if review.is_blocked_by_item:
            question = "Done. The robot cannot park while it holds an item. Open the gripper? The item will fall."
            if not self.is_interactive or self.choose_answer(question, "no", "yes") == "no":
                return
            self.controller.open_gripper()
            review = self.controller.review_park_motion()
        if review.refusal:
            self._notify(f"Done. The robot is left as it stands. {review.refusal}")
            return
        question = f"Done. Park the robot? {review.notice}".strip()
        if not self.is_interactive or self.choose_answer(question, "no", "yes") == "yes":
            self.controller.park()

    def _notify(self, message: str) -> None:
        if self.is_interactive:
            self.prompt.show_message(message)
        else:
            logger.info("%s", message)


@contextmanager
def open_operator_console(
    cell: Cell, task: str | None, dry_run: bool = False, constraints: Constraints | None = None
) -> Iterator[Operator]:
    """Connect to a cell, and offer to park the robot when the block completes.

    Args:
        cell: The robot and its cameras.
        task: The tabletop task whose objects a simulated cell holds.
        dry_run: Read the sensors, but send no motion.
        constraints: Further limits for the safety filter.
    """
    from ..deploy.cell_controller import CellController

    require(cell.simulator or task is None, "task= is for a simulated cell. Leave it out for a real one.")
    with (
        _interrupt_on_signals(),
        skip_main_import_in_subprocesses(),
        CellController(cell, task, dry_run, constraints) as controller,
    ):
        operator = Operator(controller)
        yield operator
        operator.finish_session()


@contextmanager
def _interrupt_on_signals() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on SIGINT, SIGTERM and SIGHUP within the block, so that the robot is stopped.

    Ignored signals are included, because a script's background job starts with SIGINT ignored.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()  # No other thread can set handlers.
    previous_handlers = {
        signal_number: signal.signal(signal_number, signal.default_int_handler)
        for signal_number in TERMINATION_SIGNALS
        if is_main_thread
    }
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def require_teleop(name: str | None, *extra_choices: str) -> None:
    """Raise unless `name` is None, a built-in device, one of `extra_choices`, or of the form `module:Class`."""
    if name and ":" not in name:
        require_choice("teleop", name, [*TELEOP_CLASSES, *extra_choices])


def report_episode_status(title: str, log: EpisodeLog) -> bool:
    """Send the latest tick to the status display. Return False, so that as a tick callback it never ends an episode."""
    if display := get_status_display():
        x, y, z, *_, opening = log.frames[-1]["state"]
        display(f"{title}: {log}, tool at {x:.3f} {y:.3f} {z:.3f}, open {opening:.3f}")
    return False


def make_env_config(controller: CellController, robot: str) -> dict[str, object]:
    """Return the config from which `tcfm eval` rebuilds a simulated cell. It is empty for a real one."""
    if not controller.simulation:
        return {}
    return {"simulator": "tabletop", "task": controller.simulation.task_name, "robot": robot}


def get_demonstrated_task(cell: Cell, env_config: Mapping[str, object]) -> str | None:
    """Return the tabletop task that `env_config` names, if the cell is simulated."""
    if cell.simulator and env_config.get("simulator") == "tabletop":
        return str(env_config["task"])
    return None
