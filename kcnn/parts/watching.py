"""Watching a video for parts, as a light barrier would: when each is wholly in view, and when it has passed."""

import logging
import math
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from kcnn.errors import ImageError, KcnnError
from kcnn.images.geometry import Box
from kcnn.parts.appearance import Appearance
from kcnn.parts.boxes import area, offset
from kcnn.parts.footage import recorded_frames
from kcnn.parts.grid import Grid, cell_side
from kcnn.parts.outline import exact_box
from kcnn.parts.scene import Scene
from kcnn.parts.sizes import UsualSize
from kcnn.parts.tracking import Track, Tracker
from kcnn.video.clips import DecodedFrame

BLOCKED_SECONDS = 1.0
"""While the view is filled from end to end, that is reported this often."""
_LONG_SECONDS = 30.0
"""A thing that stays in view for this long gets a warning."""
_GAP_SECONDS, _GAP_FRAMES = 0.5, 8
"""After a gap of this long, and of this many frames, the parts in view may be other ones."""
_MARGIN = 2
"""This many cells are watched around a region, so that a part which just fits the region is wholly in view."""
_CHECKED_FRAMES = 200
"""This many frames with something in view are checked for a part that was in the empty scene."""
_GROWN, _JUMPED = 1.3, 0.5
"""A second part has joined a reported one if its box grows to `_GROWN` times the reported area, or grows by the share
`_JUMPED` of that area in one frame."""
_STILL_FRAMES = 5
"""A part stands still once it has stayed within a cell of one place for this many frames."""
_MOST_EMPTY_FRAMES = 300
_ADVICE = "Start with no part in view, or give --empty an image, a clip or a frame (CLIP#frame=N) that shows none."

log = logging.getLogger(__name__)


class Moment(NamedTuple):
    number: int
    seconds: float


class Sighting(NamedTuple):
    """A frame that shows a part, with the part's box in its pixels."""

    track: Track
    frame: DecodedFrame
    box: Box
    off_centre: float
    """The part lies this far from the middle of the view, as a share of the view's longer side."""
    is_new: bool = False
    """Whether the frame shows something that the part's last new sighting did not, as when the part has rolled."""
    is_still: bool = False


class Passage(NamedTuple):
    """A part that has passed. `first` and `last` are its frames wholly in view, or else all of its frames."""

    number: int
    best: Sighting
    """The part's frame nearest the middle of the view, or, if it was never whole, the one that shows most of it."""
    first: Moment
    last: Moment
    fault: str | None
    """The reason why the part must not pass, whatever a model makes of it."""


class _Rank(NamedTuple):
    """How well a frame shows a part. A better frame compares as greater."""

    is_whole: bool
    is_sound: bool
    merit: float


@dataclass
class _Record:
    """What has been seen of one thing since it came into view, or since it was last reported."""

    best: Sighting
    rank: _Rank
    first: Moment
    last: Moment
    blocked: bool = False
    reported: bool = False
    warned: bool = False
    joined: bool = False
    area: float = 0
    """The thing's area in the latest frame."""
    reported_area: float = 0
    last_look: Appearance | None = None
    new_look: Appearance | None = None
    """The look that began the present vote. A slow roll differs from this one, though never from the last."""
    place: Box = (0, 0, 0, 0)
    frames_in_place: int = 0
    frames_unchanged: int = 0

    def is_still_at(self, cells: Box) -> bool:
        """Note the thing's place in the next frame, and return whether it stands still."""
        if max(abs(edge - earlier) for edge, earlier in zip(cells, self.place, strict=True)) > 1:
            self.place, self.frames_in_place = cells, 0
        self.frames_in_place += 1
        return self.frames_in_place >= _STILL_FRAMES

    def is_new_with(self, look: Appearance) -> bool:
        """Note the thing's changed look, and return whether that starts another vote."""
        is_new = self.new_look is not None and look.differs_from(self.new_look)
        self.last_look, self.frames_unchanged = look, 0
        if is_new or self.new_look is None:
            self.new_look = look
        return is_new

    def is_outgrown_by(self, box: Box) -> bool:
        """Return whether a box holds more than the thing that was reported."""
        return area(box) > min(_GROWN * self.reported_area, self.area + _JUMPED * self.reported_area)


