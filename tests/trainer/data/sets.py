"""Small data sets, on disk and in memory."""

import numpy as np

from kcnn.datasets import DataSettings, Example
from kcnn.trainer.data import prepare
from tests.core.images.samples import scene


def write(root, seeds, size=(48, 32)):
    """A picture for each name. Names with one seed have one picture."""
    for name, seed in seeds.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        scene(seed, size).save(root / name)
    return root


def arrays(counts, group=lambda row: None):
    """Distinct images, so many for each label."""
    labels = [label for label, count in counts.items() for _ in range(count)]
    images = np.random.default_rng(0).integers(0, 256, (len(labels), 6, 6), np.uint8)
    return [Example(f"{row:05}", images[row], label, group(row)) for row, label in enumerate(labels)]


def prepared(data, seed=0, recipe=None, **settings):
    def default_size(height, width):
        return min(height, 16), min(width, 24)

    return prepare(data, DataSettings(**settings), seed=seed, default_size=default_size, recipe=recipe)


def names(corpus, root):
    return [example.source.relative_to(root).as_posix() for example in corpus.examples]
