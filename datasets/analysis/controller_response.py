"""Fits how far a controller moves the end effector for a delta command.

Many controllers reach only part of each target within a control period. robosuite's operational-space controller,
for example, moves about 1 cm for a command whose nominal length is 5 cm.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.optimize import nnls

from ...core.actions import ActionLayout, ArmResponse
from ...core.specs import ActionSpec, ObservationSpec
from .sampling import count_sample_episodes
from .trajectory import Trajectory, count_frames, get_control_period, measure_motion

RESPONSE_SECONDS = 0.4
MIN_COMMANDED_SAMPLES = 16
ROBUST_ITERATIONS = 4
# A fit is used only if its median error is below this fraction of the median motion.
MAX_RELATIVE_ERROR = 0.35
# A declared scale within this factor of the fitted one is taken to be exact, since contact biases the fit.
AGREEMENT_FACTOR = 1.3
NORMALIZED_LIMIT = 1.0
CANDIDATE_LIMIT_FRACTIONS = (0.1, 0.15, 0.2, 0.27, 0.35, 0.5, 0.7)
# A saturation limit must reduce the mean error to this fraction of the error without one.
SATURATION_ERROR_RATIO = 0.6
TIED_ERROR_RATIO = 1.05


@dataclass(frozen=True)
class AxisResponse:
    """A linear response that three axes share.

    Attributes:
        impulse_response: (K,) motion in each control period after a command of 1, in metres or radians.
        limit: The command magnitude at which the controller saturates.
    """

    impulse_response: np.ndarray
    limit: float | None = None

    @property
    def gain(self) -> float:
        return float(self.impulse_response.sum())

    def saturate_commands(self, commands: np.ndarray) -> np.ndarray:
        return commands if self.limit is None else commands.clip(-self.limit, self.limit)

    def predict_motion(self, commands: np.ndarray) -> np.ndarray:
        """Return the (T, 3) free-space motion for (T, 3) commands that start at rest."""
        return _stack_history(self.saturate_commands(commands), len(self.impulse_response)) @ self.impulse_response


@dataclass(frozen=True)
class ControllerFit:
    """One arm's response. Where the data does not determine a part, that part has the declared scale."""

    translation: AxisResponse
    rotation: AxisResponse

    def to_arm_responses(self, spec: ActionSpec) -> tuple[ArmResponse, ...] | None:
        """Return the response to store with a policy, or None if the actions of `spec` are canonical already."""
        response = ArmResponse(
            metres_per_unit=self.translation.gain,
            radians_per_unit=self.rotation.gain,
            translation_limit=self.translation.limit,
            rotation_limit=self.rotation.limit,
        )
        is_saturated = response.translation_limit or response.rotation_limit
        has_declared_scale = np.isclose(response.metres_per_unit, spec.metres_per_unit or 0)
        if has_declared_scale and np.isclose(response.radians_per_unit, 1) and not is_saturated:
            return None
        return (response,)


def fit_controller(
    trajectories: Sequence[Trajectory], observation: ObservationSpec, action: ActionSpec
) -> ControllerFit | None:
    """Fit the measured end-effector motion as a linear response to the recent commands.

    Returns:
        The fit, or None if the actions are not base-frame deltas, the state has no end-effector position, or the
        translation scale is neither declared nor determined by the data.
    """
    layout = ActionLayout.from_spec(action)
    if not (layout.is_base_frame_delta and observation.tool_position):
        return None
    (arm,) = layout.arms
    episode_count = count_sample_episodes([len(trajectory) for trajectory in trajectories])
    sampled_trajectories = [trajectory for trajectory in trajectories[:episode_count] if len(trajectory) > 1]
    motions = [measure_motion(trajectory.state, observation) for trajectory in sampled_trajectories]
    bounds = np.transpose(action.bounds or [(-np.inf, np.inf)] * action.dimension)
    commands = [trajectory.actions[:-1].clip(*bounds) for trajectory in sampled_trajectories]
    tap_count = count_frames(RESPONSE_SECONDS, get_control_period(action))
    translation = _fit_axes(
        [episode_commands[:, arm.translation] for episode_commands in commands],
        [motion[:, :3] for motion in motions],
        tap_count,
        action.metres_per_unit,
    )
    if translation is None:
        return None
    rotation = None
    if arm.rotation and observation.tool_rotation:
        rotation = _fit_axes(
            [episode_commands[:, arm.rotation] for episode_commands in commands],
            [motion[:, 3:] for motion in motions],
            tap_count,
            action.radians_per_unit,
        )
    return ControllerFit(translation, rotation or AxisResponse(np.array([action.radians_per_unit])))


