"""Reading an image's size, colour and value range, from which training chooses a recipe."""

from typing import NamedTuple

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from kcnn.images.bands import wanted_pages
from kcnn.images.colour import is_grey
from kcnn.images.depth import DeepImage
from kcnn.images.formats import decoding, format_of, open_image, orientation_of
from kcnn.images.levels import Span
from kcnn.images.opening import Picture, from_array, from_bytes, open_file
from kcnn.images.rasters import checked_array, is_deep
from kcnn.images.sources import Frame, Source
from kcnn.recipe import Bands


class Description(NamedTuple):
    """What training needs to know about one image. The height and width are those of the upright image."""

    height: int
    width: int
    grey: bool
    animated: bool = False
    span: Span = Span()
    """The range of the values, for an image of over 8 bits."""


def describe(source: Source, bands: Bands = ()) -> Description:
    """Describe an image from its header. Only an image of over 8 bits is decoded, to find its range of values."""
    if isinstance(source, Frame):
        if (layout := source.layout()).value_bytes == 1:
            return Description(layout.height, layout.width, len(bands) == 1 if bands else layout.channels == 1)
        source = source.read()[..., ::-1]
    if isinstance(source, np.ndarray):
        return _describe_picture(from_array(checked_array(source, any_channels=bool(bands)), bands))
    with open_file(source) as (file, _), decoding(name := format_of(file.read(64))):
        file.seek(0)
        if name == "TIFF":
            pages = [page for page, _ in wanted_pages(file, bands)]
            if all(page.bits <= 8 and page.get(Tag.SampleFormat) == 1 for page in pages):
                width, height = pages[0].size[:: -1 if 4 < pages[0].get(Tag.Orientation) <= 8 else 1]
                grey = len(bands) == 1 if bands else pages[0].get(Tag.PhotometricInterpretation) < 2
                return Description(height, width, grey)
        elif not is_deep(image := open_image(file)):
            width, height = image.size[:: -1 if orientation_of(image) > 4 else 1]
            grey = len(bands) == 1 if bands else is_grey(image)
            return Description(height, width, grey, bool(getattr(image, "is_animated", False)))
        return _describe_picture(from_bytes(source.read_bytes(), bands))


def _describe_picture(picture: Picture) -> Description:
    content, (width, height) = picture.content, picture.size[:: -1 if picture.orientation > 4 else 1]
    if isinstance(content, DeepImage):
        return Description(height, width, content.read((0, 0, 1, 1)).size == 1, span=content.span())
    return Description(height, width, is_grey(content) if isinstance(content, Image.Image) else content.shape[2] == 1)
