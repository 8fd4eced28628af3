"""The teacher that `--kernel auto` chooses."""

import logging
from dataclasses import replace

import numpy as np
import pytest

from kcnn.trainer import train
from kcnn.trainer.auto import kernels, tuned
from tests.trainer.interruption import train_until_first_checkpoint
from tests.trainer.shapes import (
    LABELS,
    QUICK,
    UNLIMITED,
    accuracy,
    chosen,
    data_of,
    examples,
    plan_of,
    same_weights,
    task_of,
)

OPTIONS = QUICK | {"kernel": "auto", "steps": 80}


def test_the_mix_follows_what_each_kernel_knows():
    choice = chosen(task_of(steps=1))
    weights, alone = choice.teacher.mix.weights, choice.teacher.mix.candidates
    assert {part.name: part.weight for part in choice.teacher.prior(choice.plan.training).parts} == weights
    assert sum(weights.values()) == pytest.approx(1)
    assert alone[max(weights, key=weights.get)] > 0.9
    assert alone["colour"] < 0.6
    assert weights.get("colour", 0) < 0.1


@pytest.mark.parametrize("copies", [1, 3])
def test_auto_takes_no_teacher_when_none_knows_the_labels(caplog, copies):
    data = [replace(e, label="ab"[i % 2]) for i, e in enumerate(examples(20, 0, seed=1))]
    data = [replace(e, name=f"{copy}/{e.name}") for e in data for copy in range(copies)]
    with caplog.at_level(logging.INFO, "kcnn"):
        assert chosen(task_of(data, steps=1)).teacher.mix.weights == {}
    assert "No teacher is clearly better than guessing" in caplog.text
    assert ("180 labels show 60 different things" in caplog.text) == (copies == 3)


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Stripes, for which `auto` has only a kernel that mistakes every third image's class."""
    data = examples(9, 3)
    features = {e.name: np.eye(3)[(LABELS.index(e.name.split("/")[0]) + (i % 3 == 0)) % 3] for i, e in enumerate(data)}
    np.savez(tmp_path / "weak.npz", **features)
    monkeypatch.setattr(kernels, "hand_made", lambda corpus, has_pretrained: [str(tmp_path / "weak.npz")])
    monkeypatch.setattr(kernels, "for_positions", lambda corpus: [])
    return data


@pytest.mark.report
def test_a_tuned_network_takes_over_from_a_weak_kernel_unless_that_was_asked_for(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = train(data, tmp_path / "auto", **OPTIONS)
    prior = run.metrics["prior"]
    assert prior["candidates"][str(tmp_path / "weak.npz")] < 0.7 and prior["accuracy"] > 0.9
    assert prior["tuned_weight"] > 0.6 and run.plan["kernel_share"] < 0.8
    assert accuracy(run) > 0.9
    assert str(tmp_path) not in (run.folder / "report.html").read_text()
    assert chosen(task_of(data, kernel=str(tmp_path / "weak.npz"))).teacher.mix.tuned_weight == 0


def test_the_tuned_teacher_is_scored_on_labels_that_it_has_not_seen(monkeypatch):
    monkeypatch.setattr(tuned, "CLEAR_LEAD", np.inf)
    data = [replace(e, label="ab"[i % 2]) for i, e in enumerate(examples(8, 0))]
    task = task_of(data, steps=100, batch_size=32, augment="none", folds=2, size="8")
    found = tuned.tune(task.teacher("colour"), plan_of(task), data_of(task), UNLIMITED)
    assert sorted(np.concatenate([np.flatnonzero(each.targets < 0) for each in found.tuned_answers])) == list(range(24))
    assert found.mix.candidates[f"tuned {task.architecture}"] < 0.75


def test_tuning_stops_once_the_kernels_clearly_lead(monkeypatch):
    task, fits, fit = task_of(examples(20, 0), steps=2, learning_rate=1e-9), [], tuned.fit
    monkeypatch.setattr(tuned, "fit", lambda *arguments, **options: fits.append(1) or fit(*arguments, until=0))
    assert tuned.tune(task.teacher("hog"), plan_of(task), data_of(task), UNLIMITED).tuned_answers == ()
    assert len(fits) == 1


def test_a_resumed_run_keeps_the_tuned_teachers_answers(data, tmp_path, monkeypatch):
    options = OPTIONS | {"steps": 20}
    whole = train(data, tmp_path / "whole", **options)
    train_until_first_checkpoint(data, tmp_path / "run", **options)
    monkeypatch.setattr(tuned, "tune", lambda *_: pytest.fail("tuned again"))
    assert whole.plan["tuned_weight"] > 0
    assert same_weights(whole, train(data, tmp_path / "run", resume=True, **options))


def test_auto_leaves_out_a_graph_whose_clusters_are_not_the_classes():
    """Among stripes, an image's nearest neighbours in pixels depend on its phase."""
    task = task_of(examples(4, 6), kernel=("hog", "graph"))
    automatic, named = (kernels.mix(task.teacher().features, task.corpus, drop) for drop in (True, False))
    assert chosen(task).teacher.mix == named
    assert automatic.candidates["graph"] < automatic.candidates["hog"] - kernels.GRAPH_LAG
    assert (set(automatic.weights), set(named.weights)) == ({"hog"}, {"hog", "graph"})
