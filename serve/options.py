"""A request's options. A misspelt one is refused, since ignoring a threshold would change answers with no word."""

import difflib
import re
from collections.abc import Collection, Iterable
from urllib.parse import parse_qsl

from kcnn.errors import KcnnError
from kcnn.thresholds import Goal

Options = dict[str, list[str]]

DEFAULT_TOP = 5
GOALS = ("threshold", "target_precision", "target_recall", "reject")
OPTIONS = ("top_k", "model", *GOALS)
MAX_LENGTH = 1024
MAX_VALUES = 128
LIKENESS = 0.82
"""`treshold` and `topk` are at least this like an option, and `model_id` is not. `mode` is spared by name."""


def from_query(query: bytes, known: Collection[str] = OPTIONS) -> Options:
    if not query:
        return {}
    try:
        pairs = parse_qsl(query.decode(errors="replace"), keep_blank_values=True, max_num_fields=MAX_VALUES)
    except ValueError:
        raise KcnnError(f"The query has over {MAX_VALUES} parameters.") from None
    for name, _ in pairs:
        if name not in known:
            raise _unknown("query parameter", name, known)
    return _gathered(pairs)


def from_fields(pairs: Collection[tuple[str, str]]) -> Options:
    """Forms and JSON may have fields of the client's own, so only one that is nearly an option is refused."""
    for name, _ in pairs:
        if name not in (*OPTIONS, "mode") and _nearest(name, OPTIONS):
            raise _unknown("field", name, OPTIONS)
    return _gathered(pair for pair in pairs if pair[0] in OPTIONS)


def model_of(options: Options) -> str | None:
    return options["model"][0] if "model" in options else None


def top_of(options: Options) -> int:
    if "top_k" not in options:
        return DEFAULT_TOP
    if not re.fullmatch(r"[1-9][0-9]{0,8}", top := options["top_k"][0]):
        raise KcnnError(f"top_k must be a positive whole number, not {top[:40]!r}.")
    return int(top)


def goal_of(options: Options) -> Goal | None:
    def number(name: str) -> float | None:
        try:
            return float(options[name][0]) if name in options else None
        except ValueError:
            raise KcnnError(f"{name} must be a number such as 0.95, not {options[name][0][:40]!r}.") from None

    if options.keys().isdisjoint(GOALS):
        return None
    return Goal(
        threshold=number("threshold"),
        target_precision=number("target_precision"),
        target_recall=options["target_recall"][0] if "target_recall" in options else None,
        reject=options.get("reject", ()),
    )


def _gathered(pairs: Iterable[tuple[str, str]]) -> Options:
    options: Options = {}
    for name, value in pairs:
        if len(value) > MAX_LENGTH:
            raise KcnnError(f"{name} is over {MAX_LENGTH} characters long.")
        values = options.setdefault(name, [])
        if values and name != "reject" and value != values[0]:
            raise KcnnError(f"{name} is given twice, as {values[0][:40]!r} and {value[:40]!r}. Give it once.")
        values.append(value)
    return options


def _nearest(name: str, known: Collection[str]) -> list[str]:
    return difflib.get_close_matches(name[:40].lower().replace("-", "_"), known, 1, LIKENESS)


def _unknown(kind: str, name: str, known: Collection[str]) -> KcnnError:
    if nearest := _nearest(name, known):
        return KcnnError(f"There is no {kind} {name[:40]!r}. Did you mean {nearest[0]}?")
    return KcnnError(f"There is no {kind} {name[:40]!r}. This route takes {', '.join(known) or 'none'}.")
