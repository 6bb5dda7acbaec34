"""Fixed-step ODE solvers. They depend on the velocity function only, and not on the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from .path import Velocity

StepFunction = Callable[[Velocity, Tensor, Tensor, Tensor | float], Tensor]
"""Maps (v, x, t, dt) to x at time t + dt."""

PostStepHook = Callable[[Tensor, int], Tensor]
"""Maps (x, step_index) to the x from which the solver continues."""


def take_euler_step(velocity: Velocity, x: Tensor, t: Tensor, dt: Tensor | float) -> Tensor:
    """Take one explicit Euler step."""
    return x + dt * velocity(x, t)


def take_midpoint_step(velocity: Velocity, x: Tensor, t: Tensor, dt: Tensor | float) -> Tensor:
    """Take one step of the explicit midpoint method."""
    return x + dt * velocity(take_euler_step(velocity, x, t, dt / 2), t + dt / 2)


def take_rk4_step(velocity: Velocity, x: Tensor, t: Tensor, dt: Tensor | float) -> Tensor:
    """Take one step of the classical fourth-order Runge-Kutta method."""
    midpoint_time = t + dt / 2
    k1 = velocity(x, t)
    k2 = velocity(x + dt / 2 * k1, midpoint_time)
    k3 = velocity(x + dt / 2 * k2, midpoint_time)
    k4 = velocity(x + dt * k3, t + dt)
    return x + dt / 6 * (k1 + 2 * (k2 + k3) + k4)


SOLVERS: dict[str, StepFunction] = {"euler": take_euler_step, "midpoint": take_midpoint_step, "rk4": take_rk4_step}


def integrate_velocity(
    velocity: Velocity,
    x: Tensor,
    start_time: Tensor,
    duration: Tensor | float,
    step_count: int,
    step_function: StepFunction,
) -> Tensor:
    """Integrate `x` from `start_time` for `duration`, in equal steps. The times may differ between samples."""
    dt = duration / step_count
    for step_index in range(step_count):
        x = step_function(velocity, x, start_time + step_index * dt, dt)
    return x


@dataclass(frozen=True)
class SolverStep:
    """One step of a sampler, for x of shape (batch, horizon, action_dim).

    Attributes:
        velocity: The field to integrate.
        step: The integration method.
        start: Flow time at which the step starts.
        span: Length of the step, in flow time.
    """

    velocity: Velocity
    step: StepFunction
    start: float
    span: float

    @property
    def end(self) -> float:
        """Flow time at which the step ends."""
        return self.start + self.span

    def advance(self, x: Tensor) -> Tensor:
        """Integrate `x` from the step's start to its end."""
        return self.step(self.velocity, x, make_time_tensor(x, self.start), self.span)

    def estimate_endpoint(self, x: Tensor) -> Tensor:
        """Estimate the sample at t = 1 from the step's start, as x + (1 - t)·v(x, t)."""
        return x + (1 - self.start) * self.velocity(x, make_time_tensor(x, self.start))


def make_time_tensor(x: Tensor, t: float) -> Tensor:
    """Return `t` as a (batch, 1, 1) tensor with the batch size, dtype and device of `x`."""
    return x.new_zeros(x.shape[0], 1, 1) + t


def make_uniform_steps(
    velocity: Velocity, step_function: StepFunction, step_count: int, start: float = 0.0, end: float = 1.0
) -> list[SolverStep]:
    """Divide the flow time from `start` to `end` into `step_count` equal solver steps."""
    span = (end - start) / step_count
    return [SolverStep(velocity, step_function, start + index * span, span) for index in range(step_count)]


def solve_ode(solver_steps: Sequence[SolverStep], x: Tensor, post_step_hook: PostStepHook | None = None) -> Tensor:
    """Integrate `x` through `solver_steps`, replacing it with `post_step_hook(x, step_index)` after each step."""
    for step_index, solver_step in enumerate(solver_steps):
        x = solver_step.advance(x)
        if post_step_hook is not None:
            x = post_step_hook(x, step_index)
    return x
