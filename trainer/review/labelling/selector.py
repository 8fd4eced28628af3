"""Choosing which image to label next, and recording how each was chosen so that the accuracy estimate stays fair."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from kcnn.datasets import SheetRow
from kcnn.datasets.scoring import units_of
from kcnn.errors import KcnnError
from kcnn.images.sources import path_of
from kcnn.trainer.data.targets import Indices, Mask
from kcnn.trainer.review.choosing import RANDOM_SHARE
from kcnn.trainer.review.embedding import SAMPLE
from kcnn.trainer.review.labelling.classes import checked_name
from kcnn.trainer.review.labelling.features import FeatureWorker
from kcnn.trainer.review.labelling.guesses import Guess, Guesser, clusters_of
from kcnn.trainer.review.labelling.labels import Labels, StaleError

How = Literal["random", "typical", "unsure", "grid", "similar"]
"""Why an image was shown. This goes into the CSV's `chosen` column."""

TYPICAL_PER_CLASS = 2
"""Typical images come first until there are this many labels for each class."""
ENOUGH_RANDOM = 400
"""This many random labels give a 95% interval within 5 points. After that, no random images follow a grid."""
CHECKED = "checked"
"""This column of the CSV names the run whose doubt about the label the user has answered."""


@dataclass(frozen=True)
class Choice:
    """One image that the user labels. `row` is its position in `Labels.examples`."""

    row: int
    was: str | None
    """The label that the page showed, by which a change from another tab is detected."""
    how: How


