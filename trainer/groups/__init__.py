"""Finding which images show the same object, and making folds that keep those images together."""

from kcnn.trainer.groups.joining import merge_similar, summary

__all__ = ["merge_similar", "summary"]
