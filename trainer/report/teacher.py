"""The parts of a teacher, in the words of a run's report."""

from typing import NamedTuple

from kcnn.trainer.auto.kernels import Mix

LOOKS_AT = {
    "colour": "Which colours the image has",
    "texture": "How many edges and lines it has",
    "patches": "How much it has of each common small pattern",
    "spots": "Whether a small pattern shows strongly anywhere",
    "layout": "Where each common small pattern lies",
    "marks": "Its most striking spot and line",
    "hog": "The directions of its edges, place by place",
    "spm": "Its small shapes, and roughly where they lie",
    "codes": "Its small shapes, and roughly where they lie",
    "pixels": "Its pixels",
    "rbf": "Its pixels",
    "graph": "Which images have nearly the same pixels",
    "hf": "What a large, ready-made model sees in the whole image",
    "strongest": "The most striking things that a large, ready-made model sees anywhere",
    "stages": "The patterns that a small, ready-made model sees",
}


class Way(NamedTuple):
    """One way in which the teacher can judge an image."""

    name: str
    looks_at: str
    accuracy: float
    share: float


def ways_of(mix: Mix) -> list[Way]:
    """Return every kernel and tuned network that was tried for the teacher, with the largest share first."""
    ways = []
    for name, accuracy in mix.candidates.items():
        if name.startswith("tuned "):
            ways.append(Way(name, "What a network learnt from your labels alone", accuracy, mix.tuned_weight))
        else:
            kind = name.removeprefix("rbf:").removeprefix("graph:").partition(":")[0]
            share = (1 - mix.tuned_weight) * mix.weights.get(name, 0)
            ways.append(Way(name, LOOKS_AT.get(kind, "What you gave to --kernel"), accuracy, share))
    return sorted(ways, key=lambda way: (-way.share, -way.accuracy))
