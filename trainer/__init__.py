"""Training: from labelled and unlabelled images to a run folder."""

from kcnn.trainer.pipeline import train
from kcnn.trainer.run import Run
from kcnn.trainer.suggestions import suggest
from kcnn.trainer.tuning import tune

__all__ = ["Run", "suggest", "train", "tune"]
