"""Cases that time whole commands, including start-up. Each baseline is a minimal version of the costliest step."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ...core.errors import require
from .cases import Baseline, Case, Timer
from .fixtures import BASE_SIZE, LONG_SIZE, SCHEMA_KEYS, TASK, WIDE_SIZE, Fixtures
from .timing import measure_call_milliseconds, measure_median_milliseconds

TRAINING_STEP_COUNT = 10
EPISODE_COUNTS = (10, 100)
MAX_ERROR_LENGTH = 500


def make_command_cases(fixtures: Fixtures) -> Iterator[Case]:
    yield from _make_help_cases()
    yield from _make_simulation_cases(fixtures)
    yield from _make_dataset_cases(fixtures)


def _make_help_cases() -> Iterator[Case]:
    import_torch = partial(_run_python, "-c", "import torch")
    baseline = Baseline("`import torch`", partial(measure_median_milliseconds, import_torch))
    for arguments in ("--help", "train --help"):
        print_help = partial(_run_python, "-m", "tcfm.cli", *arguments.split())
        yield Case(f"`{arguments}`", "", partial(measure_median_milliseconds, print_help), baseline)


def _make_simulation_cases(fixtures: Fixtures) -> Iterator[Case]:
    from .osmesa_renderer import has_osmesa

    run_directory = fixtures.get_trained_run()  # This also fills numba's cache, so no case pays for compilation.
    baselines = {
        episode_count: Baseline(
            "the expert, with OSMesa's depth", _make_timer(_run_expert_with_osmesa, fixtures.seed, episode_count)
        )
        for episode_count in EPISODE_COUNTS
    }
    arguments_by_command = {
        "collect": [f"task={TASK}", f"seed={fixtures.seed}"],
        "eval": [f"run={run_directory}", "device=cpu"],
    }
    for command, arguments in arguments_by_command.items():
        output_path = fixtures.get_output_path(command)
        for episode_count in EPISODE_COUNTS:
            yield Case(
                interface=f"`{command}`",
                input=f"{episode_count} episodes",
                timer=_make_command_timer(command, [*arguments, f"episodes={episode_count}"], output_path),
                baseline=baselines[episode_count] if has_osmesa() else None,
                is_tenfold=episode_count != EPISODE_COUNTS[0],
            )


def _make_dataset_cases(fixtures: Fixtures) -> Iterator[Case]:
    schema_arguments = [f"{key}={value}".replace(" ", "") for key, value in SCHEMA_KEYS.items()]
    for size in (BASE_SIZE, LONG_SIZE, WIDE_SIZE):
        make_case = partial(Case, input=str(size), is_tenfold=size != BASE_SIZE)
        buffer_path = fixtures.get_replay_buffer(size)
        buffer_arguments = [f"data={buffer_path}", *schema_arguments]
        yield make_case(
            interface="`inspect`",
            timer=_make_command_timer("inspect", buffer_arguments, fixtures.get_output_path("inspect")),
            baseline=Baseline("zarr loads it", _make_timer(_load_with_zarr, buffer_path, None)),
        )
        copy_path = fixtures.get_output_path("zarr")
        yield make_case(
            interface="`import`",
            timer=_make_command_timer("import", buffer_arguments, fixtures.get_store_path(size)),
            baseline=Baseline("zarr copies it", _make_timer(_load_with_zarr, buffer_path, copy_path)),
        )
        # The import case has run by now, so this reuses its output.
        train_arguments = [f"data={fixtures.get_store(size)}", f"steps={TRAINING_STEP_COUNT}", "device=cpu"]
        run_directory = fixtures.get_output_path("train")
        dp3_timer = _make_command_timer("train", [*train_arguments, "policy=simple_dp3"], run_directory)
        yield make_case(
            interface=f"`train steps={TRAINING_STEP_COUNT}`",
            timer=_make_command_timer("train", [*train_arguments, "policy=default"], run_directory),
            baseline=Baseline("`simple_dp3`", dp3_timer),
        )


def _make_command_timer(command: str, arguments: list[str], output_path: Path) -> Timer:
    return _make_timer(_run_python, "-m", "tcfm.cli", command, *arguments, f"out={output_path}", "overwrite=true")


def _make_timer(function: Callable[..., object], *arguments: object) -> Timer:
    return partial(measure_call_milliseconds, partial(function, *arguments))


def _run_python(*arguments: str) -> None:
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    require(process.returncode == 0, f"python {' '.join(arguments[:3])} failed: {process.stderr[-MAX_ERROR_LENGTH:]}")


def _load_with_zarr(buffer_path: Path, copy_path: Path | None) -> None:
    """Load each array into memory whole, as DP3 does, and write it under `copy_path` if that is given."""
    import zarr

    for name, array in zarr.open_group(buffer_path / "data", mode="r").arrays():
        values = array[...]
        if copy_path:
            zarr.create_array(copy_path / name, data=values, chunks=array.chunks, overwrite=True)  # type: ignore[arg-type]


def _run_expert_with_osmesa(first_seed: int, episode_count: int) -> None:
    """Run the scripted expert, render the fixed view at every step, and store nothing."""
    from ...envs.metaworld import MetaWorldEnv
    from .osmesa_renderer import OsMesaDepthRenderer

    env = MetaWorldEnv(TASK)
    env.reset(seed=first_seed)
    camera = env.get_camera(env.observation_spec.views[0])
    with OsMesaDepthRenderer(env.model, env.data, camera.shape) as renderer:
        for seed in range(first_seed, first_seed + episode_count):
            env.reset(seed=seed)
            while True:
                renderer.draw(camera)
                _, is_over, success = env.step_physics(env.get_expert_action())
                if is_over or success:
                    break
