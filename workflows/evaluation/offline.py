"""Evaluation without a simulator: the error between sampled and demonstrated action chunks."""

from dataclasses import dataclass

import numpy as np

from ...core.geometry.rotations import to_rotation
from ...core.policy import Policy
from ...core.specs import ActionSpec

MILLIMETRES_PER_METRE = 1000

type ComponentKey = tuple[str, str]  # The name and unit of one component of the action.


@dataclass(frozen=True)
class ActionError:
    """Mean errors of one component of the action, over the next action and over whole chunks.

    The `repeat_last` fields are for a baseline that repeats the demonstrator's previous action.
    """

    name: str
    unit: str
    policy_next: float
    repeat_last_next: float
    policy_chunk: float
    repeat_last_chunk: float


@dataclass(frozen=True)
class ActionErrorSummary:
    """The content of an offline evaluation's `result.json`."""

    data: str
    episodes: int
    frames: int
    errors: list[ActionError]

    def __str__(self) -> str:
        lines = [
            f"Mean error on {self.episodes} held-out episodes, with that of repeating the last action in brackets:"
        ]
        lines += [
            f"  {error.name} ({error.unit}): next action {error.policy_next:.3g} ({error.repeat_last_next:.3g}), "
            f"whole chunk {error.policy_chunk:.3g} ({error.repeat_last_chunk:.3g})"
            for error in self.errors
        ]
        return "\n".join(lines)


class ActionErrorAccumulator:
    """Sums action errors over episodes. A first frame is not scored, since the baseline has no previous action there.

    Attributes:
        frame_count: The number of frames that were scored.
        first_episode_actions: The first episode's demonstrated and predicted next actions, each (T, action_dim).
    """

    def __init__(self, policy: Policy, seed: int) -> None:
        self.frame_count = 0
        self.first_episode_actions: tuple[np.ndarray, ...] = ()
        self._policy = policy
        self._seed = seed
        self._episode_count = 0
        self._chunk_action_count = 0
        # Each value is the (2,) error sum of the policy and of the baseline.
        self._next_action_sums: dict[ComponentKey, np.ndarray] = {}
        self._chunk_sums: dict[ComponentKey, np.ndarray] = {}

    def add_episode(self, episode: dict[str, np.ndarray]) -> None:
        """Sample a chunk at every frame of `episode`, whose arrays are (T, ...), and add its errors."""
        actions = episode["action"]
        self._policy.reset(seed=self._seed + self._episode_count)
        observations = ({key: frames[index] for key, frames in episode.items()} for index in range(len(actions)))
        chunks = np.array([self._policy.plan(observation) for observation in observations])
        if self._episode_count == 0:
            self.first_episode_actions = (actions, chunks[:, 0])
        self._episode_count += 1
        if len(actions) >= 2:
            self._add_errors(actions, chunks)

    def summarize_errors(self, dataset_name: str) -> ActionErrorSummary:
        errors = []
        for name, unit in self._chunk_sums:
            policy_next, baseline_next = (self._next_action_sums[name, unit] / self.frame_count).tolist()
            policy_chunk, baseline_chunk = (self._chunk_sums[name, unit] / self._chunk_action_count).tolist()
            errors.append(
                ActionError(
                    name=name,
                    unit=unit,
                    policy_next=policy_next,
                    repeat_last_next=baseline_next,
                    policy_chunk=policy_chunk,
                    repeat_last_chunk=baseline_chunk,
                )
            )
        return ActionErrorSummary(
            data=dataset_name, episodes=self._episode_count, frames=self.frame_count, errors=errors
        )

    def _add_errors(self, actions: np.ndarray, chunks: np.ndarray) -> None:
        """Compare (T, horizon, action_dim) chunks with the (T, action_dim) demonstrated actions that they cover."""
        all_frame_indices = np.arange(len(actions))[:, None]
        is_within_episode = all_frame_indices + np.arange(chunks.shape[1]) < len(actions)
        frame_indices, offsets = np.nonzero((all_frame_indices > 0) & is_within_episode)
        demonstrated = actions[frame_indices + offsets]
        action_spec = self._policy.card.action
        policy_errors = _compute_errors(action_spec, chunks[frame_indices, offsets], demonstrated)
        baseline_errors = _compute_errors(action_spec, actions[frame_indices - 1], demonstrated)
        for key in policy_errors:
            errors = np.array([policy_errors[key], baseline_errors[key]], float)
            self._next_action_sums[key] = self._next_action_sums.get(key, 0) + errors[:, offsets == 0].sum(axis=1)
            self._chunk_sums[key] = self._chunk_sums.get(key, 0) + errors.sum(axis=1)
        self.frame_count += len(actions) - 1
        self._chunk_action_count += len(frame_indices)


def _compute_errors(
    action_spec: ActionSpec, predicted: np.ndarray, demonstrated: np.ndarray
) -> dict[ComponentKey, np.ndarray]:
    """Return the (N,) errors of each component of two (N, action_dim) arrays of actions."""
    errors = {}
    pose_columns: list[int] = []
    if action_spec.translation and action_spec.metres_per_unit:
        pose_columns += action_spec.translation
        distances = np.linalg.norm((predicted - demonstrated)[:, action_spec.translation], axis=1)
        errors["translation", "mm"] = MILLIMETRES_PER_METRE * action_spec.metres_per_unit * distances
    if action_spec.rotation:
        pose_columns += action_spec.rotation
        rotation_form = "rotvec" if action_spec.kind == "delta" else "6d"
        scale = action_spec.radians_per_unit
        predicted_rotation = to_rotation(scale * predicted[:, action_spec.rotation], rotation_form)
        demonstrated_rotation = to_rotation(scale * demonstrated[:, action_spec.rotation], rotation_form)
        errors["rotation", "degrees"] = np.degrees((predicted_rotation.inv() * demonstrated_rotation).magnitude())
    for column, name in enumerate(action_spec.names):
        if column not in pose_columns:
            errors[f"{column}: {name}", "as recorded"] = np.abs(predicted[:, column] - demonstrated[:, column])
    return errors
