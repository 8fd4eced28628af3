import numpy as np
import pytest
import torch

from kcnn.trainer import augment


def test_warps_move_pixels_as_their_matrices_say_on_an_oblong_image():
    pixels = torch.tensor(np.random.default_rng(0).integers(0, 256, (1, 4, 8, 3), np.uint8))

    def warped(matrix):
        return augment.warp(pixels, torch.tensor(matrix)[None]).round().byte()

    assert warped(np.eye(3)).equal(pixels)
    assert warped(augment.MIRROR).equal(pixels.flip(2))
    assert warped([[1, 0, 0.5], [0, 1, 0], [0, 0, 1]])[:, :, :-1].equal(pixels[:, :, 1:])
    assert warped([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])[:, :, 2:6].equal(pixels[:, :, 2:6].rot90(1, (1, 2)))


@pytest.mark.parametrize("flip", [False, True])
def test_views_are_mirrored_only_when_asked(flip):
    warps = augment.view_warps(augment.AUGMENTATIONS["strong"], flip, count=50, views=4)
    assert (np.sign(np.linalg.det(warps)) == ([1, -1, 1, -1] if flip else 1)).all()
    assert (warps[:, 0] == np.eye(3)).all()
