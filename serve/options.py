"""Parse a request's options. A misspelt option is refused, since ignoring it would silently change the answers."""

import difflib
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from kcnn.errors import KcnnError
from kcnn.text import some
from kcnn.thresholds import Goal

Options = dict[str, list[str]]
"""Each option's name maps to the values that the request gave for it."""

DEFAULT_TOP = 5
GOAL_OPTIONS = ("threshold", "target_precision", "target_recall", "reject")
OPTIONS = ("top_k", "model", *GOAL_OPTIONS)
ID = "id"
"""This field changes no answer, so a client's own fields, such as `ids`, are not taken for misspellings of it."""
MAX_LENGTH = 1024
MAX_VALUES = 128
MIN_SIMILARITY = 0.82
"""A name this similar to an option counts as a misspelling. `treshold` and `topk` do, and `model_id` does not."""
_HOLDERS = re.compile(r"options|opts|param(eter)?s|settings|config|(kw)?args|rules?|query|json|data|body|payload")
"""A client may expect a field with one of these names to hold options."""
_KEY = re.compile(r"([\w-]{1,40})[\"']?\s?[:=]")


def from_query(query: bytes, known: Collection[str] = OPTIONS) -> Options:
    """Return the options in a query string. Raise KcnnError for a parameter that is not in `known`."""
    if not query:
        return {}
    try:
        pairs = parse_qsl(query.decode(errors="replace"), keep_blank_values=True, max_num_fields=MAX_VALUES)
    except ValueError:
        raise KcnnError(f"The query has over {MAX_VALUES} parameters.") from None
    for name, _ in pairs:
        if name not in known:
            raise _unknown_name_error("query parameter", name, known)
    return _group_values(pairs)


def from_fields(pairs: Collection[tuple[str, str]], known: Collection[str] = OPTIONS) -> Options:
    """Return the `known` options among the fields of a form or of JSON.

    A client's own fields are ignored. A field is refused if it seems meant as an option: one that is misspelt, has
    an index as `reject[0]` does, lies inside a field such as `options`, or is not `known`.
    """
    for name, value in pairs:
        first, _, rest = re.sub(r"[\[\].]+", " ", name[:200]).partition(" ")
        # A holder's keys may be in its name, as in `options[reject]`, or in its value, as JSON or a query string.
        inner = [*rest.split(), *_KEY.findall(value[:8192])] if _HOLDERS.fullmatch(first.lower()) else []
        # "mode" is a word, not a typo for "model".
        words = (word for word in (first, *inner) if name not in known and word != "mode")
        if meant := next((found[0] for word in words if (found := _similar_names(word, OPTIONS))), None):
            if meant not in known:
                raise KcnnError(f"This route cannot apply {meant}. Use /predict, or export the model with that rule.")
            raise KcnnError(f"There is no field {name[:40]!r}. Did you mean {meant}?")
    return _group_values(pair for pair in pairs if pair[0] in known)


def combined(query: Options, body: Options) -> Options:
    """Return the options of the query and of the body together. Raise KcnnError if the two disagree."""
    for name in query.keys() & body.keys():
        if _comparable(name, query[name]) != _comparable(name, body[name]):
            first, second = (some([repr(value[:40]) for value in each[name]]) for each in (query, body))
            raise KcnnError(f"{name} is {first} in the query and {second} in the body. Give it once.")
    return query | body


def _comparable(name: str, values: list[str]) -> set[str] | set[float]:
    """Return an option's values in a form in which equal ones compare as equal, as `1` and `1.0` do."""
    if name not in ("model", "reject"):
        with suppress(ValueError):
            return set(map(float, values))
    return set(values)


def model_name(options: Options) -> str | None:
    """Return the name of the requested model, or None for the default model."""
    return options["model"][0] if "model" in options else None


def request_id(query: Options, in_body: Any) -> Any:
    """Return the request's `id` as it was given, from the query or the body, or None if it has none."""
    given = query[ID][0] if ID in query else in_body
    if in_body is not None and str(in_body) != str(given):
        raise KcnnError("id is given in the query and in the body, and the two differ. Give it once.")
    if len(str(given)) > MAX_LENGTH:
        raise KcnnError(f"id is over {MAX_LENGTH} characters long.")
    return given


def top_k(options: Options) -> int:
    """Return how many classes the reply should list."""
    if "top_k" not in options:
        return DEFAULT_TOP
    if not re.fullmatch(r"[1-9][0-9]{0,8}", top := options["top_k"][0]):
        raise KcnnError(f"top_k must be a positive whole number, not {top[:40]!r}.")
    return int(top)


def goal(options: Options) -> Goal | None:
    """Return the threshold or target that the request sets, or None if it sets none."""

    def number(name: str) -> float | None:
        try:
            return float(options[name][0]) if name in options else None
        except ValueError:
            raise KcnnError(f"{name} must be a number such as 0.95, not {options[name][0][:40]!r}.") from None

    if options.keys().isdisjoint(GOAL_OPTIONS):
        return None
    return Goal(
        threshold=number("threshold"),
        target_precision=number("target_precision"),
        target_recall=options["target_recall"][0] if "target_recall" in options else None,
        reject=options.get("reject", ()),
    )


def _group_values(pairs: Iterable[tuple[str, str]]) -> Options:
    """Group values by name. Refuse a value that is too long, and conflicting values for any option but `reject`."""
    options: Options = {}
    for name, value in pairs:
        if len(value) > MAX_LENGTH:
            raise KcnnError(f"{name} is over {MAX_LENGTH} characters long.")
        values = options.setdefault(name, [])
        if values and name != "reject" and value != values[0]:
            raise KcnnError(f"{name} is given twice, as {values[0][:40]!r} and {value[:40]!r}. Give it once.")
        values.append(value)
    return options


def _similar_names(name: str, known: Collection[str]) -> list[str]:
    """Return a list of the known name that `name` is probably a misspelling of, or an empty list."""
    plain = name[:40].lower().replace("-", "_")
    plain = "target_recall" if plain == "recall" else re.sub(r"^reject_?(class|label|thresh)\w*", "reject", plain)
    return difflib.get_close_matches(plain, known, 1, MIN_SIMILARITY)


def _unknown_name_error(kind: str, name: str, known: Collection[str]) -> KcnnError:
    """Return the error for an unknown parameter or field, with a suggestion or else the list of known names."""
    if nearest := _similar_names(name, known):
        return KcnnError(f"There is no {kind} {name[:40]!r}. Did you mean {nearest[0]}?")
    return KcnnError(f"There is no {kind} {name[:40]!r}. This route takes {', '.join(known) or 'none'}.")
