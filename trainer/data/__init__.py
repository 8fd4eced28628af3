"""The data stage: it checks, splits, decodes and caches the images that training reads."""

from kcnn.trainer.data.corpus import Corpus
from kcnn.trainer.data.dataset import Dataset
from kcnn.trainer.data.preparation import prepare
from kcnn.trainer.data.sources import Data

__all__ = ["Corpus", "Data", "Dataset", "prepare"]
