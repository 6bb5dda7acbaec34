"""Adam in the eigenbasis of a layer's inputs: the one-sided form of SOAP (arXiv 2409.11321).

Max-pooled features are strongly correlated, and millimetre differences appear only in their low-variance directions.
Standard Adam learns those directions slowly.
"""

import torch
from torch import Tensor

COVARIANCE_INTERVAL_STEPS = 4
COVARIANCE_DECAY = 0.97
BASIS_INTERVAL_STEPS = 48
EARLY_BASIS_STEPS = (4, 12, 24)

# Limit on |momentum| / sqrt(second moment). Without a change of basis, the ratio stays below 2.4.
MAX_STEP_RATIO = 30.0


class SoapPreconditioner:
    """Rotates one weight matrix's gradient into the eigenbasis, and Adam's update back out of it.

    Attributes:
        weight: The (output_dim, input_dim) parameter.
        update: The tensor that Adam optimizes in place of `weight`. It is zeroed before each step.
        basis: (input_dim, input_dim) eigenvectors of `covariance`, as columns.
        covariance: (input_dim, input_dim) decaying sum of gradientᵀ·gradient.
    """

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight
        self.update = torch.zeros_like(weight)
        self.basis = torch.eye(weight.shape[1], device=weight.device)
        self.covariance = torch.zeros_like(self.basis)

    def rotate_gradient(self, step: int, momentum: Tensor, second_moment: Tensor) -> None:
        """Set `update.grad` before Adam's step. If the basis changes, Adam's two moments are adjusted in place."""
        gradient = self.weight.grad
        assert gradient is not None
        if step % COVARIANCE_INTERVAL_STEPS == 0:
            self.covariance.addmm_(gradient.T, gradient, beta=COVARIANCE_DECAY)
        is_basis_step = step % BASIS_INTERVAL_STEPS == 0 or step in EARLY_BASIS_STEPS
        if is_basis_step and self.covariance.isfinite().all():
            self._recompute_basis(momentum, second_moment)
        self.update.zero_()
        self.update.grad = gradient @ self.basis

    def apply_update(self, decay_fraction: float) -> None:
        """Shrink the weight by `decay_fraction`, and add Adam's update in the original basis."""
        self.weight.addmm_(self.update, self.basis.T, beta=1 - decay_fraction)

    def _recompute_basis(self, momentum: Tensor, second_moment: Tensor) -> None:
        basis = torch.linalg.eigh(self.covariance.double()).eigenvectors.float()
        momentum.copy_(momentum @ (self.basis.T @ basis))
        # Momentum can rotate onto an axis whose second moment is zero, such as a constant input's. Adam divides by it.
        second_moment.clamp_(min=(momentum / MAX_STEP_RATIO).square())
        self.basis.copy_(basis)
