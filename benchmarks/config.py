"""The options of `tcfm bench`, and the schema of the suite files in `configs/suite`."""

from dataclasses import dataclass, field
from pathlib import Path

from omegaconf import MISSING

from ..core.errors import require, require_range
from ..core.run_directory import RESULT
from ..workflows.evaluation.seeds import FIRST_TEST_SEED
from ..workflows.launchers import LAUNCHER_HELP, Launcher
from ..workflows.options import option, preset, require_seeds, require_worker_count

# These suites measure latency, so they must run on the machine that their result describes.
TIMED_SUITES = ("speed", "constraints")


@dataclass
class Variant:
    """One experimental condition, which is one row of a suite's table.

    Attributes:
        overrides: `key=value` arguments, applied after the suite's own.
        test_overrides: `sensors.*` arguments that apply to the evaluation only.
        demonstrations: The number of demonstrations per task.
    """

    overrides: list[str] = field(default_factory=list)
    test_overrides: list[str] = field(default_factory=list)
    demonstrations: int = 10

    def __post_init__(self) -> None:
        require_range("demonstrations", self.demonstrations, 1, 500)


@dataclass
class SuiteConfig:
    """The contents of a suite file.

    Attributes:
        name: Selects the speed, constraints or robosuite suite. Any other name is a success suite.
        tasks: The tasks to run. In a success suite, an empty list selects all MetaWorld tasks.
        repeats: The number of training seeds. Each has its own demonstrations and evaluation seeds.
        episodes: The number of evaluation episodes per task and repeat.
        first_start: The first evaluation seed. Use 50000 for tuning, and the default for final figures.
        overrides: `key=value` arguments that apply to every variant.
        variants: The conditions to compare, by name. The first gives the headline success rate.
        routes: The names of the variants that also run the two-route multimodality test.
        parts: The parts of the speed or constraints suite to run. An empty list selects all of them.
    """

    name: str
    tasks: list[str] = field(default_factory=list)
    repeats: int = 1
    episodes: int = 50
    first_start: int = FIRST_TEST_SEED
    overrides: list[str] = field(default_factory=list)
    variants: dict[str, Variant] = field(default_factory=dict)
    routes: list[str] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        require_range("suite.repeats", self.repeats, 1, 20)
        require_range("suite.episodes", self.episodes, 1, 1000)
        require_range("suite.first_start", self.first_start, 0, 2**31)


@dataclass
class BenchmarkConfig:
    suite: SuiteConfig = preset("The suite. Override its keys as in suite.tasks=[push,reach]", MISSING)
    out: Path | None = option("The output directory. The default is runs/SUITE", None)
    data: Path | None = option("For suite=robosuite: a raw robosuite file, or a directory of them", None)
    seed: int = option("The seed of the first repeat. Each repeat has its own demonstrations and training seed", 0)
    workers: int | None = option("The number of single-threaded processes. The default is one per core", None)
    device: str = option("auto, cpu, cuda or cuda:N", "auto")
    launcher: Launcher = option(LAUNCHER_HELP, Launcher())
    overwrite: bool = option("Repeat the measurements that out= already holds", False)

    def __post_init__(self) -> None:
        require_seeds(self.seed)
        require_worker_count(self.workers)
        suite_name = self.suite.name
        if self.launcher.name:
            require(
                suite_name not in TIMED_SUITES,
                f"suite={suite_name} measures latency on this machine, so it takes no launcher. Remove launcher.name=.",
            )
            require(suite_name != "robosuite", "suite=robosuite takes no launcher. Use workers=.")
        if self.data:
            require(suite_name == "robosuite", f"data= is for suite=robosuite, got suite={suite_name}.")
        if suite_name == "constraints":
            require(
                self.device in ("auto", "cpu"),
                f"suite=constraints runs on the CPU, got device={self.device}. Remove device=.",
            )


def require_same_settings(output_directory: Path, settings_digest: str) -> None:
    """Raise if `output_directory` holds a result that was measured with other settings."""
    result_path = output_directory / RESULT
    require(
        not result_path.exists() or settings_digest.encode() in result_path.read_bytes(),
        f"{output_directory} holds a result with other settings. Choose another out=, or add overwrite=true.",
    )
