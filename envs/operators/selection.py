"""The operators that `tcfm collect` offers."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from ...core.errors import TcfmError, require_choice
from ...datasets.analysis.trajectory import get_control_period
from ..base import ExpertEnv, TaskEnv, TeleoperableEnv
from .base import SimulatedOperator
from .keyboard import KeyboardOperator
from .spacemouse import SpaceMouseOperator

EXPERT = "expert"
SIMULATED_OPERATORS: dict[str, type[SimulatedOperator]] = {
    "keyboard": KeyboardOperator,
    "spacemouse": SpaceMouseOperator,
}
# A simulated operator gets this many times the steps that a policy does.
OPERATOR_STEP_LIMIT_FACTOR = 4


def check_operator(env: TaskEnv, operator: str) -> None:
    """Raise `TcfmError` unless `operator` can demonstrate the task of `env`."""
    require_choice("operator", operator, [EXPERT, *SIMULATED_OPERATORS])
    if operator != EXPERT and not isinstance(env, TeleoperableEnv):
        raise TcfmError(f"operator={operator} needs a tabletop or robosuite task, got {env.task}. Leave out operator=.")
    if not isinstance(env, ExpertEnv) and isinstance(env, TeleoperableEnv):
        env.start_plan(np.random.default_rng(), resolution=None)  # raises if the task has no plan


def get_step_limit(env: TaskEnv, operator: str) -> int:
    """Return the maximum length of a demonstration by `operator`, in steps."""
    return env.step_limit if operator == EXPERT else OPERATOR_STEP_LIMIT_FACTOR * env.step_limit


def start_operator(env: TaskEnv, operator: str, seed: int) -> Iterator[np.ndarray]:
    """Return the actions of one episode. Call it after `env.reset`, and apply each action before taking the next."""
    check_operator(env, operator)
    if operator == EXPERT and isinstance(env, ExpertEnv):
        return (env.get_expert_action() for _ in count())
    assert isinstance(env, TeleoperableEnv)
    rng = np.random.default_rng([seed, 1])
    if operator == EXPERT:
        return map(env.convert_motion, env.start_plan(rng, resolution=None))
    return iter(SIMULATED_OPERATORS[operator](env, get_control_period(env.action_spec), rng))
