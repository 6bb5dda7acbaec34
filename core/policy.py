"""The policy wrapper: preprocessing, observation history, seeded noise and the action queue, around any backend."""

import copy
import threading
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .backend import Backend, InferenceRequest, Preprocess, ProcessedObservation, stack_observations
from .constraints import Constraints
from .constraints.enforcer import BACKEND_INDEPENDENT_METHODS, ConstraintEnforcer, ConstraintStatistics
from .constraints.methods import Method
from .errors import TcfmError, require
from .execution import compute_execution_length
from .policy_spec import PolicySpec
from .source_format import ObservationConverter, RotationColumns
from .specs import Observation
from .utils.thread_guard import EpisodeThreadGuard

EXECUTED_HISTORY_LENGTH = 32  # The number of executed actions from which constraints estimate the tracking error.


class _QueuedAction(NamedTuple):
    canonical: np.ndarray
    output: np.ndarray  # In the format that `act` returns.


class Policy:
    """Maps observations to actions, on any backend.

    A policy that was trained on a converted file takes observations in that file's format or in the spec's, and
    returns actions in the same format as the latest observation. Internally, all actions are canonical.

    Attributes:
        card: The `PolicySpec`, with the observation and action specs.
        execution_length: The number of actions of the latest chunk that should run before the next plan.
        convert_source_observation: Recognises and converts the file's format. None accepts the spec's format only.
    """

    _source_rotation: RotationColumns | None

    def __init__(
        self,
        policy_spec: PolicySpec,
        preprocess: Preprocess,
        backend: Backend,
        methods: Mapping[str, Method] = BACKEND_INDEPENDENT_METHODS,
        convert_source_observation: ObservationConverter | None = None,
    ) -> None:
        self.convert_source_observation = convert_source_observation
        self.card = policy_spec
        self.preprocess = preprocess
        self.backend = backend
        self._enforcer = ConstraintEnforcer(policy_spec, methods, EXECUTED_HISTORY_LENGTH)
        self._thread_guard = EpisodeThreadGuard()
        self._backend_lock = threading.Lock()  # Clones share the backend, and a CUDA graph has one set of buffers.
        self._start_episode(seed=None)

    @property
    def constraints(self) -> Constraints | None:
        return self._enforcer.constraints

    @property
    def report(self) -> ConstraintStatistics:
        """The plans that the constraints have truncated in this episode."""
        return self._enforcer.statistics

    @property
    def needs_observation(self) -> bool:
        """Whether the next `act` reads its observation. If not, the caller may skip sensing and pass None."""
        return len(self._action_queue) < self.card.chunking.history

    def reset(self, seed: int | None = None) -> None:
        """Start an episode. The same seed and observations give the same actions."""
        with self._thread_guard.enter_call(starts_episode=True):
            self._start_episode(seed)

    def clone(self) -> Policy:
        """Return a policy with the same network and constraints and an episode of its own, for another thread."""
        clone = copy.copy(self)
        clone._enforcer = self._enforcer.clone()
        clone._thread_guard = EpisodeThreadGuard()
        clone._start_episode(seed=None)
        return clone

    def constrain(self, constraints: Constraints | None) -> None:
        """Replace the constraints, or remove them with None. Queued actions are discarded."""
        require(
            isinstance(constraints, Constraints | None), f"constrain takes Constraints or None, got {constraints!r}."
        )
        if constraints is not None:
            self._enforcer.check_compatibility(constraints)
        with self._thread_guard.wait_for_call():
            self._enforcer.set_constraints(constraints)
            self._action_queue.clear()

    def warm_up(self) -> None:
        """Run the backend and the constraint solver once, because their first call is often far slower."""
        inputs = {name: np.zeros(shape, np.float32) for name, shape in self.card.get_input_shapes().items()}
        observation_history = ProcessedObservation(inputs["clouds"], inputs["state"])
        self.backend.infer(observation_history, inputs["noise"], inputs["prefix"], 0)
        self._enforcer.warm_up()

    def act(self, observation: Observation | None) -> np.ndarray:
        """Return the (action_dim,) action for this control step, and plan a new chunk if the queue is empty.

        Args:
            observation: The current observation. It may be None while `needs_observation` is false.
        """
        with self._thread_guard.enter_call():
            if not self.needs_observation:
                self._has_skipped_observation = True
            elif observation is None:
                raise TcfmError("The policy needs an observation at this step, got None. Check needs_observation.")
            else:
                self.append_observation(observation)
            if not self._action_queue:
                chunk = self._sample_chunk(prefix=self._make_empty_actions())
                actions = chunk[: self.execution_length]
                self._action_queue.extend(map(_QueuedAction, actions, self._from_canonical(actions), strict=True))
            action = self._action_queue.popleft()
            self._enforcer.record_executed_actions(action.canonical[None])
            return action.output

    def plan(
        self, observation: Observation, prefix: np.ndarray | None = None, executed: np.ndarray | None = None
    ) -> np.ndarray:
        """Sample a chunk that starts at the current control step, and discard the actions that `act` has queued.

        Args:
            observation: The current observation, which is appended to the history.
            prefix: (n, action_dim) committed actions, which the chunk starts with and continues.
            executed: (n, action_dim) actions that have run since the previous plan, from which constraints estimate
                the tool's motion. By default, the tool is assumed to move as `prefix` starts, or to be at rest.

        Returns:
            (horizon, action_dim) actions.
        """
        with self._thread_guard.enter_call():
            self._action_queue.clear()
            self.append_observation(observation)
            canonical_prefix = self._to_canonical("prefix", prefix)
            if executed is None:
                self._enforcer.assume_executed_actions(canonical_prefix)
            else:
                self._enforcer.record_executed_actions(self._to_canonical("executed", executed))
            return self._from_canonical(self._sample_chunk(canonical_prefix))

    def append_observation(self, observation: Observation) -> None:
        """Add a control step's observation to the history, without planning."""
        with self._thread_guard.enter_call():
            frame = self.preprocess(self.convert_observation(observation), first=not self._observation_history)
            if self._has_skipped_observation:  # The network was trained on consecutive frames only.
                self._observation_history.clear()
            self._observation_history.append(frame)
            self._has_skipped_observation = False

    def convert_observation(self, observation: Observation) -> Observation:
        """Return `observation` with the spec's keys and units. Later actions are in the format that it came in."""
        converted = self.convert_source_observation(observation) if self.convert_source_observation else None
        source_format = self.card.provenance.source_format
        if converted is None or source_format is None:
            self._source_rotation = None
            return observation
        self._source_rotation = source_format.action_rotation
        return converted

    def infer_chunk(self, request: InferenceRequest) -> np.ndarray:
        """Sample one canonical chunk within the constraints, without using the observation history or the queue."""
        with self._backend_lock:
            return self._enforcer.infer_chunk(self.backend, request)

    def infer_executed_actions(self, prefix: np.ndarray) -> np.ndarray:
        """Return the (n, action_dim) canonical actions to assume when a caller does not pass `executed`."""
        return self._enforcer.infer_executed_actions(prefix)

    def validate_actions(
        self, parameter_name: str, actions: np.ndarray | None, action_dim: int | None = None
    ) -> np.ndarray:
        """Return a caller's actions as a finite (n, action_dim) float32 array, or raise `TcfmError`.

        Args:
            parameter_name: The name of `actions` in error messages.
            actions: The actions. None gives an empty array.
            action_dim: The expected number of columns. The default is that of canonical actions.
        """
        action_dim = action_dim or self.card.canonical_action.dimension
        if actions is None or not np.size(actions):
            return np.zeros((0, action_dim), np.float32)
        shape = np.shape(actions)
        require(shape[1:] == (action_dim,), f"{parameter_name} must have shape (n, {action_dim}), got {shape}.")
        require(np.isfinite(actions).all(), f"{parameter_name} holds NaN or infinity.")
        return np.asarray(actions, np.float32)

    def convert_to_spec_actions(self, parameter_name: str, actions: np.ndarray) -> np.ndarray:
        """Convert (n, width) actions from the format that the policy returns to that of `card.action`."""
        if rotation := self._source_rotation:
            actions = rotation.convert_vectors(self.validate_actions(parameter_name, actions, rotation.width))
        return self.validate_actions(parameter_name, actions, self.card.action.dimension)

    def _start_episode(self, seed: int | None) -> None:
        self.execution_length = self.card.chunking.execute
        self._observation_history: deque[ProcessedObservation] = deque(maxlen=self.card.chunking.history)
        self._has_skipped_observation = False
        self._action_queue: deque[_QueuedAction] = deque()
        self._source_rotation = None
        self._rng = np.random.default_rng(seed)
        self._enforcer.start_episode()

    def _make_empty_actions(self) -> np.ndarray:
        return np.zeros((0, self.card.canonical_action.dimension), np.float32)

    def _to_canonical(self, parameter_name: str, actions: np.ndarray | None) -> np.ndarray:
        if actions is None or not np.size(actions):
            return self._make_empty_actions()
        spec_actions = self.convert_to_spec_actions(parameter_name, actions)
        return self.card.action_representation.to_canonical(spec_actions, self._observation_history[-1].state)

    def _from_canonical(self, chunk: np.ndarray) -> np.ndarray:
        actions = self.card.action_representation.from_canonical(chunk, self._observation_history[-1].state)
        return self._source_rotation.restore_vectors(actions) if self._source_rotation else actions

    def _stack_observation_history(self) -> ProcessedObservation:
        """Stack the history, padded at the start with its oldest frame."""
        frames = list(self._observation_history)
        padding = frames[:1] * (self.card.chunking.history - len(frames))
        return stack_observations(padding + frames)

    def _sample_chunk(self, prefix: np.ndarray) -> np.ndarray:
        """Sample a canonical chunk that starts with the canonical `prefix`, and update `execution_length`."""
        chunking = self.card.chunking
        require(
            len(prefix) <= chunking.max_prefix,
            f"The prefix has {len(prefix)} actions, but the policy was trained for at most {chunking.max_prefix}.",
        )
        padded_prefix = np.zeros((chunking.horizon, self.card.canonical_action.dimension), np.float32)
        padded_prefix[: len(prefix)] = prefix
        noise = self._rng.standard_normal(padded_prefix.shape, dtype=np.float32)
        request = self._enforcer.make_request(self._stack_observation_history(), noise, padded_prefix, len(prefix))
        chunk = self.infer_chunk(request)
        self._enforcer.record_completed_request(request)
        self.execution_length = compute_execution_length(chunk, self.card)
        return chunk
