"""The command registry, and the execution of one command.

Commands are loaded by name, so this module imports none of them and a command such as `sweep` may import it. Its other
imports are inside functions, so that `tcfm --help` starts quickly.
"""

import importlib
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol, runtime_checkable

from ..core.errors import TcfmError, require_choice
from ..core.utils.signals import TERMINATION_SIGNALS
from ..workflows.extras import get_install_advice

COMMANDS = {
    "demo": "Collect, train, evaluate and report on one task",
    "collect": "Record demonstrations in simulation",
    "inspect": "Summarise a dataset, and find what is wrong with it",
    "import": "Convert a dataset, adding the units and frames that it lacks",
    "calibrate": "Find a camera's pose from views of a board",
    "train": "Train a policy on demonstrations",
    "eval": "Measure a policy's success, and write a report",
    "export": "Write a policy as one ONNX graph",
    "record": "Record demonstrations on a robot",
    "replay": "Play a recorded episode on a robot",
    "deploy": "Run a policy on a robot",
    "serve": "Serve a policy to a robot over the network",
    "bench": "Run a benchmark suite",
    "sweep": "Run a command over several values, here or on a cluster",
    "doctor": "Check the installation",
}
HELP_FLAGS = {"-h", "--help"}
USER_ERROR_STATUS = 2
INTERRUPTED_STATUS = 130


class ConfigCommand(Protocol):
    """A module in `commands` that receives a validated config. Its docstring and `Config` are its help."""

    Config: type

    def run(self, config: Any) -> None: ...


@runtime_checkable
class ArgumentCommand(Protocol):
    """A module in `commands` that parses its own arguments, because it needs to know which ones were given."""

    Config: type

    def run_arguments(self, arguments: list[str]) -> None: ...


def load_command(name: str) -> ConfigCommand | ArgumentCommand:
    require_choice("command", name, COMMANDS)
    module_name = "import_" if name == "import" else name
    return importlib.import_module(f".commands.{module_name}", __package__)


def execute_command(name: str, arguments: list[str]) -> int:
    """Run a command with terminal output, and return its exit status. A user's mistake prints one message."""
    from .console import print_error, use_terminal_output

    try:
        with _interrupt_on_termination(), use_terminal_output():
            run_command(name, arguments)
    except (TcfmError, OSError) as error:
        print_error(error)
        return USER_ERROR_STATUS
    except ModuleNotFoundError as error:
        advice = get_install_advice(error, name)
        if advice is None:
            raise
        print_error(advice)
        return USER_ERROR_STATUS
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED_STATUS
    return 0


def run_command(name: str, arguments: list[str]) -> None:
    """Parse a command's `key=value` arguments and run it. A user's mistake raises `TcfmError`."""
    from ..core.utils.parallel import reduce_garbage_collection

    reduce_garbage_collection()  # Before the imports below, which allocate many objects.

    from ..workflows.options import parse_arguments
    from .help import format_command_help

    command = load_command(name)
    if HELP_FLAGS.intersection(arguments):
        print(format_command_help(command.__doc__ or "", command.Config))
    elif isinstance(command, ArgumentCommand):
        command.run_arguments(arguments)
    else:
        command.run(parse_arguments(command.Config, arguments))


@contextmanager
def _interrupt_on_termination() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP as Ctrl-C, so that partial outputs are removed. Any other handler (nohup's) stays."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = [
        signal_number
        for signal_number in TERMINATION_SIGNALS
        if is_main_thread and signal.getsignal(signal_number) == signal.SIG_DFL
    ]
    for signal_number in signal_numbers:
        signal.signal(signal_number, signal.default_int_handler)
    try:
        yield
    finally:
        for signal_number in signal_numbers:
            signal.signal(signal_number, signal.SIG_DFL)
