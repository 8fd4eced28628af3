"""Limits on a table's size and on how far a compressed file may grow, so that no file exhausts memory or disk."""

from pathlib import Path

from kcnn.errors import KcnnError

MAX_TEXT_BYTES = 2**30
MAX_ROWS = 2_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 20_000_000
MAX_CELL_LENGTH = 131_072
"""The limit on a cell's characters, which is also that of Python's CSV reader."""
MAX_LABEL_LENGTH = 1000
_FREE_BYTES, _MAX_GROWTH = 64 * 2**20, 50


def check_size(path: Path, rows: int, columns: int = 1, cells: int = 0) -> None:
    """Refuse a table with too many rows, columns or cells. Give `cells` if their number is not rows times columns."""
    sizes = {"rows": (rows, MAX_ROWS), "columns": (columns, MAX_COLUMNS), "cells": (cells or rows * columns, MAX_CELLS)}
    for unit, (count, limit) in sizes.items():
        if count > limit:
            advice = "Split it." if unit == "rows" else "Keep only the columns that kcnn needs, or split it."
            raise KcnnError(f"{path} is past the limit of {limit:,} {unit}. {advice}")


class Allowance:
    """A budget for the bytes that one compressed file may unpack to."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.limit = self.left = _FREE_BYTES + _MAX_GROWTH * path.stat().st_size

    def check(self, count: int) -> None:
        """Refuse the file if `count` more bytes would exceed the budget."""
        if count > self.left:
            raise KcnnError(
                f"{self.path} unpacks past the limit of {self.limit / 2**20:,.0f} MiB for its size "
                f"({_FREE_BYTES // 2**20} MiB, and {_MAX_GROWTH} times the file). If it is sound, save it uncompressed."
            )

    def spend(self, count: int) -> None:
        self.check(count)
        self.left -= count
