"""The user's settings, checked against each other and looked up in the registries of networks and kernels."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch

from kcnn.errors import KcnnError
from kcnn.evidence import fewest_images
from kcnn.recipe import Recipe
from kcnn.rejecting import FALSE_REJECTS
from kcnn.settings import TrainSettings
from kcnn.text import some
from kcnn.trainer.data import Corpus, Data, Dataset, prepare
from kcnn.trainer.data.targets import Indices
from kcnn.trainer.loop.data import EarlierRun
from kcnn.trainer.networks import FAMILIES, family_named
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.networks.family import Family
from kcnn.trainer.priors.kernels import kernel_named
from kcnn.trainer.priors.kernels.base import Kernel

log = logging.getLogger(__name__)

DEFAULT_NETWORK = "compact"
"""Under `--arch auto`, the images are first decoded at this network's size."""
DEFAULT_INSPECTOR = "inspect-plain"
"""With --good, `--arch auto` trains this network if no pretrained one can be had."""
FEWEST_GOOD = 8
"""A run with --good needs this many good images to learn from and to set its threshold on."""


@dataclass(frozen=True)
class Request:
    """What the user asked for. It holds no data, and nothing that the run goes on to choose."""

    settings: TrainSettings
    device: torch.device
    arch: str
    """The name of the network that --arch or --init gives, or else `DEFAULT_NETWORK`."""
    family: Family
    kernels: dict[str, Kernel]
    """The kernels that --kernel names."""
    earlier: EarlierRun | None
    chooses_network: bool
    holds_out: bool
    """Whether some labels are held out by default, in place of cross-validation."""

    @classmethod
    def of(cls, settings: TrainSettings, device: torch.device, earlier: EarlierRun | None = None) -> Self:
        if earlier:
            _check_fits_earlier_run(settings, earlier.architecture.name)
            arch, family = earlier.architecture.name, FAMILIES[earlier.architecture.family]
        else:
            default = DEFAULT_INSPECTOR if settings.good else DEFAULT_NETWORK
            arch = default if settings.arch == "auto" else settings.arch
            family = family_named(arch)
        if family.inspects and earlier:
            raise KcnnError("--init cannot go on from a run with --good. Give --good and all the images instead.")
        if family.inspects != bool(settings.good):
            wanted = "Leave out --arch." if settings.good else "Name the good class with --good."
            raise KcnnError(f"--arch {arch} is {'not ' * bool(settings.good)}a network for --good. {wanted}")
        if settings.freeze and not (earlier or family.pretrained):
            raise KcnnError(
                f"--freeze would keep {arch}'s random weights. Add --arch mobile or hf:MODEL_ID, or --init RUN."
            )
        kernels: dict[str, Kernel] = {}
        for kernel in dict.fromkeys(kernel_named(spec) for spec in settings.kernel if spec not in ("auto", "none")):
            # Two Python functions may have the same name.
            kernels[kernel.name + (f" {len(kernels) + 1}" if kernel.name in kernels else "")] = kernel
        as_paper = settings.asks_for_paper or family.from_paper
        chooses_network = settings.arch == "auto" and not (earlier or as_paper)
        return cls(settings, device, arch, family, kernels, earlier, chooses_network, as_paper or not settings.folds)

    @property
    def chooses_teacher(self) -> bool:
        return self.settings.kernel == ("auto",) and not self.settings.freeze

    def kernel(self, name: str) -> Kernel:
        return self.kernels.get(name) or kernel_named(name)

    def network(self, recipe: Recipe) -> Architecture:
        """Return the network `arch` for the input that `recipe` makes."""
        if self.earlier:
            return self.earlier.architecture
        return self.family.describe(self.arch, recipe.height, recipe.width, recipe.channels)

    def good_classes(self, corpus: Corpus) -> tuple[int, ...]:
        """Return the numbers of the classes that --good names, in order."""
        return tuple(number for number, label in enumerate(corpus.labels) if label in self.settings.good)

    def unseen_rows(self, held_out: Corpus) -> Indices:
        """Return the held-out rows that can measure this run's network.

        No row can if the --init run saw most of them, or if they are all of one class, which a constant answer suits.
        """
        rows = np.arange(len(held_out) if self.settings.good or len(np.unique(held_out.targets)) > 1 else 0)
        if self.earlier is None or not len(rows):
            return rows
        if self.earlier.exposure is None and all(example.split == "val" for example in held_out.examples):
            return rows  # The user set these images aside, and nothing says that they were trained on.
        rows = rows[~self.earlier.may_have_seen(held_out)]
        return rows if 2 * len(rows) >= len(held_out) else rows[:0]

    def measures_on_held_out(self, dataset: Dataset) -> bool:
        """Return whether the held-out images take the place of folds.

        With --good they need enough good parts for a threshold. If folds could do better, they also need every good
        class, and a defect if any is labelled.
        """
        if not self.settings.good:
            return bool(len(self.unseen_rows(dataset.held_out)))
        good, tested = list(self.good_classes(dataset.corpus)), dataset.held_out.class_sizes
        lacks_defects = np.delete(dataset.corpus.class_sizes, good).any() and not np.delete(tested, good).any()
        is_whole = tested[good].all() and not lacks_defects
        return bool(tested[good].sum() >= fewest_images(1 - FALSE_REJECTS) and (is_whole or not self.settings.folds))

    def load(self, data: Data, resumed_recipe: Recipe | None = None) -> Dataset:
        """Read, check and decode the images. A resumed run keeps the bands and levels of its `resumed_recipe`."""
        settings = self.settings
        if not (self.earlier or resumed_recipe):
            self.family.fetch()
        corpus, held_out = prepare(
            data,
            settings,
            seed=settings.seed,
            default_size=partial(self.family.input_size, self.arch),
            default_channels=self.family.channels,
            recipe=self.earlier.recipe if self.earlier else None,
            values_as=resumed_recipe,
            hold_out=self.holds_out,
            good=settings.good,
        )
        if settings.good:
            self._check_good_parts(corpus, held_out)
        if settings.target_precision and not (len(held_out) or settings.folds):
            raise KcnnError("--target-precision needs held-out labels. Leave out --folds 0, or add --validation 0.2.")
        if dropped := [label for label in (self.earlier.labels if self.earlier else ()) if label not in corpus.labels]:
            log.warning(
                "The --init run knows %s, which this data lacks, so the new model will never predict that. "
                "To keep a class, add its earlier images with --more-labels.",
                some([*map(repr, dropped)]),
            )
        self.network(corpus.recipe).shapes()  # This refuses an input that is too small, before any costly work.
        return Dataset(corpus, held_out)

    def _check_good_parts(self, corpus: Corpus, held_out: Corpus) -> None:
        """Refuse data from which no threshold can be set, and say so if the held-out images will not be used."""
        fewest = fewest_images(1 - FALSE_REJECTS)
        if (count := int(np.isin(corpus.targets, self.good_classes(corpus)).sum())) < FEWEST_GOOD:
            raise KcnnError(
                f"--good needs at least {FEWEST_GOOD} good images to train on, and there are {count}. It takes "
                f"{fewest} to set a threshold that rejects only {FALSE_REJECTS:.0%} of good parts, and 60 do better."
            )
        if self.measures_on_held_out(Dataset(corpus, held_out)):
            return
        if not self.settings.folds:
            raise KcnnError(
                f"--good needs folds, or {fewest} held-out good parts, for its threshold. Leave out --folds."
            )
        if len(held_out):
            log.warning(
                "The held-out images are not used: give them to `kcnn eval`. To take the place of folds, they need %d "
                "good parts, every good class, and a defect if any is labelled.",
                fewest,
            )


def _check_fits_earlier_run(settings: TrainSettings, earlier_arch: str) -> None:
    if settings.size or settings.channels or settings.region or settings.bands or settings.fit != "stretch":
        raise KcnnError("--init keeps the earlier run's input. Leave out --size, --channels, --fit, --region, --bands.")
    if settings.arch not in ("auto", earlier_arch):
        raise KcnnError(f"--init keeps the earlier run's network, {earlier_arch}. Leave out --arch.")
