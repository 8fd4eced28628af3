"""A network with its objective, which gives the loss of one batch."""

import torch
from torch import Tensor, nn

from kcnn.trainer.head.losses import hinge, imitation
from kcnn.trainer.loop.batches import Batch
from kcnn.trainer.networks.network import Network
from kcnn.trainer.objective import Objective, RegionHead

TERMS = ("loss", "hinge", "spread")
"""A step reports these values. `spread` is the total variance of φ over the batch, which is 0 if φ has collapsed."""
SURE_MARGIN = 0.05


class Learner(nn.Module):
    """A network with the auxiliary heads and loss weights that only training needs."""

    def __init__(
        self,
        network: Network,
        objective: Objective,
        distillation_weight: float = 0.0,
        regions: RegionHead | None = None,
        bf16: bool = False,
    ) -> None:
        super().__init__()
        self.network, self.objective, self.distillation_weight = network, objective, distillation_weight
        self.regions, self.bf16 = regions, bf16 and network.body.gains_from_bf16

    def features(self, pixels: Tensor) -> Tensor:
        return self._features_and_maps(pixels)[0]

    def _features_and_maps(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        """Run the network, in bf16 where that is faster. The heads and the losses stay in full precision."""
        with torch.autocast(pixels.device.type, torch.bfloat16, enabled=self.bf16):
            phi, maps = self.network.features_and_maps(pixels)
        return phi.to(self.objective.alpha.dtype), maps

    def forward(
        self, batch: Batch, psi_rate: float | Tensor, guesses: Tensor | None = None, fade: float | Tensor = 1.0
    ) -> Tensor:
        """Return the values of `TERMS`. For a fixed ψ and only the paper's terms, the loss is an unbiased estimate of
        L.

        Under self-training, an unlabelled image with a class in `guesses` is trained as that class, and its prior's
        weight is multiplied by `fade`. The distillation loss fades faster still, since it would hold the network to the
        teacher's mistakes.
        """
        (phi, maps), beta, labelled = self._features_and_maps(batch.pixels), self.network.beta, len(batch.targets)
        loss = supervised = self.objective.supervised(beta, phi[:labelled], batch.targets).sum() / max(labelled, 1)
        faded = torch.ones_like(batch.shares)
        if guesses is not None:
            loss = loss + (hinge(beta(phi[labelled:]), guesses) * (guesses >= 0)).mean()
            faded = torch.cat([faded[:labelled], torch.where(guesses >= 0, fade, 1.0)])
        if batch.u.shape[1]:
            self.objective.solve_psi(phi, batch.shares, psi_rate)
            loss = loss + (batch.shares * faded * self.objective.regulariser(phi, batch.u)).sum()
        if batch.probabilities is not None:
            weight = self.distillation_weight * (1 if guesses is None else fade**2)
            loss = loss + weight * imitation(beta(phi), batch.probabilities).mean()
        if self.regions is not None:
            loss = loss + fade * self.regions(maps, batch.regions)
        phi = phi.detach()
        return torch.stack([loss, supervised.detach(), (phi - phi.mean(0)).square().sum() / len(phi)])

    @torch.no_grad()
    def guess(self, pixels: Tensor) -> Tensor:
        """Return each image's class for self-training, or -1 unless one class accepts it and every other rejects it.

        One-against-all margins can all be negative, so an image that belongs to no class is seldom given one.
        """
        self.eval()
        margins, classes = self.network.beta(self.features(pixels)).topk(2)
        self.train()
        return torch.where((margins[:, 0] > SURE_MARGIN) & (margins[:, 1] < -SURE_MARGIN), classes[:, 0], -1)
