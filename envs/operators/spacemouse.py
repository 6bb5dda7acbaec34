"""A simulated operator at a SpaceMouse: slow, continuous and delayed, on all axes at once."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from ...core.motion import clip_delta_norms
from ..base import TeleoperableEnv
from .base import SimulatedOperator

REACTION_SECONDS = 0.2
SMOOTHING_SECONDS = 0.12  # the time constant of the operator's hand
FEEDBACK_RATES = (2.2, 3.4)  # 1/s, sampled once per episode. With the delay, the higher ones overshoot.
# Maximum speeds, sampled once per episode, as fractions of a key pulse per step.
MAX_SPEED_FRACTIONS = (0.4, 0.65)
TREMOR_SECONDS = 0.5
TREMOR_STD = 0.2  # as a fraction of the current speed
TREMOR_AXIS_WEIGHTS = np.repeat([1, 0.3], 3)  # for translation and rotation
RESTING_DEFLECTION = 0.12  # the minimum speed that the tremor is scaled by, as a fraction of a key pulse
DEADBAND_FRACTION = 0.01  # of a key pulse
PAUSES_PER_SECOND = 0.04
PAUSE_SECONDS = (0.2, 0.6)


class SpaceMouseOperator(SimulatedOperator):
    """Applies delayed, low-pass filtered proportional feedback, with hand tremor."""

    resolution = 0.006
    hesitation_seconds = (0.0, 0.15)

    def __init__(self, env: TeleoperableEnv, period: float, rng: np.random.Generator) -> None:
        super().__init__(env, period, rng)
        self._key_motion = env.key_motion
        self._feedback_gain = rng.uniform(*FEEDBACK_RATES) * period
        self._max_step_norms = rng.uniform(*MAX_SPEED_FRACTIONS) * self._key_motion[::3]
        self._tremor = np.zeros(6)
        self._release_device()

    def _release_device(self) -> None:
        self._delayed_offsets: deque[np.ndarray] = deque(maxlen=1 + round(REACTION_SECONDS / self._period))
        self._motion = np.zeros(6)

    def _track_offset(self, offset: np.ndarray) -> Iterator[np.ndarray]:
        if self._rng.random() < PAUSES_PER_SECOND * self._period:
            yield from self._pause(PAUSE_SECONDS)
            return
        self._delayed_offsets.append(offset.copy())
        intended_motion = clip_delta_norms(self._feedback_gain * self._delayed_offsets[0], self._max_step_norms)
        self._motion += (intended_motion - self._motion) * (1 - np.exp(-self._period / SMOOTHING_SECONDS))
        yield self._add_tremor(self._motion)

    def _sample_idle_motion(self) -> np.ndarray:
        return self._add_tremor(np.zeros(6))

    def _add_tremor(self, motion: np.ndarray) -> np.ndarray:
        decay = np.exp(-self._period / TREMOR_SECONDS)
        self._tremor = decay * self._tremor + TREMOR_STD * np.sqrt(1 - decay**2) * self._rng.standard_normal(6)
        # Pushing the cap along one axis also deflects the others, and a resting hand deflects it a little too.
        deflection = motion / self._key_motion
        tremor_scale = max(float(np.linalg.norm(deflection)), RESTING_DEFLECTION)
        deflection += self._tremor * tremor_scale * TREMOR_AXIS_WEIGHTS
        return np.where(np.abs(deflection) < DEADBAND_FRACTION, 0, deflection) * self._key_motion
