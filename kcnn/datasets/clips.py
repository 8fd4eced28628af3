"""Expanding a data set's clips into frames, and reading how `--keep` chose an image from its name."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from kcnn.datasets.example import Example, combine_chosen
from kcnn.errors import ImageError
from kcnn.images.sources import Frame, path_of, split_frame
from kcnn.keeping import chosen_of
from kcnn.text import counted, some
from kcnn.video.files import is_clip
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


def expand_example(example: Example, number: int | None = None) -> Iterator[Example]:
    """Yield the images that an example stands for: itself, or for a clip its useful frames, or only frame `number`."""
    file = example.source
    if not isinstance(file, Path):
        yield example
    elif is_clip(file):
        for frame, group in _frames(file, number, grouped=not example.group):
            yield replace(example, name=str(path_of(frame)), source=frame, group=example.group or group)
    elif ".kept-" in file.name:
        yield replace(example, chosen=combine_chosen(example.chosen, chosen_of(file)))
    else:
        yield example


def has_given_group(example: Example) -> bool:
    """Return whether the user gave the example's group, rather than kcnn grouping a clip's neighbouring frames."""
    return bool(example.group) and not re.search(r" bytes\) from frame \d+$", example.group or "")


def _frames(clip: Path, number: int | None, grouped: bool) -> list[tuple[Frame, str | None]]:
    """Return a clip's useful frames, or only frame `number`, each with the name of its group if `grouped`.

    An unreadable clip gives one frame, which is later reported with the other unreadable files.
    """
    one = ClipFrame(clip, number or 0)
    with suppress(ImageError):
        if number is None or grouped:
            frames = useful_frames(clip) if number is None else [(one, group_of(one))]
            # Groups are written into tables, so a group's name must not depend on the clip's path.
            name = f"{clip.name} ({clip.stat().st_size} bytes)"
            return [(frame, f"{name} from frame {split_frame(group)[1]}") for frame, group in frames]
    return [(one, None)]
