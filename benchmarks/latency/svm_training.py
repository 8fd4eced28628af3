"""Training the SVM(SPM) baselines with scikit-learn."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC

from benchmarks.latency.svm import SIFT, Kind, Svm
from benchmarks.latency.svm_features import WORDS, Floats, decode, pyramid, sparse_row
from benchmarks.splits import digest
from kcnn.files import cache_folder

C_GRID = (0.3, 1.0, 3.0, 10.0, 100.0)
FOLDS = 3
VOCABULARY_DESCRIPTORS = 100_000

log = logging.getLogger(__name__)


def cached(kind: Kind, examples: Sequence[tuple[bytes, str]]) -> Svm:
    """The SVM of `train`. It is trained again only if the examples or their descriptors have changed."""
    descriptors = SIFT[kind](decode(examples[0][0])).tobytes()
    name = digest([descriptors, *(data + label.encode() for data, label in examples)])
    if not (path := cache_folder() / "latency" / f"{name}.{kind}.npz").exists():
        log.info("Training the %s SVM", kind)
        train(kind, examples).save(path)
    return Svm.load(path)


def train(kind: Kind, examples: Sequence[tuple[bytes, str]]) -> Svm:
    """Learn the words, choose C by cross-validation, and fit: all on these image files and labels alone."""
    descriptors = [SIFT[kind](decode(data)) for data, _ in examples]
    rng, each = np.random.default_rng(0), VOCABULARY_DESCRIPTORS // len(examples) + 1
    sample = np.concatenate([rng.permutation(grid.reshape(-1, grid.shape[2]))[:each].copy() for grid in descriptors])
    words = KMeans(WORDS, n_init=1, max_iter=40, random_state=0).fit(sample).cluster_centers_
    pyramids = np.stack([pyramid(grid, words) for grid in descriptors])
    by_bin = pyramids.T.copy()
    gram = np.stack([sparse_row(query, by_bin) for query in pyramids], dtype=np.float64)
    labels, targets = np.unique([label for _, label in examples], return_inverse=True)
    c = max(C_GRID, key=lambda c: _cross_validate(gram, targets, c))
    table = by_bin if kind == "tuned" else pyramids.astype(np.float32)
    return Svm(kind, c, words, table, *_fit(gram, targets, c), labels)


def _fit(gram: NDArray[np.float64], targets: NDArray[np.intp], c: float) -> tuple[Floats, Floats]:
    classes = targets.max() + 1
    dual, intercept = np.zeros((len(gram), classes), np.float32), np.zeros(classes, np.float32)
    for k in range(classes):
        machine = SVC(C=c, kernel="precomputed").fit(gram, targets == k)
        dual[machine.support_, k], intercept[k] = machine.dual_coef_[0], machine.intercept_[0]
    return dual, intercept


def _cross_validate(gram: NDArray[np.float64], targets: NDArray[np.intp], c: float) -> float:
    predicted = np.empty_like(targets)
    for fit, held in StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(gram, targets):
        dual, intercept = _fit(gram[np.ix_(fit, fit)], targets[fit], c)
        predicted[held] = (gram[np.ix_(held, fit)] @ dual + intercept).argmax(1)
    accuracy = float(balanced_accuracy_score(targets, predicted))
    log.info("C = %g: %.1f%% by cross-validation", c, 100 * accuracy)
    return accuracy
