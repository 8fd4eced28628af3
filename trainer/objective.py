"""The kCNN objective of Yu, Xu and Gong (2008), whose equation numbers these are.

    L  = L1 / n + γ (L2 + L3) / (m n)                        (9)
    L1 = Σ labelled ℓ(yᵢ, β₁ᵀφᵢ + β₀) + λ‖β₁‖²               (1)
    L2 = Σ all ‖uᵢ/√δ − αᵀφᵢ‖² + δ‖α‖²                       its minimum over α is tr[(ΦΦᵀ + δI)⁻¹ Σ]
    L3 = Σ all Σₖ ψₖ φᵢₖ² + δ Σₖ ψₖ − Σₖ log ψₖ              its minimum over ψ bounds log det(ΦᵀΦ + δI) + q

The variables are stored in units that keep them near 1 at any δ: the network gives φ/√δ, and the parameters are √δ β₁,
δ α and δ ψ. At the paper's δ = 1 nothing changes. At any δ the value is L, less the constant γ q log δ / (m n).
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kcnn.trainer.devices import mean_over_processes
from kcnn.trainer.head.losses import hinge


class Objective(nn.Module):
    """The variables α and ψ, and each image's share of the loss L. With p = 0 the loss is a plain CNN's L1."""

    second_moment: Tensor

    def __init__(self, q: int, p: int, *, m: int, n: int, gamma: float, delta: float, ridge: float) -> None:
        super().__init__()
        self.m, self.n, self.gamma, self.delta, self.ridge = m, n, gamma, delta, ridge
        self.alpha = nn.Parameter(torch.zeros(q, p), requires_grad=p > 0)
        self.log_psi = nn.Parameter(torch.zeros(q), requires_grad=False)  # ψ is near 1/m, and must stay positive.
        self.register_buffer("second_moment", torch.zeros(q))

    def supervised(self, beta: nn.Linear, phi: Tensor, targets: Tensor) -> Tensor:
        """Return each labelled image's term of L1. The terms of all n labelled images sum to L1."""
        return hinge(beta(phi), targets) + self.ridge / self.delta * beta.weight.square().sum() / self.n

    def trace(self, phi: Tensor, u: Tensor) -> Tensor:
        """Return each image's term of L2, from φ [batch, q] and u [batch, p]. The terms of all m images sum to L2."""
        return ((u - phi @ self.alpha).square().sum(1) + self.alpha.square().sum() / self.m) / self.delta

    def log_determinant(self, phi: Tensor) -> Tensor:
        """Return each image's term of L3. The terms of all m images sum to L3."""
        psi = self.log_psi.exp()
        return phi.square() @ psi + (psi - self.log_psi).sum() / self.m

    def regulariser(self, phi: Tensor, u: Tensor) -> Tensor:
        """Return a term for each image, such that the mean over all m images is γ (L2 + L3) / (m n)."""
        return self.gamma / self.n * (self.trace(phi, u) + self.log_determinant(phi))

    @torch.no_grad()
    def solve_psi(self, phi: Tensor, shares: Tensor, rate: float | Tensor) -> None:
        """Set ψₖ = 1 / (Σᵢ φᵢₖ² + δ) (Prop. 3.2), from a running mean of φ² that this batch moves by `rate`."""
        self.second_moment.lerp_(mean_over_processes(shares.to(phi.dtype) @ phi.square()), rate)
        self.log_psi.copy_(-torch.log1p(self.m * self.second_moment))


class RegionHead(nn.Module):
    """A loss like L2 for each position of the last layer, before pooling. It is not in the paper."""

    SCALE = 0.1
    """This factor brings the feature maps to a length near 1."""

    def __init__(self, q: int, directions: int, weight: float) -> None:
        super().__init__()
        self.alpha, self.weight = nn.Parameter(torch.zeros(q, directions)), weight

    def forward(self, maps: Tensor, targets: Tensor) -> Tensor:
        """Return the loss of feature maps [batch, q, h, w] against targets [batch, directions, H, W] on any grid."""
        targets = F.normalize(F.adaptive_avg_pool2d(targets, (maps.shape[2], maps.shape[3])))
        predicted = maps.movedim(1, 3).to(self.alpha.dtype) @ (self.SCALE * self.alpha)
        return self.weight * (targets.movedim(1, 3) - predicted).square().sum(3).mean()
