import subprocess
import sys

import numpy as np
import pytest
import torch

from tcfm.benchmarks.toy_problems import triangle
from tcfm.benchmarks.toy_problems.constraint_learning import DISTRIBUTIONS, Experiment
from tcfm.benchmarks.toy_problems.tensor_projection import project_differentiably


@pytest.mark.parametrize("weight", [0.5, 1, 10, 100])
def test_penalty_leaves_closed_form_violation(weight):
    violation = triangle.minimize_penalty(np.array([[0.8, 0.8]]), weight).sum() - 1
    assert violation == pytest.approx(0.6 / (1 + 2 * weight), rel=1e-4)


def test_feasible_coordinates_decode_total_and_fraction():
    np.testing.assert_allclose(triangle.decode_feasible_coordinates(np.array([0.6, 0.7])), [0.42, 0.18])


def test_feasible_coordinates_map_unit_square_into_triangle():
    points = triangle.decode_feasible_coordinates(np.random.default_rng(0).random((1000, 2)))
    assert triangle.compute_residuals(points).max() <= 1e-12


def test_rejection_samples_triangle_uniformly():
    points, acceptance_rate = triangle.sample_by_rejection(2000, np.random.default_rng(0))
    assert acceptance_rate == pytest.approx(1 / 8, abs=0.008)
    np.testing.assert_allclose(points.mean(axis=0), 1 / 3, atol=0.012)
    np.testing.assert_allclose(points.var(axis=0), 1 / 18, atol=0.012)


def test_projection_moves_infeasible_proposals_to_boundary():
    points = triangle.sample_by_projection(20_000, np.random.default_rng(0))
    residuals = triangle.compute_residuals(points).max(axis=1)
    is_on_boundary = residuals > -1e-6
    is_at_origin = np.abs(points).max(axis=1) < 1e-6
    assert residuals.max() < 1e-6
    assert is_on_boundary.mean() == pytest.approx(7 / 8, abs=0.008)
    assert is_at_origin.mean() == pytest.approx(1 / 4, abs=0.01)


@pytest.mark.parametrize(
    ("point", "expected_jacobian"),
    [
        pytest.param([0.2, 0.3], [[1, 0], [0, 1]], id="interior"),
        pytest.param([0.8, 0.8], [[0.5, -0.5], [-0.5, 0.5]], id="edge"),
        pytest.param([-1.0, -1.0], [[0, 0], [0, 0]], id="corner"),
    ],
)
def test_differentiable_projection_has_closed_form_jacobian(point, expected_jacobian):
    def project_point(x):
        samples = x[None, None]
        return project_differentiably(lambda points: triangle.compute_residuals(points[..., 0, :]), samples)[0, 0]

    jacobian = torch.autograd.functional.jacobian(project_point, torch.tensor(point))
    np.testing.assert_allclose(jacobian, expected_jacobian, atol=1e-4)


@pytest.mark.slow
def test_fine_tuning_reduces_violation_rate():
    torch.manual_seed(0)
    experiment = Experiment(DISTRIBUTIONS["box"], update_count=400, pool_size=5000)

    def measure_violation_rate(velocity):
        return experiment.evaluate_samples(experiment.generate_samples(velocity)).violation_rate

    base_rate = measure_violation_rate(experiment.base_network)
    assert base_rate > 0.02
    # About 230 of the 5,000 samples are infeasible before tuning, and 110 after FM-RE, the weakest method. The ratio,
    # 0.48, has a standard error of 0.48 * sqrt(1/230 + 1/110) = 0.056, and the limit is four standard errors higher.
    assert measure_violation_rate(experiment.train_fm_dd(update_count=100)) < 0.7 * base_rate
    assert measure_violation_rate(experiment.train_fm_re(update_count=200)) < 0.7 * base_rate
    assert measure_violation_rate(experiment.train_with_projection_layer(update_count=2)) == 0


@pytest.mark.slow
def test_optimize_parameters_matches_torch_adam_without_importing_dynamo():
    script = """
import sys
import torch
from tcfm.benchmarks.toy_problems.velocity_mlp import optimize_parameters

actual = torch.tensor([1.0, -2.0], requires_grad=True)
optimize_parameters([actual], lambda: actual.pow(4).sum(), update_count=20, learning_rate=0.1)
assert "torch._dynamo" not in sys.modules

expected = torch.tensor([1.0, -2.0], requires_grad=True)
optimizer = torch.optim.Adam([expected], lr=0.1)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=20)
for _ in range(20):
    optimizer.zero_grad()
    expected.pow(4).sum().backward()
    optimizer.step()
    scheduler.step()
torch.testing.assert_close(actual, expected)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
