import pytest

from tcfm.cli.main import main
from tcfm.datasets.store import EpisodeStore


@pytest.mark.slow
def test_sweep_with_submitit_writes_one_output_per_value(tmp_path):
    output_directory = tmp_path / "é b"
    arguments = ["task=reach", "seed=3,8", "episodes=1", "sensors.fixed_size=16", "launcher.name=submitit_local"]
    assert main(["sweep", "collect", *arguments, f"out={output_directory}"]) == 0
    for seed in (3, 8):
        assert EpisodeStore.open(output_directory / f"seed={seed}").provenance.seeds == (seed,)


def test_sweep_error_names_the_failed_runs(tmp_path, capsys):
    arguments = ["data=missing.zarr", "seed=range(2)", "launcher.settings=['n_jobs=1']"]
    assert main(["sweep", "train", *arguments, f"out={tmp_path}"]) == 2
    assert "2 of 2 runs failed: seed=0, seed=1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("deploy seed=0,1 out=o", "Unknown command to sweep"),
        ("train data=d sed=0,1 out=o", "Did you mean 'seed'"),
        ("train data=d seed=range(999999999) out=o", "number of runs"),
        ("train data=d seed=0,1 out=o launcher.settings=['partition=a']", "Bad launcher.settings"),
    ],
)
def test_invalid_sweep_is_rejected_before_any_run(assert_command_fails, arguments, expected_message):
    assert_command_fails(f"sweep {arguments}", expected_message)
