"""Plates of grey noise, some with a dark spot or a light line, and a model that is trained on good ones."""

import numpy as np

from kcnn.datasets import Example

SIDE = 64
QUICK = {"good": "ok", "pretrained": False, "device": "cpu", "size": str(SIDE), "steps": 30, "folds": 2}


def plate(random, flaw=None, at=None, shape=(SIDE, SIDE), level=140):
    """`at` is the flaw's row and column."""
    pixels = random.normal(level, 6, shape) + random.normal(0, 4)
    row, column = at or random.integers(10, np.array(shape) - 10)
    if flaw == "spot":
        pixels[row - 4 : row + 4, column - 4 : column + 4] = 20
    elif flaw == "line":
        pixels[row - 1 : row + 1, column - 9 : column + 9] = 255
    return pixels.clip(0, 255).astype(np.uint8)


def plates(count, label="ok", flaw=None, seed=0, **options):
    random = np.random.default_rng([seed, *f"{label}{flaw}".encode()])
    names = (f"{label or 'pile'}/{flaw or 'plate'}-{seed}-{number:03}.png" for number in range(count))
    return [Example(name, plate(random, flaw, **options), label, group=name) for name in names]


def pixels_of(examples):
    return [example.source for example in examples]
