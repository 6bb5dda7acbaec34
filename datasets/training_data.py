"""Preprocessed demonstrations, and the observation histories and action chunks that training samples from them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..core.actions import ActionLayout
from ..core.backend import Preprocess, ProcessedObservation, stack_observations
from ..core.errors import TcfmError, require
from ..core.policy_spec import Chunking
from ..core.specs import ActionSpec
from .analysis.trajectory import Trajectory
from .analysis.undeclared_columns import find_switch_columns
from .identity import compute_episode_digest
from .spooled_array import SpooledArray


@dataclass(frozen=True)
class Demonstrations:
    """Preprocessed episodes, concatenated into F frames.

    Attributes:
        clouds: (F, views, points, channels).
        state: (F, state_dim).
        actions: (F, action_dim).
        lengths: (episode_count,) the number of frames in each episode.
        recorded: Each episode as it is in the dataset, if resampling has changed its frames or actions.
        sensor_checksums: For each episode, the checksums of each view's raw arrays.
    """

    clouds: SpooledArray
    state: np.ndarray
    actions: np.ndarray
    lengths: np.ndarray
    recorded: list[Trajectory] | None = None
    sensor_checksums: list[list[float]] = field(default_factory=list)

    @classmethod
    def from_episodes(
        cls, episodes: Iterable[dict[str, np.ndarray]], preprocess: Preprocess, temporary_directory: Path | None = None
    ) -> Demonstrations:
        """Preprocess raw episodes. Clouds that exceed the memory limit go to a file in `temporary_directory`."""
        clouds = SpooledArray(temporary_directory)
        states = []
        actions = []
        for episode_index, episode in enumerate(episodes):
            frames = preprocess_episode(episode, preprocess, episode_index)
            clouds.append(frames.clouds)
            states.append(frames.state)
            actions.append(np.array(episode["action"]))
        require(actions, "The dataset has no episodes.")
        return cls(
            clouds=clouds,
            state=np.concatenate(states),
            actions=np.concatenate(actions),
            lengths=np.array([len(episode_actions) for episode_actions in actions]),
        )

    @property
    def episode_ends(self) -> np.ndarray:
        """(episode_count,) the index after each episode's last frame."""
        return np.cumsum(self.lengths)

    @property
    def episode_offsets(self) -> np.ndarray:
        """(episode_count,) the index of each episode's first frame."""
        return self.episode_ends - self.lengths

    def split_episodes(self, values: np.ndarray) -> list[np.ndarray]:
        """Split (F, ...) per-frame `values` into one array per episode."""
        return np.split(values, self.episode_offsets[1:])

    def get_frames(self, frame_indices: np.ndarray) -> ProcessedObservation:
        """Return the clouds and states at `frame_indices`, which may have any shape."""
        return ProcessedObservation(self.clouds[frame_indices], self.state[frame_indices])

    def get_recorded_trajectories(self) -> list[Trajectory]:
        """Return each episode's states and actions as they are in the dataset."""
        if self.recorded is not None:
            return self.recorded
        return list(map(Trajectory, self.split_episodes(self.state), self.split_episodes(self.actions), strict=True))

    def compute_episode_digests(self) -> list[str]:
        """Return a digest of each episode's recorded states and actions."""
        return [compute_episode_digest(episode.state, episode.actions) for episode in self.get_recorded_trajectories()]

    def compute_window_indices(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute the indices at (W,) `offsets` from every frame, clamped to that frame's episode.

        Returns:
            (F, W) frame indices, and a (F, W) mask of those that were clamped.
        """
        first_indices = np.repeat(self.episode_offsets, self.lengths)[:, None]
        last_indices = np.repeat(self.episode_ends - 1, self.lengths)[:, None]
        unclamped_indices = np.arange(len(self.actions))[:, None] + offsets
        frame_indices = unclamped_indices.clip(first_indices, last_indices)
        return frame_indices, frame_indices != unclamped_indices

    def get_history_indices(self, chunking: Chunking) -> np.ndarray:
        """Return the (F, history) frame indices that end at each frame, padded with the episode's first frame."""
        frame_indices, _ = self.compute_window_indices(np.arange(1 - chunking.history, 1))
        return frame_indices

    def make_action_chunks(self, chunking: Chunking, spec: ActionSpec) -> np.ndarray:
        """Return the (F, horizon, action_dim) actions that start at each frame, padded with the hold action."""
        max_length = max(map(len, self.get_recorded_trajectories()))
        require(
            chunking.horizon <= max_length,
            f"The horizon ({chunking.horizon}) is longer than the longest episode ({max_length} steps). "
            "Reduce policy.chunking.horizon.",
        )
        frame_indices, is_padding = self.compute_window_indices(np.arange(chunking.horizon))
        chunks = self.actions[frame_indices]
        switch_columns = find_switch_columns(self.actions, spec)
        chunks[is_padding] = ActionLayout.from_spec(spec).make_hold_action(chunks[is_padding], switch_columns)
        return chunks


def preprocess_episode(
    episode: dict[str, np.ndarray], preprocess: Preprocess, episode_index: int
) -> ProcessedObservation:
    """Preprocess and stack every frame of a raw episode. `episode_index` identifies it in error messages."""
    frames = []
    for frame_index in range(len(episode["action"])):
        try:
            frames.append(preprocess(get_episode_frame(episode, frame_index), first=frame_index == 0))
        except TcfmError as error:
            raise TcfmError(f"Episode {episode_index}, frame {frame_index}: {error}") from error
    return stack_observations(frames)


def get_episode_frame(episode: dict[str, np.ndarray], frame_index: int) -> dict[str, np.ndarray]:
    """Return one frame of each of a raw episode's arrays."""
    return {key: frames[frame_index] for key, frames in episode.items()}
