import subprocess
import sys

import numpy as np
import pytest

from tcfm.datasets.store import EpisodeStore
from tcfm.workflows import collect_demonstrations

pytestmark = pytest.mark.slow

UNGUARDED_SCRIPT = """
from tcfm.workflows import collect_demonstrations

print("started", flush=True)
collect_demonstrations(task="reach", episodes=3, workers=2, out="data.zarr")
"""


@pytest.fixture(scope="module")
def script_directory(tmp_path_factory):
    """The working directory of a script that has collected with two workers, and its output in `output.txt`."""
    directory = tmp_path_factory.mktemp("script")
    (directory / "script.py").write_text(UNGUARDED_SCRIPT)
    output = subprocess.check_output([sys.executable, "script.py"], cwd=directory, stderr=subprocess.STDOUT)
    (directory / "output.txt").write_bytes(output)
    return directory


def test_workers_do_not_rerun_script_without_main_guard(script_directory):
    assert (script_directory / "output.txt").read_text() == "started\n"


def test_collection_does_not_depend_on_worker_count(script_directory, reach_store_path):
    store = EpisodeStore.open(script_directory / "data.zarr")
    expected_store = EpisodeStore.open(reach_store_path)
    assert store.index == expected_store.index
    np.testing.assert_equal(list(store), list(expected_store))
    assert len(list(store.path.iterdir())) == 4


def test_resumed_collection_counts_whole_store(store_copy):
    result = collect_demonstrations(task="reach", episodes=4, out=store_copy, resume=True)
    assert result.episode_count == 4
    assert result.frame_count == sum(len(episode["action"]) for episode in EpisodeStore.open(result.output_path))
