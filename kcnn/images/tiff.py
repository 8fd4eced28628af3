"""Reading the tags of a TIFF's pages, and checking the sizes that a decoder would otherwise trust."""

import math
import os
import re
import struct
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from kcnn.errors import ImageError, TooLargeError

MAX_PAGES = 2_000
MAX_TAGS = 100_000
"""The limit on the tags of all pages together."""
MAX_NUMBERS = 1_000_000
"""The limit on the numbers in one page's tags. A strip or tile has two, and a decoder makes an object of each."""

_NO_DATA, _DEPTH = 42113, 32997  # These are GDAL_NODATA and SGI's ImageDepth.
# For each type of tag: the size of one value in bytes, and the `struct` code if the value is an integer.
_TYPE_SIZES = dict(enumerate((1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8), 1))
_INTEGER_CODES = {1: "B", 3: "H", 4: "I", 6: "b", 8: "h", 9: "i", 13: "I", 16: "Q", 17: "q", 18: "Q"}
_BYTE_TYPES = (1, 2, 7)
_TEXT_TAGS = (Tag.ImageDescription, _NO_DATA)
_DIRECTORY_TAGS = (IFD.Exif, IFD.GPSInfo, IFD.Interop)
"""These tags point to directories of further tags, which Pillow reads too."""
_OFFSET_TAGS = (Tag.StripOffsets, Tag.TileOffsets)
_LAYOUT_TAGS = (
    *(Tag.ImageWidth, Tag.ImageLength, _DEPTH, Tag.TileWidth, Tag.TileLength, Tag.RowsPerStrip, *_OFFSET_TAGS),
    *(Tag.BitsPerSample, Tag.SamplesPerPixel, Tag.SampleFormat, Tag.ExtraSamples, Tag.PlanarConfiguration),
    *(Tag.Compression, Tag.PhotometricInterpretation, Tag.Orientation),
    *(Tag.NewSubfileType, Tag.SubfileType, Tag.SubIFDs),
)
# The number of colour samples for each PhotometricInterpretation. Grey and palette images have one.
_COLOURS = {2: 3, 5: 4, 6: 3, 8: 3, 9: 3, 10: 3}


@dataclass(frozen=True)
class Page:
    """The layout of one page of a TIFF, as its tags state it."""

    at: int
    """The offset of the page's tags in the file."""
    tags: dict[int, int]
    """The first number of each tag that describes the layout."""
    texts: dict[int, bytes]
    pieces: int
    """How many strips or tiles the page lists."""
    numbers: int
    """How many numbers the page's tags hold in all."""

    def get(self, tag: int, default: int = 1) -> int:
        return self.tags.get(tag, default)

    @property
    def size(self) -> tuple[int, int]:
        return self.get(Tag.ImageWidth, 0), self.get(Tag.ImageLength, 0)

    @property
    def samples(self) -> int:
        return self.get(Tag.SamplesPerPixel)

    @property
    def bits(self) -> int:
        return self.get(Tag.BitsPerSample)

    @property
    def is_picture(self) -> bool:
        """Whether the page holds one picture, with at most an alpha channel beside its colours."""
        colours = _COLOURS.get(self.get(Tag.PhotometricInterpretation), 1)
        last = self.get(Tag.ExtraSamples, 2 if colours == 3 else 0)  # Some writers of RGBA leave the tag out.
        return self.samples <= colours or (self.samples == colours + 1 and last in (1, 2))

    @property
    def no_data(self) -> float | None:
        """The value that marks a missing reading, if the page has GDAL's tag for it."""
        with suppress(KeyError, ValueError):
            return float(self.texts[_NO_DATA].strip(b"\0 ").replace(b",", b"."))
        return None

    @property
    def stored_pixels(self) -> int:
        """The number of pixels, including the parts of tiles outside the image. An implausible layout is refused."""
        width, height = self.size
        if Tag.TileWidth in self.tags or Tag.TileLength in self.tags:
            columns, rows = self.get(Tag.TileWidth, width), self.get(Tag.TileLength, height)
        else:
            columns, rows = width, min(self.get(Tag.RowsPerStrip, 0) or height, height)
        if min(columns, rows, self.samples) < 1:
            raise ValueError("its tiles or strips are empty")
        count = math.ceil(width / columns) * math.ceil(height / rows)
        if count * columns * rows > 4 * width * height + 2**24:
            raise TooLargeError(
                f"the TIFF has tiles of {columns:,} x {rows:,} pixels for an image of {width:,} x {height:,}. "
                "Save it with smaller tiles."
            )
        if self.pieces > count * self.samples + 1:  # Pillow would decode the image over and over.
            raise ValueError(f"it lists {self.pieces:,} strips or tiles, and has room for {count * self.samples:,}")
        return count * columns * rows


