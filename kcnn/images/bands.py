"""Files that hold more than one picture. Each page, plane or extra channel is a band, counted from 1."""

import io
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import Base as Tag

from kcnn.errors import ImageError, TooLargeError
from kcnn.images.formats import MAX_PIXELS, check_pixels, decoding, open_image
from kcnn.images.geometry import Box, strips, upright
from kcnn.images.tiff import Page, pages_of, with_first_page
from kcnn.recipe import Bands

MAX_PAGE_BYTES = 8 * MAX_PIXELS
# TIFF's codes for no compression, LZW, Deflate, PackBits, LZMA and Zstandard. tifffile decodes these into a buffer of
# the size that the tags state. JPEG and similar streams state their own size, which only Pillow's libtiff checks.
_LOSSLESS = (1, 5, 8, 32946, 32773, 34925, 50000)
_UNREAD = {
    **dict.fromkeys((33003, 33004, 33005, 34712), "JPEG 2000"),
    **dict.fromkeys((22610, 34934), "JPEG XR"),
    **dict.fromkeys((50002, 52546), "JPEG XL"),
    **dict.fromkeys((34927, 50001), "WebP"),
    **{34661: "JBIG", 34887: "LERC", 34892: "lossy DNG", 34933: "PNG"},
}
"""These are TIFF's codes for compressions that some programs write, and that kcnn does not read."""
_MIN_OPAQUE_SHARE = 0.01


def wanted_pages(file: IO[bytes], bands: Bands) -> list[tuple[Page, list[int]]]:
    """Return the TIFF pages that hold `bands`, each with the numbers of all its bands.

    Without `bands`, return the file's only picture, and refuse a file that has several.
    """
    with decoding("TIFF"):
        pages = pages_of(file, first_only=bands is None)
        count = sum(page.samples for page in pages)
        if bands == () and not (len(pages) == 1 and pages[0].is_picture):
            where = f" in {len(pages):,} pages" if len(pages) > 1 else ""
            raise ImageError(f"the TIFF has {count:,} bands{where}. {_bands_advice(count)}")
        check_band_count(count, bands or ())
        wanted, first = [], 1
        for page in pages:
            if not bands or any(first <= band < first + page.samples for band in bands):
                _check_page(page)
                wanted.append((page, list(range(first, first + page.samples))))
            first += page.samples
    if len(sizes := {page.size for page, _ in wanted}) > 1:
        raise ImageError(f"its chosen bands differ in size: {', '.join(f'{w} x {h}' for w, h in sorted(sizes))}.")
    return wanted


def _check_page(page: Page) -> None:
    if compression := _UNREAD.get(page.get(Tag.Compression)):
        raise ImageError(
            f"the TIFF is compressed as {compression}, which kcnn cannot read. Save it with Deflate or LZW."
        )
    check_pixels(*page.size)
    if page.samples > 2**16 or page_bytes(page) > MAX_PAGE_BYTES:
        raise TooLargeError(f"the TIFF unpacks to over {MAX_PAGE_BYTES // 10**9} GB. Make it smaller.")


def page_bytes(page: Page) -> int:
    """Return the memory that the page's samples take once they are unpacked."""
    return page.stored_pixels * page.samples * (1 << (max(8, page.bits) - 1).bit_length()) // 8


def _bands_advice(count: int) -> str:
    return f"Train with --bands to pick one or three, as in --bands {'1,2,3' if count > 2 else 1}."


def check_band_count(count: int, bands: Sequence[int]) -> None:
    """Refuse an image of `count` bands if `bands` names a higher one."""
    if bands and max(bands) > count:
        raise ImageError(
            f"the image has {count:,} band{'s' * (count > 1)}, and the model reads --bands {','.join(map(str, bands))}."
        )


def check_transparency(read: Callable[[Box], NDArray[Any]], size: tuple[int, int], full: int) -> None:
    """Refuse an alpha channel that is hardly ever opaque. `read` returns a box of it, in which `full` means opaque.

    Cameras and TIFF writers mark any fourth channel as alpha, even one that holds near infrared.
    """
    opaque, ends = 0, set()
    for box in strips((0, 0, *size)):
        alpha = read(box)
        opaque += int(np.count_nonzero(alpha == full))
        ends |= {int(alpha.min()), int(alpha.max())}
    evenly_faded = len(ends) == 1 and min(ends) > full / 4
    if opaque < _MIN_OPAQUE_SHARE * size[0] * size[1] and not evenly_faded:
        raise ImageError(
            f"the image's last channel looks like a band of data, not like transparency. {_bands_advice(3)}"
        )


def needs_tifffile(page: Page) -> bool:
    """Return whether Pillow would refuse or misread the page's samples, and tifffile can read them."""
    kind, planes = page.get(Tag.SampleFormat), page.get(Tag.PlanarConfiguration) == 2
    if page.samples == 1:  # Pillow swaps the bytes of signed and float samples that are big-endian and compressed.
        known = page.bits < 8 or (kind, page.bits) in ((1, 8), (1, 12), (1, 16))
    else:
        known = kind == 1 and (page.bits <= 8 or (page.bits == 16 and page.samples > 2 and not planes))
    return not known and _tifffile_can_read(page)


def _tifffile_can_read(page: Page) -> bool:
    return page.get(Tag.Compression) in _LOSSLESS and page.get(Tag.PhotometricInterpretation) <= 2 and page.bits >= 8


def page_values(data: bytes, page: Page) -> NDArray[Any]:
    """Decode one page of the TIFF file `data` into an upright array of [rows, columns, samples]."""
    alone, (width, height) = io.BytesIO(with_first_page(data, page)), page.size
    if not _tifffile_can_read(page):
        image = open_image(alone)
        values = np.atleast_3d(np.asarray(image.convert("L") if image.mode in ("1", "P") else image))
        if values.shape[2] != page.samples or page.bits > 8 * values.itemsize:
            raise ValueError("unsupported compression for these bands")
        return values
    import tifffile

    # If tifffile recognised one of these microscope formats, it would begin by reading every page.
    with tifffile.TiffFile(alone, is_lsm=False, is_ndpi=False, is_scanimage=False) as tiff:
        first = tiff.pages.first
        if first.shaped[1:4] != (1, height, width) or first.tiledepth != 1 or first.dtype is None:
            raise ValueError("unsupported layout")
        if not all(first.databytecounts) and page.no_data is None:
            raise EOFError("some of its strips or tiles are missing")
        if sum(first.databytecounts) > len(data) + 2 * page_bytes(page):  # tifffile would read every strip in full.
            raise ValueError("its strips or tiles are longer than the file")
        values = first.asarray(squeeze=False, maxworkers=1, buffersize=2**22)
    if values.dtype.kind not in "uif":
        raise ValueError(f"unsupported samples, of {values.dtype}")
    values = values[:, 0, :, :, 0].transpose(1, 2, 0) if len(values) > 1 else values[0, 0]
    return upright(values, page.get(Tag.Orientation))
