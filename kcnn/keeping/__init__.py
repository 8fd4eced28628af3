"""`--keep DIR`: saving the images that are worth labelling, for `predict` and the server."""

from kcnn.keeping.folder import MEGABYTES, check_folder, chosen_of
from kcnn.keeping.keeper import Keeper, Offer

__all__ = ["MEGABYTES", "Keeper", "Offer", "check_folder", "chosen_of"]
