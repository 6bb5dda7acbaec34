import logging
import re
import subprocess
import sys

import pytest

from tcfm.cli.dispatch import COMMANDS
from tcfm.cli.main import main

HELP_SCRIPT = """
import sys
import tcfm.workflows
from tcfm.cli.dispatch import COMMANDS
from tcfm.cli.main import main

for name in COMMANDS:
    main([name, "--help"])
for name in tcfm.workflows.__all__:
    getattr(tcfm.workflows, name)
print(*sys.modules)
"""


@pytest.fixture(scope="module")
def help_output():
    """Every command's help, then one line with the modules that a fresh process has imported for it."""
    return subprocess.check_output([sys.executable, "-c", HELP_SCRIPT], text=True)


@pytest.mark.slow
def test_help_of_every_command_has_example(help_output):
    assert re.findall(r"example: tcfm (\w+)", help_output) == list(COMMANDS)


@pytest.mark.slow
def test_help_and_workflow_imports_load_neither_torch_nor_mujoco(help_output):
    assert not {"torch", "mujoco"}.intersection(help_output.splitlines()[-1].split())


def test_main_restores_logging_configuration(tmp_path):
    logger = logging.getLogger("tcfm")
    assert main(["export", f"run={tmp_path}"]) == 2
    assert (logger.handlers, logger.level) == ([], logging.NOTSET)


@pytest.mark.slow
def test_doctor_passes_every_check(capsys):
    assert main(["doctor"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]] == ["ok"] * 4
