"""Small functions on text: the normal form of a label, and counts and lists for messages."""

import unicodedata
from collections.abc import Sequence

from kcnn.errors import printable


def tidy(text: str) -> str | None:
    """A label or group in the form in which it is compared. macOS writes the accents of names decomposed."""
    return unicodedata.normalize("NFC", text).strip() or None


def some(names: Sequence[str], limit: int = 5) -> str:
    """The first few names, for a message."""
    return printable(", ".join(names[:limit])) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def counted(count: int, noun: str = "image") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def lines(items: Sequence[str], limit: int = 20) -> str:
    """The first items, each on a new line, for a message."""
    more = [f"and {len(items) - limit:,} more"] if len(items) > limit else []
    return "".join(f"\n  {printable(item)}" for item in [*items[:limit], *more])
