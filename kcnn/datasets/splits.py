"""Recognising the names that people and tools give to the train, val and test splits."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from kcnn.datasets.example import Split
from kcnn.text import some

log = logging.getLogger(__name__)

_SPLIT_OF_WORD: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# These words mean the test split, unless there is one already and no val split.
_VAL_OR_TEST = ("eval", "evaluation", "holdout")
_FILLER = "set|split|data|dataset|images?|imgs?|photos|pics|files"
_WORD = re.compile(f"({'|'.join([*_SPLIT_OF_WORD, *_VAL_OR_TEST])})(?:{_FILLER})?")


def _split_word(name: str) -> tuple[str | None, tuple[str, ...]]:
    """Return the only word of `name` that names a split, if any, and the other words, ignoring ones like `set`."""
    words = re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    found = [match[1] for word in words if (match := _WORD.fullmatch(word))]
    others = tuple(word for word in words if not _WORD.fullmatch(word) and not re.fullmatch(_FILLER, word))
    return found[0] if len(found) == 1 else None, others


def named_splits(names: Iterable[str], *, exactly: bool = False) -> dict[str, Split]:
    """Return the split of each name that mentions one. With `exactly`, the name may mention nothing else."""
    parsed = {name: _split_word(name) for name in names}
    words = {name: word for name, (word, others) in parsed.items() if word and not (exactly and others)}
    taken = {_SPLIT_OF_WORD.get(word) for word in words.values()}
    either: Split = "val" if "test" in taken and "val" not in taken else "test"
    return {name: _SPLIT_OF_WORD.get(word, either) for name, word in words.items()}


def folder_splits(root: Path, subfolders: Mapping[str, Collection[str]], labelled: bool) -> dict[str, Split]:
    """Return which folders in `root` are splits. `train` beside `bus`, or `valid` beside `invalid`, is a class.

    `subfolders` maps each folder in `root` to the folders inside it.
    """
    mentioned = named_splits(subfolders)
    nested = any(subfolders[name] for name, split in mentioned.items() if split == "train")
    splits = _certain_splits(subfolders, mentioned, nested)
    if splits:
        log.info("%s has the splits %s.", root, ", ".join(f"{name} ({splits[name]})" for name in sorted(splits)))
    elif labelled:
        _warn_of_possible_splits(root, subfolders, mentioned, nested)
    return splits


def _warn_of_possible_splits(
    root: Path, subfolders: Mapping[str, Collection[str]], mentioned: dict[str, Split], nested: bool
) -> None:
    if nested or _has_train_and_another(mentioned):
        log.warning(
            "The folders in %s are taken as classes, though some sound like splits: %s. "
            "If they are splits, name them train, val and test.",
            root,
            some(sorted(mentioned)),
        )
    elif inner := [name for name, inside in subfolders.items() if _has_train_and_another(named_splits(inside))]:
        log.warning(
            "%s is taken as a class, and the folders in it not as splits. Splits come first, as in train/CLASS/image.",
            root / inner[0],
        )


def _certain_splits(
    subfolders: Mapping[str, Collection[str]], mentioned: dict[str, Split], nested: bool
) -> dict[str, Split]:
    """Return the folders that are surely splits. `nested` says whether a train folder has folders inside it."""
    # Names that differ only in the split's word belong together, as seg_train and seg_test do.
    for rest in sorted({_split_word(name)[1] for name in mentioned}):
        family = named_splits(name for name in mentioned if _split_word(name)[1] == rest)
        alone = len(family) == len(subfolders)
        if _has_train_and_another(family) and (nested or alone):
            return family
        if alone and not rest and len(set(family.values())) == len(family) and all(subfolders.values()):
            return family
    plain = {name: _SPLIT_OF_WORD[name.lower()] for name in subfolders if name.lower() in _SPLIT_OF_WORD}
    return plain if len(plain) == len(subfolders) or ("train" in plain.values() and len(plain) > 1) else {}


def _has_train_and_another(splits: Mapping[str, Split]) -> bool:
    return {"train"} < set(splits.values())
