"""The short way for a JPEG with no metadata, against the general one."""

import io

import numpy as np
import pytest
from PIL import Image

from kcnn.errors import ImageError
from kcnn.images import load_image
from kcnn.images.jpeg import is_small_plain_jpeg, load_jpeg, load_plain_jpeg
from kcnn.recipe import Recipe


def jpeg(random, size, mode="RGB", **options):
    picture = Image.fromarray(random.integers(0, 256, (9, 9, 3), np.uint8)).resize(size).convert(mode)
    picture.save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def test_it_gives_the_very_pixels_of_the_general_way():
    random, taken = np.random.default_rng(0), 0
    for _ in range(200):
        options = {"subsampling": int(random.integers(3)), "restart_marker_blocks": int(random.integers(3))}
        options |= {name: bool(random.integers(2)) for name in ("optimize", "progressive")}
        data = jpeg(random, random.integers(1, 200, 2).tolist(), str(random.choice(["RGB", "L"])), **options)
        recipe = Recipe(*random.integers(1, 70, 2).tolist(), int(random.choice([1, 3])))
        if loaded := load_plain_jpeg(data, recipe):
            np.testing.assert_equal(tuple(loaded), tuple(load_jpeg(data, recipe)))
            assert loaded.pixels.flags.writeable
            taken += 1
    assert taken > 160


def test_it_leaves_alone_whatever_needs_more_than_a_resize():
    random, recipe, exif = np.random.default_rng(0), Recipe(8, 8), Image.Exif()
    exif[0x0112] = 6
    plain, turned = jpeg(random, (40, 30)), jpeg(random, (40, 30), exif=exif)
    segment, scan = turned[20 : 22 + int.from_bytes(turned[22:24])], plain.index(b"\xff\xda")
    assert segment.startswith(b"\xff\xe1")
    late = plain[:scan] + segment + plain[scan:]
    for data in (turned, late, jpeg(random, (40, 30), "CMYK"), jpeg(random, (40, 30), icc_profile=b"x"), plain[:-200]):
        assert load_plain_jpeg(data, recipe) is None
    for other in (Recipe(8, 8, fit="pad"), Recipe(8, 8, fit="crop"), Recipe(8, 8, region=(0, 0, 0.5, 0.5))):
        assert load_plain_jpeg(plain, other) is None
    with pytest.raises(ImageError):
        load_image(plain[:-200], recipe)
    assert [is_small_plain_jpeg(data) for data in (plain, turned, jpeg(random, (600, 600)))] == [True, False, False]
