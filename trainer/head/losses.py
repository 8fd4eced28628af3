"""The losses on the head's margins."""

import torch
import torch.nn.functional as F
from torch import Tensor

SHARPNESS = 3.0
"""A margin times this is a logit, so the hinge's margins of 1 and -1 stand for odds of about 400 to 1."""


def hinge(margins: Tensor, targets: Tensor) -> Tensor:
    """Return ℓ [batch], the one-against-all squared hinge loss of margins [batch, classes] for targets [batch]."""
    own = targets[:, None] == torch.arange(margins.shape[1], device=margins.device)
    return torch.where(own, 1 - margins, 1 + margins).relu().square().sum(1)


def imitation(margins: Tensor, probabilities: Tensor) -> Tensor:
    """Return the cross-entropy [batch] of the margins against the teacher's probabilities, both [batch, classes]."""
    return F.cross_entropy(SHARPNESS * margins, probabilities.to(margins.dtype), reduction="none")
