"""The choices of a run with `--good`: its groups, its network, and the teacher's map of each image."""

import logging
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from kcnn.errors import KcnnError
from kcnn.text import counted
from kcnn.trainer import devices, groups
from kcnn.trainer.auto import kernels, planning
from kcnn.trainer.auto.choice import Choice
from kcnn.trainer.auto.kernels import Mix
from kcnn.trainer.auto.structure import Structure
from kcnn.trainer.auto.teacher import Teacher
from kcnn.trainer.budget import Budget
from kcnn.trainer.data import Dataset
from kcnn.trainer.data.targets import LEFT_OUT, Indices, Mask
from kcnn.trainer.groups.folds import folds_of_parts
from kcnn.trainer.loop.data import TrainingSet
from kcnn.trainer.loop.fitting import fit
from kcnn.trainer.networks import mobile, preset
from kcnn.trainer.networks.inspector import Inspector
from kcnn.trainer.plan import Plan
from kcnn.trainer.priors import describing
from kcnn.trainer.priors.features import Features
from kcnn.trainer.priors.nearest import Patches
from kcnn.trainer.priors.prior import Prior
from kcnn.trainer.priors.store import OutOfTimeError, Rows
from kcnn.trainer.request import Request

log = logging.getLogger(__name__)

POOL_LIMIT = 300
"""The teacher sees at most this many unlabelled images. The steps draw only 2,000 images in all."""
LARGEST_TAUGHT = 384**2
"""DINOv2 sees about 224 × 224 pixels, so it cannot place the small flaws of an input with more pixels than this."""
FIRST_FIT = 0.5
"""A first network, which teaches beside DINOv2 or in its place, trains for this share of the steps."""
FIRST_FOLDS = 4
"""The good parts are split into this many folds, and the first network trains without one of them."""
LARGEST_GROUP, BLOCKS = 0.75, 20
"""A group that holds more than this share of the good parts is cut into this many, or no fold could test it."""


def choose(request: Request, dataset: Dataset, budget: Budget) -> Choice:
    """Return the plan, and a teacher that has a map of each image if any image is unlabelled or bad."""
    downloads = devices.from_first_process(lambda: kernels.download(request, dataset.corpus))
    dataset, missed = dataset.sampled(POOL_LIMIT), list(downloads.missed)
    corpus, recipe = dataset.corpus, dataset.corpus.recipe
    good = np.isin(corpus.targets, request.good_classes(corpus))
    wants_maps = not good.all()

    def from_dino() -> tuple[Indices, Rows | None]:
        patches = None
        try:
            if describing.TOKEN in downloads.kernels:
                patches = Patches(corpus, request.device, budget.kernels_deadline)
        except (OutOfTimeError, KcnnError) as error:
            missed.append(str(error) or "--minutes left no time for DINOv2.")
        units = _testable(groups.merge_similar(corpus, patches.embeddings() if patches else None), good)
        teaches = wants_maps and recipe.height * recipe.width <= LARGEST_TAUGHT
        return units, np.array(patches.distances(good, units)) if patches and teaches else None

    units, maps = devices.from_first_process(from_dino)
    dataset = dataset.with_units(units)
    if summary := groups.summary(dataset.corpus):
        log.info("%s", summary)

    features, flips = Features.empty(dataset, request.settings, request.device), ("left to right", "upside down")
    teacher = Teacher(dataset, features, Mix(missed=tuple(missed)), structure=Structure("average", flips))
    pretrained = request.chooses_network and f"stages:{mobile.MODEL}" in downloads.kernels
    network = preset("inspect" if pretrained else request.arch, recipe.height, recipe.width, recipe.channels)
    network = replace(network, good=request.good_classes(corpus))
    plan = planning.plan_for(request.settings, planning.job_for(request, teacher), network)
    if request.settings.flip:
        plan = plan.with_training(symmetries=flips[:1])

    data = TrainingSet(dataset.corpus, corpus.targets, request.device)
    if wants_maps:
        found = [] if maps is None else [_as_strangeness(maps, good, plan)]
        # DINOv2's nearest patch cannot see that something is missing. If it alone chose the good parts of a pile, the
        # pile could teach the network to pass a defect that the network would reject without it.
        if maps is None or corpus.label_count < len(corpus):
            found.append(_from_first_fit(plan, data, good, budget))
        teacher = replace(teacher, strangeness=np.max(found, 0))
    return Choice.of(teacher, data, plan)


def _testable(units: Indices, good: Mask) -> Indices:
    """Return `units`, with a group that holds nearly all the good parts cut into runs of neighbouring files."""
    largest = np.bincount(units[good]).argmax()
    if (units[good] == largest).mean() <= LARGEST_GROUP:
        return units
    rows = np.flatnonzero(good & (units == largest))
    log.warning(
        "%s look like one part, or share one group. They are tested on each other, so a new part may be rejected more "
        "often than the report says. If they are one part, add images of others.",
        counted(len(rows), "good image"),
    )
    units = units.copy()
    units[rows] = units.max() + 1 + np.arange(len(rows)) * BLOCKS // len(rows)
    return units


def _from_first_fit(plan: Plan, data: TrainingSet, good: Mask, budget: Budget) -> Rows:
    """Return each image's map from a network that is trained briefly on most of the good parts, and on nothing else.

    A network finds its own training images less strange than new ones. So the maps of the images that it has not seen
    are scaled by the good parts that were left out.
    """
    seen = good.copy()
    seen[folds_of_parts(data.corpus, plan.architecture.good, FIRST_FOLDS, plan.seed)[0]] = False
    alone = replace(data, targets=np.where(seen, data.targets, LEFT_OUT))
    seconds = budget.allowance(FIRST_FIT / (FIRST_FIT + plan.folds + 1))
    trained = fit(plan.shortened(FIRST_FIT), alone, Prior(), seconds=seconds, title="Teacher: a first network")
    network = trained.network
    assert isinstance(network, Inspector)
    maps = devices.from_first_process(lambda: network.maps_of(trained.pixels).numpy())
    return np.where(seen[:, None, None], _as_strangeness(maps, seen, plan), _as_strangeness(maps, good & ~seen, plan))


def _as_strangeness(maps: Rows, good: Mask, plan: Plan) -> Rows:
    """Return maps on the network's grid, with 0 in a typical `good` cell and 1 in a typical good part's worst."""
    resized = F.interpolate(torch.tensor(maps)[:, None], plan.architecture.shapes()[-1][1:], mode="bilinear")[:, 0]
    usual = resized[torch.tensor(good)]
    centre, worst = usual.median(), usual.amax((1, 2)).median()
    return ((resized - centre) / (worst - centre).clamp(min=1e-3)).numpy()