def pages_of(file: IO[bytes], first_only: bool = False) -> list[Page]:
    """Return the TIFF's pages in order, without previews and masks. With `first_only`, return its very first page."""
    pages = _TagReader(file).pages(1 if first_only else MAX_PAGES + 1)
    if first_only:
        return pages
    if len(pages) > MAX_PAGES:
        raise TooLargeError(f"the TIFF has more than {MAX_PAGES:,} pages. Save the ones that you need by themselves.")
    full = [page for page in pages if not page.get(Tag.NewSubfileType, 0) & 0b101 and page.get(Tag.SubfileType) != 2]
    if not full and Tag.SubIFDs in pages[0].tags:
        raise ImageError("the file is a camera's raw image, of which only a preview can be read. Develop it first.")
    full = _without_thumbnails(full or pages)
    stated = re.match(rb"ImageJ=.*?\nimages=(\d{1,9})", full[0].texts.get(Tag.ImageDescription, b""), re.DOTALL)
    planes = max(int(stated[1]) if stated and len(pages) == 1 else 1, *(page.get(_DEPTH) for page in full))
    if planes > 1:
        raise ImageError(f"the TIFF holds {planes:,} planes in one page. Save each as a page, and pick with --bands.")
    return full


def _without_thumbnails(pages: list[Page]) -> list[Page]:
    """Drop unmarked thumbnails: pages of at most half the full width and height, unless they outnumber full pages."""
    counts = Counter(page.size for page in pages)
    width, height = largest = max(counts, key=math.prod)
    small = {size for size in counts if size != largest and 2 * size[0] <= width + 1 and 2 * size[1] <= height + 1}
    return [page for page in pages if page.size not in small or counts[page.size] > counts[largest]]


def with_first_page(data: bytes, page: Page) -> bytes:
    """Return the file with its header pointing at `page`, so that a decoder reads no other page's tags."""
    order = "<" if data[:2] == b"II" else ">"
    start, code = (8, "Q") if b"+" in data[2:4] else (4, "I")
    head = data[:start] + struct.pack(order + code, page.at)
    return data if data.startswith(head) else head + memoryview(data)[len(head) :]


class _TagReader:
    """This reader gives the tags of a TIFF or BigTIFF, within the limits on their number and size."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.size = file, file.seek(0, os.SEEK_END)
        head = self.read(0, 4)
        self.order, self.big = "<" if head[:2] == b"II" else ">", b"+" in head
        self.long = "Q" if self.big else "I"
        self.tags_left = MAX_TAGS

    def read(self, at: int, count: int) -> bytes:
        if at < 0 or at + count > self.size:
            raise EOFError("it ends before its tags do")
        self.file.seek(at)
        return self.file.read(count)

    def number(self, at: int, code: str) -> int:
        """Read the integer at offset `at`, whose `struct` format is `code`."""
        return int(struct.unpack(self.order + code, self.read(at, struct.calcsize(self.order + code)))[0])

    def pages(self, most: int) -> list[Page]:
        """Read at most `most` pages, and stop if the chain of pages loops."""
        found: dict[int, Page] = {}
        at = self.number(8 if self.big else 4, self.long)
        while at not in found and len(found) < most and (at or not found):
            found[at], at = self.page(at)
        return list(found.values())

    def page(self, at: int, depth: int = 0) -> tuple[Page, int]:
        """Read the page whose tags are at offset `at`. Return the page and the offset of the next page."""
        entry = struct.Struct(self.order + ("HHQ8s" if self.big else "HHI4s"))
        start, length = at + (8 if self.big else 2), self.number(at, "Q" if self.big else "H")
        entries = self.read(start, min(length, MAX_TAGS + 1) * entry.size)
        self.tags_left -= length + 1
        if self.tags_left < 0:
            raise TooLargeError(f"the TIFF has more than {MAX_TAGS:,} tags. Save it without its metadata.")
        tags: dict[int, int] = {}
        texts, pieces, numbers, total = {}, 0, 0, 0
        for tag, kind, count, field in entry.iter_unpack(entries):
            size = count * _TYPE_SIZES.get(kind, 0)
            (offset,) = struct.unpack(self.order + self.long, field)
            if size > len(field) and offset + size > self.size:
                continue  # The value lies past the end of the file. Decoders skip such a tag too.
            total, numbers = total + size, numbers + (0 if kind in _BYTE_TYPES else count)
            if tag in _DIRECTORY_TAGS and depth < 2 and kind in _INTEGER_CODES and count:
                with suppress(EOFError, ValueError):  # Editors often leave these tags pointing nowhere.
                    value = field if size <= len(field) else self.read(offset, _TYPE_SIZES[kind])
                    (directory,) = struct.unpack_from(self.order + _INTEGER_CODES[kind], value)
                    numbers += self.page(directory, depth + 1)[0].numbers
            elif size and not depth and (tag in _LAYOUT_TAGS or tag in _TEXT_TAGS):
                value = field[:size] if size <= len(field) else self.read(offset, min(size, 256))
                if tag in _TEXT_TAGS:
                    texts[tag] = value
                    continue
                first = (
                    struct.unpack_from(self.order + _INTEGER_CODES[kind], value)[0] if kind in _INTEGER_CODES else None
                )
                if first is None and tag == Tag.Orientation:
                    continue
                if first is None or tags.setdefault(tag, first) != first:  # Decoders disagree on which value counts.
                    raise ValueError(f"its tag {tag} is not one whole number")
                pieces = max(pieces, count if tag in _OFFSET_TAGS else 0)
        if total > 2 * self.size or numbers > MAX_NUMBERS:
            raise TooLargeError(
                f"the TIFF's tags share bytes, or hold over {MAX_NUMBERS:,} numbers. Save it without its metadata."
            )
        end = start + length * entry.size
        following = self.number(end, self.long) if end + struct.calcsize(self.long) <= self.size else 0
        return Page(at, tags, texts, pieces, numbers), following
