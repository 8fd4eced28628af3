"""Leaving out the files that accompany photos: segmentation masks, thumbnails, and the clips of live photos."""

import functools
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from kcnn.errors import ImageError
from kcnn.images import load_image
from kcnn.recipe import Recipe
from kcnn.text import counted, some

log = logging.getLogger(__name__)

_MASK = r"masks?|gt|ground[-_ ]?truth|seg|segmentation|label(?:s|ids)?|anno|annotations?|trimap"
_THUMBNAIL = r"thumb|thumbnail|preview"
_MASK_FILE = re.compile(rf"(.+?)[-_. ](?:{_MASK}|{_THUMBNAIL})(?:[-_ ]?\d+)?|(?:{_MASK}|{_THUMBNAIL})[-_](.+)")
_GROUND_TRUTH = re.compile(r"ground[-_ ]?truths?")
_MASK_FOLDER = re.compile(rf"(?:\w+[-_ ])?(?:{_MASK}|gtfine|trimaps|segmentation(?:s|class|object))(?:[-_ ]?images)?")
_THUMBNAIL_FOLDER = re.compile(rf"_?(?:{_THUMBNAIL})s")
_PHOTO_FOLDER = re.compile(r"(jpeg)?(images?|imgs?|photos)")
_PAIRS_SAMPLED = 5

Pair = tuple[Path, Path]
"""A possible mask, and the photo that it would belong to."""


def without_masks(root: Path, files: Sequence[Path]) -> list[Path]:
    """Return the `files` under `root` without masks, thumbnails and live photos' clips, and warn of any left out."""
    left_out = _find_masks(root, files)
    if not left_out or len(left_out) == len(files):
        return list(files)
    log.warning(
        "Left out %s taken for masks or previews: %s. If they are photos, rename them or list them in a CSV.",
        counted(len(left_out), "file"),
        some([str(file) for file in files if file in left_out], 3),
    )
    return [file for file in files if file not in left_out]


def _find_masks(root: Path, files: Sequence[Path]) -> set[Path]:
    """Return the masks and thumbnails that lie beside their photos, or in folders of their own."""
    by_folder: defaultdict[tuple[str, ...], list[Path]] = defaultdict(list)
    for file in files:
        by_folder[file.parts[len(root.parts) : -1]].append(file)
    found = {file for beside in by_folder.values() for file in _masks_beside_photos(beside)}

    suspects: defaultdict[tuple[str, ...], list[Path]] = defaultdict(list)
    photos: dict[str, Path] = {}
    for folders, inside in by_folder.items():
        depths = (depth for depth, name in enumerate(map(str.lower, folders), 1) if _is_mask_folder_name(name))
        if depth := next(depths, 0):
            suspects[folders[:depth]] += inside
        else:
            photos |= {file.stem.lower(): file for file in inside}
    with_photos = {
        f[:i] for f in by_folder if suspects for i, name in enumerate(f) if _PHOTO_FOLDER.fullmatch(name.lower())
    }
    for folders, inside in suspects.items():
        name, parent = folders[-1].lower(), folders[:-1]
        pairs = [(file, photo) for file in inside if (photo := photos.get(_photo_stem(file) or file.stem.lower()))]
        # A class may be called `mask`, and number its files like the other classes. Only the pixels can then decide.
        layout_is_clear = parent in with_photos or (parent and parent in by_folder) or name.endswith(("nails", "views"))
        matches_photos = 2 * len(pairs) > len(inside) and (layout_is_clear or _look_like_masks(pairs))
        if matches_photos or _GROUND_TRUTH.fullmatch(name):
            found.update(inside)
    return found


@functools.lru_cache(1024)
def _is_mask_folder_name(folder: str) -> bool:
    return bool(
        _MASK_FOLDER.fullmatch(folder) or _THUMBNAIL_FOLDER.fullmatch(folder) or _GROUND_TRUTH.fullmatch(folder)
    )


def _photo_stem(file: Path) -> str | None:
    """Return the stem of the photo that a mask is named after, such as `0` for `0_mask.png`, and otherwise None."""
    match = _MASK_FILE.fullmatch(file.stem.lower())
    return (match[1] or match[2]) if match else None


def _masks_beside_photos(files: Sequence[Path]) -> Iterator[Path]:
    """Yield the masks among one folder's files, such as `0_mask.png` or a flat `0.png` beside `0.jpg`."""
    by_stem: defaultdict[str, list[Path]] = defaultdict(list)
    for file in files:
        by_stem[file.stem.lower()].append(file)
    names = {file.name.lower() for file in files}
    marked = [(file, stem) for file in files if (stem := _photo_stem(file)) and (stem in by_stem or stem in names)]
    # bottle_label.jpg may be a photo of the bottle's label, so check the pixels of such files.
    labels = [
        (file, by_stem[stem][0])
        for file, stem in marked
        if stem in by_stem and "label" in file.stem.lower().replace(stem, "", 1)
    ]
    photos = {file for file, _ in labels} if labels and not _look_like_masks(labels) else set()
    yield from (file for file, _ in marked if file not in photos)

    by_suffixes: defaultdict[tuple[str, str], list[Pair]] = defaultdict(list)
    for same in by_stem.values():
        if len(same) == 2:
            for file, photo in (same, same[::-1]):
                by_suffixes[file.suffix.lower(), photo.suffix.lower()].append((file, photo))
    for (suffix, other), pairs in by_suffixes.items():
        live = suffix == ".mov" and other in (".heic", ".jpg", ".jpeg")
        if live or (suffix in (".png", ".bmp", ".gif", ".tif", ".tiff") and _look_like_masks(pairs)):
            yield from (file for file, _ in pairs)


def _look_like_masks(pairs: Sequence[Pair]) -> bool:
    """Return whether, in a few sampled pairs, each possible mask is flat and its photo is not."""
    sample = pairs[:: -(-len(pairs) // _PAIRS_SAMPLED)]
    with suppress(ImageError):
        return all(_is_flat(file) and not _is_flat(photo) for file, photo in sample)
    return False


def _is_flat(file: Path) -> bool:
    """Return whether most pixels equal their neighbours and three quarters have one of four values, as in a mask."""
    pixels = load_image(file, Recipe(128, 128, 1))
    commonest = np.sort(np.bincount(pixels.ravel(), minlength=4))[-4:]
    return bool((pixels[1:] == pixels[:-1]).mean() > 0.8 and commonest.sum() > 0.75 * pixels.size)
