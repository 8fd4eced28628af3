"""The SVM rows of the paper's tables. All but SVM (SPM) use the same features and factors as the kCNN's priors."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.model_selection import KFold, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC, LinearSVC

from benchmarks.accuracy.cells import Cell, Figures, accuracies
from benchmarks.latency import svm_training
from benchmarks.splits import Split, labelled_bytes
from kcnn.settings import TrainSettings
from kcnn.trainer import devices
from kcnn.trainer.priors import factors, similarities
from kcnn.trainer.priors.builder import Builder
from kcnn.trainer.priors.features import Features
from kcnn.trainer.priors.kernels import kernel_named
from kcnn.trainer.request import Request

COSTS = (1.0, 10.0, 100.0)
WIDTHS = (0.5, 1.0, 2.0)
"""Of the RBF kernel, as multiples of the prior's."""
MOST_TUNED = 1000
MOST_PRECOMPUTED = 5000


def svm_cell(name: str, split_of: Callable[[int], Split], kernel: str, form: str, repeats: int, **options: Any) -> Cell:
    """`form` is exact (the RBF or graph kernel itself), nystrom or cholesky (a linear SVM on that factor)."""

    def measure(seed: int, _: Path) -> Figures:
        split = split_of(seed)
        settings = TrainSettings(validation=0, **options)
        request = Request.of(settings, devices.choose_device("auto"))
        dataset = request.load(split.training(with_test=True))
        corpus, builder = dataset.corpus, Features.empty(dataset, settings, request.device).builder
        features, candidates = _features(builder, kernel, form)
        row = {example.name: i for i, example in enumerate(corpus.examples)}
        labelled = np.flatnonzero(corpus.targets >= 0)
        tested = features[[row[example.name] for example in split.test]]
        answers = classify(candidates, features[labelled], corpus.targets[labelled], tested)
        return accuracies(split, (corpus.labels[k] for k in answers))

    return Cell(name, measure, repeats, settings={"kernel": kernel, "form": form})


def spm_cell(name: str, split_of: Callable[[int], Split], repeats: int) -> Cell:
    """The latency benchmark's tuned SVM. It sees each image at its own size, which the SPM prior does not."""

    def measure(seed: int, _: Path) -> Figures:
        split = split_of(seed)
        svm = svm_training.cached("tuned", labelled_bytes(split.labelled))
        return accuracies(split, (svm.predict(data) for data, _ in labelled_bytes(split.test)))

    return Cell(name, measure, repeats, settings={"kernel": "spm", "form": "tuned"})


def _features(builder: Builder, kernel: str, form: str) -> tuple[np.ndarray, list[similarities.Similarity]]:
    cpu = torch.device("cpu")
    if kernel == "graph":  # It is defined by its eigenvectors, so they are its exact form.
        u = builder.factor(kernel_named("graph"))[:, 0]
        if form == "cholesky":
            u = factors.cholesky(similarities.linear, u, builder.factorisation.rank, cpu)(torch.tensor(u)).numpy()
        return u, [similarities.linear]
    if form == "nystrom":
        return builder.factor(kernel_named(kernel))[:, 0], [similarities.linear]
    pixels = builder.source(kernel_named("pixels")).rows
    gaussian = similarities.Gaussian.fitted(factors.sample_rows(pixels, 1000, cpu))
    return pixels, [replace(gaussian, width=gaussian.width * multiple) for multiple in WIDTHS]


def classify(candidates: list[similarities.Similarity], x: np.ndarray, y: np.ndarray, tested: np.ndarray) -> np.ndarray:
    """The classes of `tested`, with the kernel and C that cross-validate best on up to 1,000 of the training rows."""

    def gram(kernel: similarities.Similarity, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return kernel(torch.tensor(a), torch.tensor(b)).double().numpy()

    def machine(cost: float) -> OneVsRestClassifier:
        return OneVsRestClassifier(SVC(C=cost, kernel="precomputed"))

    rows = np.random.default_rng(0).permutation(len(x))[:MOST_TUNED]
    folds = KFold(3, shuffle=True, random_state=0)
    scores: dict[tuple[similarities.Similarity, float], float] = {}
    for kernel in candidates:
        block = gram(kernel, x[rows], x[rows])
        scores |= {(kernel, cost): cross_val_score(machine(cost), block, y[rows], cv=folds).mean() for cost in COSTS}
    kernel, cost = max(reversed(scores), key=scores.__getitem__)

    answers: np.ndarray
    if len(x) <= MOST_PRECOMPUTED:
        answers = machine(cost).fit(gram(kernel, x, x), y).predict(gram(kernel, tested, x))
    elif isinstance(kernel, similarities.Gaussian):
        answers = SVC(C=cost, gamma=1 / kernel.width, cache_size=2000).fit(x, y).predict(tested)
    else:
        answers = LinearSVC(C=cost, dual=True, tol=0.1, random_state=0).fit(x, y).predict(tested)
    return answers
