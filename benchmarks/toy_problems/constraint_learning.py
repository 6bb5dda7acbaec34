"""FM-DD, FM-RE and a projection layer, on data that extends to the boundary of a feasible set (arXiv 2508.13316)."""

import copy
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...core.constraints import Box
from ...core.utils.array_api import Array, as_array_like, compute_safe_norm, get_array_namespace
from ...policy.flow import losses
from ...policy.flow.path import StraightPath, Velocity
from ...policy.flow.solvers import SolverStep, make_uniform_steps, solve_ode, take_euler_step
from ...policy.steering.constraint_losses import compute_distance_loss, compute_exploration_loss
from .tensor_projection import SampleResidualFunction, project_differentiably
from .velocity_mlp import (
    BATCH_SIZE,
    PointSampler,
    VelocityMlp,
    make_pool_sampler,
    optimize_parameters,
    train_velocity_mlp,
)

# The frozen network integrates up to this flow time, and the fine-tuned one from there.
SWITCH_TIME = 0.8
FROZEN_STEP_COUNT = 20
FINE_TUNED_STEP_COUNT = 5
FINE_TUNING_LEARNING_RATE = 1e-3

POOL_SIZE = 100_000
PROPOSALS_PER_SAMPLE = 8  # Enough that the feasible proposals fill the pool in every case.
PLOTTED_SAMPLE_COUNT = 3000
WASSERSTEIN_DIRECTION_COUNT = 50
BOUNDARY_TOLERANCE = 1e-4


@dataclass(frozen=True, kw_only=True)
class ConstrainedDistribution:
    """A distribution that is truncated to a feasible set, and the settings for learning it.

    Attributes:
        sample_proposals: The distribution before truncation.
        compute_residuals: Maps (..., 1, dimension) points to their (..., 1) signed distances from the set.
        network_width: The width of the velocity network.
        loss_weight: λ, the weight of the FM-DD or FM-RE loss.
        initial_exploration_std: FM-RE's initial σ.
    """

    sample_proposals: PointSampler
    compute_residuals: SampleResidualFunction
    network_width: int
    loss_weight: float
    initial_exploration_std: float


@dataclass(frozen=True)
class SampleMetrics:
    """The quality of one method's samples.

    Attributes:
        violation_rate: The fraction of samples outside the feasible set.
        edge_rate: The fraction on its boundary.
        sliced_wasserstein: The sliced Wasserstein distance from the data.
        samples: The first two coordinates of some samples, for plotting.
    """

    violation_rate: float
    edge_rate: float
    sliced_wasserstein: float
    samples: list[tuple[float, float]]


def _make_square_residual_function(*intervals: tuple[float, float]) -> SampleResidualFunction:
    """Return the signed distance to a union of squares, each of which spans one of `intervals` on both axes."""
    # The boxes are so tall that their distance in the plane z = 0 is that of the squares.
    boxes = [Box((low, low, -50), (high, high, 50)) for low, high in intervals]

    def compute_residuals(x: Array) -> Array:
        xp = get_array_namespace(x)
        points = x @ as_array_like(x, np.eye(2, 3))
        return xp.amin(xp.stack([box.distance(points) for box in boxes]), 0)

    return compute_residuals


def _sample_two_gaussians(point_count: int) -> Tensor:
    is_first_component = torch.rand(point_count, 1, 1) < 0.5
    noise = torch.randn(point_count, 1, 2)
    return torch.where(is_first_component, 3 + 0.6**0.5 * noise, -3 + 1.5**0.5 * noise)


def _sample_uniform_square(point_count: int) -> Tensor:
    return 10 * torch.rand(point_count, 1, 2) - 5


def _sample_noisy_basis_vectors(point_count: int) -> Tensor:
    return torch.eye(20)[torch.randint(20, (point_count, 1))] + 0.05 * torch.randn(point_count, 1, 20)


