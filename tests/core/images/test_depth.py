import numpy as np
import pytest
from PIL import Image

from kcnn import ImageError
from kcnn.images import load_image
from kcnn.images.depth import choose_levels
from kcnn.images.loading import describe
from kcnn.recipe import Recipe
from tests.core.images.samples import difference, encode, png16, pnm, scene, tiff16

COLOUR = np.asarray(scene(size=(24, 16)))
GREY = COLOUR[..., :1]
WRITERS = {
    "png": png16,
    "tiff": tiff16,
    "tiff big-endian": lambda values: tiff16(values, ">"),
    "tiff deflate": lambda values: tiff16(values, deflate=True),
    "tiff big-endian deflate": lambda values: tiff16(values, ">", deflate=True),
    "pnm": lambda values: pnm(values, 65535),
}


def load(source, channels=1, levels=None):
    return load_image(source, Recipe(16, 24, channels, levels=levels))


def tiff(values, dtype):
    return encode(Image.fromarray(values[..., 0].astype(dtype)), "TIFF")


@pytest.mark.parametrize("pixels", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("form", WRITERS)
def test_16_bit_files(form, pixels, tmp_path):
    assert np.array_equal(load(WRITERS[form](pixels * np.uint16(257)), pixels.shape[2]), pixels)
    twelve = np.rint(pixels * (4095 / 255))
    path = tmp_path / "camera"
    path.write_bytes(WRITERS[form](twelve))
    assert np.array_equal(load(path, pixels.shape[2], (0, 4095)), pixels)
    assert describe(path)[2:] == (pixels is GREY, twelve.min(), twelve.max())


def test_white_is_zero():
    assert np.array_equal(load(tiff16(65535 - GREY * np.uint16(257), white_is_zero=True)), GREY)


@pytest.mark.parametrize(("factor", "dtype"), [(1 / 255, np.float32), (1, np.float32), (1, np.int32), (257, np.int32)])
def test_a_type_with_no_stated_range(factor, dtype):
    assert np.array_equal(load(tiff(GREY.astype(float) * factor, dtype)), GREY)


def test_floats_outside_any_usual_range_are_scaled_by_their_own():
    values = np.linspace(-3, 3, GREY.size).reshape(GREY.shape)
    assert difference(load(tiff(values, np.float32)), (values + 3) / 6 * 255).max() <= 0.51


def test_nan_is_black_and_infinity_white():
    values = np.full(GREY.shape, 0.2)
    values[0, :2, 0] = np.nan, np.inf
    assert load(tiff(values, np.float32))[0, :3, 0].tolist() == [0, 255, 51]
    with pytest.raises(ImageError, match="no numbers"):
        load(tiff(values * np.nan, np.float32))


def test_values_far_past_the_levels_are_not_clipped_but_a_hot_pixel_is():
    assert np.array_equal(load(png16(GREY * np.uint16(257)), levels=(0, 4095)), GREY)
    values = np.full(GREY.shape, 819)
    values[0, 0] = 65535
    assert load(png16(values), levels=(0, 4095))[0, :2, 0].tolist() == [255, 51]


def test_levels_leave_8_bit_images_alone():
    assert np.array_equal(load(encode(Image.fromarray(COLOUR)), 3, (0, 4095)), COLOUR)


@pytest.mark.parametrize(
    ("extremes", "levels"),
    [
        ((12, 4000), (0, 4095)),
        ((291, 694), (0, 1023)),
        ((0, 40000), (0, 65535)),
        ((0.1, 0.9), (0, 1)),
        ((0, 0), (0, 1)),
        ((29000, 29800), (28900, 29900)),
        ((-4, 4), (-5, 5)),
        ((-8, -8), (-9, -7)),
    ],
)
def test_choosing_levels(extremes, levels):
    assert choose_levels(*extremes) == levels
