"""The frozen teacher as a network, with a small random transformer in place of the hub's."""

import numpy as np
import pytest

from kcnn.errors import KcnnError
from kcnn.trainer import Run, train, tune
from kcnn.trainer.loop import fitting
from kcnn.trainer.priors.describing import TEACHER
from tests.trainer.pretrained import save
from tests.trainer.shapes import QUICK, data_of, examples, plan_of, task_of


@pytest.fixture(autouse=True)
def teacher(tmp_path, monkeypatch):
    save(tmp_path / TEACHER, "dinov2")
    monkeypatch.setenv("KCNN_MODELS", str(tmp_path))


@pytest.mark.parametrize("sides", [(0, 2), (2, 0)])
def test_its_head_learns_the_teachers_guesses_for_the_pool(monkeypatch, sides):
    """The guesses divide the pool by one feature, which has nothing to do with the labels."""
    task = task_of(examples(2, 30), arch="dino", size="28", kernel="hog")
    plan, data, prior = plan_of(task), data_of(task), task.prior(plan_of(task))
    pool, wanted = np.flatnonzero(data.targets < 0), data.targets.copy()
    feature = fitting.fit(plan, data, prior).features_of(pool)[:, 0]
    wanted[pool] = np.where(feature > feature.median(), *sides)
    monkeypatch.setattr(fitting, "guesses", lambda *_: np.eye(3, dtype=np.float32)[wanted])
    trained = fitting.fit(plan, data, prior)
    assert trained.position.step == 0
    assert (trained.margins_of(pool).argmax(1).numpy() == wanted[pool]).mean() > 0.7


def test_a_run_is_measured_and_opens_without_its_source(tmp_path, monkeypatch):
    run = train(examples(6, 6), tmp_path / "run", **QUICK | {"arch": "dino", "size": "28", "kernel": "hog", "folds": 2})
    monkeypatch.delenv("KCNN_MODELS")
    images = run.samples()[0]
    assert run.metrics["steps"] == 0 and run.metrics["estimate"]["count"] == 18
    assert Run.open(run.folder).network().margins_of(images).std(0).min() > 0


def test_it_has_nothing_to_tune(tmp_path):
    with pytest.raises(KcnnError, match="frozen network"):
        tune(examples(6, 0), tmp_path / "tuned.json", arch="dino", size="28", kernel="none", device="cpu")
