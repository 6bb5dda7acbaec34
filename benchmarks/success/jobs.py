"""A success suite's unit of work, and the file that holds its result.

Files are named by a digest of the job's settings, so changed settings never reuse an old result. Renaming or
reordering a field of `TrainingSettings` or `BenchmarkJob` changes every digest, and orphans users' finished jobs.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from ...envs.settings import Sensors
from ...policy.config import PolicyConfig

SEEDS_PER_REPEAT = 1000
DIGEST_LENGTH = 12
RESULTS_DIRECTORY_NAME = "cells"

# Control conditions: ways to act without perception, which must fail on a well-designed tabletop task.
STATE_ONLY_CONTROL = "state-only"
REPLAY_CONTROL = "replay"
CONTROLS = (STATE_ONLY_CONTROL, REPLAY_CONTROL)


@dataclass(frozen=True)
class TrainingSettings:
    """Everything that determines a policy's weights.

    Attributes:
        seed: The index of the repeat, which seeds both the demonstrations and training.
        demonstrations: The number of demonstrations.
        control: One of `CONTROLS`. If it is unset, it is left out of the digest.
    """

    task: str
    seed: int
    demonstrations: int
    sensors: Sensors
    policy: PolicyConfig
    control: str | msgspec.UnsetType = msgspec.UNSET

    @property
    def file_stem(self) -> str:
        return f"{self.task}-{compute_digest(self)}"


@dataclass(frozen=True)
class BenchmarkJob:
    """The training and evaluation of one variant on one task with one seed.

    Attributes:
        test_sensors: The cameras during evaluation.
        first_start: The first evaluation seed.
        episodes: The number of evaluation episodes.
    """

    training: TrainingSettings
    test_sensors: Sensors
    first_start: int
    episodes: int

    @property
    def evaluation_seeds(self) -> range:
        return range(self.first_start, self.first_start + self.episodes)

    def get_result_path(self, output_directory: Path) -> Path:
        return output_directory / RESULTS_DIRECTORY_NAME / f"{self.training.task}-{compute_digest(self)}.json"

    def read_result(self, output_directory: Path) -> JobResult:
        return msgspec.json.decode(self.get_result_path(output_directory).read_bytes(), type=JobResult)


@dataclass(frozen=True)
class JobResult:
    """The stored result of a job. Successes are bit strings with one digit per episode, in which 1 is a success.

    Attributes:
        solved: The policy's successes.
        expert_solved: The scripted expert's successes on the same seeds.
        train_seconds: The training time on one thread, while the other workers run.
        peak_megabytes: The worker's peak resident memory so far.
        stages: For each stage of a tabletop task, the episodes that reached it.
    """

    solved: str
    expert_solved: str
    train_seconds: float
    peak_megabytes: float
    stages: dict[str, str] = field(default_factory=dict)


def compute_digest(settings: object) -> str:
    """Return a short hash of the JSON encoding of `settings`."""
    return hashlib.sha256(msgspec.json.encode(settings)).hexdigest()[:DIGEST_LENGTH]


def encode_successes(successes: Iterable[bool]) -> str:
    """Return a bit string such as "1101", with one digit per episode."""
    return "".join("1" if success else "0" for success in successes)
