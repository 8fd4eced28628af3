"""Choosing kernels, and their weights, by how well they alone classify the labelled images."""

import logging
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from kcnn.trainer.priors.builder import Builder, Spec, name_of
from kcnn.trainer.priors.prior import Part, Prior

log = logging.getLogger(__name__)

MOST_SCORED = 2000
RIDGE = 0.3
SCALES = tuple(2 ** (k / 8) for k in range(8, 49))
SHARES = (0.25, 0.5)
PHOTO_SIDE = 64

Veto = Callable[[NDArray[np.int64], float], bool]
"""Given the rows that were scored and the accuracy of `auto`'s mix on them, whether to do without it."""


def leave_one_out(gram: Tensor, targets: Tensor) -> tuple[float, float]:
    """The mean class accuracy and the log loss of kernel ridge regression, each image left out in turn.

    With G = gram + ridge · I and Y the one-hot targets, image i's residual is (G⁻¹Y)ᵢ / (G⁻¹)ᵢᵢ. The loss is
    taken at the best of `SCALES`. Squared error would favour a kernel whose answers are merely small.
    """
    hot = (targets[:, None] == targets.unique()).to(gram.dtype)
    # The constant stands for a bias.
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram + 1 + RIDGE * torch.eye(len(gram)).to(gram)))
    outputs = hot - inverse @ hot / inverse.diagonal()[:, None]
    right = (outputs.argmax(1) == hot.argmax(1)).to(hot.dtype)
    loss = min(float(F.cross_entropy(scale * outputs, hot)) for scale in SCALES)
    return float((right @ hot / hot.sum(0)).mean()), loss


def combine(grams: list[Tensor], targets: Tensor) -> tuple[np.ndarray, float, list[float]]:
    """Weights that sum to 1, their kernel's accuracy, and each kernel's own.

    It starts from the best kernel, and gives each next one a share if that lowers the loss.
    """
    scores = [leave_one_out(gram, targets) for gram in grams]
    best, *others = sorted(range(len(grams)), key=lambda k: scores[k][1])
    unit = np.eye(len(grams))
    weights, gram, score = unit[best], grams[best], scores[best]
    for k in others:
        mixed, share = min(((leave_one_out(gram.lerp(grams[k], s), targets), s) for s in SHARES), key=lambda t: t[0][1])
        if mixed[1] < score[1]:
            weights, gram, score = weights + share * (unit[k] - weights), gram.lerp(grams[k], share), mixed
    return weights, score[0], [accuracy for accuracy, _ in scores]


def candidates(native_size: tuple[int, int]) -> list[Spec]:
    """What `auto` tries. SIFT needs images of some size, and neighbours tell most among small, aligned ones."""
    return ["rbf", "hog", "graph:hog", "codes" if min(native_size) >= PHOTO_SIDE else "graph"]


def choose_prior(builder: Builder, veto: Veto | None) -> Prior:
    settings, corpus = builder.settings, builder.corpus
    if settings.kernel == ("none",):
        return Prior()
    auto = settings.kernel == ("auto",)
    specs = candidates(corpus.native_size) if auto else list(settings.kernel)
    rows = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(corpus.targets >= 0))[:MOST_SCORED])
    targets = torch.tensor(corpus.targets[rows], device=builder.device)
    factors = [builder.factor(spec) for spec in specs]
    labelled = (torch.tensor(factor[rows, 0], device=builder.device) for factor in factors)
    weights, accuracy, alone = combine([u @ u.T for u in labelled], targets)
    tried = {name_of(spec): value for spec, value in zip(specs, alone, strict=True)}
    log.info("Each kernel's own accuracy: %s.", ", ".join(f"{name} {value:.1%}" for name, value in tried.items()))

    chance = 1 / len(targets.unique())
    if auto and accuracy < 0.9 and min(corpus.native_size) >= PHOTO_SIDE and not settings.arch.startswith("hf:"):
        log.info(
            "On photos, pretrained weights are often far more accurate, though slower: "
            "try --arch hf:timm/resnet18.a1_in1k --kernel hf:facebook/dinov2-small."
        )
    if auto and accuracy < chance + 2 * (chance * (1 - chance) / len(rows)) ** 0.5:
        log.info("No kernel is clearly better than chance, so this trains a plain CNN.")
        return Prior(candidates=tried)
    if auto and veto and veto(rows, accuracy):
        log.info("The kernels together reach only %.1f%%, so this trains a plain CNN.", 100 * accuracy)
        return Prior(candidates=tried)

    def views(spec: Spec) -> int:
        # A pretrained model is slow on a CPU, and sees much the same in each view.
        slow = name_of(spec).startswith(("hf:", "rbf:hf:")) and builder.device.type == "cpu"
        return 1 if slow or not isinstance(spec, str) else settings.views or 1

    parts = tuple(
        Part(name_of(spec), builder.factor(spec, views(spec)) if views(spec) > 1 else factor, float(weight))
        for spec, factor, weight in zip(specs, factors, weights, strict=True)
        if weight > 0
    )
    if len(specs) > 1:
        chosen = " + ".join(f"{part.weight:.2g} x {part.name}" for part in parts)
        log.info("The prior is %s, with an accuracy of %.1f%%.", chosen, 100 * accuracy)
    return Prior(parts, accuracy, tried)
