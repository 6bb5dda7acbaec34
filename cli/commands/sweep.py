"""Run another command for each combination of values, in parallel. Each run writes to its own directory in out=.

usage: tcfm sweep COMMAND key=a,b key=range(n) ...
example: tcfm sweep train data=data/push.zarr seed=0,1,2 steps=1000,3000 out=runs/push
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from pathlib import Path
from urllib.parse import quote

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from ...core.errors import require, require_choice, require_range
from ...workflows.launchers import LAUNCHER_HELP, Launcher, launch_jobs
from ...workflows.options import option, parse_arguments
from ..console import print_message
from ..dispatch import execute_command, load_command

SWEEPABLE_COMMANDS = ("collect", "train", "eval", "bench")
SWEEP_ARGUMENT_PREFIXES = ("out=", "launcher.")
MAX_RUN_COUNT = 10_000
MAX_LISTED_FAILURES = 10


@dataclass
class Config:
    out: Path = option("The parent of every run's output directory")
    launcher: Launcher = option(LAUNCHER_HELP, Launcher())


def run_arguments(arguments: list[str]) -> None:
    require(arguments, f"Specify a command to sweep: {', '.join(SWEEPABLE_COMMANDS)}. See --help.")
    command_name, *key_arguments = arguments
    require_choice("command to sweep", command_name, SWEEPABLE_COMMANDS)
    sweep_arguments = [argument for argument in key_arguments if argument.startswith(SWEEP_ARGUMENT_PREFIXES)]
    command_arguments = [argument for argument in key_arguments if argument not in sweep_arguments]
    config = parse_arguments(Config, sweep_arguments)

    arguments_by_run = _expand_runs(command_arguments, config.out)
    for arguments_of_run in arguments_by_run.values():
        parse_arguments(load_command(command_name).Config, arguments_of_run)  # Reject a mistake before any run starts.

    jobs = [partial(execute_command, command_name, arguments_of_run) for arguments_of_run in arguments_by_run.values()]
    exit_statuses = launch_jobs(jobs, config.launcher, config.out / "logs")
    failed_runs = [name for name, exit_status in zip(arguments_by_run, exit_statuses, strict=True) if exit_status != 0]
    require(
        not failed_runs,
        f"{len(failed_runs)} of {len(jobs)} runs failed: {', '.join(failed_runs[:MAX_LISTED_FAILURES])}.",
    )
    print_message(f"{len(jobs)} runs are in {config.out}")


def _expand_runs(arguments: list[str], output_directory: Path) -> dict[str, list[str]]:
    """Return the arguments of each run by the name of its directory, which consists of the arguments that vary."""
    alternatives = [_expand_argument(argument) for argument in arguments]
    require_range("The number of runs", math.prod(map(len, alternatives)), 2, MAX_RUN_COUNT)
    swept_indices = [index for index, values in enumerate(alternatives) if len(values) > 1]
    arguments_by_run = {}
    for combination in product(*alternatives):
        run_name = "-".join(quote(combination[index], safe="=") for index in swept_indices)
        arguments_by_run[run_name] = [*combination, f"out={output_directory / run_name}"]
    return arguments_by_run


def _expand_argument(argument: str) -> list[str]:
    """Expand `key=a,b` or `key=range(n)` into distinct `key=value` arguments. Any other argument is kept whole."""
    try:
        override = OverridesParser.create().parse_override(argument)
    except HydraException:  # Hydra's grammar rejects some single values, such as a path with accents.
        return [argument]
    if not override.is_discrete_sweep():
        return [argument]
    values = islice(override.sweep_iterator(), MAX_RUN_COUNT + 1)
    # A quoted value is a `QuotedString`, whose `text` has no quotes.
    expanded_arguments = (f"{override.key_or_group}={getattr(value, 'text', value)}" for value in values)
    return list(dict.fromkeys(expanded_arguments))
