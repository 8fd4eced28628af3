"""Awkward layouts of files. Each function lays out its files, and returns the work to do on them."""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from kcnn.datasets import DataSettings, Example, SheetRow, content, write_sheet
from kcnn.datasets.sorting import Sorter
from kcnn.trainer.data.sources import gather

Work = Callable[[], int]
"""It returns how many images it found or placed, or how deep it went."""


def _write(paths: Iterable[Path]) -> list[Path]:
    """Listing decodes nothing, so the files need only differ."""
    files = list(paths)
    for number, path in enumerate(files):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(number.to_bytes(8))
    return files


def _listing(data: Path) -> Work:
    def work() -> int:
        content.hashed.cache_clear()
        return sum(Path(example.name).exists() for example in gather(data, DataSettings()))

    return work


def class_folders(root: Path, count: int) -> Work:
    _write(root / f"class {i % 10}" / f"{i}{end}.png" for i in range(count) for end in ("", "_mask"))
    return _listing(root)


def one_name(root: Path, count: int) -> Work:
    _write(root / "images" / str(i) / "frame.png" for i in range(count))
    (root / "labels.csv").write_text("".join(f"/old/images/{i}/frame.png,{i % 2}\n" for i in range(count)))
    return _listing(root / "labels.csv")


def renamed(root: Path, count: int) -> Work:
    files = _write(root / "images" / f"{i}.png" for i in range(count))
    write_sheet(root / "labels.csv", (SheetRow(Example("", file, "a")) for file in files))
    for file in files:
        file.rename(file.with_name(f"new {file.name}"))
    return _listing(root / "labels.csv")


def sorting(root: Path, count: int) -> Work:
    files = _write(root / str(i) / "frame.png" for i in range(count))

    def work() -> int:
        sorter = Sorter(Path(tempfile.mkdtemp(dir=root)), ["a"], link=False)
        for file in files:
            sorter.place(file, "a", flagged=False)
        return len([*(sorter.root / "a").iterdir()])

    return work


def linked(root: Path, count: int) -> Work:
    for i, file in enumerate(_write(root / "a" / str(i) / "frame.png" for i in range(count))):
        for step in (1, 2):
            (file.parent / f"link {step}").symlink_to(f"../{(i + step) % count}")
    return _listing(root)


def deep(root: Path, count: int, branches: int = 50) -> Work:
    for branch in range(branches):
        folder = root
        for name in [str(branch), *"a" * (count - 1)]:
            (folder := folder / name).mkdir()
        _write([folder / "frame.png"])
    work = _listing(root)
    return lambda: count * work() // branches


JOBS = [class_folders, one_name, renamed, sorting, linked, deep]
