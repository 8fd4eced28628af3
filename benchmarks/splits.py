"""The benchmarks' seeded divisions of data into labelled, unlabelled and test images."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kcnn.datasets import Example, read_dataset


@dataclass(frozen=True)
class Split:
    """Every example keeps its true label here; `training` hides those that a learner may not see."""

    labelled: list[Example]
    unlabelled: list[Example]
    test: list[Example]

    def training(self, *, with_test: bool = False) -> list[Example]:
        """What `train` gets. `with_test` is the paper's protocol: test images join the unlabelled ones."""
        hidden = self.unlabelled + (self.test if with_test else [])
        examples = self.labelled + [replace(example, label=None) for example in hidden]
        return sorted((replace(example, split="train") for example in examples), key=lambda example: example.name)


def files(examples: Iterable[Example]) -> list[Path]:
    return [example.source for example in examples if isinstance(example.source, Path)]


def labelled_bytes(examples: Sequence[Example]) -> list[tuple[bytes, str]]:
    return [(path.read_bytes(), str(example.label)) for path, example in zip(files(examples), examples, strict=True)]


def digest(parts: Iterable[bytes]) -> str:
    """A short name for something in the cache, which changes with any of `parts`."""
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:12]


def _by_class(examples: Iterable[Example], seed: int) -> list[list[Example]]:
    classes = defaultdict(list)
    for example in examples:
        classes[example.label or ""].append(example)
    random = np.random.default_rng(seed)
    return [[classes[name][i] for i in random.permutation(len(classes[name]))] for name in sorted(classes)]


def caltech101(root: Path, per_class: int = 30, seed: int = 0) -> Split:
    """`per_class` labelled images of each class, at most 30 more to test, and the rest unlabelled."""
    split = Split([], [], [])
    for members in _by_class((e for e in read_dataset(root) if e.name.endswith(".jpg")), seed):
        split.labelled.extend(members[:per_class])
        split.test.extend(members[per_class:][-30:])
        split.unlabelled.extend(members[per_class:][:-30])
    return split


def keep_labels(examples: Iterable[Example], per_class: int, seed: int) -> Split:
    """`per_class` of each class labelled, the others unlabelled, and none to test."""
    classes = _by_class(examples, seed)
    return Split(
        [e for each in classes for e in each[:per_class]], [e for each in classes for e in each[per_class:]], []
    )


def mnist(root: Path, labels: int, seed: int = 0) -> Split:
    """`labels` of the 60,000 training digits, as many of each class, or all of them; the official test set."""
    examples = read_dataset(root)
    training, test = ([example for example in examples if example.split == name] for name in ("train", "test"))
    return replace(keep_labels(training, labels if labels >= len(training) else labels // 10, seed), test=test)


def by_person(examples: list[Example], share: float, seed: int = 0) -> Split:
    """A fifth of the people to test, as in the paper; `share` of the others' images keep their labels."""
    people = sorted({example.group or "" for example in examples})
    tested = set(np.random.default_rng(seed).permutation(people)[: max(1, round(len(people) / 5))])
    split = Split([], [], [example for example in examples if example.group in tested])
    for members in _by_class((example for example in examples if example.group not in tested), seed):
        count = max(1, round(share * len(members)))
        split.labelled.extend(members[:count])
        split.unlabelled.extend(members[count:])
    return split
