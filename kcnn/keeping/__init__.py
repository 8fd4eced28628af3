"""`--keep DIR`: saving the images that are worth labelling, for `predict` and the server."""

from kcnn.keeping.folder import MEGABYTES, check_folder, chosen_of
from kcnn.keeping.keeper import Keeper, Offer
from kcnn.keeping.log import LOG_NAME, logged_group

__all__ = ["LOG_NAME", "MEGABYTES", "Keeper", "Offer", "check_folder", "chosen_of", "logged_group"]
