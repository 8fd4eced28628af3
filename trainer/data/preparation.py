"""From a data set and its settings to the training and held-out images, with a report of what is amiss."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from kcnn.datasets import DataSettings, Example
from kcnn.datasets.example import counted, in_order, some
from kcnn.errors import KcnnError
from kcnn.recipe import Recipe
from kcnn.trainer.data.copies import near_copies
from kcnn.trainer.data.corpus import Corpus
from kcnn.trainer.data.holdout import Mask, Rows, default_count, draw, equal_pairs, keep_labels, units_of
from kcnn.trainer.data.sources import gather
from kcnn.trainer.data.store import Decoded, Store, digest_of
from kcnn.trainer.data.survey import Survey

log = logging.getLogger(__name__)


def prepare(
    data: Path | str | Sequence[Example],
    settings: DataSettings,
    *,
    seed: int,
    default_size: Callable[[int, int], tuple[int, int]],
    default_channels: int | None = None,
    recipe: Recipe | None = None,
) -> tuple[Corpus, Corpus]:
    """The training images and the held-out ones, of which there may be none.

    `default_size` maps the data's median (height, width) to the input's. A given `recipe` is used as it is.
    """
    examples = gather(data, settings)
    title = str(data) if isinstance(data, Path | str) else "The data"
    _classes(examples, title)  # Refuse before the decoding, where that is possible.
    store = Store(examples)
    survey = Survey(store)
    recipe = recipe or survey.recipe(settings, default_size, default_channels)
    decoded = store.decode(recipe)
    usable = _readable(examples, decoded, settings.skip_unreadable)
    labels = _classes([example for example, keep in zip(examples, usable, strict=True) if keep], title)
    _check_labels(examples, usable, labels)

    numbers: dict[str | None, int] = {label: number for number, label in enumerate(labels)}
    targets = np.where(usable, [numbers.get(example.label, -1) for example in examples], -1)
    given = np.array([example.split == "val" for example in examples])
    copies = equal_pairs(value or None for value in decoded.hashes.tolist())
    _report_conflicts(examples, decoded, copies)
    label_rng, split_rng = np.random.default_rng(seed).spawn(2)
    if settings.labels_per_class:
        targets = keep_labels(targets, ~given, settings.labels_per_class, label_rng)

    labelled = int((targets[~given] >= 0).sum())
    count = (
        default_count(labelled) if settings.validation is None else int(np.ceil(settings.validation * labelled - 1e-9))
    )
    training, held = usable & ~given, given & (targets >= 0)
    if count or held.any():
        near = store.remember(f"copies-{digest_of(recipe.to_dict())}", lambda: near_copies(decoded.pixels))
        copies += [(first, second) for first, second in near.tolist() if usable[first] and usable[second]]
        units = units_of(len(examples), copies + equal_pairs(example.group for example in examples))
        if held.any():
            held = _without_leaks(examples, held, training & (targets >= 0), units, copies)
        if count and not held.any():
            held = _drawn(examples, np.where(training, targets, -1), units, copies, count, split_rng)
        tied = training & ~held & np.isin(units, units[held])
        if tied.any():
            log.info("Left out for being copies of held-out images or in their groups: %s.", counted(tied.sum()))
        training &= ~held & ~tied

    def corpus(mask: Mask) -> Corpus:
        rows = np.flatnonzero(mask)
        chosen = [
            item if target >= 0 or item.label is None else Example(item.name, item.source, None, item.group, item.split)
            for item, target in zip((examples[row] for row in rows.tolist()), targets[rows].tolist(), strict=True)
        ]
        return Corpus(chosen, labels, targets[rows], recipe, survey.native_size(recipe.region), store, decoded, rows)

    return corpus(training), corpus(held)


def _classes(examples: list[Example], title: str) -> tuple[str, ...]:
    labels = in_order(example.label for example in examples if example.label and example.split == "train")
    if len(labels) < 2:
        raise KcnnError(
            f"{title} has {f'only one class, {labels[0]!r},' if labels else 'no labelled images'} to train on. "
            "Put the images in one folder a class, at least two, or give a CSV of paths and labels."
        )
    return labels


def _readable(examples: list[Example], decoded: Decoded, skip: bool) -> Mask:
    if decoded.failures:
        lines = "".join(f"\n  {cause}" for cause in decoded.failures.values())
        report = f"{len(decoded.failures):,} of {counted(len(examples), 'file')} cannot be read:{lines}"
        if not skip:
            raise KcnnError(f"{report}\nRepair or remove them, or train without them with --skip-unreadable.")
        log.warning("%s\nTraining goes on without them.", report)
    return np.asarray(decoded.hashes != 0)


def _check_labels(examples: list[Example], usable: Mask, labels: tuple[str, ...]) -> None:
    if lost := in_order({example.label for example in examples if example.label} - set(labels)):
        log.warning("The model will lack these classes, which have no readable training image: %s", some(lost))
    spellings = Counter(label.casefold() for label in labels)
    if alike := [label for label in labels if spellings[label.casefold()] > 1]:
        log.warning("These labels differ only in case, and are taken as different classes: %s", some(alike, 10))


def _report_conflicts(examples: list[Example], decoded: Decoded, copies: list[tuple[int, int]]) -> None:
    same: dict[int, list[Example]] = {}
    for first, row in copies:
        same.setdefault(first, [examples[first]]).append(examples[row])
    conflicts = [
        some([f"{label}: {name}" for label, name in names.items()])
        for group in same.values()
        if len(names := {example.label: example.name for example in group if example.label}) > 1
    ]
    if conflicts:
        log.warning(
            "The same image is under different labels (%s):%s", counted(len(conflicts), "case"), _lines(conflicts)
        )


def _without_leaks(
    examples: list[Example], held: Mask, labelled: Mask, units: Rows, copies: list[tuple[int, int]]
) -> Mask:
    """The given val split, less the images that labelled training images give away."""
    leaked = held & np.isin(units, units[labelled])
    if leaked.any():
        partners = {a: b for pair in copies for a, b in (pair, pair[::-1]) if labelled[b]}
        causes = [
            f"{examples[row].name} is a copy of {examples[partners[row]].name}"
            if row in partners
            else f"{examples[row].name} is in the group {examples[row].group}"
            if examples[row].group
            else f"{examples[row].name} is a copy of another of these"
            for row in np.flatnonzero(leaked).tolist()
        ]
        log.warning(
            "Left out of validation, for having a copy, a near copy or a group in training too: %s%s",
            counted(len(causes)),
            _lines(causes),
        )
    return held & ~leaked


def _drawn(
    examples: list[Example],
    targets: Rows,
    units: Rows,
    copies: list[tuple[int, int]],
    count: int,
    rng: np.random.Generator,
) -> Mask:
    if copies:
        pairs = list(dict.fromkeys(f"{examples[first].name} = {examples[second].name}" for first, second in copies))
        log.info(
            "Copies and near copies stay on one side of the split: %s (%s)", counted(len(pairs), "pair"), some(pairs, 3)
        )
    held = draw(targets, units, count, rng) & (targets >= 0)
    if not held.any():
        log.warning("Nothing is held out: that would split a group, part copies or take most of a class.")
    return held


def _lines(items: list[str], limit: int = 20) -> str:
    shown = items[:limit] + [f"and {len(items) - limit:,} more"] * (len(items) > limit)
    return "".join(f"\n  {item}" for item in shown)
