"""Judging a data set's parts by all their frames, so that `eval --parts` measures what `predict --parts` answers."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kcnn.decision import Decision, Prediction
from kcnn.errors import ImageError, KcnnError
from kcnn.images.geometry import Box
from kcnn.images.sources import Frame, Source, path_of
from kcnn.parts.judging import judge_parts, sees_parts
from kcnn.parts.settings import StationSettings
from kcnn.runtime import LoadedModel
from kcnn.text import counted, some
from kcnn.video.files import is_clip
from kcnn.video.frames import ClipFrame
from kcnn.video.streaming import VideoFrames

_TINY = 1e-30
_ALONE = "To judge each image alone, leave out --parts."


def replay(
    model: LoadedModel, decision: Decision, sources: Mapping[int, Source], empty: Path | None
) -> dict[int, tuple[Prediction, NDArray[np.float32]]]:
    """Judge the clips that the `sources` come from, and return each part's row and probabilities.

    The keys are those of `sources`. A still image has no entry. Raises KcnnError if all are still images, or if a
    clip's frame is not the middle frame of a part, since one frame's answer can be far from the part's verdict.
    """
    clips, found = defaultdict[Path, dict[tuple[int, Box | None], int]](dict), {}
    for index, source in sources.items():
        if isinstance(source, Frame) and is_clip(source.clip):
            clips[source.clip][source.number, source.box] = index
    if sources and not clips:
        raise KcnnError(f"--parts needs clips, and the data has only still images or numbered frames. {_ALONE}")
    for clip, indices in clips.items():
        # Reading the data set has reported any damage, and the parts before the damage still count.
        with suppress(ImageError):
            frame = ClipFrame(clip, min(number for number, _ in indices), None).read()
            settings = StationSettings(parts=True, empty=empty, cut_out=sees_parts(decision.metadata, frame))
            with closing(judge_parts(model, decision, VideoFrames(clip, 1), len(decision.labels), settings)) as parts:
                for passage, verdict, row in parts:
                    place = passage.best.frame.number, None if decision.metadata.recipe.region else passage.best.box
                    if passage.fault == "wrong_size":  # A model that does not know its images' size has no such flag.
                        row["wrong_size"] = True
                    if place in indices:
                        found[indices[place]] = row, _probabilities(row, verdict.odds, decision)
        if lost := [str(path_of(sources[index])) for index in indices.values() if index not in found]:
            raise KcnnError(
                f"--parts finds no part at {counted(len(lost), 'listed frame')}: {some(lost, 3)}. Give the --empty "
                f"that the parts were cut with. They must be cut with the same --region as the model has. {_ALONE}"
            )
    return found


def _probabilities(row: Prediction, odds: float, decision: Decision) -> NDArray[np.float32]:
    """Return a row's scores, scaled to the part's `odds` of being bad. They then give its verdict at any threshold."""
    by_label = {each["label"]: each["score"] for each in row["top"]}
    scores = np.maximum([by_label[label] for label in decision.labels], _TINY)
    if decision.reject:
        bad, chance_of_good = np.isin(decision.labels, decision.reject.classes), 1 / (1 + odds)
        scores *= np.where(bad, (1 - chance_of_good) / scores[bad].sum(), chance_of_good / scores[~bad].sum())
    return np.asarray(scores, np.float32)
