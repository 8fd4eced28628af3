"""Turning a data set and its settings into training and held-out images, with warnings about faults in the data."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from shlex import quote

import numpy as np
from numpy.typing import NDArray

from kcnn.datasets import DataSettings, Example
from kcnn.datasets.example import in_order
from kcnn.datasets.settings import parse_bands, region_text
from kcnn.errors import KcnnError
from kcnn.images.batches import failure_report
from kcnn.recipe import Recipe
from kcnn.text import counted, lines, some
from kcnn.trainer.data.bursts import burst_pairs
from kcnn.trainer.data.copies import Pairs, equal_pairs, near_copies, units_of
from kcnn.trainer.data.corpus import Corpus
from kcnn.trainer.data.holdout import keep_labels, split_validation
from kcnn.trainer.data.sources import Data, gather
from kcnn.trainer.data.store import Decoded, Store, digest_of
from kcnn.trainer.data.survey import Survey
from kcnn.trainer.data.targets import Mask

log = logging.getLogger(__name__)

DEFECT = "defect"


def prepare(
    data: Data,
    settings: DataSettings,
    *,
    seed: int,
    default_size: Callable[[int, int], tuple[int, int]],
    default_channels: int | None = None,
    recipe: Recipe | None = None,
    values_as: Recipe | None = None,
    hold_out: bool = True,
    good: Sequence[str] = (),
) -> tuple[Corpus, Corpus]:
    """Return the training images and the held-out images, of which there may be none.

    `default_size` maps the data's median (height, width) to the input size. A given `recipe` is used unchanged.
    `values_as` is a resumed run's recipe, whose bands and levels are kept. If `hold_out` is false, labels are held out
    only by a val split or `--validation`. If only `good` classes have labels, the class `defect` is added.
    """
    if recipe and recipe.region and settings.parts:  # An earlier run's region says where the parts are sought.
        settings = replace(settings, region=settings.region or region_text(recipe.region))
    examples = gather(data, settings)
    title = str(data) if isinstance(data, Path | str) else "The data"
    _classes(examples, title, good)  # This refuses a data set with too few classes before the slow decoding.
    store = Store([example.source for example in examples])
    given_recipe = recipe or values_as
    survey = Survey(store, given_recipe.bands if given_recipe else parse_bands(settings.bands))
    recipe = recipe or survey.recipe(settings, default_size, default_channels, bool(good))
    recipe = replace(recipe, levels=values_as.levels) if values_as else recipe
    decoded = store.decode(recipe)
    usable = _readable(decoded, settings.skip_unreadable)
    labels = _classes((example for example, keep in zip(examples, usable, strict=True) if keep), title, good)
    examples = _with_new_kinds_as_defects(examples, labels, good) if good else examples
    _report_labels(examples, labels)
    frame_size = survey.frame_size(usable & np.array([bool(example.label) for example in examples]), recipe)
    if frame_size and (recipe.region or good) and (odd := survey.of_wrong_size(frame_size, recipe)):
        log.warning(
            "Most labelled images are about %dx%d, so the model will flag these as wrong_size: %s",
            *frame_size,
            some([examples[row].name for row in odd], 3),
        )
    exact = equal_pairs(value or None for value in decoded.hashes.tolist())
    _report_conflicts(examples, exact)

    numbers: dict[str | None, int] = {label: number for number, label in enumerate(labels)}
    targets = np.where(usable, [numbers.get(example.label, -1) for example in examples], -1)
    given = np.array([example.split == "val" for example in examples])
    label_rng, split_rng = np.random.default_rng(seed).spawn(2)
    if settings.labels_per_class:
        targets = keep_labels(targets, ~given, settings.labels_per_class, label_rng)

    grouped = equal_pairs(example.group for example in examples)

    @cache
    def copies() -> Pairs:
        """Return the pairs of rows that are exact copies, near copies or frames of one burst."""
        near = store.cached(
            f"copies-{digest_of(recipe.to_dict(), *decoded.failures)}", lambda: near_copies(decoded.pixels)
        )
        found = exact + [(first, second) for first, second in near.tolist() if usable[first] and usable[second]]
        return found + burst_pairs(decoded.pixels, targets, units_of(len(examples), found + grouped))

    @cache
    def units() -> NDArray[np.int64]:
        return units_of(len(examples), copies() + grouped)

    def corpus(mask: Mask) -> Corpus:
        rows = np.flatnonzero(mask)
        chosen = [examples[row] for row in rows.tolist()]
        for index in np.flatnonzero(targets[rows] < 0).tolist():
            if (example := chosen[index]).label:
                chosen[index] = Example(example.name, example.source, None, example.group, example.split)
        native_size = survey.native_size(recipe.region)
        return Corpus(chosen, labels, targets[rows], recipe, native_size, frame_size, store, decoded, rows, units)

    share = settings.validation if hold_out else settings.validation or 0
    training, held = split_validation(examples, targets, usable & ~given, usable & given, share, copies, split_rng)
    if not good and len(classes := {examples[row].label for row in np.flatnonzero(held)}) == 1:
        log.warning("Every held-out image is %r, so they cannot measure the model. Add the other classes.", *classes)
    return corpus(training), corpus(held)


def _classes(examples: Iterable[Example], title: str, good: Sequence[str]) -> tuple[str, ...]:
    """Return the names of the model's classes, in order. Raise an error if there are fewer than two."""
    labels = in_order(example.label for example in examples if example.label and example.split == "train")
    if missing := [name for name in good if name not in labels]:
        known = f"It has: {some([*map(repr, labels)], 20)}." if labels else f"Put them in its folder {missing[0]}."
        raise KcnnError(f"--good names {missing[0]!r}, and {title} has no images of that class to train on. {known}")
    if good and len(good) == len(labels):
        if DEFECT in good:
            raise KcnnError(f"{DEFECT!r} is the name for parts that are not good. Give this class another name.")
        return in_order((*labels, DEFECT))
    if len(labels) < 2:
        advice = f"If they are good parts, add --good {quote(labels[0])}. Otherwise put" if labels else "Put"
        raise KcnnError(
            f"{title} has {f'only one class, {labels[0]!r},' if labels else 'no labelled images'} to train on. "
            f"{advice} the images in one folder a class, at least two, or give a CSV of paths and labels."
        )
    return labels


