from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from kcnn import ImageError
from kcnn.images import load_flagged, load_image
from kcnn.images.describing import describe
from kcnn.images.levels import choose_levels
from kcnn.recipe import Recipe
from tests.core.images.samples import difference, encode, png16, pnm, scene, stack, tiff16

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
    assert (describe(path).grey, *describe(path).span[:2]) == (pixels is GREY, twelve.min(), twelve.max())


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


def test_a_value_gives_the_same_input_in_every_image():
    recipe, calm = Recipe(16, 24, 1, levels=(28900, 29900)), np.full((16, 24), 29600, np.uint16)
    for columns, flag in ((0, False), (4, False), (11, False), (13, True)):
        for value, grey in ((40000, 255), (100, 0)):
            frame = np.where(np.arange(24) < columns, np.uint16(value), calm)
            pixels, flagged, _ = load_flagged(stack(frame), recipe)
            assert pixels[3, :, 0].tolist() == [grey] * columns + [179] * (24 - columns) and flagged is flag
    assert not load_flagged(frame, replace(recipe, region=(0.6, 0, 1, 1)))[1]


@pytest.mark.parametrize(("dtype", "text"), [("u2", "65535"), ("i2", "-1"), ("f4", "-3.40282346638528860e+38")])
def test_no_data_is_black_and_sets_no_level(dtype, text, tmp_path):
    values = np.where(np.arange(24) < 16, float(text), GREY[..., 0] + 3000.0).astype(dtype)
    (path := tmp_path / "map.tif").write_bytes(stack(values, extratags=[(42113, "s", 0, text)]))
    assert describe(path).span[:2] == (values[:, 16:].min(), values[:, 16:].max())
    pixels, flagged, _ = load_flagged(path, Recipe(16, 24, 1, levels=(3000, 3255)))
    assert pixels[:, :16].max() == 0 and np.array_equal(pixels[:, 16:], GREY[:, 16:]) and not flagged


def test_a_model_without_levels_flags_an_image_whose_scale_is_a_guess():
    shares = (GREY[..., 0] / 255).astype(np.float32)
    shares[0, 0] = 900
    pixels, flagged, _ = load_flagged(stack(shares), Recipe(16, 24, 1))
    assert np.array_equal(pixels[1:], GREY[1:]) and not flagged
    assert not load_flagged(GREY * np.uint16(257), Recipe(8, 8))[1]
    assert load_flagged(GREY * np.uint16(16), Recipe(8, 8))[1] and load_flagged(stack(shares - 5), Recipe(8, 8))[1]
