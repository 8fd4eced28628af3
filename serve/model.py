"""One loaded version of a model, and a description of how two versions differ."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

from kcnn.decision import Decision
from kcnn.errors import KcnnError, printable
from kcnn.runtime import Session
from kcnn.text import some
from kcnn.thresholds import Goal

CACHED_GOALS = 64
"""Each model caches the decisions for this many goals. Choosing a threshold can take longer than running the model."""


class ServedModel:
    """One version of a model under its served name. A request keeps the version that it began with."""

    def __init__(self, name: str, session: Session) -> None:
        self.name, self.session = name, session
        self.version = printable(session.metadata.version or session.sha256[:12])
        self.decision = Decision(session.metadata, session.output_shapes)
        """This decision applies the model's own thresholds."""
        self._decide: Callable[[Goal], Decision | str] = lru_cache(CACHED_GOALS)(partial(_decision_or_error, session))

    def decision_for(self, goal: Goal | None) -> Decision:
        """Return the decision that meets a request's `goal`. Raise KcnnError if no threshold meets the goal."""
        found = self._decide(goal) if goal else self.decision
        if isinstance(found, str):
            raise KcnnError(found)
        return found

    def properties(self) -> dict[str, Any]:
        """Return what `GET /models` reports about the model, apart from its name, version and labels."""
        metadata = self.session.metadata
        return {
            "threshold": self.decision.threshold,
            "reject": self.decision.reject and vars(self.decision.reject),
            "false_rejects": metadata.false_rejects,
            "calibrated": metadata.calibrated,
            "outputs": list(self.session.output_shapes),
            "recipe": metadata.recipe.to_dict(),
            "provider": self.session.provider,
            "provenance": metadata.provenance,
        }


def _decision_or_error(session: Session, goal: Goal) -> Decision | str:
    """Return the decision for `goal`, or else the error's message, because `lru_cache` does not cache exceptions."""
    try:
        return Decision(session.metadata, session.output_shapes, goal)
    except KcnnError as error:
        return str(error)


def describe_changes(old: ServedModel, new: ServedModel) -> str:
    """Return one sentence for the log that lists every difference which a client may notice."""
    before, after = old.decision.labels, new.decision.labels
    found = [
        f"{verb} the labels {some(names, 20)}"
        for verb, labels, others in (("adds", after, set(before)), ("drops", before, set(after)))
        if (names := [repr(label) for label in labels if label not in others])
    ]
    if before != after and not found:
        found.append("puts the labels in another order")
    was, now = dict(_flatten(old.properties())), dict(_flatten(new.properties()))
    changed = [
        f"{key} from {_format_value(was.get(key))} to {_format_value(now.get(key))}"
        for key in was | now
        if was.get(key) != now.get(key)
    ]
    if changed:
        found.append(f"changes {', '.join(changed)}")
    return printable(f"It {'; '.join(found)}.") if found else "Its labels, input, outputs and thresholds are the same."


def _flatten(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of a nested dictionary with its dotted key, such as `recipe.height`."""
    for key, value in nested.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _format_value(value: object) -> str:
    """Return a short text for a property's value in the log. A hash keeps 8 digits, and a fraction keeps 6."""
    text = "none" if value is None else json.dumps(value, ensure_ascii=False)
    return re.sub(r'(?<=^"[0-9a-f]{8})[0-9a-f]{56}|(?<=\b0\.[1-9]\d{5})\d+', "", text)[:200]
