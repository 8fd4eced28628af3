"""Turning a command's arguments into the images, clips, camera or stream that they name."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kcnn.datasets.folders import find_images, note_left_out, sort_files
from kcnn.errors import KcnnError
from kcnn.images.sources import Source, split_frame
from kcnn.text import counted, some
from kcnn.video.addresses import display_name, live_source
from kcnn.video.files import animation_format, is_clip
from kcnn.video.frames import ClipFrame

_ANIMATED = (".gif", ".webp", ".png", ".apng", ".avif", ".avifs")

log = logging.getLogger(__name__)


class Video(NamedTuple):
    """A clip, a camera or a stream, with the name that rows and messages show for it."""

    source: Path | str | int
    name: str
    stills: Sequence[Path] = ()
    """If the source is a folder, these images are its frames."""

    @property
    def live(self) -> bool:
        return not isinstance(self.source, Path)


def expand_inputs(arguments: Sequence[str], as_frames: bool = False) -> tuple[list[Source | Video], int]:
    """Return the images and videos that the arguments name, in order, and the number of folders that hold none.

    With `as_frames`, the images of each folder are one video.
    """
    found: list[Source | Video] = []
    empty_folders = 0
    for argument in arguments:
        if (live := live_source(argument)) is not None:
            if len(arguments) > 1:
                raise KcnnError(f"{display_name(live)} names a camera or a stream, which never ends. Give it alone.")
            return [Video(live, display_name(live))], 0
        if not (inside := _folder_inputs(path, as_frames) if (path := Path(argument)).is_dir() else [_as_input(path)]):
            log.error("kcnn: %s has no images.", path)
            empty_folders += 1
        found += inside
    return found, empty_folders


def _as_input(path: Path) -> Source | Video:
    """Return a path as an image file, a whole clip, or the single frame that `clip.mp4#frame=N` names."""
    clip, place = split_frame(str(path))
    if place and not path.exists():
        return ClipFrame(Path(clip), *place)
    if (animation := animation_format(path)) in ("GIF", "PNG") or is_clip(path, trust_suffix=False):
        return Video(path, str(path))
    if animation:
        log.warning("Only the first frame of %s is labelled. Save the animation as a clip to label them all.", path)
    return path


def _folder_inputs(folder: Path, as_frames: bool) -> Sequence[Source | Video]:
    """Return a folder's images, or its clips if it has no images. Phones save a short clip beside each photo."""
    images, others = sort_files(folder)
    clips = [path for path in others if is_clip(path)]
    found = set(clips)
    note_left_out([path for path in others if path not in found])
    if animations := [str(path) for path in images if path.suffix.lower() in _ANIMATED and animation_format(path)]:
        log.warning("Only the first frame of an animation in a folder is labelled: %s", some(animations))
    if images and clips:
        log.warning(
            "Left out %s. Name a clip to label its frames: %s", counted(len(clips), "clip"), some([*map(str, clips)])
        )
    if as_frames and images:
        parents = dict.fromkeys(path.parent for path in images)
        return [Video(each, str(each), [path for path in images if path.parent == each]) for each in parents]
    return images or [Video(clip, str(clip)) for clip in clips]


def image_files(paths: Sequence[Path]) -> list[Path]:
    """Return `paths` with each folder replaced by the images in it. A folder with no images is an error."""
    files = []
    for path in paths:
        if not (found := find_images(path) if path.is_dir() else [path]):
            raise KcnnError(f"{path} has no images.")
        files += found
    return files
