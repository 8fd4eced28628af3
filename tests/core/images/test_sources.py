from dataclasses import dataclass

import numpy as np
import pytest

from kcnn.images import load_image
from kcnn.images.describing import describe
from kcnn.images.sources import Frame, FrameLayout, file_of, in_memory, path_of, split_frame, stamp
from kcnn.recipe import Recipe

RGBA = np.random.default_rng(0).integers(0, 256, (30, 40, 4), np.uint8)
RGBA[:5, :, 3] = 255


@dataclass(frozen=True)
class Still(Frame):
    def read(self):
        return RGBA[..., 2::-1].copy()

    def layout(self):
        return FrameLayout.of(self.read())


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("order", [[0], [2, 1, 0], [2, 1, 0, 3]])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_a_bgr_array_gives_what_its_rgb_does(order, channels, scale):
    recipe, array = Recipe(9, 12, channels, "pad", background=(200, 0, 50)), RGBA[..., : len(order)] * scale
    assert np.array_equal(load_image(array[..., order], recipe, bgr=True), load_image(array, recipe))


def test_a_frame_is_read_named_and_found_again(tmp_path):
    clip = tmp_path / "a #1.mp4"
    clip.write_bytes(b"1")
    frame, recipe = Still(clip, 12), Recipe(9, 12)
    assert np.array_equal(load_image(frame, recipe), load_image(RGBA[..., :3], recipe))
    assert np.array_equal(in_memory(frame), RGBA[..., :3])
    assert describe(frame)[:3] == (30, 40, False)
    assert split_frame(str(path_of(frame))) == (str(clip), (12, None)) and file_of(frame) == clip
    assert split_frame(str(path_of(Still(clip, 12, (1, 2, 5, 9))))) == (str(clip), (12, (1, 2, 5, 9)))
    assert split_frame(str(clip)) == (str(clip), None) and path_of(RGBA) is None
    before = stamp(frame)
    assert before == stamp(Still(clip, 12)) != stamp(Still(clip, 13))
    clip.write_bytes(b"22")
    assert stamp(frame) != before
