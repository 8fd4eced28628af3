"""Clips and kept images in a data set. `kcnn.video` and `kcnn.keeping` import this package, so they load on use."""

import functools
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from kcnn.datasets.example import Example, combine_chosen
from kcnn.errors import ImageError
from kcnn.images.formats import is_image
from kcnn.images.sources import Frame, path_of, split_frame
from kcnn.text import counted, some

log = logging.getLogger(__name__)


@functools.cache
def clip_suffixes() -> frozenset[str]:
    from kcnn.video.clips import CLIP_SUFFIXES

    return CLIP_SUFFIXES


def is_clip(path: Path) -> bool:
    return path.suffix.lower() in clip_suffixes() and not is_image(path)


def readable_clips(clips: Sequence[Path], has_images: bool) -> Sequence[Path]:
    """A stray clip among photos should not stop someone who has no decoder for it."""
    if clips and has_images and not find_spec("cv2"):
        names = some([*map(str, clips)], 3)
        log.warning("Left out %s, for want of kcnn's [video] extra: %s", counted(len(clips), "clip"), names)
        return ()
    return clips


def expand_example(example: Example, number: int | None = None) -> Iterator[Example]:
    """The images that an entry stands for: itself, a clip's frame of that `number`, or all its useful frames."""
    file = example.source
    if not isinstance(file, Path):
        yield example
    elif not is_clip(file):
        yield (
            replace(example, chosen=combine_chosen(example.chosen, _chosen(file))) if ".kept-" in file.name else example
        )
    else:
        for frame, group in _frames(file, number, grouped=not example.group):
            yield replace(example, name=str(path_of(frame)), source=frame, group=example.group or group)


def has_given_group(example: Example) -> bool:
    """Whether its group is the user's, and not that of a clip's neighbouring frames."""
    return bool(example.group) and not re.search(r" bytes\) from frame \d+$", example.group or "")


def _chosen(file: Path) -> str | None:
    from kcnn.keeping import chosen_of

    return chosen_of(file)


def _frames(clip: Path, number: int | None, grouped: bool) -> list[tuple[Frame, str | None]]:
    """A clip that cannot be read gives one frame, which is reported with the other unreadable files."""
    from kcnn.video.frames import ClipFrame
    from kcnn.video.scanning import group_of, useful_frames

    one = ClipFrame(clip, number or 0)
    with suppress(ImageError):
        if number is None or grouped:
            frames = useful_frames(clip) if number is None else [(one, group_of(one))]
            # A group is written into tables, so its name must not depend on the way to the clip.
            name = f"{clip.name} ({clip.stat().st_size} bytes)"
            return [(frame, f"{name} from frame {split_frame(group)[1]}") for frame, group in frames]
    return [(one, None)]
