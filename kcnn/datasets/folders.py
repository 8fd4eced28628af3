"""Folders of images: [SPLIT/]CLASS/[GROUP/]...image."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from kcnn.datasets.example import SPLITS, Example, Split, counted, some, tidy
from kcnn.images.formats import SUFFIXES, is_image

log = logging.getLogger(__name__)

_LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "@eadir", "$recycle.bin", "lost+found"}
_UNLABELLED = {"unlabeled", "unlabelled"}


def find_images(root: Path) -> list[Path]:
    """The images under `root`, in the order of their names. Other files are left out, with a note.

    A file counts if its content is an image's or its name says so: a damaged `.jpg` must be reported, not passed over.
    """
    images, others = [], []
    for path in _walk(root, frozenset()):
        if path.suffix.lower() in SUFFIXES or is_image(path):
            images.append(path)
        else:
            others.append(str(path))
    if others:
        log.warning("Left out %s of no known image format: %s", counted(len(others), "file"), some(others))
    return images


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if any(ancestor.is_relative_to(real) for ancestor in ancestors):
        log.warning("Left out %s, which links to a folder above itself.", folder)
        return
    with os.scandir(folder) as scan:
        entries = sorted(scan, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in _LITTER:
            continue
        path = folder / entry.name
        if path.is_dir() if entry.is_symlink() else entry.is_dir():  # The entry's own test raises on a loop of links.
            yield from _walk(path, ancestors | {real})
        else:
            yield path


def read_folder(root: Path, grouped: bool, labelled: bool) -> list[Example]:
    depth = len(root.parts)
    files = [(path, path.parts[depth:-1]) for path in find_images(root)]
    splits = _splits(root, {folders[0] for _, folders in files if folders})
    examples = []
    for path, folders in files:
        split, label = splits.get(folders[0]) if folders else None, None
        if splits:
            folders = folders[1:]
        if labelled and folders and (split or not splits):  # What lies beside the splits has no class.
            label, folders = None if folders[0].lower() in _UNLABELLED else tidy(folders[0]), folders[1:]
        group = tidy(folders[0]) if grouped and folders else None
        examples.append(Example(str(path), path, label, group, split or "train"))
    loose = [example.name for example in examples if example.label is None]
    if labelled and 0 < len(loose) < len(examples):
        log.warning("In no class folder, and so unlabelled: %s (%s)", counted(len(loose)), some(loose))
    return examples


def _splits(root: Path, names: set[str]) -> dict[str, Split]:
    """The folders that are splits. `train` beside `bus`, or `valid` beside `invalid`, is a class."""
    splits = {name: SPLITS[name.lower()] for name in names if name.lower() in SPLITS}
    others = {name for name in names - splits.keys() if name.lower() not in _UNLABELLED}
    if splits and (not others or ("train" in splits.values() and len(splits) > 1)):
        log.info("%s has the splits %s.", root, ", ".join(sorted(splits)))
        return splits
    return {}
