"""The interfaces that collection, evaluation and reports require of an environment."""

from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ..core.specs import ActionSpec, ObservationSpec


class TaskEnv(Protocol):
    """A Gymnasium environment that also declares its specs, and can step without rendering.

    Attributes:
        task: The task's name in results and reports.
        step_limit: Episodes are truncated after this many steps. Callers may change it.
    """

    task: str
    step_limit: int
    observation_spec: ObservationSpec
    action_spec: ActionSpec

    @property
    def env_config(self) -> dict[str, Any]:
        """JSON-compatible data from which `registry.make_env_from_config` rebuilds the environment."""
        ...

    @property
    def stages(self) -> dict[str, bool]:
        """The task's stages in order, and whether this episode has reached each. It may be empty."""
        ...

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]: ...

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]: ...

    def step_physics(self, action: np.ndarray) -> tuple[float, bool, bool]:
        """Apply an action without rendering. Return (reward, whether the episode is over, success)."""
        ...

    def observe(self) -> dict[str, np.ndarray]:
        """Return the current observation."""
        ...

    def get_state(self) -> np.ndarray:
        """Return the (state_dim,) proprioception of `observation_spec`, without rendering."""
        ...

    def render_rgb(self) -> np.ndarray | None:
        """Return a (height, width, 3) uint8 image for reports, or None if the environment cannot render one."""
        ...

    def close(self) -> None: ...


@runtime_checkable
class ExpertEnv(Protocol):
    """An environment with a scripted expert, which reads object poses that policies do not observe."""

    def get_expert_action(self) -> np.ndarray:
        """Return the expert's next action. Call it once per step."""
        ...


@runtime_checkable
class TeleoperableEnv(Protocol):
    """An environment in which a simulated operator can follow the task's scripted plan.

    A motion is (7,): a base-frame translation in metres, a rotation vector in radians, and a gripper command that is
    1 to close and -1 to open.
    """

    @property
    def key_motion(self) -> np.ndarray:
        """(6,) the motion along each axis that one key pulse causes."""
        ...

    def start_plan(self, rng: np.random.Generator, resolution: float | None) -> Iterator[np.ndarray]:
        """Start the plan, which yields a motion towards its current goal each time that it is advanced.

        Args:
            resolution: None gives the expert's own motions. With an operator's positioning resolution in metres,
                each motion is `expert.GAIN` times the remaining offset, with no speed limit.
        """
        ...

    def convert_motion(self, motion: np.ndarray) -> np.ndarray:
        """Return the action that commands a motion."""
        ...