DISTRIBUTIONS = {
    "box": ConstrainedDistribution(
        sample_proposals=_sample_two_gaussians,
        compute_residuals=_make_square_residual_function((-4, 4)),
        network_width=64,
        loss_weight=100,
        initial_exploration_std=0.5,
    ),
    "two boxes": ConstrainedDistribution(
        sample_proposals=_sample_uniform_square,
        compute_residuals=_make_square_residual_function((1, 5), (-5, -1)),
        network_width=64,
        loss_weight=100,
        initial_exploration_std=0.5,
    ),
    "20-D ball": ConstrainedDistribution(
        sample_proposals=_sample_noisy_basis_vectors,
        compute_residuals=lambda x: compute_safe_norm(x) - 1,
        network_width=128,
        loss_weight=20,
        initial_exploration_std=1.0,
    ),
}


def compute_sliced_wasserstein(first: Tensor, second: Tensor) -> float:
    """Compute the sliced 2-Wasserstein distance between two (n, 1, dimension) point sets, along fixed directions."""
    directions = torch.randn(first.shape[-1], WASSERSTEIN_DIRECTION_COUNT, generator=torch.Generator().manual_seed(0))
    directions = directions / directions.norm(dim=0)
    first_quantiles = np.sort((first[:, 0] @ directions).numpy(), axis=0)
    second_quantiles = np.sort((second[:, 0] @ directions).numpy(), axis=0)
    return float(np.sqrt(np.square(first_quantiles - second_quantiles).mean()))


