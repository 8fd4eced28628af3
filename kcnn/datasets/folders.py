"""Reading a folder of images that is laid out as [SPLIT/]CLASS/[GROUP/]...image."""

import functools
import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from kcnn.datasets.clips import expand_example, readable_clips, with_frames_cut
from kcnn.datasets.example import Example, identity
from kcnn.datasets.masks import without_masks
from kcnn.datasets.settings import Layout
from kcnn.datasets.splits import folder_splits, named_splits
from kcnn.datasets.walking import walk
from kcnn.datasets.xml_files import CVAT_FILE
from kcnn.errors import KcnnError
from kcnn.images.formats import SUFFIXES, is_image
from kcnn.keeping import LOG_NAME
from kcnn.text import counted, some, tidy
from kcnn.video.files import is_clip

log = logging.getLogger(__name__)

_UNLABELLED = re.compile(r"unlabell?ed([-_ ]?(data|images|set))?", re.IGNORECASE)
_NO_LABEL = re.compile(r"no[-_ ]?labels?", re.IGNORECASE)


def find_images(root: Path) -> list[Path]:
    """Return the images under `root` in the order of their paths, and warn of any other files."""
    images, others = sort_files(root)
    note_left_out(others)
    return images


def find_frames(folder: Path) -> list[Path]:
    """Return the images of a folder that holds one video's frames, and refuse a folder that does not."""
    images = find_images(folder)
    if len({path.parent for path in images}) != 1:
        problem = "has images in several folders. Name each folder of frames" if images else "has no images"
        raise KcnnError(f"{folder} {problem}.")
    return images


def sort_files(root: Path, is_pool: Callable[[str], bool] = lambda name: False) -> tuple[list[Path], list[Path]]:
    """Return the images under `root`, and the other files. `walk` explains `is_pool`.

    A file is an image if its suffix or its content says so, because a damaged `.jpg` must be reported, not skipped.
    """
    images: list[Path] = []
    others: list[Path] = []
    for path in walk(root, is_pool=is_pool):
        if path.name != LOG_NAME:
            is_still = path.suffix.lower() in SUFFIXES or (is_image(path) and not is_clip(path))
            (images if is_still else others).append(path)
    return images, others


def note_left_out(files: Sequence[Path]) -> None:
    """Warn that these files were skipped because they are not images."""
    if files:
        log.warning("Left out %s of no known image format: %s", counted(len(files), "file"), some([*map(str, files)]))


def list_data(root: Path) -> tuple[list[Path], list[Path]]:
    """Return a data set's images and clips, without masks and thumbnails, and then its other files."""
    splits = named_splits((path.name for path in root.iterdir()), exactly=True)
    has_splits = "train" in splits.values()
    # Class folders may be links into a pool of all the images. Prefer the paths through them, which carry the labels.
    images, others = sort_files(
        root, lambda top: bool(_UNLABELLED.fullmatch(top)) or (has_splits and top not in splits)
    )
    found = set(filter(is_clip, others))
    clips = readable_clips(sorted(found), bool(images))
    files = sorted([*images, *clips], key=lambda path: path.parts) if clips else images
    return without_masks(root, files), [file for file in others if file not in found]


def read_folder(root: Path, images: Sequence[Path], layout: Layout, labelled: bool) -> list[Example]:
    """Return an example for each of the `images` under `root`, with the split, label and group of its folders."""
    depth = len(root.parts)
    files = [(path, path.parts[depth:-1]) for path in images]
    subfolders: defaultdict[str, set[str]] = defaultdict(set)
    for _, folders in files:
        if folders and not _UNLABELLED.fullmatch(folders[0]):
            subfolders[folders[0]].update(folders[1:2])
    pools = _no_label_folders(subfolders)
    are_classes = labelled and not (root / CVAT_FILE).is_file()
    splits = folder_splits(
        root, {name: inside for name, inside in subfolders.items() if name not in pools}, are_classes
    )
    if splits:
        pools |= _no_label_folders({name for split in splits for name in subfolders[split]})

    examples = []
    for path, folders in files:
        split, label = splits.get(folders[0]) if folders else None, None
        if splits:  # An archive that is unpacked into a folder of its own name gives test_set/test_set/CLASS.
            folders = folders[2:] if split and subfolders[folders[0]] == {folders[0]} else folders[1:]
        if labelled and folders and (split or not splits):  # Images outside the split folders have no class.
            label = None if folders[0] in pools or _UNLABELLED.fullmatch(folders[0]) else tidy(folders[0])
            folders = folders[1:]
        group = tidy(folders[0]) if layout.group_by_subfolder and folders else None
        examples.append(Example(str(path), path, label, group, split or "train"))
    if labelled and pools:
        log.warning("The images in %s are taken as unlabelled. If that is a class, rename it.", some(sorted(pools)))
    examples = [image for example in _without_duplicate_links(examples) for image in expand_example(example, layout)]
    holds_frames = layout.parts and not labelled and not any(map(is_clip, images))
    return with_frames_cut(examples, layout) if holds_frames else examples


def _without_duplicate_links(examples: list[Example]) -> list[Example]:
    """Drop each link to a file that is already listed, unless the link gives the file another label or split."""
    links = {example.name for example in examples if Path(example.name).is_symlink()}
    if not links:
        return examples
    real_folder = functools.cache(os.path.realpath)
    kept: defaultdict[str, set[tuple[str | None, str]]] = defaultdict(set)
    again = set()
    for example in sorted(examples, key=lambda example: (example.label is None, example.name in links)):
        roles = kept[os.path.realpath(example.name) if example.name in links else identity(example, real_folder)]
        if (example.label, example.split) in roles or (roles and example.label is None and example.split == "train"):
            again.add(example.name)
        roles.add((example.label, example.split))
    if again:
        log.info("Left out %s that links led to a second time: %s", counted(len(again)), some(sorted(again), 3))
    return [example for example in examples if example.name not in again]


def _no_label_folders(names: Collection[str]) -> set[str]:
    """Return the names like CVAT's `no_label`. Beside `has_label` or `torn_label`, such a folder is a real class."""
    found = {name for name in names if _NO_LABEL.fullmatch(name)}
    others = (name for name in names if name not in found and not _UNLABELLED.fullmatch(name))
    return set() if any("label" in name.lower() for name in others) else found
