"""Steering methods that need only finished samples, and therefore work on every backend."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Protocol, runtime_checkable

import numpy as np

from ..backend import Backend, InferenceRequest
from ..utils.array_api import compute_safe_norm
from .definition import Constraints
from .evaluator import STEERING_MARGIN_FRACTION, STEERING_RATE_HEADROOM, ConstraintEvaluator

Method = Callable[[Backend, InferenceRequest, ConstraintEvaluator], np.ndarray]
"""Proposes (n, horizon, action_dim) candidate chunks in order of preference, which `ConstraintEnforcer` checks."""


@runtime_checkable
class ValidatesConstraints(Protocol):
    """A `Method` with requirements of its own on the constraints."""

    def check_compatibility(self, constraints: Constraints) -> None:
        """Raise `TcfmError` if the method cannot apply `constraints`."""
        ...


def sample_unguided(backend: Backend, request: InferenceRequest, evaluator: ConstraintEvaluator) -> np.ndarray:
    """Return the policy's sample unchanged, so that the enforcer stops the tool at a boundary (`method=stop`)."""
    return backend.infer(*request.backend_arguments)[None]


def sample_with_rejection(backend: Backend, request: InferenceRequest, evaluator: ConstraintEvaluator) -> np.ndarray:
    """Sample until a chunk is feasible, which conditions the policy on the feasible set (`method=rejection`)."""
    samples = (
        backend.infer(request.observation_history, noise, request.prefix, request.prefix_length)
        for noise in _generate_noise(request.noise)
    )
    return draw_until_accepted(evaluator.is_feasible, samples, evaluator.constraints.candidates)


def sample_with_projection(backend: Backend, request: InferenceRequest, evaluator: ConstraintEvaluator) -> np.ndarray:
    """Return the feasible chunk that is nearest to the policy's sample (`method=projection`)."""
    return project_chunks(sample_unguided(backend, request, evaluator), request.prefix_length, evaluator)


def sample_in_feasible_coordinates(
    backend: Backend, request: InferenceRequest, evaluator: ConstraintEvaluator
) -> np.ndarray:
    """Saturate each displacement at the speed limit and at the distance to the box (`method=coordinates`).

    Every sample maps to a feasible chunk, so no solver is needed.
    """
    constraints = evaluator.constraints
    motion_model = evaluator.motion_model
    max_length = (1 - STEERING_RATE_HEADROOM) * (constraints.speed or np.inf) * motion_model.control_period
    # Each box has three lower and three upper faces. The smallest offsets describe the intersection of the boxes.
    face_offsets = constraints.faces[:, 3].reshape(-1, 2, 3).min(axis=0, initial=np.inf)
    lower_offsets, upper_offsets = face_offsets - constraints.get_required_clearance(STEERING_MARGIN_FRACTION)

    chunk = backend.infer(*request.backend_arguments).copy()
    target = motion_model.initial_target + motion_model.get_displacements(chunk[: request.prefix_length]).sum(axis=0)
    for action in chunk[request.prefix_length :]:
        displacement = motion_model.get_displacements(action)
        length = compute_safe_norm(displacement)
        displacement = displacement * _saturate_smoothly(length, max_length) / length
        face_distances = np.where(displacement < 0, lower_offsets + target, upper_offsets - target)
        displacement = np.sign(displacement) * _saturate_smoothly(abs(displacement), face_distances.clip(min=0))
        action[motion_model.translation_columns] = displacement / motion_model.metres_per_unit
        target = target + displacement
    return chunk[None]


def draw_until_accepted(
    is_accepted: Callable[[np.ndarray], bool], samples: Iterator[np.ndarray], max_sample_count: int
) -> np.ndarray:
    """Stack `samples` up to and including the first accepted one, or `max_sample_count` if none is accepted."""
    drawn_samples = []
    for sample in islice(samples, max_sample_count):
        drawn_samples.append(sample)
        if is_accepted(sample):
            break
    return np.array(drawn_samples)


def project_chunks(chunks: np.ndarray, prefix_length: int, evaluator: ConstraintEvaluator) -> np.ndarray:
    """Project chunks onto the feasible set by changing only their translations.

    Args:
        chunks: (n, horizon, action_dim) actions.
        prefix_length: The number of leading actions that must not change.
        evaluator: Defines the feasible set.

    Returns:
        (n, horizon, action_dim) actions, which are infeasible if the solver fails.
    """
    if not (evaluator.compute_steering_residuals(chunks.astype(float)) > 0).any():
        return chunks
    from .projection import project_points  # numba is slow to import, and most commands do not need it.

    columns = evaluator.motion_model.translation_columns
    translations = chunks[:, prefix_length:, columns]
    scale = float(np.abs(translations).max()) or 1.0  # The solver's tolerances assume variables of order 1.

    def make_chunks(variables: np.ndarray) -> np.ndarray:
        """Convert (n, k, variable_count) solver variables to (n, k, horizon, action_dim) chunks."""
        new_chunks = np.repeat(chunks[:, None].astype(float), variables.shape[1], axis=1)
        new_chunks[:, :, prefix_length:, columns] = scale * variables.reshape(*variables.shape[:2], -1, 3)
        return new_chunks

    low, high = np.tile(evaluator.motion_model.action_bounds[:, columns], translations.shape[1]) / scale
    solutions = project_points(
        lambda variables: evaluator.compute_steering_residuals(make_chunks(variables)),
        translations.reshape(len(chunks), -1) / scale,
        bounds=(low, high),
    )
    return make_chunks(solutions[:, None])[:, 0].astype(chunks.dtype)


def _saturate_smoothly(value: np.ndarray, limit: np.ndarray | float) -> np.ndarray:
    """Return `value` up to half of `limit`, and approach `limit` along a tanh curve above that."""
    half_limit = np.clip(limit / 2, 1e-12, 1e6)  # A zero or infinite limit would give NaN.
    return np.minimum(value, half_limit) + half_limit * np.tanh((value - half_limit).clip(min=0) / half_limit)


def _generate_noise(initial_noise: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `initial_noise` and then noise seeded by it, so that a plan depends only on its request."""
    yield initial_noise
    rng = np.random.default_rng(np.frombuffer(initial_noise.tobytes(), np.uint32))
    while True:
        yield rng.standard_normal(initial_noise.shape, dtype=np.float32)
