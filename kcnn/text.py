"""Small functions on text: the normal form of a label, and counts and lists for messages."""

import unicodedata
from collections.abc import Sequence

from kcnn.errors import printable


def tidy(text: str) -> str | None:
    """Return a label or group name in the form in which it is compared, or None if it is blank.

    The name is stripped and put in Unicode's composed form, since macOS stores the accents in file names decomposed.
    """
    return unicodedata.normalize("NFC", text).strip() or None


def some(names: Sequence[str], limit: int = 5) -> str:
    """Join the first `limit` names with commas for a message, and count the rest."""
    return printable(", ".join(names[:limit])) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def counted(count: int, noun: str = "image") -> str:
    """Return a count with its noun, such as "1 image" or "1,200 images"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def lines(items: Sequence[str], limit: int = 20) -> str:
    """Put each of the first `limit` items on a new indented line for a message, and count the rest."""
    more = [f"and {len(items) - limit:,} more"] if len(items) > limit else []
    return "".join(f"\n  {printable(item)}" for item in [*items[:limit], *more])
