"""One version of a served model, and what tells it from another."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

from kcnn.errors import KcnnError, printable
from kcnn.metadata import Metadata
from kcnn.runtime import Session
from kcnn.text import some
from kcnn.thresholds import Goal

REMEMBERED_GOALS = 64


@dataclass(frozen=True, eq=False)
class Model:
    """A request keeps the one it began with, from its recipe to its labels."""

    name: str
    session: Session

    @cached_property
    def version(self) -> str:
        return printable(self.session.metadata.version or self.session.sha256[:12])

    def aiming_at(self, goal: Goal) -> Metadata:
        """The metadata with the thresholds that meet `goal`."""
        if isinstance(found := self._goals(goal), str):
            raise KcnnError(found)
        return found

    @cached_property
    def _goals(self) -> Callable[[Goal], Metadata | str]:
        """Choosing a threshold, or finding that there is none, can take longer than the model does."""
        return lru_cache(REMEMBERED_GOALS)(partial(_apply, self.session.metadata))


def _apply(metadata: Metadata, goal: Goal) -> Metadata | str:
    try:
        return goal.apply(metadata)
    except KcnnError as error:
        return str(error)


def changes(old: Model, new: Model) -> str:
    """One line on all that a client may notice."""
    before, after = old.session.metadata.labels, new.session.metadata.labels
    found = [
        f"{verb} the labels {some(names, 20)}"
        for verb, these, those in (("adds", after, set(before)), ("drops", before, set(after)))
        if (names := [repr(label) for label in these if label not in those])
    ]
    if before != after and not found:
        found.append("puts the labels in another order")
    was, now = dict(_flat(_facts(old))), dict(_flat(_facts(new)))
    changed = [
        f"{key} from {_text(was.get(key))} to {_text(now.get(key))}"
        for key in was | now
        if was.get(key) != now.get(key)
    ]
    if changed:
        found.append(f"changes {', '.join(changed)}")
    return printable(f"It {'; '.join(found)}.") if found else "Its labels, input, outputs and thresholds are the same."


def _facts(model: Model) -> dict[str, Any]:
    metadata = model.session.metadata
    return {
        "threshold": metadata.threshold,
        "reject": metadata.reject and vars(metadata.reject),
        "calibrated": metadata.calibrated,
        "outputs": list(model.session.output_widths),
        "recipe": metadata.recipe.to_dict(),
        "provider": model.session.provider,
        "provenance": metadata.provenance,
    }


def _flat(facts: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in facts.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _text(value: object) -> str:
    return "none" if value is None else json.dumps(value, ensure_ascii=False)[:200]
