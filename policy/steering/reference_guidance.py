"""Reference-Mean Guidance (RMG, arXiv 2605.10302): move a frozen flow's endpoint towards a few reference samples."""

from collections.abc import Callable

from torch import Tensor

from ..flow.path import Velocity
from .control_problem import compute_squared_norm

MIN_REMAINING_TIME = 1e-3  # Lower bound on the divisor 1 - t, which keeps the guidance finite at t = 1.


def make_reference_guided_velocity(
    compute_velocity: Velocity,
    references: Tensor,
    compute_gain: Callable[[Tensor, Tensor], Tensor],
    temperature: float,
    prior_logits: Tensor | float = 0.0,
) -> Velocity:
    """Return the field v + β·(m_R - m) / (1 - t).

    Here m is the endpoint that v predicts, and m_R is the posterior mean of the references given x_t.

    Args:
        compute_velocity: The unguided field v.
        references: (batch or 1, n, horizon, action_dim) reference samples.
        compute_gain: Maps t and m_R - m to the gain β.
        temperature: τ, which divides the log-likelihood. 1 gives the exact posterior.
        prior_logits: (batch, n) unnormalized log-probabilities of the references.
    """

    def compute_guided_velocity(x: Tensor, t: Tensor) -> Tensor:
        velocity = compute_velocity(x, t)
        remaining_time = (1 - t).clamp(min=MIN_REMAINING_TIME)
        squared_distances = compute_squared_norm(x[:, None] - t[:, None] * references)
        negative_log_likelihoods = squared_distances / (2 * temperature * remaining_time[:, 0] ** 2)
        posterior = (prior_logits - negative_log_likelihoods).softmax(dim=1)
        reference_mean = (posterior[..., None, None] * references).sum(dim=1)
        difference = reference_mean - (x + remaining_time * velocity)
        return velocity + compute_gain(t, difference) * difference / remaining_time

    return compute_guided_velocity
