"""Recognises demonstrations by their content, whatever file they are in."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

FINGERPRINT_FRAMES = 16
MIN_MATCHING_FRAMES = 3
# Coarser than the rounding error of a conversion, and finer than the difference between two episodes.
STATE_RESOLUTION = 1e-5
CHECKSUM_TOLERANCE = 2e-6


def compute_episode_digest(state: np.ndarray, actions: np.ndarray) -> str:
    """Return a hash of an episode's exact (T, state_dim) states and (T, action_dim) actions."""
    return hashlib.sha256(np.hstack([state, actions], dtype=np.float32).tobytes()).hexdigest()[:12]


def compute_fingerprints(states: Sequence[np.ndarray]) -> list[list[int]]:
    """Return, per episode, the hashes of a few states that it does not share with the others.

    The hashes are invariant to trimming, a shift of the actions, and conversion to another layout.
    """
    episode_hashes = [list(dict.fromkeys(_hash_frames(state))) for state in states]
    episode_counts = Counter(frame_hash for hashes in episode_hashes for frame_hash in hashes)
    fingerprints = []
    for hashes in episode_hashes:
        # Use the rarest frames: a scripted start occurs in every episode, and a duplicate has no unique frame.
        min_episode_count = min(episode_counts[frame_hash] for frame_hash in hashes)
        distinctive_hashes = [frame_hash for frame_hash in hashes if episode_counts[frame_hash] == min_episode_count]
        indices = np.unique(np.linspace(0, len(distinctive_hashes) - 1, FINGERPRINT_FRAMES).astype(int))
        fingerprints.append([distinctive_hashes[index] for index in indices])
    return fingerprints


class EpisodeRecognizer:
    """Tests whether an episode, or a part of it, is one of a known set."""

    def __init__(self, digests: Iterable[str], fingerprints: Sequence[Sequence[int]]) -> None:
        self._digests = set(digests)
        self._required_counts = [min(MIN_MATCHING_FRAMES, len(fingerprint)) for fingerprint in fingerprints]
        self._episodes_by_hash = defaultdict(list)
        for episode_index, fingerprint in enumerate(fingerprints):
            for frame_hash in fingerprint:
                self._episodes_by_hash[frame_hash].append(episode_index)

    def is_known(self, episode: Mapping[str, np.ndarray]) -> bool:
        if compute_episode_digest(episode["state"], episode["action"]) in self._digests:
            return True
        match_counts = Counter(
            episode_index
            for frame_hash in set(_hash_frames(episode["state"]))
            for episode_index in self._episodes_by_hash.get(frame_hash, ())
        )
        return any(match_count >= self._required_counts[index] for index, match_count in match_counts.items())


def compute_sensor_checksums(episode: Mapping[str, np.ndarray], keys: Iterable[str]) -> list[float]:
    """Return a weighted mean of each (T, ...) array. Unlike a hash, it can be compared up to a processor's rounding."""
    checksums = []
    for key in keys:
        mean_frame = episode[key].mean(axis=0, dtype=np.float32).ravel()
        weights = 1 + np.arange(mean_frame.size) % 7
        checksums.append(float(np.average(mean_frame, weights=weights)))
    return checksums


def are_checksums_equal(expected: Sequence[Sequence[float]], actual: Sequence[Sequence[float]]) -> bool:
    is_same_shape = np.shape(expected) == np.shape(actual)
    return is_same_shape and np.allclose(expected, actual, rtol=CHECKSUM_TOLERANCE, atol=CHECKSUM_TOLERANCE)


def _hash_frames(state: np.ndarray) -> list[int]:
    quantized_state = np.rint(state.astype(float) / STATE_RESOLUTION).astype("<i8")
    return [int.from_bytes(hashlib.blake2b(frame.tobytes(), digest_size=6).digest()) for frame in quantized_state]
