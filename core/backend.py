"""The interface between a `Policy` and the runtime that evaluates its network."""

from typing import NamedTuple, Protocol

import numpy as np

from .specs import Observation


class ProcessedObservation(NamedTuple):
    """Preprocessed observations in physical units. Both arrays have the same leading axes.

    Attributes:
        clouds: (..., views, points, channels) point clouds, in metres in the base frame.
        state: (..., state_dim) robot state.
    """

    clouds: np.ndarray
    state: np.ndarray


def stack_observations(frames: list[ProcessedObservation]) -> ProcessedObservation:
    """Stack `frames` along a new leading axis."""
    return ProcessedObservation(
        clouds=np.array([frame.clouds for frame in frames]),
        state=np.array([frame.state for frame in frames]),
    )


class Preprocess(Protocol):
    def __call__(self, observation: Observation, first: bool = True) -> ProcessedObservation:
        """Convert one observation to network input. `first` is true for the first frame of an episode."""
        ...


class Backend(Protocol):
    def infer(
        self, observation_history: ProcessedObservation, noise: np.ndarray, prefix: np.ndarray, prefix_length: int
    ) -> np.ndarray:
        """Sample one action chunk. The result depends only on the arguments.

        Args:
            observation_history: The last `chunking.history` frames, oldest first.
            noise: (horizon, action_dim) standard normal noise.
            prefix: (horizon, action_dim) committed actions, padded to the horizon.
            prefix_length: The number of rows of `prefix` that the chunk must start with.

        Returns:
            (horizon, action_dim) actions, in the units of the canonical `ActionSpec`.
        """
        ...


class InferenceRequest(NamedTuple):
    """The arguments of `Backend.infer`, and the tool's recent motion, which constraints need.

    The field names are keys of the serving protocol.

    Attributes:
        executed: (n, action_dim) the most recently executed actions, oldest first.
        blocked: (3,) the base-frame direction in which contact stops the tool from tracking its commands. The norm
            is the fraction of the commanded motion that was lost.
        first: Whether this is the episode's first plan under the current constraints.
    """

    observation_history: ProcessedObservation
    noise: np.ndarray
    prefix: np.ndarray
    prefix_length: int
    executed: np.ndarray
    blocked: np.ndarray = np.zeros(3)
    first: bool = False

    @property
    def backend_arguments(self) -> tuple[ProcessedObservation, np.ndarray, np.ndarray, int]:
        """The positional arguments of `Backend.infer`."""
        return self.observation_history, self.noise, self.prefix, self.prefix_length


def make_model_inputs(
    observation_history: ProcessedObservation, noise: np.ndarray, prefix: np.ndarray, prefix_length: int
) -> dict[str, np.ndarray]:
    """Convert the arguments of `Backend.infer` to the network's named inputs, with a batch axis of length 1."""
    float_arrays = {
        "clouds": observation_history.clouds,
        "state": observation_history.state,
        "noise": noise,
        "prefix": prefix,
    }
    inputs = {name: np.asarray(array, np.float32)[None] for name, array in float_arrays.items()}
    return inputs | {"prefix_length": np.array([prefix_length], np.int64)}