def watch(
    frames: Iterable[DecodedFrame], view_of: Callable[[int, int], Box], empty: Path | None, name: str
) -> Iterator[Sighting | Passage]:
    """Yield a `Sighting` for the sound frames that show a part wholly in view, and then the part's `Passage`.

    `view_of` gives the box to watch in a frame of some width and height. `name` is the video's, for messages.
    If reading the frames fails or is interrupted, the parts that are still in view are yielded first.
    """
    watcher = None
    try:
        for frame in frames:
            if watcher is None:
                scene = _scene(frame, view_of(*frame.pixels.shape[1::-1]), empty, name)
                watcher = _Watcher(scene, frame, name, is_given=empty is not None)
            yield from watcher.step(frame)
    except (ImageError, KeyboardInterrupt):
        yield from watcher.end_all() if watcher else ()
        raise
    if watcher:
        yield from watcher.end_all()
        if not watcher.count:
            log.warning("No part was found in %s. A part must stand out from the empty scene. %s", name, _ADVICE)


def _scene(first: DecodedFrame, view: Box, empty: Path | None, name: str) -> Scene:
    """Return the empty scene, from the user's image or clip of it, or else from the video's `first` frame."""
    (height, width, _), (left, top, right, bottom) = first.pixels.shape, view
    margin = math.ceil(_MARGIN * cell_side(view))
    left, top = max(0, left - margin), max(0, top - margin)
    grid = Grid.over((left, top, min(width, right + margin), min(height, bottom + margin)))
    if empty is None:
        return Scene(first.pixels, grid)
    try:
        with closing(recorded_frames(empty)) as frames:
            if _form(shown := next(frames)) != _form(first):
                raise KcnnError(f"--empty is {_form(shown)}, and {name} is {_form(first)}. Take it with that camera.")
            scene = Scene(shown.pixels, grid)
            for frame in islice(frames, _MOST_EMPTY_FRAMES):
                scene.learn_as_empty(frame.pixels)
    except ImageError as error:
        raise KcnnError(f"--empty cannot be used: {error}") from error
    return scene


def _form(frame: DecodedFrame) -> str:
    return f"{frame.pixels.shape[1]}x{frame.pixels.shape[0]}" + " in over 8 bits" * (frame.pixels.itemsize > 1)


