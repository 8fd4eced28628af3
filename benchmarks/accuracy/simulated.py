"""Runs in which a ridge regression on frozen features stands in for the network, so that many are cheap.

The groups, folds, suggestions and estimate are the product's own.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy import stats
from torch import Tensor

from kcnn.datasets import DataSettings, Example, read_dataset
from kcnn.recipe import Recipe
from kcnn.settings import TrainSettings
from kcnn.trainer import groups
from kcnn.trainer.data import Corpus, prepare
from kcnn.trainer.data.targets import Indices
from kcnn.trainer.groups.folds import folds_to_test, without
from kcnn.trainer.judging.estimate import Measured, TeacherLogits, estimate
from kcnn.trainer.review.choosing import next_round
from kcnn.trainer.review.embedding import Embedder, unit_vectors
from kcnn.trainer.review.guessing import fit_head

SHIFT = 0.06
ROUNDS = (3, 2)
"""Labels a class in each round of `suggest`. On held-out training images, 2 and then 3 gained a point less."""


def described(examples: Sequence[Example], pretrained: bool) -> dict[str, Tensor]:
    embedder = Embedder(examples, DataSettings(), pretrained=pretrained, recipe=Recipe(64, 64, 3))
    rows, features = embedder.sample(len(examples))
    return {examples[row].name: each for row, each in zip(rows, features, strict=True)}


def corpus_of(examples: Sequence[Example]) -> Corpus:
    return prepare(examples, DataSettings(), seed=0, default_size=lambda height, width: (64, 64), hold_out=False)[0]


def shifted(example: Example, copies: int, random: np.random.Generator) -> list[Example]:
    with Image.open(str(example.source)) as file:
        image = np.asarray(file.convert("RGB"))
    (height, width, _), most = image.shape, round(SHIFT * min(image.shape[:2]))
    padded = np.pad(image, [(most, most), (most, most), (0, 0)], "reflect")
    return [
        Example(f"{example.name} {k}", padded[y : y + height, x : x + width].copy(), example.label)
        for k, (y, x) in enumerate(random.integers(0, 2 * most + 1, (copies, 2)))
    ]


@dataclass(frozen=True)
class Simulator:
    train: list[Example]
    test: list[Example]
    features: dict[str, Tensor]
    """By name, [parts, width]."""
    pretrained: bool

    @classmethod
    def of(cls, folder: Path, pretrained: bool) -> Self:
        train, test = (
            [replace(example, split="train") for example in read_dataset(folder / part)] for part in ("train", "test")
        )
        return cls(train, test, described(train + test, pretrained), pretrained)

    def run(self, examples: Sequence[Example], seed: int) -> dict[str, Any]:
        """The estimate of the best of four heads, its test accuracy, and the width that counting images would give."""
        new = [example for example in examples if example.name not in self.features]
        known = self.features | (described(new, self.pretrained) if new else {})
        corpus = corpus_of(examples)
        features = torch.stack([known[example.name] for example in corpus.examples + self.test])
        corpus = corpus.with_units(groups.merge_similar(corpus, features[: len(corpus)] if self.pretrained else None))
        folds, centre = folds_to_test(corpus, TrainSettings().folds, seed), features[: len(corpus)].mean(0)
        views = [np.s_[:, :], np.s_[:1, :], np.s_[-1:, :], np.s_[:, ::2]]
        tried = [_cross_validated(corpus, unit_vectors(features[:, *view], centre[view]), folds) for view in views]
        measured, answers = max(tried, key=lambda each: estimate(each[0]).mean_class_accuracy)
        found = asdict(estimate(measured))
        truth = np.array([corpus.labels.index(e.label) if e.label in corpus.labels else -1 for e in self.test])
        hits = found["mean_class_accuracy"] * found["count"]
        low, high = stats.binomtest(round(hits), found["count"]).proportion_ci()
        plain = min(1, high + measured.allowance) - low
        return found | {"test": mean_class_accuracy(answers == truth, self.test), "plain_width": plain}

    def suggested(self, examples: Sequence[Example], units: Indices, seed: int) -> list[Example]:
        """`examples`, with labels only on those that the rounds of `suggest` ask for."""
        points = unit_vectors(torch.stack([self.features[example.name] for example in examples]))
        labels, truth = np.unique([example.label or "" for example in examples], return_inverse=True)
        targets, words, random = np.full(len(truth), -1), dict[int, str](), np.random.default_rng(seed)
        for count in ROUNDS:
            shuffled = random.permutation(np.flatnonzero(targets < 0))
            words |= next_round(points, targets, len(labels), units, count * len(labels), shuffled)
            targets[[*words]] = truth[[*words]]
        return [replace(e, label=e.label if k in words else None, chosen=words.get(k)) for k, e in enumerate(examples)]

    def accuracy(self, labelled: Sequence[Example]) -> float:
        """On the test images. With labels of one class, that is the only answer."""
        centre = torch.stack([self.features[example.name] for example in self.train]).mean(0)
        points = unit_vectors(torch.stack([self.features[example.name] for example in [*labelled, *self.test]]), centre)
        labels, targets = np.unique([example.label or "" for example in labelled], return_inverse=True)
        head = fit_head(points[: len(targets)], targets, len(labels), np.arange(len(targets)))
        answers = head.scores(points[len(targets) :]).argmax(1).numpy() if head else np.zeros(len(self.test), int)
        return mean_class_accuracy(labels[answers] == [example.label for example in self.test], self.test)


def mean_class_accuracy(right: NDArray[np.bool_], examples: Sequence[Example]) -> float:
    classes = np.unique([example.label or "" for example in examples], return_inverse=True)[1]
    return float((np.bincount(classes, right) / np.bincount(classes)).mean())


def _cross_validated(corpus: Corpus, points: Tensor, folds: list[Indices]) -> tuple[Measured, Indices]:
    """Also the final head's answers for the rows of `points` that follow the corpus's."""

    def logits(targets: Indices) -> Tensor:
        head = fit_head(points[: len(corpus)], targets.clip(-1), len(corpus.labels), corpus.units)
        return head.scores(points).clamp(min=1e-9).log() if head else points.new_zeros(len(points), len(corpus.labels))

    final, pool, rows = logits(corpus.targets), np.flatnonzero(corpus.targets < 0), np.concatenate(folds)
    by_fold, best = [logits(without(corpus, corpus.targets, fold)) for fold in folds], final[pool].exp()
    margins = torch.cat([each[fold] for each, fold in zip(by_fold, folds, strict=True)])
    gain = np.mean([(best.amax(1) - best.gather(1, each[pool].argmax(1)[:, None])[:, 0]).mean() for each in by_fold])
    teacher = TeacherLogits(margins, final[pool])
    measured = Measured("cross-validation", corpus, rows, margins, teacher, float(gain), 1 - 1 / len(folds))
    return measured, final[len(corpus) :].argmax(1).numpy()
