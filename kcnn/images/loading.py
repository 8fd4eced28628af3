"""Loading a file, its bytes, a PIL image, an array or a video frame as a model's input."""

import os
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kcnn.errors import ImageError
from kcnn.images.bands import wanted_pages
from kcnn.images.colour import flatten, is_grey
from kcnn.images.depth import DeepImage
from kcnn.images.formats import check_bytes, check_pixels, decoding, format_of, open_image
from kcnn.images.geometry import Loaded, Pixels, plan, render, upright, upright_size
from kcnn.images.guards import check_parts
from kcnn.images.jpeg import load_jpeg, load_plain_jpeg
from kcnn.images.opening import Picture, from_array, from_bytes, from_pil, open_file
from kcnn.images.rasters import checked_array, deep_reader, image_reader, load_plain_array, render_array
from kcnn.images.sources import Frame
from kcnn.recipe import Recipe

ImageSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | NDArray[Any] | Frame

_LARGE_FILE = 2**23


def load_image(source: ImageSource, recipe: Recipe, *, bgr: bool = False) -> Pixels:
    """Return the image as a viewer shows it, as the model's input: uint8 [H, W, C]. This function is thread-safe.

    `bgr` says that an array is in OpenCV's order, BGR or BGRA. It has no effect on anything else.
    Raises ImageError, whose message begins with the path if the source is one, or its subclass TooLargeError.
    """
    return load_flagged(source, recipe, bgr=bgr).pixels


def load_flagged(source: ImageSource, recipe: Recipe, *, bgr: bool = False) -> Loaded:
    """Return `load_image`'s pixels, with the image's size and whether its values are out of the model's range."""
    if type(source) is bytes:
        return _load_bytes(source, recipe)
    if type(source) is np.ndarray and (pixels := load_plain_array(source, recipe, bgr)) is not None:
        return Loaded(pixels, False, (source.shape[1], source.shape[0]))
    if isinstance(source, (bytes, bytearray, memoryview)):
        return _load_bytes(bytes(source), recipe)
    if isinstance(source, Frame):
        source, bgr = source.read(), True
    if isinstance(source, np.ndarray):
        array = checked_array(source, any_channels=bool(recipe.bands), has_levels=recipe.levels is not None)
        if bgr and array.shape[2] in (3, 4):
            array = array[..., ::-1] if array.shape[2] == 3 else array.take([2, 1, 0, 3], axis=2)
        return _render_picture(from_array(array, recipe.bands), recipe)
    if isinstance(source, Image.Image):
        check_pixels(*source.size)
        with decoding(source.format):
            misread = recipe.bands or (source.mode in ("I", "F") and getattr(source, "n_frames", 1) == 1)
            if misread and source.format == "TIFF" and getattr(source, "tile", None) and (file := source.fp):  # type: ignore[attr-defined]
                file.seek(0)  # Pillow shows only one page and not all its channels, and may swap a number's bytes.
                return _load_bytes(file.read(), recipe)
            return _render_picture(from_pil(source, None, recipe.bands), recipe)
    if isinstance(source, (str, os.PathLike)):
        with open_file(source) as (file, size):
            if size > _LARGE_FILE:
                _check_header(file, recipe)
            return _load_bytes(file.read(), recipe)
    raise ImageError(f"a {type(source).__name__} is not an image. Give a path, bytes, a PIL image or a NumPy array.")


def load_whole(path: Path) -> NDArray[Any]:
    """Return an image file as a video's frame is given: upright, at full size and depth, and grey or BGR [H, W, C]."""
    with open_file(path) as (file, size):
        check_bytes(size)
        with decoding(format_of(data := file.read())):
            picture = from_bytes(data, ())
            if isinstance(content := picture.content, DeepImage):
                content = content.read((0, 0, *picture.size))
            elif isinstance(content, Image.Image):
                content = flatten(content, picture.profile, Recipe(1, 1, 1 if is_grey(content) else 3))
    return np.ascontiguousarray(upright(content, picture.orientation)[..., 2::-1])


def _check_header(file: IO[bytes], recipe: Recipe) -> None:
    """Refuse a large file from its header, if possible, before the whole file is read into memory."""
    start = file.read(_LARGE_FILE // 2)
    file.seek(0)
    if format_of(start) == "TIFF":
        wanted_pages(file, recipe.bands)
    else:
        check_parts(start)
        open_image(file)
    file.seek(0)


def _load_bytes(data: bytes, recipe: Recipe) -> Loaded:
    check_bytes(len(data))
    if not recipe.bands and (loaded := load_plain_jpeg(data, recipe)):
        return loaded
    name = format_of(data)
    if name == "JPEG" and not recipe.bands:
        return load_jpeg(data, recipe)
    with decoding(name):
        return _render_picture(from_bytes(data, recipe.bands), recipe)


def _render_picture(picture: Picture, recipe: Recipe) -> Loaded:
    """Apply the recipe to an opened picture."""
    content, steps = picture.content, plan(*picture.size, picture.orientation, recipe)
    size = upright_size(*picture.size, picture.orientation)
    if isinstance(content, DeepImage):
        levels, out_of_range = content.levels(recipe.levels, steps.box)
        read = deep_reader(content, levels, recipe, picture.profile, picture.transparent_value)
        return Loaded(render(read, steps, recipe), out_of_range, size)
    if isinstance(content, np.ndarray):
        return Loaded(render_array(content, steps, recipe), False, size)
    return Loaded(render(image_reader(content, picture.profile, recipe), steps, recipe), False, size)
