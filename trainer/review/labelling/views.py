"""Building the JSON that the page is sent: the images of each view, and the classes with their counts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from kcnn.images.sources import path_of
from kcnn.text import counted
from kcnn.trainer.review.labelling.guesses import Guess
from kcnn.trainer.review.labelling.selector import How, Selector

DIGITS = "1234567890"
LIKELY = 3
"""The page is sent this many guesses for a single image."""
Json = dict[str, Any]


@dataclass(frozen=True)
class View:
    """The page's request for images. `without` lists skipped rows, and `kind` decides which other fields apply."""

    kind: Literal["next", "random", "these", "cluster", "guessed", "like", "labelled"]
    count: int = 1
    """How many images a grid has room for."""
    without: list[int] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    """The images that `these` shows, in this order."""
    row: int = 0
    label: str | None = None
    cluster: int = 0


def shortcut_keys(classes: Sequence[str | None]) -> list[str | None]:
    """Return the digit key of each class, or None. A class keeps its digit when others are merged.

    If some names begin with digits, a digit must start typing a name, so it is a key only if it is a whole name.
    """
    numeric = [name for name in classes if name and re.match(r"\d", name)]
    if not numeric:
        return [*DIGITS, *[None] * len(classes)][: len(classes)]
    starts = [name[0] for name in numeric]
    return [name if name in numeric and starts.count(name) == 1 else None for name in classes]


def state_of(selector: Selector) -> Json:
    """Return the classes and the progress, which go with every reply."""
    classes, targets = selector.labels.classes, selector.labels.targets
    counts = np.bincount(targets[targets >= 0], minlength=len(classes)).tolist()
    rows = zip(classes, shortcut_keys(classes), counts, strict=True)
    restored = counted(selector.labels.restored, "label")
    problems = {
        "The teacher has stopped: see the terminal.": selector.worker.failed,
        f"An older copy was saved over the CSV. Put back {restored}.": selector.labels.restored,
    }
    return {
        "classes": [{"name": name, "key": key, "count": count} for name, key, count in rows if name],
        "labelled": sum(counts),
        "total": len(targets),
        "doubts": len(selector.doubts()),
        "seen": int(selector.worker.processed.sum()),
        "problem": " ".join(filter(problems.get, problems)) or None,
    }


def show(selector: Selector, view: View) -> Json:
    """Return the view's `cards`, or `why` there are none. A grid adds its `label`, and how many images are `left`."""
    if view.kind in ("cluster", "guessed", "like", "labelled"):
        return _grid(selector, view)
    if view.kind == "these":
        return {"cards": [_single(selector, row) for row in view.rows]}
    row = (selector.next if view.kind == "next" else selector.random)(view.without)
    if row is None:
        again = " Skip shows the skipped ones again." if view.without else ""
        return {"cards": [], "why": f"That is all. Click Train for the next step.{again}"}
    return {"cards": [_single(selector, row)]}


def _single(selector: Selector, row: int) -> Json:
    """Return an image's card with the guesses for it."""
    doubt = selector.doubts().get(row)
    likely = [doubt] if doubt else selector.guesser.likely(row, LIKELY)
    return _card(selector, row, selector.asked.get(row, "grid"), likely) | {"doubtful": doubt is not None}


def _grid(selector: Selector, view: View) -> Json:
    """Build the reply for a grid: a cluster, an image's neighbours, or a class's guessed or labelled images."""
    labels, wanted, label, cluster = selector.labels, selector.unlabelled(view.without), None, view.cluster
    if view.kind == "like":
        rows, label = selector.guesser.like(view.row, wanted), labels.label(view.row)
    elif view.kind == "cluster":
        clusters = [members[wanted[members]] for members in selector.clusters()]
        turns = (number % len(clusters) for number in range(cluster, cluster + len(clusters)))
        cluster = next((number for number in turns if len(clusters[number])), 0)
        rows = clusters[cluster] if clusters else np.zeros(0, np.int64)
    else:
        label = view.label if view.label and view.label in labels.classes else next(filter(None, labels.classes), None)
        if label is None:
            return {"cards": [], "why": "There are no classes yet. Label some images one at a time, or a cluster."}
        if view.kind == "guessed":
            rows = selector.guesser.guessed(labels.number(label), wanted)
        else:
            rows = np.flatnonzero((labels.targets == labels.number(label)) & selector.offerable(view.without))
    if view.kind == "guessed" and not selector.guesser.head:
        why = "There are guesses once two classes have labels."
    elif view.kind == "labelled":
        why = "No more images have this label." if view.without else "No image has this label."
    elif not selector.worker.processed.all():
        why = "Nothing here yet. kcnn is still looking through the images."
    else:
        why = "No more images in this view." + " Skip shows the skipped ones again." * bool(view.without)
    cards = [_card(selector, row, "similar" if view.kind == "like" else "grid") for row in rows[: view.count].tolist()]
    return {"cards": cards, "label": label, "cluster": cluster, "left": len(rows), "why": why}


def _card(selector: Selector, row: int, how: How, likely: Sequence[Guess] = ()) -> Json:
    """Return what the page needs to show one image."""
    labels, example = selector.labels, selector.labels.examples[row]
    path = path_of(example.source)
    return {
        "row": row,
        "name": "/".join(path.absolute().parts[1:][-2:]) if path else "",
        "label": labels.label(row),
        "removable": bool(labels.label(row)) and not example.label,
        "how": how,
        "likely": [{"name": labels.classes[number], "score": score} for number, score in likely],
    }