def _fit_axes(
    commands: list[np.ndarray], motions: list[np.ndarray], tap_count: int, declared_gain: float | None
) -> AxisResponse | None:
    """Fit each episode's (T, 3) motion to its (T, 3) commands."""
    declared_response = AxisResponse(np.array([declared_gain])) if declared_gain else None
    if not commands:
        return declared_response
    history = np.concatenate([_stack_history(episode_commands, tap_count) for episode_commands in commands]).reshape(
        -1, tap_count
    )
    # The response to small commands is dominated by friction and by coupling between axes.
    magnitudes = np.abs(history[:, :2]).max(axis=1)
    is_commanded = magnitudes > 0.1 * magnitudes.max()
    if is_commanded.sum() < MIN_COMMANDED_SAMPLES:
        return declared_response
    history = history[is_commanded]
    motion = np.concatenate(motions).ravel()[is_commanded]
    response, errors = _fit_impulse_response(history, motion, None)
    if declared_response and _is_gain_consistent(response.gain, declared_response.gain):
        return AxisResponse(response.impulse_response * declared_response.gain / response.gain)
    response, errors = _choose_saturation(history, motion, response, errors)
    if not response.gain or np.median(errors) > MAX_RELATIVE_ERROR * np.median(np.abs(motion)):
        return declared_response
    return response


def _choose_saturation(
    history: np.ndarray, motion: np.ndarray, response: AxisResponse, errors: np.ndarray
) -> tuple[AxisResponse, np.ndarray]:
    """Return the fit with the best saturation limit, or the unsaturated `response` if none is clearly better."""
    largest_command = float(np.abs(history).max())
    candidates = [
        _fit_impulse_response(history, motion, fraction * largest_command) for fraction in CANDIDATE_LIMIT_FRACTIONS
    ]
    best_response, best_errors = min(candidates, key=lambda candidate: candidate[1].mean())
    if best_errors.mean() > SATURATION_ERROR_RATIO * errors.mean():
        best_response = response
        best_errors = errors
    if largest_command > NORMALIZED_LIMIT:
        # Pulses of one amplitude fit every limit equally well. Assuming the usual limit can only make the arm too slow,
        # whereas ignoring a real one would multiply each small correction by the pulse amplitude.
        normalized_response, normalized_errors = _fit_impulse_response(history, motion, NORMALIZED_LIMIT)
        if normalized_errors.mean() <= TIED_ERROR_RATIO * best_errors.mean():
            return normalized_response, normalized_errors
    return best_response, best_errors


def _fit_impulse_response(
    history: np.ndarray, motion: np.ndarray, limit: float | None
) -> tuple[AxisResponse, np.ndarray]:
    """Return a non-negative fit of (N,) motion to (N, K) commands that discounts contact, and its (N,) errors."""
    if limit is not None:
        history = history.clip(-limit, limit)
    weights = np.ones(len(motion))
    for _ in range(ROBUST_ITERATIONS):
        impulse_response = nnls(history * weights[:, None], motion * weights)[0]
        errors = np.abs(history @ impulse_response - motion)
        weights = 1 / np.hypot(1, errors / (2 * np.median(errors) + 1e-12))
    return AxisResponse(impulse_response, limit), errors


def _stack_history(commands: np.ndarray, tap_count: int) -> np.ndarray:
    """Return (T, 3, tap_count): each of the (T, 3) commands, followed by the ones before it."""
    padded = np.pad(commands.astype(float), ((tap_count - 1, 0), (0, 0)))
    return sliding_window_view(padded, tap_count, axis=0)[..., ::-1]


def _is_gain_consistent(gain: float, declared_gain: float) -> bool:
    return declared_gain / AGREEMENT_FACTOR < gain < declared_gain * AGREEMENT_FACTOR
