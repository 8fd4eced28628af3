"""Expanding a data set's clips into frames or parts, and reading what `--keep` recorded about an image."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from kcnn.datasets.example import Example, combine_chosen
from kcnn.datasets.settings import Layout
from kcnn.errors import ImageError, KcnnError
from kcnn.images.sources import Frame, Place, path_of
from kcnn.keeping import chosen_of, logged_group
from kcnn.parts.footage import in_frame_order
from kcnn.text import counted, some
from kcnn.video.files import is_clip, lasting_name
from kcnn.video.frames import ClipFrame
from kcnn.video.scanning import group_of, useful_frames

log = logging.getLogger(__name__)


def readable_clips(clips: Sequence[Path], has_images: bool) -> Sequence[Path]:
    """Return the clips, or none if the video decoder is missing and the data set has images to use instead."""
    if clips and has_images and not find_spec("av"):
        names = some([*map(str, clips)], 3)
        log.warning("Left out %s, for want of kcnn's [video] extra: %s", counted(len(clips), "clip"), names)
        return ()
    return clips


def expand_example(example: Example, layout: Layout, place: Place | None = None) -> Iterator[Example]:
    """Yield the images that an example stands for.

    That is the example itself, or the `place` in it that a table names, or else a clip's useful frames or its parts.
    """
    file = example.source
    if not isinstance(file, Path):
        yield example
    elif (place and place.box) or is_clip(file):
        for frame, group in _parts(file, layout) if layout.parts and not place else _frames(file, place, example.group):
            yield replace(example, name=str(path_of(frame)), source=frame, group=example.group or group)
    elif ".kept-" in file.name:
        chosen = combine_chosen(example.chosen, chosen_of(file))
        yield replace(example, chosen=chosen, group=example.group or logged_group(file))
    else:
        yield example


def with_frames_cut(examples: Sequence[Example], layout: Layout) -> list[Example]:
    """Take each folder's unlabelled images as a video's frames, and return its parts. Kept images are parts already."""
    folders, others = defaultdict[Path, list[Path]](list), []
    for example in examples:
        if isinstance(file := example.source, Path) and not chosen_of(file):
            folders[file.parent].append(file)
        else:
            others.append(example)
    found = (part for files in folders.values() for part in _parts(in_frame_order(files), layout))
    # A whole frame of a folder is an ordinary file.
    return others + [
        Example(str(path_of(source := frame if frame.box else frame.clip)), source, None, group)
        for frame, group in found
    ]


def has_given_group(example: Example) -> bool:
    """Return whether the user gave the example's group, rather than kcnn grouping a video's frames."""
    return bool(example.group) and not re.search(r"\) (from frame|part) \d+$", example.group or "")


def _parts(source: Path | Sequence[Path], layout: Layout) -> list[tuple[Frame, str | None]]:
    """Return one image of each part in a clip or a list of frames, with the part's name as its group."""
    from kcnn.parts.cutting import parts_in  # OpenCV is slow to import, and is an extra.

    first = source if isinstance(source, Path) else source[0]
    try:
        found = parts_in(source, layout.empty, layout.watched, layout.view_in)
    except ImageError as error:
        raise KcnnError(str(error)) from error
    return [(frame, f"{lasting_name(first)} part {part}") for part, frame in found]


def _frames(clip: Path, place: Place | None, group: str | None) -> list[tuple[Frame, str | None]]:
    """Return a clip's useful frames, or only the one at `place`, each with the name of its group.

    A single frame gets no name if the table gives it a `group` or a box, since finding one means scanning the clip.
    An unreadable clip gives one frame, which is later reported with the other unreadable files.
    """
    one = ClipFrame(clip, *place or (0, None))
    with suppress(ImageError):
        if place is None or not (group or place.box):
            frames = useful_frames(clip) if place is None else [(one, group_of(one))]
            return [(frame, f"{lasting_name(clip)} from frame {start}") for frame, start in frames]
    return [(one, None)]
