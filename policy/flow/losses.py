"""The five losses of trajectory-consistent flow matching. Each is a mean over all elements.

Times are arguments of shape (..., batch, 1, 1), so every loss is a deterministic function.
"""

import torch
from torch import Tensor

from .path import StraightPath, Velocity
from .solvers import integrate_velocity, take_euler_step


def compute_rectified_loss(velocity: Velocity, path: StraightPath, t: Tensor) -> Tensor:
    """Compute ‖v(x_t, t) - u‖², where u = data - noise."""
    return (velocity(path.interpolate(t), t) - path.velocity).square().mean()


def compute_consistency_loss(
    velocity: Velocity, path: StraightPath, t: Tensor, delta: float, alpha: float, segment_count: int
) -> Tensor:
    """Compute ‖f(t) - f(r)‖² + α·‖v(x_t, t) - v(x_r, r)‖², where r = min(t + δ, 1).

    f(s) = x_s + (τ - s)·v(x_s, s) extrapolates to τ, the end of the segment of [0, 1] that contains t.
    """
    times = torch.stack([t, (t + delta).clamp(max=1)])
    x = path.interpolate(times)
    velocities = velocity(x, times)
    segment_end = torch.ceil(t * segment_count) / segment_count
    endpoints = x + (segment_end - times) * velocities
    return endpoints.diff(dim=0).square().mean() + alpha * velocities.diff(dim=0).square().mean()


def compute_multistep_loss(
    velocity: Velocity, path: StraightPath, start_time: Tensor, end_time: Tensor, step_count: int
) -> Tensor:
    """Compute the squared error of Euler integration between two times, with gradients through every step."""
    x = path.interpolate(start_time)
    x = integrate_velocity(velocity, x, start_time, end_time - start_time, step_count, take_euler_step)
    return (x - path.interpolate(end_time)).square().mean()


def compute_smoothness_loss(velocity: Velocity, path: StraightPath, end_time: float, interval_count: int) -> Tensor:
    """Compute ‖v_(i+1) - v_i‖² along the path, over equal intervals from t = 0 to `end_time`."""
    times = torch.linspace(0, end_time, interval_count + 1, device=path.data.device)
    times = times.view(-1, 1, 1, 1).expand(-1, len(path.data), 1, 1)
    return velocity(path.interpolate(times), times).diff(dim=0).square().mean()


def compute_action_loss(velocity: Velocity, path: StraightPath, step_count: int) -> Tensor:
    """Compute the squared error of Euler integration from the noise at t = 0 to the data at t = 1."""
    start_time = path.data.new_zeros(len(path.data), 1, 1)
    return compute_multistep_loss(velocity, path, start_time, start_time + 1, step_count)
