"""A simulated operator at a keyboard: one axis at a time, in pulses, with a pause between keys."""

from collections.abc import Iterator

import numpy as np

from ..base import TeleoperableEnv
from .base import SimulatedOperator

# A held key repeats more slowly than the controller runs. These are the probabilities of a pulse after a step with and
# without one.
PULSE_AFTER_PULSE_PROBABILITY = 0.36
PULSE_AFTER_GAP_PROBABILITY = 0.92
REACTION_SECONDS = (0.1, 0.45)
# The operator releases a key when this many pulses remain. A negative value is an overshoot.
RELEASE_PULSES_MEAN = 0.4
RELEASE_PULSES_STD = 0.6
# With more than this many pulses to go horizontally, the operator does not rotate yet.
TRAVEL_PULSES = 3
# With less than this many pulses to go, the operator taps the key once and then pauses.
TAP_PULSES = 1.6
# Where a task needs better than half a pulse, the operator lowers the sensitivity to this fraction.
FINE_SENSITIVITY = 0.3
# The operator also releases a key when holding it has moved another axis this many pulses further from the goal.
MAX_DISTURBANCE_PULSES = 1.5


class KeyboardOperator(SimulatedOperator):
    """Holds or taps one key at a time, and pauses for a reaction time between keys."""

    hesitation_seconds = (0.15, 0.45)

    def __init__(self, env: TeleoperableEnv, period: float, rng: np.random.Generator) -> None:
        super().__init__(env, period, rng)
        self._key_motion = env.key_motion
        self.resolution = 0.6 * float(self._key_motion[0])
        self._release_device()

    def _release_device(self) -> None:
        self._held_axis: int | None = None
        self._was_pulse = False

    def _track_offset(self, offset: np.ndarray) -> Iterator[np.ndarray]:
        remaining_pulses = offset / self._key_motion
        if not remaining_pulses.any():
            self._release_device()
            yield np.zeros(6)
        elif self._held_axis is None:
            yield from self._press_key(remaining_pulses)
        elif self._should_release(self._held_axis, remaining_pulses):
            yield from self._pause(REACTION_SECONDS)
        else:
            probability = PULSE_AFTER_PULSE_PROBABILITY if self._was_pulse else PULSE_AFTER_GAP_PROBABILITY
            self._was_pulse = self._rng.random() < probability
            yield self._make_pulse(self._held_axis, self._direction) if self._was_pulse else np.zeros(6)

    def _press_key(self, remaining_pulses: np.ndarray) -> Iterator[np.ndarray]:
        distances = np.abs(remaining_pulses)
        # As in the real files, the operator travels, then rotates, and descends last. Otherwise, the axis with the
        # largest offset tends to come first.
        priorities = distances * self._rng.uniform(0.6, 1, 6)
        if distances[:2].max() > TRAVEL_PULSES:
            priorities[3:] = 0
        if remaining_pulses[2] < 0 and np.delete(distances, 2).max() > 1:
            priorities[2] = 0
        axis = int(np.where(distances >= min(0.5, distances.max()), priorities, -1).argmax())
        direction = float(np.sign(remaining_pulses[axis]))
        if distances[axis] < TAP_PULSES:
            yield self._make_pulse(axis, direction * (FINE_SENSITIVITY if distances[axis] < 0.5 else 1))
            yield from self._pause(REACTION_SECONDS)
            return
        self._held_axis = axis
        self._direction = direction
        self._release_pulses = min(self._rng.normal(RELEASE_PULSES_MEAN, RELEASE_PULSES_STD), TAP_PULSES)
        if axis == 2 and direction < 0:
            self._release_pulses = abs(self._release_pulses - 0.5) + 0.5  # an overshoot here would be a collision
        self._distances_at_press = distances
        self._was_pulse = True
        yield self._make_pulse(axis, direction)

    def _should_release(self, axis: int, remaining_pulses: np.ndarray) -> bool:
        disturbance = np.delete(np.abs(remaining_pulses) - self._distances_at_press, axis).max()
        return bool(
            self._direction * remaining_pulses[axis] < self._release_pulses or disturbance > MAX_DISTURBANCE_PULSES
        )

    def _make_pulse(self, axis: int, amplitude: float) -> np.ndarray:
        return amplitude * self._key_motion * np.eye(6)[axis]
