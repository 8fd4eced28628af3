"""Under --init, a run's thresholds come from networks that were trained like its own, or it has none."""

import json
from dataclasses import replace

import pytest
import torch

from kcnn import KcnnError
from kcnn.export import export
from kcnn.trainer import Run, train
from tests.trainer.interruption import train_until
from tests.trainer.shapes import QUICK, accuracy, examples, same_weights

FOLDED = QUICK | {"folds": 2}
FIRST, MORE = examples(), examples(3, 0, seed=1)
TOP_UP = FOLDED | {"steps": 2, "learning_rate": 1e-6}
FROZEN = {"freeze": True, "kernel": "none"}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return train(FIRST, tmp_path_factory.mktemp("first"), **FOLDED)


def test_a_second_round_on_all_the_images_equals_a_run_without_init(first, tmp_path):
    second = train(FIRST + MORE, tmp_path / "second", init=first.folder, **FOLDED)
    plain = train(FIRST + MORE, tmp_path / "plain", **FOLDED)
    assert same_weights(second, plain)
    assert second.read("samples")["margins"].equal(plain.read("samples")["margins"])
    train_until("folds", 1, FIRST + MORE, tmp_path / "cut", init=first.folder, **FOLDED)
    assert same_weights(train(FIRST + MORE, tmp_path / "cut", resume=True, init=first.folder, **FOLDED), plain)


@pytest.mark.parametrize(
    ("data", "options"),
    [(FIRST, TOP_UP), (FIRST, FOLDED | FROZEN), ([each for each in FIRST if each.label], FOLDED)],
    ids=["few steps", "frozen", "no pool"],
)
def test_weights_that_would_be_missed_are_kept_and_the_run_takes_no_target(first, tmp_path, caplog, data, options):
    run = train(data, tmp_path / "run", init=first.folder, **options)
    assert run.inherits_weights and accuracy(run) > 0.9
    assert "estimate" not in run.metrics and "keeps the weights of the --init run" in caplog.text
    with pytest.raises(KcnnError, match="A target needs"):
        export(run, tmp_path / "model.onnx", target_recall="down=0.8")


def test_kept_weights_are_measured_on_the_new_labels_alone(first, tmp_path):
    run = train(FIRST + MORE, tmp_path, init=first.folder, **TOP_UP)
    assert run.inherits_weights
    assert run.metrics["estimate"]["count"] == len(MORE) and run.metrics["estimate"]["mean_class_accuracy"] > 0.8


def test_a_short_run_does_not_make_the_next_short_one_forget_the_first(first, tmp_path):
    second = train(FIRST, tmp_path / "second", init=first.folder, **TOP_UP)
    assert accuracy(train(FIRST, tmp_path / "third", init=second.folder, **TOP_UP)) > 0.9


def test_a_released_run_with_folds_of_learnt_labels_resumes_without_them(first, tmp_path):
    options = TOP_UP | {"init": first.folder}
    whole = train(FIRST + MORE, tmp_path / "whole", **options)
    train_until("folds", 1, FIRST + MORE, tmp_path / "cut", **options)
    cut = Run.open(tmp_path / "cut", unfinished=True)
    cut.write("folds", {"0": torch.zeros(14, 3)})
    stored = json.loads((cut.folder / "run.json").read_text())
    del stored["plan"]["restarted"]
    (cut.folder / "run.json").write_text(json.dumps(stored))
    resumed = train(FIRST + MORE, cut.folder, resume=True, **options)
    assert same_weights(resumed, whole) and resumed.metrics["estimate"]["count"] == len(MORE)


def test_weights_are_kept_if_the_earlier_images_are_there_without_their_labels(first, tmp_path, caplog):
    unlabelled = [replace(each, label=None) for each in FIRST if each.label]
    relabelled = [replace(each, label=label) for each, label in zip(FIRST[::-1], first.labels * 2, strict=False)]
    pool = [each for each in FIRST[:-6] if not each.label]
    assert train(unlabelled + pool + relabelled, tmp_path, init=first.folder, **FOLDED).inherits_weights
    assert "labels of the --init run were not found" in caplog.text
