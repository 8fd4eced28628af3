"""`suggest`: choosing the unlabelled images most worth labelling next, with or without a run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from kcnn import likeness
from kcnn.datasets import DataSettings, Example
from kcnn.datasets.example import in_order
from kcnn.errors import KcnnError
from kcnn.hardware import explaining_gpu_memory
from kcnn.trainer.cache.space import within_limit
from kcnn.trainer.data.bursts import burst_pairs
from kcnn.trainer.data.copies import equal_pairs, units_of
from kcnn.trainer.data.sources import Data
from kcnn.trainer.data.store import Store
from kcnn.trainer.data.targets import Indices, evenly, shuffled_pool
from kcnn.trainer.judging.inspecting import log_odds
from kcnn.trainer.review.choosing import next_round
from kcnn.trainer.review.embedding import SAMPLE, Embedder, RunFeatures, read_images, unit_vectors
from kcnn.trainer.review.guessing import MOST_FITTED
from kcnn.trainer.review.reopening import reopen
from kcnn.trainer.runs.run import Run

MOST_SUGGESTED = 5000
STRANGE = "strange"
"""A run with --good suggests the images that it finds strangest, with this value for `Example.chosen`."""


@dataclass(frozen=True)
class Suggestion:
    example: Example
    """The image, with its group and with how it was `chosen`."""
    guess: str | None = None
    """The class that the run predicts, if there is a run."""
    score: float | None = None


@explaining_gpu_memory()
def suggest(
    run: Path | str,
    count: int = 100,
    *,
    data: Data | None = None,
    unlabeled: Sequence[Path] = (),
    pretrained: bool = True,
    **settings: Any,
) -> list[Suggestion]:
    """Return up to `count` images to label, the most useful first.

    Args:
        run: A run folder, or a folder, table or clip of images.
        count: The number of images to suggest.
        data: The run's data set, if it has moved.
        unlabeled: Images to choose from, in place of the run's own or as well as those of the folder, table or clip.
        pretrained: Compare the images by the teacher's features.
        settings: Other `DataSettings`, such as `group_pattern` and `more_labels`.
    """
    if not 1 <= count <= MOST_SUGGESTED:
        raise KcnnError(f"--count is {count}. Give 1 to {MOST_SUGGESTED:,}, and train before you ask for more.")
    given = {name: value for name, value in settings.items() if value}
    with within_limit():
        if (Path(run) / "run.json").exists():
            return _for_run(Run.open(run), count, data, unlabeled, pretrained, given)
        if data:
            raise KcnnError(f"--data is for a run, and {run} has no run.json.")
        return _for_images(Path(run), count, DataSettings(unlabeled=tuple(unlabeled), **given), pretrained)


def _for_images(path: Path, count: int, settings: DataSettings, pretrained: bool) -> list[Suggestion]:
    """Suggest images from a folder, table or clip that no run has been trained on."""
    examples = read_images(path, settings)
    if all(example.label for example in examples):
        raise KcnnError(f"Every image of {path} has a label. Give others to choose from with --unlabeled.")
    embedder = Embedder(examples, settings, pretrained=pretrained)
    rows, features = embedder.sample(max(SAMPLE, 2 * count))
    examples = [examples[row] for row in rows]
    numbers = {label: k for k, label in enumerate(in_order(example.label for example in examples if example.label))}
    targets = np.array([numbers.get(example.label or "", -1) for example in examples])

    recipe = replace(embedder.recipe, height=likeness.SIDE, width=likeness.SIDE)
    decoded = Store([example.source for example in examples]).decode(recipe)
    pairs = equal_pairs(decoded.hashes.tolist()) + equal_pairs(example.group for example in examples)
    pairs += burst_pairs(decoded.pixels, np.zeros_like(targets), units_of(len(rows), pairs))
    units, shuffled = units_of(len(rows), pairs), _shuffled_pool(targets)
    chosen = next_round(unit_vectors(features), targets, len(numbers), units, count, shuffled)
    return [Suggestion(replace(examples[row], chosen=word)) for row, word in chosen]


def _for_run(
    run: Run, count: int, data: Data | None, unlabeled: Sequence[Path], pretrained: bool, settings: dict[str, Any]
) -> list[Suggestion]:
    """Suggest images from a run's unlabelled pool, each with the run's own guess."""
    if "more_labels" in settings:
        settings["more_labels"] = (*map(Path, run.settings.get("more_labels") or ()), *settings["more_labels"])
    corpus = reopen(run, data, unlabeled, **settings)
    if not len(pool := _shuffled_pool(corpus.targets)):
        raise KcnnError(f"{run.folder} has no unlabelled images to choose from. Give some with --unlabeled.")
    own_features = RunFeatures(run)
    logits = own_features.network.logits_of(corpus.pixels, pool)
    scores, guesses = logits.softmax(1).max(1)
    answers = dict(zip(pool.tolist(), zip(guesses.tolist(), scores.tolist(), strict=True), strict=True))

    def suggestion(row: int, word: str) -> Suggestion:
        return Suggestion(replace(corpus.examples[row], chosen=word), run.labels[answers[row][0]], answers[row][1])

    if run.good:
        strangest = pool[np.argsort(-log_odds(run.architecture.good, logits), kind="stable")]
        return [suggestion(row, STRANGE) for row in _groups_first(strangest, corpus.units)[:count]]

    # The teacher is slow, so it sees only a random part of a large pool, and as many of the least certain images.
    half = max(SAMPLE // 2, count)
    rows = np.r_[pool[:half], pool[half:][scores[half:].argsort()[:half].numpy()], evenly(corpus.targets, MOST_FITTED)]
    pretrained = pretrained and run.settings.get("pretrained") is not False
    examples = [corpus.examples[row] for row in rows]
    embedder = Embedder(examples, DataSettings(), pretrained=pretrained, recipe=run.recipe, fallback=own_features)
    read, features = embedder.sample(len(rows))
    rows = rows[read]
    targets, units = corpus.targets[rows], corpus.units[rows]
    chosen = next_round(unit_vectors(features), targets, len(corpus.labels), units, count, np.flatnonzero(targets < 0))
    return [suggestion(rows[index], word) for index, word in chosen]


def _groups_first(rows: Indices, units: Indices) -> Indices:
    """Return `rows` in their order, but with the first of each group before all the others."""
    is_first = np.isin(np.arange(len(rows)), np.unique(units[rows], return_index=True)[1])
    return np.concatenate([rows[is_first], rows[~is_first]])


def _shuffled_pool(targets: Indices) -> Indices:
    """Return the unlabelled rows in a new order for each round of labels, so a skipped image does not always lead."""
    return shuffled_pool(targets, seed=int((targets >= 0).sum()))
