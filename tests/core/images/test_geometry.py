"""The fast paths against Pillow's plain steps: turn, crop, resize, pad."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps

from kcnn.images import geometry, jpeg, load_image, rasters, resampling
from kcnn.recipe import Recipe
from tests.core.images.samples import difference, encode, exif, scene


def plainly(data, recipe):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB" if recipe.channels == 3 else "L")
    if recipe.region:
        image = image.crop([int(share * side + 0.5) for share, side in zip(recipe.region, image.size * 2, strict=True)])
    size = recipe.width, recipe.height
    if recipe.fit == "crop":
        scale = min(image.width / recipe.width, image.height / recipe.height)
        width, height = (max(1, int(side * scale + 0.5)) for side in size)
        left, top = (image.width - width) // 2, (image.height - height) // 2
        image = image.crop((left, top, left + width, top + height))
    elif recipe.fit == "pad":
        scale = min(recipe.width / image.width, recipe.height / image.height)
        size = tuple(max(1, int(side * scale + 0.5)) for side in image.size)
    canvas = Image.new(image.mode, (recipe.width, recipe.height), "white")
    corner = (recipe.width - size[0]) // 2, (recipe.height - size[1]) // 2
    canvas.paste(image.resize(size, Image.Resampling.BILINEAR), corner)
    return np.asarray(canvas).reshape(recipe.height, recipe.width, -1)


def random_recipe(rng):
    region = (*rng.uniform(0, 0.4, 2), *rng.uniform(0.6, 1, 2)) if rng.random() < 0.5 else None
    fit = str(rng.choice(["stretch", "crop", "pad"]))
    return Recipe(*rng.integers(1, 40, 2).tolist(), int(rng.choice([1, 3])), fit, region)


@pytest.mark.parametrize("way", ["simd", "pillow", "strips"])
def test_against_the_plain_steps(way, monkeypatch):
    if way == "pillow":
        monkeypatch.setattr(resampling, "simd", None)
    if way == "strips":
        monkeypatch.setattr(geometry, "STRIP_PIXELS", 500)
    rng = np.random.default_rng(0)
    for _ in range(150):
        noise = Image.fromarray(rng.integers(0, 256, (*rng.integers(6, 120, 2), 3), np.uint8))
        data, recipe = encode(noise, exif=exif(int(rng.integers(1, 9))), compress_level=0), random_recipe(rng)
        assert difference(load_image(data, recipe), plainly(data, recipe)).max() <= 2, recipe


def test_reduced_jpeg_against_a_full_decode_and_against_pillows_reduced_one():
    rng = np.random.default_rng(0)
    for seed in range(100):
        picture = scene(seed, tuple(rng.integers(60, 400, 2).tolist()))
        tags = {"exif": exif(int(rng.integers(1, 9)))} if seed % 2 else {}
        data, recipe = encode(picture, "JPEG", quality=95, subsampling=0, **tags), random_recipe(rng)
        result = load_image(data, recipe)
        assert difference(result, plainly(data, recipe)).mean() < 4, recipe
        assert difference(result, jpeg._load_with_pillow(data, recipe).pixels).mean() < 1, recipe
        assert difference(load_image(data, replace(recipe, jpeg_reduction=1)), plainly(data, recipe)).mean() < 1


@pytest.mark.parametrize(("side", "factor"), [(63, 1), (127, 1), (128, 2), (255, 2), (256, 4), (512, 8), (5000, 8)])
def test_a_jpeg_is_reduced_as_far_as_it_can_be_without_enlarging(side, factor):
    recipe = Recipe(64, 64)
    assert jpeg.reduction(geometry.plan(9000, side, 1, recipe), recipe) == factor


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
@pytest.mark.parametrize("size", [(1, 1), (2, 3), (7, 9), (1, 900), (9000, 1)])
@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
@pytest.mark.parametrize("side", [1, 9])
def test_any_shape(side, fit, size, format):
    data = encode(Image.new("RGB", size, (200, 100, 50)), format)
    result = load_image(data, Recipe(side, side, fit=fit, region=(0.9, 0.9, 1, 1) if side == 9 else None))
    assert difference(result[side // 2, side // 2], np.array([200, 100, 50])).max() <= 3


def test_a_region_keeps_a_small_defect():
    pixels = np.full((1200, 1600), 200, np.uint8)
    pixels[304:308, 404:408] = 0
    data = encode(Image.fromarray(pixels), "JPEG")
    assert load_image(data, Recipe(32, 32, 1)).min() > 195
    assert load_image(data, Recipe(32, 32, 1, region=(0.25, 0.25, 0.27, 0.28))).min() < 30


def test_a_recipe_survives_json():
    recipe = Recipe(3, 4, 1, "pad", (0, 0.1, 0.5, 1), (0, 4095))
    assert Recipe.from_dict(json.loads(json.dumps(recipe.to_dict()))) == recipe


@pytest.mark.parametrize(
    "change",
    [{"height": 0}, {"width": 8.0}, {"channels": 2}, {"fit": "zoom"}, {"region": [0, 0, 2, 1]}, {"resample": "cubic"}],
)
def test_a_damaged_recipe_is_refused(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        Recipe.from_dict(Recipe(8, 8).to_dict() | change)


@pytest.mark.parametrize("way", ["simd", "pillow"])
def test_a_camera_frame_against_the_plain_steps(way, monkeypatch):
    if way == "pillow":
        monkeypatch.setattr(resampling, "simd", None)
    monkeypatch.setattr(resampling, "_STRIP_BYTES", 2**17)
    rng = np.random.default_rng(0)
    frame = rng.integers(0, 128, (540, 700, 3), np.uint8) + np.asarray(scene(size=(700, 540))) // 2
    data, bgr = encode(Image.fromarray(frame), "BMP"), frame[..., ::-1].copy()
    for _ in range(20):
        recipe = replace(random_recipe(rng), height=int(rng.integers(8, 300)), width=int(rng.integers(8, 300)))
        result = load_image(frame, recipe)
        assert difference(result, plainly(data, recipe)).max() <= 2, recipe
        assert np.array_equal(load_image(bgr, recipe, bgr=True), result)
        assert np.array_equal(load_image(bgr[..., ::-1], recipe), result)


def test_the_short_way_for_an_array_gives_the_general_ways_pixels_in_an_array_of_their_own():
    rng = np.random.default_rng(0)
    for _ in range(100):
        recipe, bgr = Recipe(*rng.integers(1, 9, 2).tolist(), int(rng.choice([1, 3]))), rng.random() < 0.5
        array = rng.integers(0, 256, (*rng.integers(1, 12, 2), recipe.channels), np.uint8)[:: rng.choice([1, 2, -1])]
        result, rgb = rasters.load_plain_array(array, recipe, bgr), array[..., ::-1] if bgr else array
        assert np.array_equal(result, load_image(Image.fromarray(rgb if rgb.shape[2] == 3 else rgb[..., 0]), recipe))
        assert result.flags.writeable and not np.shares_memory(result, array)


@pytest.mark.parametrize("side", [64, 160])
def test_hairlines_stay_and_fine_stripes_do_not_alias(side):
    recipe, frame = Recipe(side, side, 1), np.zeros((1080, 512), np.uint8)
    for row in range(500, 517):
        frame[:], frame[row] = 0, 255
        assert load_image(frame, recipe)[:, 9].sum() == pytest.approx(255 * side / 1080, abs=1.5)
    for period in np.arange(2, 9, 0.1):
        frame[:] = 128 + 100 * np.sin(2 * np.pi * np.arange(1080)[:, None] / period)
        expected = np.asarray(Image.fromarray(frame).resize((side, side), Image.Resampling.BILINEAR))
        assert difference(load_image(frame, recipe)[..., 0], expected).max() <= 2, period