def _with_new_kinds_as_defects(examples: list[Example], labels: Sequence[str], good: Sequence[str]) -> list[Example]:
    """If the model has one bad class, count each val label that the model lacks as that class, as `kcnn eval` does."""
    defect, *others = (label for label in labels if label not in good)
    new = {example.label for example in examples if example.label and example.split == "val"} - set(labels)
    if others or not new:
        return examples
    log.info("These val labels are not the model's, and count as %r: %s", defect, some(in_order(new)))
    return [replace(each, label=defect) if each.split == "val" and each.label in new else each for each in examples]


def _readable(decoded: Decoded, skip: bool) -> Mask:
    """Return a mask of the images that were decoded. Unreadable images are an error, or a warning with `skip`."""
    if decoded.failures:
        report = failure_report(list(decoded.failures.values()), len(decoded.hashes))
        if len(decoded.failures) == len(decoded.hashes):
            raise KcnnError(report)
        if not skip:
            raise KcnnError(f"{report}\nRepair or remove them, or train without them with --skip-unreadable.")
        log.warning("%s\nTraining goes on without them.", report)
    return np.asarray(decoded.hashes != 0)


def _report_labels(examples: list[Example], labels: tuple[str, ...]) -> None:
    """Warn of classes that have no readable training image, and of labels that differ only in case."""
    if lost := in_order({example.label for example in examples if example.label} - set(labels)):
        log.warning("The model will lack these classes, which have no readable training image: %s", some(lost))
    spellings = Counter(label.casefold() for label in labels)
    if alike := [label for label in labels if spellings[label.casefold()] > 1]:
        log.warning("These labels differ only in case, and are taken as different classes: %s", some(alike, 10))


def _report_conflicts(examples: list[Example], exact: Pairs) -> None:
    """Warn of identical images that have different labels. `exact` pairs the rows with identical pixels."""
    same: dict[int, list[Example]] = {}
    for first, row in exact:
        same.setdefault(first, [examples[first]]).append(examples[row])
    conflicts = [
        some([f"{name} ({label})" for label, name in names.items()])
        for group in same.values()
        if len(names := {example.label: example.name for example in group if example.label}) > 1
    ]
    if conflicts:
        log.warning(
            "The same image is under different labels (%s):%s", counted(len(conflicts), "case"), lines(conflicts)
        )
