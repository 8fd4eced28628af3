"""What to show next, and the record of how each labelled image was chosen, on which a fair estimate rests."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from kcnn.datasets import SheetRow
from kcnn.errors import KcnnError
from kcnn.images.sources import path_of
from kcnn.trainer.data.targets import Indices, Mask
from kcnn.trainer.review.choosing import RANDOM_SHARE
from kcnn.trainer.review.labelling.labels import Labels, StaleError, checked_name
from kcnn.trainer.review.labelling.looking import Looker
from kcnn.trainer.review.labelling.teacher import Guess, Teacher, clusters_of
from kcnn.trainer.review.pile import SAMPLE

How = Literal["random", "typical", "unsure", "grid", "similar"]

TYPICAL_A_CLASS = 2
ENOUGH_RANDOM = 400
"""They give a 95% interval within 5 points. After so many, grids are no longer followed by random images."""
CHECKED = "checked"
"""The CSV's column that names the run whose doubt about a label has been answered."""


@dataclass(frozen=True)
class Choice:
    row: int
    was: str | None
    """The label that the page showed."""
    how: How


class Desk:
    """`doubts` has the audit's guess for each doubtful row, and `run_name` tells its run from any other."""

    def __init__(
        self, labels: Labels, looker: Looker, doubts: Mapping[int, Guess], run_name: str, most: int | None
    ) -> None:
        self.labels, self.looker, self._doubts, self._run_name, self._most = labels, looker, doubts, run_name, most
        examples, order = labels.examples, looker.pile.shuffled
        self._has_path = np.array([path_of(example.source) is not None for example in examples])
        # Of the images that --keep or `suggest` picked, only their random ones are a fair sample.
        is_fair = np.array([not example.label and example.chosen in (None, "random") for example in examples])
        self._fair = order[is_fair[order]]
        groups: dict[str, int] = {}
        self._units = np.array([groups.setdefault(e.group, row) if e.group else row for row, e in enumerate(examples)])
        self._teacher = Teacher(looker.seen, labels.targets, len(labels.classes), self._units)
        self._clusters: tuple[object, list[Indices]] = None, []
        self.asked: dict[int, How] = {}
        """Why each image was shown on its own."""

    @property
    def teacher(self) -> Teacher:
        if self._teacher.seen is not self.looker.seen or self._teacher.targets is not self.labels.targets:
            self._teacher = Teacher(self.looker.seen, self.labels.targets, len(self.labels.classes), self._units)
        return self._teacher

    def clusters(self) -> list[Indices]:
        """At least two for each class. They are found again only when the images seen or the classes double."""
        seen, count = self.looker.seen, max(8, 1 << (2 * len(self.labels.classes) - 1).bit_length())
        key = count, len(seen.rows).bit_length() if len(seen.rows) < SAMPLE and not self.looker.tried.all() else None
        if key != self._clusters[0]:
            self._clusters = key, clusters_of(seen, count)
        return self._clusters[1]

    def offerable(self, without: Sequence[int]) -> Mask:
        mask = self._has_path.copy()
        mask[[*without, *self.looker.pile.failures.copy()]] = False
        return mask

    def unlabelled(self, without: Sequence[int]) -> Mask:
        return self.offerable(without) & (self.labels.targets < 0)

    def doubts(self) -> dict[int, Guess]:
        """Those not yet answered, the most doubtful first."""
        labels = self.labels
        return {
            row: guess
            for row, guess in self._doubts.items()
            if labels.classes[guess.number] not in (None, labels.label(row))
            and labels.entry(row).notes.get(CHECKED) != self._run_name
        }

    def tally(self) -> Counter[str | None]:
        """The CSV's labels, by how their images were chosen."""
        return Counter(row.example.chosen for row in self.labels.sheet.values() if row.example.label)

    def next(self, without: Sequence[int]) -> int | None:
        """A doubtful label, or else a typical image of each cluster and then the least sure, among random ones."""
        offerable, wanted = self.offerable(without), self.unlabelled(without)
        if doubtful := [row for row in self.doubts() if offerable[row]]:
            return doubtful[0]
        if self._most is not None and len(self.asked) >= self._most:
            return next((row for row in self.asked if wanted[row]), None)
        tally, random = self.tally(), self._first(self._fair, wanted)
        if random is not None and tally["random"] <= RANDOM_SHARE * (
            tally["random"] + tally["typical"] + tally["unsure"]
        ):
            return self._ask(random, "random")
        targets = self.labels.targets
        typical = next(
            (int(rows[0]) for rows in self.clusters() if (targets[rows] < 0).all() and wanted[rows[0]]), None
        )
        # Typical images find the classes, so they come first, and later take turns with the unsure ones.
        is_early = (targets >= 0).sum() < TYPICAL_A_CLASS * max(4, len(self.labels.classes))
        wants_typical = typical is not None and (is_early or tally["typical"] < tally["unsure"])
        if not wants_typical and (row := self.teacher.least_sure(wanted)) is not None:
            return self._ask(row, "unsure")
        if typical is not None:
            return self._ask(typical, "typical")
        if random is not None:
            return self._ask(random, "random")
        return self._ask(self._first(self.looker.pile.shuffled, wanted), "unsure")

    def random(self, without: Sequence[int]) -> int | None:
        """After a grid, which holds the easy images, if too few labels are random."""
        tally = self.tally()
        is_due = tally["random"] < min(ENOUGH_RANDOM, RANDOM_SHARE * tally.total())
        return self._ask(self._first(self._fair, self.unlabelled(without)), "random") if is_due else None

    def save(self, choices: Sequence[Choice], label: str | None, is_new: bool) -> int:
        """Give the images this label, or take theirs away. Returns the change's number, for `Labels.undo`."""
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
        return labels.save(self._as_random(choices, entries), label if label not in labels.classes else None)

    def _entry(self, choice: Choice, label: str | None) -> SheetRow:
        given, entry = self.labels.examples[choice.row], self.labels.entry(choice.row)
        if label is None:
            chosen = given.chosen
        elif choice.was or given.chosen not in (None, "random"):
            chosen = entry.example.chosen
        else:
            chosen = choice.how
        notes = {**entry.notes, CHECKED: self._run_name} if choice.row in self._doubts else entry.notes
        return SheetRow(replace(entry.example, label=label, chosen=chosen), notes)

    def _as_random(self, choices: Sequence[Choice], entries: dict[int, SheetRow]) -> dict[int, SheetRow]:
        """The fair sample is the start of one random order, so an image in it counts however it came by its label.

        Otherwise grids would take the easy images out of the sample, and the estimate would be too low.
        """
        labelled = self.labels.targets >= 0
        labelled[[*entries]] = [bool(entry.example.label) for entry in entries.values()]
        reached = np.isin(self._fair, [choice.row for choice in choices if choice.how == "random"])
        is_census = (labelled | ~self.offerable(()))[self._fair].all()
        passed = self._fair if is_census else self._fair[: np.flatnonzero(reached).max(initial=0)]
        for row in passed[labelled[passed]].tolist():
            entry = entries.get(row) or self.labels.entry(row)
            if entry.example.chosen not in (None, "random"):
                entries[row] = replace(entry, example=replace(entry.example, chosen="random"))
        return entries

    def _ask(self, row: int | None, how: How) -> int | None:
        if row is not None:
            self.asked[row] = how
        return row

    @staticmethod
    def _first(rows: Indices, wanted: Mask) -> int | None:
        return next(iter(rows[wanted[rows]][:1].tolist()), None)
