"""A defect's box, and the limit that gives a share of false rejects."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from kcnn.defect_maps import CELL, LEAST_DROP, peak_cells, where
from kcnn.images import load_flagged
from kcnn.recipe import Recipe
from kcnn.rejecting import upper_limit
from kcnn.reports.maps import with_map
from tests.core.images.samples import encode

TURNS = {1: None, 3: Image.Transpose.ROTATE_180, 6: Image.Transpose.ROTATE_90, 5: Image.Transpose.TRANSPOSE}


def test_the_box_is_that_of_the_peaks_connected_component():
    random = np.random.default_rng(0)
    for _ in range(200):
        values = random.normal(0, 3, random.integers(1, 12, 2)).astype(np.float32)
        parts = ndimage.label(values >= values.max() - max(LEAST_DROP, values.max() / 2), np.ones((3, 3)))[0]
        rows, columns = ndimage.find_objects(parts)[parts.flat[values.argmax()] - 1]
        assert peak_cells(values) == (columns.start, rows.start, columns.stop, rows.stop)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
@pytest.mark.parametrize("region", [None, (0.2, 0.1, 0.9, 0.8)])
@pytest.mark.parametrize("orientation", TURNS)
def test_where_holds_the_spot_in_the_upright_image(format, fit, region, orientation):
    upright, exif = Image.new("L", (900, 500)), Image.Exif()
    upright.paste(255, (560, 150, 566, 156))
    exif[0x0112] = orientation
    stored = upright.transpose(TURNS[orientation]) if TURNS[orientation] else upright
    recipe = Recipe(200, 168, 1, fit, region, background=(0, 0, 0))
    pixels, _, size = load_flagged(encode(stored, format, exif=exif), recipe)
    row, column, _ = np.unravel_index(pixels.argmax(), pixels.shape)
    values = np.full((13, 11), -9, np.float32)
    values[row // CELL, column // CELL] = 9
    left, top, right, bottom = where(values, recipe, size)
    assert size == (900, 500)
    assert left < 566 and right > 560 and top < 156 and bottom > 150
    assert max(right - left, bottom - top) <= CELL * 900 / 168 + 2


def test_a_peak_in_the_padding_gives_a_box_inside_the_image():
    values = np.zeros((4, 4), np.float32)
    values[0, 0] = 9
    assert where(values, Recipe(64, 64, fit="pad"), (200, 20)) == [0, 0, 50, 1]


def test_the_tint_lies_on_the_peak_of_a_map_whose_last_cells_are_cut_off():
    values = np.full((3, 5), -9, np.float32)
    values[1, 3] = 9
    red = np.asarray(with_map(Image.new("L", (140, 80)), values, Recipe(40, 70), frame=None))[..., 0]
    np.testing.assert_allclose(ndimage.center_of_mass(red), (2 * 24 - 0.5, 2 * 56 - 0.5), atol=1)


@pytest.mark.parametrize("cells", [np.s_[0, 0], np.s_[2, 4], np.s_[:, 3:], np.s_[:, :]])
def test_a_frame_at_the_edge_keeps_all_four_sides(cells):
    values = np.full((3, 5), -9, np.float32)
    values[cells] = 9
    blue = (np.asarray(with_map(Image.new("L", (66, 33)), values, Recipe(33, 66), "blue")) == (0, 0, 255)).all(2)
    (box,) = ndimage.find_objects(blue.astype(int))
    assert blue[box][[0, -1]].all() and blue[box][:, [0, -1]].all()


@pytest.mark.parametrize("kind", ["normal", "exponential", "lognormal"])
@pytest.mark.parametrize(("count", "share"), [(19, 0.045), (60, 0.045), (60, 0.3), (200, 0.018), (60, 0.005)])
def test_a_new_score_passes_the_limit_about_as_often_as_was_asked(kind, count, share):
    draw = getattr(np.random.default_rng(0), kind)
    limits, new = [upper_limit(10 * draw(size=count), count, share) for _ in range(600)], 10 * draw(size=4000)
    found = np.mean([(new >= limit).mean() for limit in limits])
    assert 0.6 * share < found < (1.15 if share * (count + 1) >= 0.9 else 2.5) * share


def test_copies_of_few_parts_do_not_lower_the_limit():
    scores = np.random.default_rng(0).normal(size=20)
    assert upper_limit(np.repeat(scores, 10), 20, 0.05) >= np.sort(scores)[-1]
    assert upper_limit(np.full(30, 2.0), 30, 0.05) > 2
