"""The entry point of `tcfm COMMAND key=value ...`."""

import io
import sys

from .dispatch import COMMANDS, HELP_FLAGS, execute_command


def main(arguments: list[str] | None = None) -> int:
    """Run the command line `arguments`, or else the process's own, and return the exit status."""
    if arguments is None:
        arguments = sys.argv[1:]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A name that the terminal cannot encode must not end a command.
    if not arguments or arguments[0] in HELP_FLAGS:
        listing = "".join(f"  {name:11}{summary}\n" for name, summary in COMMANDS.items())
        print(f"usage: tcfm COMMAND key=value ...\n\n{listing}\n`tcfm COMMAND --help` lists a command's keys.")
        return 0
    return execute_command(arguments[0], arguments[1:])
