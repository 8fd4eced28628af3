"""Deciding whether a run keeps the weights of the run that --init names.

A network cannot be measured on labels that it has learnt, and thresholds suit only networks that were trained like
the measured ones. So the folds and the final network always start from the same weights.
"""

import logging
from dataclasses import replace

from kcnn.settings import TrainSettings
from kcnn.trainer.auto.choice import Choice
from kcnn.trainer.data import Dataset
from kcnn.trainer.loop.data import EarlierRun
from kcnn.trainer.plan import Plan

log = logging.getLogger(__name__)

HELD = 0.8
"""A run can learn again what the earlier run knew if its data holds this share of that run's images and labels."""


def restarted_if_lossless(choice: Choice, settings: TrainSettings, everything: Dataset) -> Choice:
    """Drop the earlier run's weights if they stand in the way of measuring, and training will learn as much again.

    `everything` holds all the images that the user gave, before any sample of the pool was taken.
    """
    data, plan = choice.training_set, choice.plan
    earlier = data.earlier
    if not (
        earlier and earlier.exposure and plan.folds and earlier.may_have_seen(data.corpus)[data.targets >= 0].any()
    ):
        return choice
    if earlier.exposure.share_in(everything.corpus) < HELD or not _trains_as_long(plan, settings, earlier):
        return choice
    if earlier.exposure.share_labelled_in((everything.corpus, everything.held_out), earlier.labelled) < HELD:
        log.warning("Many labels of the --init run were not found in this data. If you have them, add --more-labels.")
        return choice
    log.info("This data holds what the --init run learnt from, so its network is trained anew and can be measured.")
    return replace(choice, training_set=replace(data, earlier=None))


def _trains_as_long(plan: Plan, settings: TrainSettings, earlier: EarlierRun) -> bool:
    """Return whether this run trains for at least about half as long as the earlier one did."""
    if earlier.inherited:  # Its own steps say nothing of the training behind its weights.
        return not (settings.steps or settings.minutes or settings.freeze)
    if plan.training.freeze:
        return not earlier.steps
    return 60 * settings.minutes >= earlier.seconds if settings.minutes else 2 * plan.training.steps >= earlier.steps
