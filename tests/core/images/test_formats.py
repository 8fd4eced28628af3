"""Each form of a picture gives the result of the clean one."""

import io
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageOps

from kcnn import ImageError
from kcnn.images import load_image
from kcnn.images.describing import describe
from kcnn.recipe import Recipe
from tests.core.images.samples import colour_files, difference, encode, exif, png, png16, scene

RECIPE = Recipe(24, 32)
FILES = colour_files(scene())


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("form", FILES)
def test_a_form_reads_as_the_clean_picture(form, channels):
    data, tolerance = FILES[form]
    recipe = Recipe(24, 32, channels)
    result = load_image(data, recipe)
    assert (result.dtype, result.shape) == (np.uint8, (24, 32, channels))
    assert result.flags.c_contiguous and result.flags.writeable
    assert difference(result, load_image(np.asarray(scene()), recipe)).mean() <= tolerance


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "BMP", "TIFF", "PPM", "WEBP"])
def test_grey_into_a_colour_model(format):
    grey = scene().convert("L")
    expected = load_image(np.asarray(grey.convert("RGB")), RECIPE)
    assert difference(load_image(encode(grey, format, quality=95), RECIPE), expected).mean() < 1.5


def test_one_bit_images_are_antialiased():
    stripes = Image.fromarray(np.indices((64, 64)).sum(0) % 2 == 0)
    assert difference(load_image(encode(stripes), Recipe(9, 9, 1)), np.full((9, 9, 1), 128)).max() <= 2


def test_every_kind_of_source_gives_one_result(tmp_path):
    path = tmp_path / "named wrongly.JPG"
    path.write_bytes(data := encode(scene()))
    expected = load_image(data, RECIPE)
    for source in (path, str(path), bytearray(data), scene(), Image.open(io.BytesIO(data)), np.asarray(scene())):
        assert np.array_equal(load_image(source, RECIPE), expected)


def test_threads_do_not_disturb_each_other():
    files = [data for data, _ in FILES.values()] * 3
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda data: load_image(data, RECIPE), files))
    assert all(np.array_equal(result, load_image(data, RECIPE)) for result, data in zip(results, files, strict=True))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(orientation, format, tmp_path):
    stored = scene()
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(encode(stored, exif=exif(orientation)))))
    options = {"speed": 10} if format == "AVIF" else {}
    path = tmp_path / "photo"
    path.write_bytes(encode(stored, format, exif=exif(orientation), quality=90, **options))
    recipe = Recipe(20, 28, fit="pad", region=(0.1, 0.3, 0.8, 1.0))
    expected = load_image(np.asarray(upright), recipe)
    assert difference(load_image(path, recipe), expected).mean() < 3
    assert describe(path)[:2] == (upright.height, upright.width)
    with Image.open(path) as opened:
        assert difference(load_image(opened, recipe), expected).mean() < 3


def half_clear():
    """Left: clear, over a colour that must not show. Right: opaque blue."""
    pixels = np.full((16, 16, 4), (0, 0, 255, 255), np.uint8)
    pixels[:, :8] = (255, 0, 0, 0)
    return Image.fromarray(pixels)


@pytest.mark.parametrize(
    "source",
    [
        *(encode(half_clear(), format, lossless=True) for format in ("PNG", "WEBP", "GIF", "TIFF")),
        encode(half_clear().quantize(2)),
        encode(half_clear().convert("RGB"), transparency=(255, 0, 0)),
        png16(np.asarray(half_clear()).astype(int) * 257),
        png16(np.asarray(half_clear())[..., :3].astype(int) * 257, tRNS=struct.pack(">3H", 65535, 0, 0)),
        np.asarray(half_clear()),
        np.asarray(half_clear()).astype(np.uint16) * 257,
        half_clear().convert("RGBa"),
    ],
    ids=range(11),
)
def test_transparency_is_laid_on_the_background(source):
    assert load_image(source, Recipe(16, 16))[8, [0, 15]].tolist() == [[255, 255, 255], [0, 0, 255]]
    assert load_image(source, Recipe(16, 16, background=(0, 9, 0)))[8, 0].tolist() == [0, 9, 0]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (png(2, 1, 8, 4, [[0, 128, 40, 255]]), [127, 40]),
        (png16(np.array([[[0, 0x8080], [0x2828, 0xFFFF]]])), [127, 40]),
        (png(2, 1, 8, 0, [[7, 40]], tRNS=b"\0\7"), [255, 40]),
        (png(2, 1, 4, 0, [[0x12]], tRNS=b"\0\1"), [255, 34]),
        (png(2, 1, 2, 0, [[0x60]], tRNS=b"\0\1"), [255, 170]),
        (png(2, 1, 1, 0, [[0x40]], tRNS=b"\0\0"), [255, 255]),
        (png16(np.array([[[300], [0x2828]]]), tRNS=struct.pack(">H", 300)), [255, 40]),
        (png(2, 1, 8, 3, [[0, 1]], PLTE=bytes([0, 0, 0, 40, 40, 40]), tRNS=b"\x80"), [127, 40]),
    ],
    ids=["alpha 8", "alpha 16", "key 8", "key 4", "key 2", "key 1", "key 16", "palette"],
)
def test_grey_transparency(data, expected):
    assert load_image(data, Recipe(1, 2, 1)).ravel().tolist() == expected


def test_an_interlaced_png_keeps_both_bytes_of_its_colours():
    values = np.arange(12).reshape(2, 2, 3) * 20 + 1000
    passes = [each.astype(">u2").tobytes() for each in (values[0, 0], values[0, 1], values[1])]
    data = png(2, 2, 16, 2, passes, IHDR=struct.pack(">IIBBBBB", 2, 2, 16, 2, 0, 0, 1))
    assert np.array_equal(load_image(data, Recipe(2, 2, levels=(1000, 1255))), values - 1000)


def test_a_users_image_and_array_are_left_as_they_were():
    image = Image.open(io.BytesIO(encode(scene(), "JPEG", exif=exif(6))))
    assert np.array_equal(load_image(image, Recipe(8, 8)), load_image(image, Recipe(8, 8)))
    assert image.size == (96, 64)
    array = np.zeros((8, 8, 3), np.uint8)
    assert not np.shares_memory(load_image(array, Recipe(8, 8)), array)


def test_an_array_that_is_a_view():
    view = np.asarray(scene())[::-1, ::2, ::-1]
    assert np.array_equal(load_image(view, RECIPE), load_image(view.copy(), RECIPE))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((8, 8, 3), np.float32), "float32"),
        (np.zeros((8, 8), np.int64), "int64"),
        (np.zeros((8, 8), bool), "bool"),
        (np.zeros((3, 8, 8), np.uint8), "channels first"),
        (np.zeros((5, 8, 8), np.uint8), "shape"),
        (np.zeros(64, np.uint8), "shape"),
    ],
)
def test_an_ambiguous_array_is_refused_with_the_form_expected(array, cause):
    with pytest.raises(ImageError, match=rf"{cause}.*uint8.*\[H, W, 3\]"):
        load_image(array, RECIPE)


def test_an_object_that_is_no_image():
    with pytest.raises(ImageError, match="Give a path, bytes"):
        load_image(7, RECIPE)
