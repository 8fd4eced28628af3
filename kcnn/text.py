"""Small functions on text: the normal form of a label, counts and lists for messages, and hiding passwords."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from kcnn.errors import printable

SCHEME = r"[a-zA-Z][a-zA-Z0-9+-]{1,15}:[/\\]{1,2}"
"""This pattern matches the start of an address. One slash is enough, because `Path` collapses two into one."""
_QUERY_THEN_AT = re.compile(rf"({SCHEME})[^?\n]*\?.*@.*")
"""If a `?` comes before the `@`, the host cannot be told from a part of the password."""
_LOGIN = re.compile(rf"({SCHEME}).*@")
_LOGIN_WITHOUT_SCHEME = re.compile(r"(?<![^\s'\"])[^\s:'\"]{1,200}:[^\s\\/]\S{0,200}@(?=[\w.-]*[\w][:/]|[\d.]{7})")
_LOGIN_WITHOUT_AT = re.compile(rf"({SCHEME})[^\s/:\[]+:(?!\d*(?:[^\w:.-]|[:.]?\s|[:.]?$))[^\s/]*")
"""What follows the colon is no port, so it is a password whose `@` was forgotten."""
_QUERY_WITHOUT_SCHEME = re.compile(r"((?:\w//?|(?<![^\s'\"]))(?:[\w-]+\.){1,9}[\w-]+(?::\d+)?/[^\s?]{0,200})\?\w+=\S*")
_ADDRESS_AND_QUERY = re.compile(rf"({SCHEME}[^\s?]*)(\?\S*)?")
_SECRET_IN_PATH = re.compile(r"((?:pas|pw|token|key|secret|auth|sig)\w{0,12}=)\S*", re.IGNORECASE)


def tidy(text: str) -> str | None:
    """Return a label or group name in the form in which it is compared, or None if it is blank.

    The name is stripped and put in Unicode's composed form, since macOS stores the accents in file names decomposed.
    """
    return unicodedata.normalize("NFC", text).strip() or None


def natural_key(text: str) -> tuple[str, str]:
    """Return a key that sorts names by the numbers in them, with 2 before 10."""
    return re.sub(r"\d+", lambda run: run[0].zfill(30), text), text


def some(names: Sequence[str], limit: int = 5) -> str:
    """Join the first `limit` names with commas for a message, and count the rest."""
    return printable(", ".join(names[:limit])) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def counted(count: int, noun: str = "image") -> str:
    """Return a count with its noun, such as "1 image" or "1,200 images"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float | None, digits: int = 1) -> str:
    """Format a share with `digits` decimals, or enough for two significant figures of its distance from 0 or 1."""
    if share is None:
        return "-"
    distance = min(abs(share), abs(1 - share))
    needed = 1 - math.floor(math.log10(100 * distance)) if distance > 1e-9 else 0
    whole, _, decimals = f"{100 * share:.{max(digits, needed)}f}".partition(".")
    return f"{whole}.{decimals.rstrip('0').ljust(digits, '0')}".rstrip(".") + "%"


def score_percent(score: float) -> str:
    """Format a model's probability. No model is calibrated finely enough for further digits to mean anything."""
    return "over 99.9%" if score > 0.999 else "under 0.1%" if score < 0.001 else percent(round(score, 3), 0)


def lines(items: Sequence[str], limit: int = 20) -> str:
    """Put each of the first `limit` items on a new indented line for a message, and count the rest."""
    more = [f"and {len(items) - limit:,} more"] if len(items) > limit else []
    return "".join(f"\n  {printable(item)}" for item in [*items[:limit], *more])


def without_secrets(text: str, typed: Iterable[str] = ()) -> str:
    """Return `text` with no login and no query in any address. Either may hold a password.

    A query ends at a space, unless it is that of an address among `typed`.
    """
    for address in typed:
        if match := re.search(rf"{SCHEME}[^?]*(\?[^@]+)$", address):
            text = text.replace(match[1], "").replace(str(PurePath(match[1])), "")
    text = _QUERY_THEN_AT.sub(r"\1***", text)
    text = _LOGIN_WITHOUT_SCHEME.sub("", _LOGIN.sub(r"\1", text))
    text = _QUERY_WITHOUT_SCHEME.sub(r"\1", _LOGIN_WITHOUT_AT.sub(r"\1***", text))
    return _ADDRESS_AND_QUERY.sub(lambda match: _SECRET_IN_PATH.sub(r"\1***", match[1]), text)
