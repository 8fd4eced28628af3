"""Following each thing in the view from frame to frame. Boxes are in the cells of a `Grid`."""

import math
from collections import defaultdict
from dataclasses import dataclass

from kcnn.images.geometry import Box
from kcnn.parts.boxes import Edges, area, offset, overlap, shifted, union

_RIM = 3
"""The rim of the view is this many cells deep."""


@dataclass(eq=False)
class Track:
    """One thing on its way through the view."""

    box: Edges
    entered_by: frozenset[int]
    """The sides of the view that the thing touched at first. A side's number is its place in a box."""
    found_in: Box | None
    """The box that was found for it in the latest frame, if any. Things that touch share one."""
    velocity: tuple[float, float] | None = None
    """The thing moves by this many cells a frame."""
    was_whole: bool = False
    touched: bool = False
    """Whether the thing has met another. Neither can then be judged, or taken off the belt, by itself."""
    depth: int = 0
    """The most cells that the shorter side of `found_in` has had."""
    sides: frozenset[int] = frozenset()
    """The sides of the view that `found_in` touches."""

    @property
    def is_leaving(self) -> bool:
        """Whether the thing was wholly in view, and has reached a side other than the one that it came from."""
        return self.was_whole and bool(self.sides - self.entered_by)

    @property
    def is_sliver(self) -> bool:
        """Whether the thing never came further than the rim of the view, where a part that has stopped may flicker."""
        return not self.was_whole and self.depth <= _RIM and self.sides <= self.entered_by

    @property
    def fills_view(self) -> bool:
        """Whether the thing reaches from the side that it came from to the opposite one."""
        pairs = [{axis, axis + 2} for axis in (0, 1)]
        along = [pair for pair in pairs if len(pair & self.entered_by) == 1] or pairs
        return any(pair <= self.sides for pair in along)


class Tracker:
    """A tracker matches each frame's boxes with the things that it knows, in a view of this many cells."""

    def __init__(self, columns: int, rows: int) -> None:
        self._view = 0, 0, columns, rows
        self._belt = 0.0, 0.0
        """The velocity of the last thing that moved."""
        self.tracks: list[Track] = []
        """The things in view, the oldest first."""

    def update(self, boxes: list[Box], frames: int) -> tuple[list[Track], list[Track]]:
        """Take in the boxes of a frame that comes this many `frames` after the last.

        Return the things that have gone, and those that have turned out to be a piece of another.
        """
        expected = {track: self._expected(track, boxes, frames) for track in self.tracks}
        owners = self._match(boxes, expected)
        for track in self.tracks:
            track.found_in = None
        pieces = []
        for box, tracks in owners.items():
            pieces += self._place(box, tracks, expected, frames)
        # A thing that is missing from one frame has gone, since whatever comes next may be another part.
        gone = [track for track in self.tracks if not track.found_in and track not in pieces]
        self.tracks = [track for track in self.tracks if track.found_in]
        return gone, pieces

    def _expected(self, track: Track, boxes: list[Box], frames: int) -> Edges:
        """Return where the thing is, if it has kept its speed, has stopped, or has started with the belt."""
        velocities = track.velocity or self._belt, self._belt, (0.0, 0.0)
        guesses = [shifted(track.box, across * frames, down * frames) for across, down in velocities]
        if track.touched:  # It shares its box, which therefore says little about where it is.
            return guesses[0]
        fits = [max((self._fit(guess, box) for box in boxes), default=0) for guess in guesses]
        return guesses[fits.index(max(fits))] if max(fits) > 0.4 else guesses[0]

    def _fit(self, guess: Edges, box: Box) -> float:
        shared = overlap(guess, box)
        return shared / (overlap(guess, self._view) + area(box) - shared)

    def _match(self, boxes: list[Box], expected: dict[Track, Edges]) -> dict[Box, list[Track]]:
        """Return the things that lie in each box. A box with none shows a new thing."""
        owners: defaultdict[Box, list[Track]] = defaultdict(list)
        for track, guess in expected.items():
            if near := [box for box in boxes if overlap(guess, box)]:
                owners[max(near, key=lambda box: overlap(guess, box))].append(track)
        for track, guess in expected.items():
            # A thing whose speed is not known yet, or has just changed, is the nearest new thing ahead of it.
            if not track.is_leaving and not any(track in tracks for tracks in owners.values()):
                free = [box for box in boxes if box not in owners and self._may_reach(track, box)]
                if free:
                    owners[min(free, key=lambda box: math.hypot(*offset(guess, box)))].append(track)
        for box in (box for box in boxes if box not in owners):
            # A part that is much like the belt may be found in pieces.
            alone = ((held, tracks[0]) for held, tracks in owners.items() if len(tracks) == 1)
            if held := next((held for held, track in alone if overlap(expected[track], box) > area(box) / 2), None):
                owners[union([held, box])] = owners.pop(held)
            else:
                owners[box] = []
        return owners

    def _may_reach(self, track: Track, box: Box) -> bool:
        """Return whether the thing can have moved to `box`, which it has not if the box lies behind it."""
        across, down = offset(track.box, box)
        ahead = across * self._belt[0] + down * self._belt[1] >= 0
        return ahead and math.hypot(across, down) < max(self._view) / 2 and not track.touched

    def _place(self, box: Box, tracks: list[Track], expected: dict[Track, Edges], frames: int) -> list[Track]:
        """Put the things in the box that they were found in, and return those that are only a piece of another."""
        sides = self._sides(box)
        if not tracks:
            self.tracks.append(Track(box, sides, box, was_whole=not sides, depth=_shorter_side(box), sides=sides))
            return []
        # A thing that is leaving has had its verdict. Pieces that come into view together are one thing.
        staying = [track for track in tracks if not track.is_leaving or track.touched] or tracks[:1]
        kept = staying if any(track.was_whole for track in staying) else staying[:1]
        for track in kept:
            if len(kept) > 1:
                track.touched, track.box = True, _moved_into(expected[track], box)
            else:
                self._measure_speed(track, box, frames)
                track.box, track.was_whole = box, track.was_whole or not sides
            track.found_in, track.sides = box, sides
            track.depth = max(track.depth, _shorter_side(box))
        return [track for track in tracks if track not in kept]

    def _measure_speed(self, track: Track, box: Box, frames: int) -> None:
        """Set the thing's velocity from those of its edges that are in view, now and in the frame before."""
        hidden = track.sides | self._sides(box)
        moves = [[(box[k] - track.box[k]) / frames for k in (axis, axis + 2) if k not in hidden] for axis in (0, 1)]
        across, down = (min(each, key=abs, default=0.0) for each in moves)
        if math.hypot(across, down) * frames > 1.5:
            self._belt = across, down
        track.velocity = across, down

    def _sides(self, box: Box) -> frozenset[int]:
        return frozenset(side for side in range(4) if box[side] == self._view[side])


def _moved_into(box: Edges, outer: Box) -> Edges:
    """Return the box, moved by as little as puts it inside `outer`, and cut to fit."""
    across, down = (max(outer[k] - box[k], min(0, outer[k + 2] - box[k + 2])) for k in (0, 1))
    left, top, right, bottom = shifted(box, across, down)
    return left, top, min(right, outer[2]), min(bottom, outer[3])


def _shorter_side(box: Box) -> int:
    return min(box[2] - box[0], box[3] - box[1])
