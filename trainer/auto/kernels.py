"""The kernels that `--kernel auto` tries, and their weights in the teacher."""

import logging
from dataclasses import dataclass, field, replace

import numpy as np

from kcnn.errors import KcnnError
from kcnn.trainer import devices, hub
from kcnn.trainer.budget import Budget
from kcnn.trainer.data import Corpus, Dataset
from kcnn.trainer.networks import mobile
from kcnn.trainer.priors import describing, regression
from kcnn.trainer.priors.features import Features
from kcnn.trainer.request import Request

log = logging.getLogger(__name__)

DOWNLOADS = {
    (describing.TEACHER, describing.MEGABYTES): (describing.TOKEN, describing.STRONGEST),
    (mobile.MODEL, mobile.MEGABYTES): (f"stages:{mobile.MODEL}",),
}
"""The pretrained kernels, by the ID and size of the model that they need."""
PRETRAINED_SIDE = 24
PHOTO_SIDE = 64
LEAST_WEIGHT = 0.04
GRAPH_LAG = 0.1
"""`auto` drops a graph kernel that is this much less accurate than the best kernel. Such a graph's clusters are not
the classes, yet it is so smooth that it would get a large weight, and fill the prior's leading directions."""


@dataclass(frozen=True)
class Downloads:
    """The pretrained kernels whose models are on this machine, and a message for each model that is not."""

    kernels: tuple[str, ...] = ()
    missed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Mix:
    """What the teacher is made of. run.json holds it as `metrics.prior`.

    The accuracies are mean class accuracies on the labelled images, leaving out each group in turn.
    """

    weights: dict[str, float] = field(default_factory=dict)
    """Each kernel's weight. A run without a teacher has none."""
    accuracy: float | None = None
    candidates: dict[str, float] = field(default_factory=dict)
    """The accuracy of each kernel that was tried, on its own."""
    tuned_weight: float = 0.0
    """The tuned teacher's share in the teacher's logits."""
    missed: tuple[str, ...] = ()
    """A message for each kernel that was wanted and could not be computed."""


def hand_made(corpus: Corpus, has_pretrained: bool) -> list[str]:
    """Return the kernels that need no download, cheapest first.

    Beside pretrained networks, `texture` gains under a point on every set, and they find faint marks for less.
    """
    side = min(corpus.native_size)
    wanted = dict.fromkeys(["colour", "texture", "patches", "spots", "layout", "hog"], True)
    wanted |= {
        "texture": not has_pretrained,
        "marks": side > PHOTO_SIDE,
        "marks:256": side >= 256 and not has_pretrained,
    }
    return list(filter(wanted.get, wanted))


def for_positions(corpus: Corpus) -> list[str]:
    """Return the further kernels to try where positions matter. SIFT needs larger images, and a graph suits small."""
    return ["graph:hog", "codes" if min(corpus.native_size) >= PHOTO_SIDE else "graph"]


def download(request: Request, corpus: Corpus) -> Downloads:
    """Download the pretrained models that `--kernel auto` uses, unless the settings or tiny images rule them out."""
    if not (request.chooses_teacher and request.settings.pretrained) or min(corpus.native_size) < PRETRAINED_SIDE:
        return Downloads()
    if not hub.installed():
        advice = 'Pretrained teachers need the hub extra: pip install ".[hub]". --no-pretrained does without.'
        return Downloads(missed=(advice,))
    names, missed = list[str](), list[str]()
    for (model, megabytes), kernels in DOWNLOADS.items():
        try:
            hub.fetch(model, megabytes, "--no-pretrained turns this off.")
            names += kernels
        except KcnnError as error:
            missed.append(str(error))
    return Downloads(tuple(names), tuple(missed))


def compute_features(request: Request, dataset: Dataset, downloads: Downloads, budget: Budget) -> Features:
    """Return the kernels that the user named, or else compute the hand-made and the downloaded ones."""
    features = replace(Features.empty(dataset, request.settings, request.device), missed=downloads.missed)
    if not request.chooses_teacher:  # A kernel that the user named is never left out, so any failure ends the run.
        return replace(features, kernels=request.kernels)
    names = (*hand_made(dataset.corpus, bool(downloads.kernels)), *downloads.kernels)
    return features.adding({name: request.kernel(name) for name in names}, budget.kernels_deadline)


def mix(features: Features, corpus: Corpus, automatic: bool) -> Mix:
    """Weigh the kernels by how well they explain the labels. An `automatic` mix leaves out a graph that lags."""
    # The order decides the order of U's columns. Named kernels keep the user's, and `auto` puts pretrained ones last.
    kernels = dict(sorted(features.kernels.items(), key=lambda item: automatic and item[1].pretrained))
    if not kernels:
        return Mix(missed=features.missed)
    targets, classes, units = corpus.targets, len(corpus.labels), corpus.units
    factors = {name: features.builder.factor(kernel) for name, kernel in kernels.items()}
    sample = np.where(np.isin(np.arange(len(targets)), regression.several_of_each(targets, 2000)), targets, -1)

    def accuracy(weights: dict[str, float]) -> float:
        chosen = [factors[name] for name in weights]
        return regression.fit_classifier(chosen, [*weights.values()], sample, classes, units).accuracy

    alone = {name: accuracy({name: 1.0}) for name in factors}
    log.debug("Each kernel's own accuracy: %s.", ", ".join(f"{name} {value:.1%}" for name, value in alone.items()))
    least = max(alone.values()) - GRAPH_LAG if automatic else 0
    kept = [name for name, kernel in kernels.items() if kernel.comparison != "graph" or alone[name] >= least]
    found = regression.weigh([factors[name] for name in kept], targets, units, [kernels[name].favour for name in kept])
    weights = dict(zip(kept, found, strict=True))
    weights = {name: weight for name, weight in weights.items() if weight >= min(LEAST_WEIGHT, max(weights.values()))}
    weights = {name: weight / sum(weights.values()) for name, weight in weights.items()}
    log.debug("Their mix is %s.", " + ".join(f"{weight:.2g} x {name}" for name, weight in weights.items()))
    return devices.from_first_process(lambda: Mix(weights, accuracy(weights), alone, missed=features.missed))
