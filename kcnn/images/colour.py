"""Finding an image's colour profile, and converting any 8-bit mode and transparency to the model's sRGB or grey."""

import functools
import io
import re
import struct
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kcnn.recipe import Recipe

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

_GREY_MODES = ("1", "L", "LA", "La", "I", "F")
# The x and y of red, green and blue, by the colour space's number in ITU-T H.273. Both use sRGB's white point, D65.
_PRIMARIES = {
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),  # BT.2020
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),  # Display P3
}
_D65 = (0.3127, 0.3290)
# These H.273 transfer curves are close to sRGB's: unspecified, sRGB itself, and BT.709's four numbers. HDR's are not.
_ORDINARY_CURVES = (1, 2, 6, 13, 14, 15)
# Matches the box or chunk that holds the numbers of the primaries and the curve. It comes before the pixels.
_CODE_POINTS = {
    "AVIF": re.compile(rb"\0\0\0\x13colrnclx\0(.)\0(.)", re.DOTALL),
    "PNG": re.compile(rb"\0\0\0\x04cICP(.)(.)", re.DOTALL),
}
_HEADER_BYTES = 2**14


def is_grey(image: Image.Image) -> bool:
    return image.mode.partition(";")[0] in _GREY_MODES


def background(recipe: Recipe) -> tuple[int, ...]:
    """Return the recipe's background colour, with one value for each of the model's channels."""
    red, green, blue = recipe.background
    return recipe.background if recipe.channels == 3 else (round(0.299 * red + 0.587 * green + 0.114 * blue),)


def flatten(image: Image.Image, profile: object, recipe: Recipe) -> NDArray[np.uint8]:
    """Return the image as a viewer shows it on the recipe's background: [rows, columns, channels].

    `profile` is the image's ICC data, if it has any.
    """
    alpha = None
    if image.has_transparency_data:
        image = _in_mode(image, "LA" if is_grey(image) else "RGBA")
        alpha = image.getchannel("A")
    image = _in_mode(image, "L" if is_grey(image) else "CMYK" if image.mode == "CMYK" else "RGB")
    if transform := to_srgb(profile, image.mode):
        image = transform.apply(image)
    if alpha is not None:
        image = Image.composite(_in_mode(image, "RGB"), Image.new("RGB", image.size, recipe.background), alpha)
    image = _in_mode(image, "L" if recipe.channels == 1 else "RGB")
    return np.asarray(image).reshape(image.height, image.width, recipe.channels)


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    """Convert the image to `mode`. Pillow's `convert` would copy an image that is in that mode already."""
    return image if image.mode == mode else image.convert(mode)


def to_srgb(profile: object, mode: str) -> "ImageCmsTransform | None":
    """Return the conversion from an ICC profile to sRGB, or None if the profile is unusable or changes nothing."""
    if not profile or not isinstance(profile, bytes):
        return None
    # A printing profile has a few megabytes. Larger profiles bypass the cache, to keep the cache small.
    return (_transform if len(profile) < 2**22 else _transform.__wrapped__)(profile, mode)


@functools.lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> "ImageCmsTransform | None":
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
    probe = Image.frombytes(mode, (16, 16), np.random.default_rng(0).bytes(1024))
    change = np.asarray(transform.apply(probe), np.int16) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None


def profile_of(image: Image.Image, data: bytes | None) -> object:
    """Return the image's ICC data, if it embeds a profile or names a wide colour space. `data` is the image's file."""
    if profile := image.info.get("icc_profile"):
        return profile
    if nclx := image.info.get("nclx_profile"):
        return _named_profile(nclx["color_primaries"], nclx["transfer_characteristics"])
    if data and image.format == "BMP":
        return _bmp_profile(data)
    if data and image.format in _CODE_POINTS and (match := _CODE_POINTS[image.format].search(data, 0, _HEADER_BYTES)):
        return _named_profile(match[1][0], match[2][0])
    return None


def _bmp_profile(data: bytes) -> bytes | None:
    """Return the profile that a BITMAPV5HEADER embeds. A linked profile is another file, and is never opened."""
    body = memoryview(data)[14:]
    if body[:4] != struct.pack("<I", 124) or bytes(body[56:60]) != b"DEBM":  # Check bV5Size and PROFILE_EMBEDDED.
        return None
    start, length = struct.unpack_from("<II", body, 112)
    return bytes(body[start : start + length])


def _named_profile(primaries: int, curve: int) -> bytes | None:
    """Return a profile for these H.273 numbers, or None if the image is to be read as sRGB."""
    return _with_primaries(primaries) if primaries in _PRIMARIES and curve in _ORDINARY_CURVES else None


@functools.cache
def _with_primaries(number: int) -> bytes:
    """Return Little CMS's sRGB profile, with its primaries replaced by the H.273 primaries of that `number`."""
    from PIL import ImageCms

    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    (count,) = struct.unpack_from(">I", profile, 128)
    # A tag's numbers follow its 8-byte type header, and are fixed-point with 16 fractional bits.
    values_at = {tag: at + 8 for tag, at, _ in struct.iter_unpack(">4sII", profile[132 : 132 + 12 * count])}
    to_d50 = np.reshape(struct.unpack_from(">9i", profile, values_at[b"chad"]), (3, 3))
    xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*_PRIMARIES[number], _D65)]).T
    colours = xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])  # Scale the primaries so that they add up to white.
    for tag, colour in zip((b"rXYZ", b"gXYZ", b"bXYZ"), (to_d50 @ colours).T, strict=True):
        struct.pack_into(">3i", profile, values_at[tag], *map(round, colour))
    return bytes(profile)
