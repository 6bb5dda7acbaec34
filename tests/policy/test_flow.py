"""Flow losses and solvers against closed forms.

The loss tests use v(x, t) = x on the path from 1 to 3, so x_t = 1 + 2t and u = 2.
"""

import numpy as np
import pytest
import torch

from tcfm.policy.flow import losses
from tcfm.policy.flow.path import StraightPath
from tcfm.policy.flow.solvers import SOLVERS, integrate_velocity

PATH = StraightPath(noise=torch.ones(2, 3, 4), data=torch.full((2, 3, 4), 3.0))


def compute_identity_velocity(x, t):
    return x


def make_times(t):
    return torch.full((2, 1, 1), t)


def test_rectified_loss_matches_closed_form():
    # v = 1.5 at t = 0.25.
    assert losses.compute_rectified_loss(compute_identity_velocity, PATH, make_times(0.25)).item() == pytest.approx(
        0.5**2
    )


@pytest.mark.parametrize(
    ("t", "expected"),
    [
        # r = 0.8, τ = 0.5: f(t) = 1.2 + 0.4·1.2 = 1.68, and f(r) = 2.6 - 0.3·2.6 = 1.82.
        (0.1, 0.14**2 + 0.8 * 1.4**2),
        # r = τ = 1: f(t) = 2.2 + 0.4·2.2 = 3.08, and f(r) = 3.
        (0.6, 0.08**2 + 0.8 * 0.8**2),
    ],
)
def test_consistency_loss_matches_closed_form(t, expected):
    loss = losses.compute_consistency_loss(
        compute_identity_velocity, PATH, make_times(t), delta=0.7, alpha=0.8, segment_count=2
    )
    assert loss.item() == pytest.approx(expected)


def test_multistep_loss_backpropagates_through_every_step():
    # Four steps of 0.1 multiply x = 1.4 by (1 + 0.1·gain)⁴, and the path reaches 2.2.
    gain = torch.tensor(1.0, requires_grad=True)
    loss = losses.compute_multistep_loss(lambda x, t: gain * x, PATH, make_times(0.2), make_times(0.6), step_count=4)
    loss.backward()
    error = 1.4 * 1.1**4 - 2.2
    assert loss.item() == pytest.approx(error**2, rel=1e-4)
    assert gain.grad.item() == pytest.approx(2 * error * 1.4 * 0.4 * 1.1**3, rel=1e-4)


def test_smoothness_loss_matches_closed_form():
    # v = 1, 1.5, 2, 2.5, 3.
    loss = losses.compute_smoothness_loss(compute_identity_velocity, PATH, end_time=1.0, interval_count=4)
    assert loss.item() == pytest.approx(0.5**2)


def test_smoothness_loss_is_zero_for_constant_velocity():
    assert losses.compute_smoothness_loss(lambda x, t: 0 * x + 100, PATH, end_time=1.0, interval_count=4).item() == 0


def test_action_loss_matches_closed_form():
    loss = losses.compute_action_loss(compute_identity_velocity, PATH, step_count=5)
    assert loss.item() == pytest.approx((1.2**5 - 3) ** 2, rel=1e-5)


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("midpoint", 2), ("rk4", 4)])
def test_solver_converges_at_its_order(solver, order):
    # The solution of dx/dt = -2·t·x² with x(0) = 1 is 1 / (1 + t²), which is 0.2 at t = 2.
    initial_x = torch.ones(1, dtype=torch.float64)
    start_time = torch.zeros_like(initial_x)
    solutions = [
        integrate_velocity(lambda x, t: -2 * t * x**2, initial_x, start_time, 2.0, step_count, SOLVERS[solver])
        for step_count in (64, 128, 256)
    ]
    errors = abs(torch.cat(solutions).numpy() - 0.2)
    np.testing.assert_allclose(np.log2(errors[:-1] / errors[1:]), order, atol=0.1)
