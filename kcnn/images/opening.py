"""Opening a file, a PIL image or an array as a `Picture`, which holds only the bands that a recipe picks."""

import io
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import Base as Tag

from kcnn.errors import ImageError
from kcnn.images.bands import check_band_count, check_transparency, needs_tifffile, page_values, wanted_pages
from kcnn.images.colour import is_grey, profile_of
from kcnn.images.depth import DeepImage
from kcnn.images.formats import MJPEG_SUFFIXES, check_bytes, format_of, open_image, orientation_of
from kcnn.images.geometry import Pixels
from kcnn.images.guards import check_parts
from kcnn.images.rasters import deep_array, deep_image
from kcnn.images.tiff import Page, with_first_page
from kcnn.recipe import Bands
from kcnn.text import SCHEME, without_secrets


@dataclass(frozen=True)
class Picture:
    """An opened image, before it is cropped, converted and resized."""

    content: Image.Image | Pixels | DeepImage
    orientation: int = 1
    """The EXIF orientation that is still to be applied."""
    profile: object = None
    """The ICC colour profile, if there is one."""
    transparent_value: Any = None
    """In a deep image, the value that marks a pixel as transparent, if there is one."""

    @property
    def size(self) -> tuple[int, int]:
        """The width and height before the orientation is applied."""
        if isinstance(self.content, np.ndarray):
            return self.content.shape[1], self.content.shape[0]
        return self.content.width, self.content.height


def from_bytes(data: bytes, bands: Bands) -> Picture:
    """Open a file's bytes. Call this inside `decoding`, which turns a decoder's exceptions into ImageError."""
    if format_of(data) == "TIFF":
        return _from_tiff(data, bands)
    check_parts(data)
    return from_pil(open_image(io.BytesIO(data)), data, bands)


def from_pil(image: Image.Image, data: bytes | None, bands: Bands) -> Picture:
    """Open a PIL image. `data` is the image's file, if it is known, from which 16-bit colour is read in full."""
    deep = deep_image(image, data)
    if bands:
        return _pick_bands(deep or _stored_channels(image), bands, orientation_of(image))
    if deep:
        if bands == () and image.mode == "RGBA":
            check_transparency(lambda box: deep.read(box)[..., 3], image.size, 65535)
        return Picture(deep, orientation_of(image), profile_of(image, data), image.info.get("transparency"))
    image.load()
    if bands == () and image.format == "TIFF" and image.mode in ("RGBA", "LA"):
        check_transparency(lambda box: np.asarray(image.crop(box))[..., -1], image.size, 255)
    return Picture(image, orientation_of(image), profile_of(image, data))


def _stored_channels(image: Image.Image) -> Pixels:
    """Return the image's own channels, with a palette expanded and no other conversion."""
    if image.mode in ("1", "P", "PA"):
        image = image.convert("L" if is_grey(image) else "RGB")
    return np.atleast_3d(np.asarray(image))


def from_array(array: NDArray[Any], bands: Bands) -> Picture:
    """Open an array that has passed `checked_array`."""
    content = array if array.dtype == np.uint8 else deep_array(array)
    if bands:
        return _pick_bands(content, bands, 1)
    _check_16_bit_alpha(array, bands)
    return Picture(content)


def _check_16_bit_alpha(array: NDArray[Any], bands: Bands) -> None:
    if bands == () and array.itemsize == 2 and array.shape[2] == 4:
        check_transparency(lambda box: array[box[1] : box[3], :, 3], (array.shape[1], array.shape[0]), 65535)


def _pick_bands(content: Pixels | DeepImage, bands: tuple[int, ...], orientation: int) -> Picture:
    """Keep only the channels that `bands` names. Bands are measurements, so no colour profile applies to them."""
    chosen = [band - 1 for band in bands]
    if isinstance(content, np.ndarray):
        check_band_count(content.shape[2], bands)
        return Picture(content.take(chosen, axis=2), orientation)
    check_band_count(content.read((0, 0, 1, 1)).shape[2], bands)
    return Picture(replace(content, read=lambda box: content.read(box).take(chosen, axis=2)), orientation)


def _from_tiff(data: bytes, bands: Bands) -> Picture:
    """Open the bands or the only picture of a TIFF, with tifffile where Pillow cannot read the samples."""
    wanted = wanted_pages(io.BytesIO(data), bands)
    first = wanted[0][0]
    if bands:
        planes: dict[int, np.ndarray] = {}
        for page, held in wanted:
            values = page_values(data, page)
            planes |= {band: values[..., held.index(band)].copy() for band in set(bands) & set(held)}
        picture = _from_values(np.stack([planes[band] for band in bands], axis=2), first)
    elif needs_tifffile(first) and first.is_picture and (bands is not None or first.bits > 8):
        picture = _from_values(_as_picture_channels(page_values(data, first), bands), first)
    else:
        data = with_first_page(data, first)
        picture = from_pil(open_image(io.BytesIO(data)), data, bands)
    if bands is not None and isinstance(picture.content, DeepImage):
        return replace(picture, content=replace(picture.content, no_data=first.no_data))
    return picture


def _as_picture_channels(values: NDArray[Any], bands: Bands) -> NDArray[Any]:
    """Return a TIFF page's samples as grey, RGB or 16-bit RGBA, and refuse any other set of channels."""
    if values.shape[2] in (1, 3):
        return values
    if values.dtype != np.uint16:
        raise ImageError(f"the TIFF has {values.shape[2]} bands. Train with --bands to pick one or three of them.")
    values = values.take([0, 0, 0, 1], axis=2) if values.shape[2] == 2 else values
    _check_16_bit_alpha(values, bands)
    return values


def _from_values(values: NDArray[Any], page: Page) -> Picture:
    """Wrap the samples of a TIFF page, with the bit depth and the meaning of 0 that its tags state."""
    inverted = page.get(Tag.PhotometricInterpretation) == 0
    if values.dtype == np.uint8:
        return Picture(255 - values if inverted else values)
    white = 2 ** max(page.bits, 9) - 1 if values.dtype == np.uint16 else None
    return Picture(replace(deep_array(values, white), inverted=inverted))


@contextmanager
def open_file(path: str | os.PathLike[str]) -> Iterator[tuple[IO[bytes], int]]:
    """Yield the open file and its size. Any ImageError from the block gets the file's path before its message."""
    try:
        status = os.stat(path)  # noqa: PTH116 - making a Path takes as long as reading a small file
        if not stat.S_ISREG(status.st_mode):
            raise ImageError("this is a folder or a device, not an image file.")
        if os.fsdecode(path).lower().endswith(MJPEG_SUFFIXES):  # Its first frame would pass for an image.
            raise ImageError("this is a clip, not an image. Give it to Classifier.stream.")
        check_bytes(status.st_size)
        with open(path, "rb", buffering=io.DEFAULT_BUFFER_SIZE) as file:  # noqa: PTH123
            yield file, status.st_size
    except ImageError as error:
        raise type(error)(f"{Path(path)}: {error}") from error
    except OSError as error:
        cause, name = f"the file cannot be opened ({error.strerror})", os.fsdecode(path)[:500]
        if re.match(rf"\s*{SCHEME}", name):
            cause = "an address is not an image. Download the file, or give a stream to Classifier.stream"
        elif isinstance(error, FileNotFoundError):
            cause = "the link leads to no file" if Path(path).is_symlink() else "the file does not exist"
        # The original error would show an address's password.
        raise ImageError(f"{without_secrets(name, [name])}: {cause}.") from None
