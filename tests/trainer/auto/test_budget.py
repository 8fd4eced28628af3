"""`--minutes`, on a clock that only the work moves."""

from types import SimpleNamespace

import pytest

from kcnn.trainer import budget, train
from kcnn.trainer.auto import kernels
from kcnn.trainer.loop import steps
from kcnn.trainer.loop.steppers import MiniBatch
from kcnn.trainer.priors import store
from kcnn.trainer.priors.builder import Builder
from kcnn.trainer.request import Request
from tests.trainer.shapes import QUICK, accuracy, examples, plan_of, task_of

MINUTE = QUICK | {"steps": None, "minutes": 1}


@pytest.fixture
def clock(monkeypatch):
    def charge(owner, name, seconds):
        """Each call of this method then takes so many seconds."""
        method = getattr(owner, name)

        def slow(*arguments, **options):
            clock.now += seconds
            return method(*arguments, **options)

        monkeypatch.setattr(owner, name, slow)

    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, charge=charge)
    for module in (budget, steps, store):
        monkeypatch.setattr(module, "time", clock)
    return clock


def test_the_budget_sets_the_number_of_steps_and_too_few_are_warned_of(tmp_path, clock, caplog):
    clock.charge(MiniBatch, "step", 2)
    run = train(examples(), tmp_path, **MINUTE)
    assert 50 <= clock.now <= 60
    assert run.metrics["steps"] == clock.now / 2
    assert accuracy(run) > 0.9
    assert f"WARNING: --minutes 1 ran out after {run.metrics['steps']} of the usual" in caplog.text


def test_the_budget_covers_reading_the_kernel_and_the_folds(tmp_path, clock):
    clock.charge(Request, "load", 12)
    clock.charge(Builder, "_factor", 12)
    clock.charge(MiniBatch, "step", 0.4)
    run = train(examples(), tmp_path, **MINUTE | {"folds": 2})
    assert 50 <= clock.now <= 60
    assert run.metrics["estimate"]["count"] == 18


def test_a_kernel_that_does_not_fit_is_left_out_with_a_warning(tmp_path, clock, monkeypatch, caplog):
    monkeypatch.setenv("KCNN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(kernels, "hand_made", lambda corpus, has_pretrained: ["hog", "patches", "texture"])
    clock.charge(Builder, "_extract", 60 * budget.KERNELS_SHARE / 3.5)  # Once for hog, and 5 times for patches.
    clock.charge(MiniBatch, "step", 1)
    caplog.set_level("DEBUG", "kcnn")
    run = train(examples(20, 30), tmp_path / "run", **MINUTE | {"kernel": "auto"})
    assert "less accurate. Time ran out before it was ready. To include it, train again with a larger" in caplog.text
    assert "no time for these kernels: patches, texture" in caplog.text
    assert "patches" not in " ".join(run.metrics["warnings"])
    assert list(run.metrics["prior"]["candidates"]) == ["hog"]
    assert clock.now <= 60


@pytest.mark.parametrize(("minutes", "afforded"), [(0.01, False), (60, True), (None, True)])
def test_a_network_that_could_not_be_trained_in_time_is_not_tried(minutes, afforded):
    task = task_of(kernel="hog")
    plan = plan_of(task, steps=20_000)
    assert budget.Budget(minutes, task.device).affords(plan, 1) == afforded