class Experiment:
    """Trains a base flow on one distribution, and fine-tunes copies of it for the times after `SWITCH_TIME`."""

    def __init__(self, distribution: ConstrainedDistribution, update_count: int, pool_size: int = POOL_SIZE) -> None:
        self._distribution = distribution
        self._pool_size = pool_size
        self._sample_training_data = make_pool_sampler(self.draw_data_pool())
        self.base_network = train_velocity_mlp(
            self._sample_training_data, self._sample_noise, distribution.network_width, update_count
        )
        self._sample_switch_states = make_pool_sampler(self._draw_switch_state_pool())
        self._test_data = self.draw_data_pool()
        self._test_switch_states = self._draw_switch_state_pool()

    def draw_data_pool(self) -> Tensor:
        """Draw (pool_size, 1, dimension) new points from the truncated distribution."""
        proposals = self._distribution.sample_proposals(PROPOSALS_PER_SAMPLE * self._pool_size)
        return proposals[self._is_feasible(proposals)][: self._pool_size]

    def train_fm_dd(self, update_count: int) -> Velocity:
        network = self._copy_base_network()

        def compute_distance(x: Tensor) -> Tensor:
            return self._distribution.compute_residuals(x).relu()

        def compute_loss() -> Tensor:
            switch_states = self._sample_switch_states(BATCH_SIZE)
            constraint_loss = compute_distance_loss(_make_final_steps(network), switch_states, compute_distance)
            return self._compute_flow_loss(network) + self._distribution.loss_weight * constraint_loss

        optimize_parameters(network.parameters(), compute_loss, update_count, FINE_TUNING_LEARNING_RATE)
        return network

    def train_fm_re(self, update_count: int) -> Velocity:
        network = self._copy_base_network()
        point_shape = self._sample_training_data(1).shape
        log_std = torch.full(point_shape, math.log(self._distribution.initial_exploration_std), requires_grad=True)

        def compute_loss() -> Tensor:
            std = log_std.exp()
            switch_states = self._sample_switch_states(BATCH_SIZE)
            constraint_loss = compute_exploration_loss(
                _make_final_steps(network), switch_states, std, self._is_feasible
            )
            flow_loss = self._compute_flow_loss(network) + std.square().mean()
            return flow_loss + self._distribution.loss_weight * constraint_loss

        optimize_parameters([*network.parameters(), log_std], compute_loss, update_count, FINE_TUNING_LEARNING_RATE)
        return network

    def train_with_projection_layer(self, update_count: int) -> Velocity:
        """Fine-tune through a projection of the predicted endpoint, which makes the last step end in the set."""
        network = self._copy_base_network()

        def compute_tightened_residuals(x: Array) -> Array:
            return self._distribution.compute_residuals(x) + BOUNDARY_TOLERANCE / 2

        def compute_velocity(x: Tensor, t: Tensor) -> Tensor:
            endpoint = project_differentiably(compute_tightened_residuals, x + (1 - t) * network(x, t))
            return (endpoint - x) / (1 - t)

        def compute_loss() -> Tensor:
            return self._compute_flow_loss(compute_velocity)

        optimize_parameters(network.parameters(), compute_loss, update_count, FINE_TUNING_LEARNING_RATE)
        return compute_velocity

    @torch.no_grad()
    def generate_samples(self, final_velocity: Velocity) -> Tensor:
        """Integrate the test states from `SWITCH_TIME` to 1 with `final_velocity`."""
        solver_steps = _make_final_steps(final_velocity)
        return torch.cat([solve_ode(solver_steps, batch) for batch in self._test_switch_states.split(10 * BATCH_SIZE)])

    def evaluate_samples(self, samples: Tensor) -> SampleMetrics:
        residuals = self._distribution.compute_residuals(samples)
        return SampleMetrics(
            violation_rate=(residuals > 0).double().mean().item(),
            edge_rate=(residuals.abs() < BOUNDARY_TOLERANCE).double().mean().item(),
            sliced_wasserstein=compute_sliced_wasserstein(samples, self._test_data),
            samples=[(round(x, 2), round(y, 2)) for x, y in samples[:PLOTTED_SAMPLE_COUNT, 0, :2].tolist()],
        )

    def _is_feasible(self, x: Tensor) -> Tensor:
        return self._distribution.compute_residuals(x)[:, 0] <= 0

    def _sample_noise(self, point_count: int) -> Tensor:
        return torch.randn_like(self._sample_training_data(point_count))

    def _draw_switch_state_pool(self) -> Tensor:
        solver_steps = make_uniform_steps(self.base_network, take_euler_step, FROZEN_STEP_COUNT, end=SWITCH_TIME)
        return solve_ode(solver_steps, self._sample_noise(self._pool_size))

    def _copy_base_network(self) -> VelocityMlp:
        return copy.deepcopy(self.base_network).requires_grad_(True)

    def _compute_flow_loss(self, velocity: Velocity) -> Tensor:
        """Compute the rectified flow loss at the start times of the final steps."""
        step_indices = torch.randint(FINE_TUNED_STEP_COUNT, (BATCH_SIZE, 1, 1))
        t = SWITCH_TIME + (1 - SWITCH_TIME) / FINE_TUNED_STEP_COUNT * step_indices
        path = StraightPath(self._sample_noise(BATCH_SIZE), self._sample_training_data(BATCH_SIZE))
        return losses.compute_rectified_loss(velocity, path, t)


def _make_final_steps(velocity: Velocity) -> list[SolverStep]:
    return make_uniform_steps(velocity, take_euler_step, FINE_TUNED_STEP_COUNT, start=SWITCH_TIME)


def compare_methods(distribution_name: str, seed: int) -> dict[str, SampleMetrics]:
    """Train every method on one of `DISTRIBUTIONS`, and evaluate its samples and a new draw of the data."""
    torch.manual_seed(seed)
    experiment = Experiment(DISTRIBUTIONS[distribution_name], update_count=5000)
    velocities: dict[str, Velocity] = {
        "plain": experiment.base_network,
        "FM-DD": experiment.train_fm_dd(update_count=1500),
        "FM-RE": experiment.train_fm_re(update_count=2500),
        "projection layer": experiment.train_with_projection_layer(update_count=300),
    }
    samples_by_method = {"the data": experiment.draw_data_pool()}
    samples_by_method |= {name: experiment.generate_samples(velocity) for name, velocity in velocities.items()}
    return {name: experiment.evaluate_samples(samples) for name, samples in samples_by_method.items()}
