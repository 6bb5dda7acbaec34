import numpy as np
from scipy.optimize import minimize

from tcfm.core.constraints.projection import project_points


def test_projection_onto_polytope_matches_scipy():
    rng = np.random.default_rng(0)
    normals = rng.normal(size=(4, 5))
    points = rng.normal(0, 1.5, (6, 5))

    def compute_residuals(x):
        return x @ normals.T - 0.3

    def project_with_scipy(point):
        constraint = {"type": "ineq", "fun": lambda x: -compute_residuals(x)}
        solution = minimize(
            lambda x: np.square(x - point).sum(), np.zeros(5), bounds=[(-1, 1)] * 5, constraints=constraint
        )
        return solution.x

    expected = [project_with_scipy(point) for point in points]
    np.testing.assert_allclose(project_points(compute_residuals, points, bounds=(-1, 1)), expected, atol=2e-3)
