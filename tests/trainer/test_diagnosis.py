"""The warnings at the end of a run, for a good network that is then spoilt."""

import copy
from dataclasses import replace

import pytest
import torch

from kcnn.trainer.judging.diagnosis import diagnose
from kcnn.trainer.loop.fitting import fit
from tests.trainer.shapes import QUICK, data_of, estimate_of, examples, plan_of, task_of

ESTIMATE = estimate_of(0.9, teacher=0.92)


@pytest.fixture(scope="module")
def good():
    task = task_of(examples(6, 30), **QUICK | {"kernel": "hog"})
    prior = task.prior(plan := plan_of(task))
    return fit(plan, data_of(task), prior), prior


def warnings_for(good, bias=(0, 0, 0), differs=True, **estimate):
    trained, prior = good
    spoilt = replace(trained, learner=copy.deepcopy(trained.learner))
    spoilt.network.beta.bias.data += torch.tensor(bias)
    return diagnose(spoilt, prior, replace(ESTIMATE, **estimate), None, differs)


def test_a_good_run_has_none(good):
    assert warnings_for(good) == []


def test_a_constant_model(good):
    (warning,) = warnings_for(good, bias=(0, 99, 0))
    assert warning.startswith("The model answers 'aslant' for every labelled image")


def test_a_class_that_the_kernel_finds_and_the_network_does_not(good):
    (warning,) = warnings_for(good, bias=(0, 0, -99))
    assert "hardly ever predicts 'down' (0 of the unlabelled images, where the teacher finds 30)" in warning
    assert "--steps" in warning


def test_a_network_far_under_its_kernel(good):
    (warning,) = warnings_for(good, mean_class_accuracy=0.6)
    assert warning.startswith("The model (60%) is far under its teacher (92%): try")
    assert not warnings_for(good, differs=False, mean_class_accuracy=0.6)
