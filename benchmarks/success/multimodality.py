"""Tests whether a policy keeps two demonstrated routes apart, or averages them into the obstacle between them.

The end effector starts in front of a post. Six demonstrations in ten pass the post on the left and four on the right,
and the observation does not indicate the side.
"""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from ...core.specs import ActionSpec, ObservationSpec, ViewSpec
from ...core.utils.atomic_io import write_json
from ...datasets.preparation import prepare_training_data
from ...datasets.source import EpisodeList
from ...policy import devices
from ...policy.backends.factory import make_torch_policy
from ...policy.config import PolicyConfig
from ...policy.training.trainer import Trainer
from .jobs import RESULTS_DIRECTORY_NAME, compute_digest
from .tables import format_markdown_table

# The sign of the lateral motion.
LEFT = 1
RIGHT = -1
DEMONSTRATED_SIDES = (LEFT,) * 6 + (RIGHT,) * 4

# The scene, in metres.
MIN_POST_DISTANCE = 0.07
MAX_POST_DISTANCE = 0.1
POST_RADIUS = 0.015
POST_HEIGHT = 0.1
TOOL_HEIGHT = 0.05
METRES_PER_UNIT = 0.01

LAYOUT_COUNT = 16
EPISODE_LENGTH = 20
POINT_COUNT = 64
GOLDEN_ANGLE = 2.4  # In radians. It distributes the points evenly around the post.
MAX_LATERAL_ACTION = 0.8

SAMPLE_COUNT = 1000
SCORED_ACTION_COUNT = 4
# A chunk follows a route if its lateral motion is at least this fraction of a demonstration's.
ROUTE_THRESHOLD = 0.5

OBSERVATION_SPEC = ObservationSpec((ViewSpec("fixed", (POINT_COUNT,)),), ("x", "y", "z"), tool_position=(0, 1, 2))
ACTION_SPEC = ActionSpec(
    ("dx", "dy", "dz"), "delta", "base", (0, 1, 2), metres_per_unit=METRES_PER_UNIT, bounds=((-1, 1),) * 3
)


@dataclass(frozen=True)
class RouteFractions:
    """The fractions of sampled chunks that go left, right, or between the two routes."""

    left: float
    right: float
    between: float


def make_demonstration(post_distance: float, side: int) -> dict[str, np.ndarray]:
    """Return an episode that passes a post `post_distance` metres ahead on `side`, which is `LEFT` or `RIGHT`."""
    angles = GOLDEN_ANGLE * np.arange(POINT_COUNT)
    post_x = post_distance + POST_RADIUS * np.cos(angles)
    post_y = POST_RADIUS * np.sin(angles)
    post_z = np.linspace(0, POST_HEIGHT, POINT_COUNT)
    post_points = np.stack([post_x, post_y, post_z], axis=1)

    # The episode ends as far behind the post as it starts in front of it.
    forward_actions = np.full(EPISODE_LENGTH, post_distance * (2 / METRES_PER_UNIT) / EPISODE_LENGTH)
    lateral_actions = side * MAX_LATERAL_ACTION * np.cos(np.linspace(0, np.pi, EPISODE_LENGTH))
    actions = np.stack([forward_actions, lateral_actions, np.zeros(EPISODE_LENGTH)], axis=1)
    tool_positions = METRES_PER_UNIT * (actions.cumsum(axis=0) - actions) + [0, 0, TOOL_HEIGHT]

    episode = {
        "state": tool_positions,
        "action": actions,
        "fixed_points": np.broadcast_to(post_points, (EPISODE_LENGTH, POINT_COUNT, 3)),
    }
    return {key: array.astype(np.float32) for key, array in episode.items()}


def measure_routes(config: PolicyConfig, seed: int) -> RouteFractions:
    """Train a policy on both routes, and classify the first chunks that it samples for unseen post distances."""
    episodes = [
        make_demonstration(post_distance, side)
        for post_distance in np.linspace(MIN_POST_DISTANCE, MAX_POST_DISTANCE, LAYOUT_COUNT)
        for side in DEMONSTRATED_SIDES
    ]
    source = EpisodeList(OBSERVATION_SPEC, ACTION_SPEC, episodes)
    policy_spec, training_data = prepare_training_data(source, config.clouds, config.chunking)
    trainer = Trainer(policy_spec, training_data, config, seed, "cpu")
    trainer.run_to_completion()
    policy = make_torch_policy(trainer.policy_model, trainer.device)

    # A ratio of 1 is the left route, and -1 is the right route.
    lateral_ratios = np.empty(SAMPLE_COUNT)
    for sample_index, post_distance in enumerate(np.linspace(MIN_POST_DISTANCE, MAX_POST_DISTANCE, SAMPLE_COUNT)):
        left_episode = make_demonstration(post_distance, LEFT)
        policy.reset(seed=sample_index)
        chunk = policy.plan({key: frames[0] for key, frames in left_episode.items()})[:SCORED_ACTION_COUNT]
        lateral_ratios[sample_index] = chunk[:, 1].sum() / left_episode["action"][: len(chunk), 1].sum()
    return RouteFractions(
        left=float(np.mean(lateral_ratios >= ROUTE_THRESHOLD)),
        right=float(np.mean(lateral_ratios <= -ROUTE_THRESHOLD)),
        between=float(np.mean(np.abs(lateral_ratios) < ROUTE_THRESHOLD)),
    )


def get_result_path(config: PolicyConfig, seed: int, output_directory: Path) -> Path:
    return output_directory / RESULTS_DIRECTORY_NAME / f"routes-{compute_digest([config, seed])}.json"


def load_or_measure_routes(config: PolicyConfig, seed: int, output_directory: Path) -> RouteFractions:
    """Return the stored result for these settings, after measuring it if there is none."""
    result_path = get_result_path(config, seed, output_directory)
    if not result_path.exists():
        devices.set_thread_count(1)
        write_json(result_path, measure_routes(config, seed))
    return msgspec.json.decode(result_path.read_bytes(), type=RouteFractions)


def format_route_table(results: dict[str, RouteFractions]) -> str:
    """Return a Markdown table with one row per variant, or an empty string if there are no results."""
    if not results:
        return ""
    left_percent = 100 * DEMONSTRATED_SIDES.count(LEFT) // len(DEMONSTRATED_SIDES)
    header = ["Variant", f"Left % (shown {left_percent})", f"Right % (shown {100 - left_percent})", "Between %"]
    rows = [
        [name, f"{100 * fractions.left:.1f}", f"{100 * fractions.right:.1f}", f"{100 * fractions.between:.1f}"]
        for name, fractions in results.items()
    ]
    return "\n" + format_markdown_table(header, rows)
