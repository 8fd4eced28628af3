"""TIFFs and arrays give the same input for the same values, however those are stored."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from kcnn import ImageError
from kcnn.images import load_image
from kcnn.recipe import Recipe

VALUES = np.arange(12 * 20).reshape(12, 20)
RECIPE = Recipe(12, 20, 1, levels=(0, 255))


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


@pytest.mark.parametrize("compression", [None, "zlib", "lzw", "packbits"])
@pytest.mark.parametrize("dtype", [order + kind for order in "<>" for kind in ("u2", "i2", "i4", "f4", "f8")])
def test_a_file_its_pil_image_and_its_array_give_the_values(dtype, compression):
    data = tiff(array := VALUES.astype(dtype), compression=compression, byteorder=dtype[0])
    for source in (data, array, *([] if "f8" in dtype else [Image.open(io.BytesIO(data))])):
        assert np.array_equal(load_image(source, RECIPE)[..., 0], VALUES)


def test_a_model_without_levels_still_refuses_an_array_of_unknown_range():
    with pytest.raises(ImageError, match="range is not known"):
        load_image(VALUES.astype(np.float32), Recipe(12, 20, 1))


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        *(("u1", {"compression": name}) for name in ("jpeg2000", "jpegxl", "jpegxr", "lerc", "png")),
        ("u2", {"photometric": "cfa"}),
        ("c8", {}),
    ],
)
def test_a_sound_tiff_of_another_kind_is_not_called_damaged(dtype, options):
    with pytest.raises(ImageError, match="kcnn cannot read") as error:
        load_image(tiff(VALUES.repeat(2, 0).astype(dtype), **options), RECIPE)
    assert "damaged" not in str(error.value)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_an_unused_fourth_channel_is_no_transparency(dtype):
    bgr = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (12, 20, 3), dtype)
    bgrx = np.dstack([bgr, np.zeros((12, 20), dtype)])
    assert np.array_equal(load_image(bgrx, Recipe(6, 10), bgr=True), load_image(bgr, Recipe(6, 10), bgr=True))
