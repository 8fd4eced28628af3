"""Finding or building the ICC profile for the colour space that a file states."""

import functools
import re
import struct

import numpy as np
from PIL import Image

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