class Selector:
    """Picks the images to show, and saves the user's labels together with how each image was picked.

    `doubts` maps each doubtful row to the audit's guess, and `run_name` identifies the audited run. At most `max_asked`
    unlabelled images are shown singly. In the methods, `without` lists the rows that the user skipped.
    """

    def __init__(
        self, labels: Labels, worker: FeatureWorker, doubts: Mapping[int, Guess], run_name: str, max_asked: int | None
    ) -> None:
        self.labels, self.worker, self._doubts, self._run_name, self._max_asked = (
            labels,
            worker,
            doubts,
            run_name,
            max_asked,
        )
        examples, order = labels.examples, worker.embedder.shuffled
        self._has_path = np.array([path_of(example.source) is not None for example in examples])
        # Of the images that `--keep` or `suggest` picked, only those picked at random are a fair sample.
        is_fair = np.array([not example.label and example.chosen in (None, "random") for example in examples])
        self._random_order = order[is_fair[order]]
        self._units = units_of(examples)
        self._guesser = Guesser(worker.seen, labels.targets, len(labels.classes), self._units)
        self._clusters: tuple[object, list[Indices]] = None, []
        self.asked: dict[int, How] = {}
        """How each image that was shown singly was picked."""

    @property
    def guesser(self) -> Guesser:
        """The guesser for the current labels and features. A new one is made whenever either changes."""
        if self._guesser.seen is not self.worker.seen or self._guesser.targets is not self.labels.targets:
            self._guesser = Guesser(self.worker.seen, self.labels.targets, len(self.labels.classes), self._units)
        return self._guesser

    def clusters(self) -> list[Indices]:
        """Return the rows of each cluster. Clustering is redone only when the images seen or the classes double."""
        seen, count = self.worker.seen, max(8, 1 << (2 * len(self.labels.classes) - 1).bit_length())
        key = (
            count,
            len(seen.rows).bit_length() if len(seen.rows) < SAMPLE and not self.worker.processed.all() else None,
        )
        if key != self._clusters[0]:
            self._clusters = key, clusters_of(seen, count)
        return self._clusters[1]

    def offerable(self, without: Sequence[int]) -> Mask:
        """Return which images may be shown: those that have a path, can be read, and were not skipped."""
        mask = self._has_path.copy()
        mask[[*without, *self.worker.embedder.failures.copy()]] = False
        return mask

    def unlabelled(self, without: Sequence[int]) -> Mask:
        return self.offerable(without) & (self.labels.targets < 0)

    def doubts(self) -> dict[int, Guess]:
        """Return the guess for each doubtful label that the user has not yet checked, the most doubtful first."""
        labels = self.labels
        return {
            row: guess
            for row, guess in self._doubts.items()
            if labels.classes[guess.number] not in (None, labels.label(row))
            and labels.entry(row).notes.get(CHECKED) != self._run_name
        }

    def counts_by_choice(self) -> Counter[str | None]:
        """Count the CSV's labels by how their images were chosen."""
        return Counter(row.example.chosen for row in self.labels.sheet.values() if row.example.label)

    def next(self, without: Sequence[int]) -> int | None:
        """Return the row to show next, or None if none is left.

        Doubtful labels come first, then a typical image of each cluster, and then the images that the guesser is least
        sure of. Random images are mixed in throughout.
        """
        offerable, wanted = self.offerable(without), self.unlabelled(without)
        if doubtful := [row for row in self.doubts() if offerable[row]]:
            return doubtful[0]
        if self._max_asked is not None and len(self.asked) >= self._max_asked:
            return next((row for row in self.asked if wanted[row]), None)
        counts, random = self.counts_by_choice(), self._first_wanted(self._random_order, wanted)
        if random is not None and counts["random"] <= RANDOM_SHARE * (
            counts["random"] + counts["typical"] + counts["unsure"]
        ):
            return self._ask(random, "random")
        targets = self.labels.targets
        typical = next(
            (int(rows[0]) for rows in self.clusters() if (targets[rows] < 0).all() and wanted[rows[0]]), None
        )
        # Typical images reveal the classes, so they come first, and later alternate with the unsure images.
        is_early = (targets >= 0).sum() < TYPICAL_PER_CLASS * max(4, len(self.labels.classes))
        wants_typical = typical is not None and (is_early or counts["typical"] < counts["unsure"])
        if not wants_typical and (row := self.guesser.least_sure(wanted)) is not None:
            return self._ask(row, "unsure")
        if typical is not None:
            return self._ask(typical, "typical")
        if random is not None:
            return self._ask(random, "random")
        return self._ask(self._first_wanted(self.worker.embedder.shuffled, wanted), "unsure")

    def random(self, without: Sequence[int]) -> int | None:
        """Return a random unlabelled row to follow a grid of easy images, or None if enough labels are random."""
        counts = self.counts_by_choice()
        is_due = counts["random"] < min(ENOUGH_RANDOM, RANDOM_SHARE * counts.total())
        return self._ask(self._first_wanted(self._random_order, self.unlabelled(without)), "random") if is_due else None

    def save(self, choices: Sequence[Choice], label: str | None, is_new: bool) -> int:
        """Give the images this label, or remove their labels if it is None. Return a number for `Labels.undo`."""
        labels = self.labels
        if label is not None:
            label = checked_name(label) if is_new else labels.classes[labels.number(label)]
        entries: dict[int, SheetRow] = {}
        for choice in choices:
            if (now := labels.label(choice.row)) != choice.was:
                raise StaleError(f"Another tab or program has changed an image to {now or 'no label'}.")
            if label is None and labels.examples[choice.row].label:
                raise KcnnError("This label is in the data set. It can be changed, but not removed.")
            entries[choice.row] = self._entry(choice, label)
        return labels.save(self._mark_random_sample(choices, entries), label if label not in labels.classes else None)

    def _entry(self, choice: Choice, label: str | None) -> SheetRow:
        """Return the image's new row for the CSV. Correcting a label does not change how the image was chosen."""
        given, entry = self.labels.examples[choice.row], self.labels.entry(choice.row)
        if label is None:
            chosen = given.chosen
        elif choice.was or given.chosen not in (None, "random"):
            chosen = entry.example.chosen
        else:
            chosen = choice.how
        notes = {**entry.notes, CHECKED: self._run_name} if choice.row in self._doubts else entry.notes
        return SheetRow(replace(entry.example, label=label, chosen=chosen), notes)

    def _mark_random_sample(self, choices: Sequence[Choice], entries: dict[int, SheetRow]) -> dict[int, SheetRow]:
        """Add to `entries` the labelled images that the random order has passed, marked as random.

        The fair sample is the start of one fixed random order, however its images got their labels. Otherwise grids
        would take the easy images out of the sample, and the estimate would be too low.
        """
        labelled = self.labels.targets >= 0
        labelled[[*entries]] = [bool(entry.example.label) for entry in entries.values()]
        reached = np.isin(self._random_order, [choice.row for choice in choices if choice.how == "random"])
        all_labelled = (labelled | ~self.offerable(()))[self._random_order].all()
        passed = self._random_order if all_labelled else self._random_order[: np.flatnonzero(reached).max(initial=0)]
        for row in passed[labelled[passed]].tolist():
            entry = entries.get(row) or self.labels.entry(row)
            if entry.example.chosen not in (None, "random"):
                entries[row] = replace(entry, example=replace(entry.example, chosen="random"))
        return entries

    def _ask(self, row: int | None, how: How) -> int | None:
        """Record how `row` was picked, and return it."""
        if row is not None:
            self.asked[row] = how
        return row

    @staticmethod
    def _first_wanted(rows: Indices, wanted: Mask) -> int | None:
        return next(iter(rows[wanted[rows]][:1].tolist()), None)
