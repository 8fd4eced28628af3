"""From a data set to the decoded images that training reads: checked, split and cached."""

from kcnn.trainer.data.corpus import Corpus
from kcnn.trainer.data.preparation import prepare

__all__ = ["Corpus", "prepare"]