class _Watcher:
    def __init__(self, scene: Scene, first: DecodedFrame, name: str, is_given: bool) -> None:
        self._scene, self._name, self._form = scene, name, _form(first)
        self._is_given, self._start = is_given, Moment(first.number, first.seconds)
        self._was_new, self._checks_left = scene.is_new, _CHECKED_FRAMES
        self._previous, self._intervals = Moment(first.number - 1, first.seconds), deque[float](maxlen=9)
        self._tracker, self._usual_size = Tracker(scene.grid.columns, scene.grid.rows), UsualSize()
        self._records: dict[Track, _Record] = {}
        self.count = 0
        """This many parts have been reported."""

    def step(self, frame: DecodedFrame) -> Iterator[Sighting | Passage]:
        """Take in the next frame, and yield what there is to say about it."""
        if _form(frame) != self._form:
            raise ImageError(f"{self._name}: frame {frame.number} is {_form(frame)}, and the first was {self._form}.")
        previous, self._previous = self._previous, Moment(frame.number, frame.seconds)
        interval = frame.seconds - previous.seconds
        if len(self._intervals) > 1 and interval > max(_GAP_SECONDS, _GAP_FRAMES * statistics.median(self._intervals)):
            yield from self.end_all()
        self._intervals.append(interval)
        gone, pieces = self._tracker.update(self._scene.find(frame.pixels), frame.number - previous.number)
        for track in pieces:
            del self._records[track]
        yield from self._ended(gone)
        for track in self._tracker.tracks:
            assert track.found_in
            yield from self._follow(track, track.found_in, frame)
        if not frame.damaged:
            self._scene.learn()
            yield from self._check_start(frame)

    def _check_start(self, frame: DecodedFrame) -> Iterator[Passage]:
        """If the first frames turn out not to be an empty scene, yield one row for them all and raise ImageError.

        If the user gave the empty scene, only warn, so that --empty always gets past this check.
        """
        scene, has_just_settled = self._scene, self._was_new and not self._scene.is_new
        self._was_new = scene.is_new
        may_show_it = self._tracker.tracks or (scene.is_new and scene.has_moved)
        had_a_part = self._checks_left > 0 and may_show_it and scene.began_with_a_part()
        self._checks_left -= bool(self._tracker.tracks)
        if self._is_given:
            if had_a_part:
                self._checks_left = 0
                log.warning("--empty seems to show a part, so parts will be miscounted. Give one that shows none.")
        elif had_a_part or (has_just_settled and scene.has_a_busy_lane):
            self._records.clear()
            best = Sighting(Track(scene.grid.view, frozenset(), None), frame, scene.grid.view, 0)
            yield Passage(self.count, best, self._start, self._previous, "blocked")
            raise ImageError(f"{self._name}: the first frames do not look empty, so no part can be found. {_ADVICE}")

    def end_all(self) -> Iterator[Passage]:
        """Report the things that are in view, and forget them."""
        self._tracker.tracks.clear()
        return self._ended([*self._records])

    def _ended(self, tracks: list[Track]) -> Iterator[Passage]:
        for track in tracks:
            record = self._records.pop(track)
            if not (record.reported or track.is_sliver):
                yield self._report(track, record)

    def _follow(self, track: Track, cells: Box, frame: DecodedFrame) -> Iterator[Sighting | Passage]:
        """Note a thing that covers these `cells` of the frame, and yield its sighting or its passage."""
        view, box, now = self._scene.grid.view, self._scene.grid.in_pixels(cells), Moment(frame.number, frame.seconds)
        off_centre = math.hypot(*offset(view, box)) / max(view[2] - view[0], view[3] - view[1])
        sighting = Sighting(track, frame, box, off_centre)
        rank = _Rank(not track.sides, not frame.damaged, area(box) if track.sides else -off_centre)
        record = self._records.get(track)
        is_oldest = track is next(other for other in self._tracker.tracks if other.found_in == cells)
        if record is None or (record.reported and (record.blocked or track.fills_view) and is_oldest):
            record = self._records[track] = _Record(sighting, rank, now, now, bool(record and record.blocked))
        elif record.reported and record.is_outgrown_by(box):
            record = self._records[track] = _Record(sighting, rank, now, now, joined=True)
        record.area = area(box)
        if record.reported:
            return
        if rank.is_whole and not record.rank.is_whole:
            record.first = now
        if rank.is_whole or not record.rank.is_whole:
            record.last = now
        is_clear = rank.is_whole and rank.is_sound and not (track.touched or record.joined or record.blocked)
        sighting = sighting._replace(is_still=record.is_still_at(cells))
        if is_clear and record.last_look and record.last_look.is_unchanged_in(self._scene.cells):
            # Ever fewer of a stop's unchanged frames are judged, so that a long stop costs little.
            record.frames_unchanged += sighting.is_still
            if sighting.is_still and record.frames_unchanged.bit_count() == 1:
                yield sighting._replace(box=exact_box(self._scene, frame.pixels, cells))
        elif is_clear:
            is_new = record.is_new_with(Appearance(self._scene.cells, cells))
            yield (sighting := sighting._replace(box=exact_box(self._scene, frame.pixels, cells), is_new=is_new))
            record.best, record.rank = (sighting, rank) if rank >= record.rank else (record.best, record.rank)
        elif rank > record.rank and not record.last_look:
            record.best, record.rank = sighting, rank

        waited = frame.seconds - record.first.seconds
        is_due = waited >= BLOCKED_SECONDS if record.blocked else track.fills_view or track.is_leaving
        record.blocked |= track.fills_view
        if is_due:
            yield self._report(track, record)
        elif waited > _LONG_SECONDS and not record.warned:
            record.warned = True
            log.warning(
                "%s: a part has been in view since frame %d. Its row comes when it leaves.",
                self._name,
                record.first.number,
            )

    def _report(self, track: Track, record: _Record) -> Passage:
        faults = {
            "blocked": record.blocked,
            "touching": track.touched or record.joined,
            "partly_seen": not record.rank.is_whole,
            "damaged": not record.rank.is_sound,
        }
        fault = next(filter(faults.get, faults), None) or self._usual_size.fault_of(record.best.box)
        record.reported, record.reported_area = True, max(area(record.best.box), record.area)
        self.count += 1
        return Passage(self.count - 1, record.best, record.first, record.last, fault)
