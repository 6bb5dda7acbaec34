"""The interface through which training reads demonstrations in any layout."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol

import numpy as np

from ..core.policy_spec import Provenance
from ..core.specs import ActionSpec, ObservationSpec


class EpisodeSource(Protocol):
    """A sequence of episodes with their specs."""

    @property
    def observation(self) -> ObservationSpec: ...

    @property
    def action(self) -> ActionSpec: ...

    @property
    def provenance(self) -> Provenance: ...

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        """Yield each episode's (T, ...) action and observation arrays. Iteration can be repeated."""
        ...


@dataclass(frozen=True)
class EpisodeList:
    """An `EpisodeSource` of episodes in memory."""

    observation: ObservationSpec
    action: ActionSpec
    episodes: Sequence[dict[str, np.ndarray]]
    provenance: Provenance = field(default_factory=Provenance)

    def __len__(self) -> int:
        return len(self.episodes)

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        return iter(self.episodes)


class FirstEpisodes:
    """An `EpisodeSource` of the first `episode_count` episodes of `source`."""

    def __init__(self, source: EpisodeSource, episode_count: int) -> None:
        self.observation = source.observation
        self.action = source.action
        self.provenance = source.provenance
        self._source = source
        self._episode_count = episode_count

    def __len__(self) -> int:
        return self._episode_count

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        return islice(self._source, self._episode_count)
