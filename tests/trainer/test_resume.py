"""Going on with a run that was stopped."""

import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch

from kcnn.errors import KcnnError
from kcnn.trainer import Run, pipeline, train
from kcnn.trainer.auto import planning
from kcnn.trainer.judging.validation import CrossValidation
from tests.trainer.interruption import train_until, train_until_first_checkpoint
from tests.trainer.shapes import QUICK, accuracy, examples, same_weights, write_folder

FOLDED = QUICK | {"folds": 2}


@pytest.mark.parametrize("options", [{}, {"optimizer": "algorithm1", "steps": 200}], ids=str)
def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, options):
    whole = train(examples(), tmp_path / "whole", **QUICK | options)
    train_until_first_checkpoint(examples(), tmp_path / "cut", **QUICK | options)
    with pytest.raises(KcnnError, match="has not finished"):
        Run.open(tmp_path / "cut")
    with pytest.raises(KcnnError, match=r"--seed \(it was 0\)"):
        train(examples(), tmp_path / "cut", resume=True, seed=1, **QUICK | options)
    with pytest.raises(KcnnError, match="the images or labels"):
        train(examples(seed=1), tmp_path / "cut", resume=True, **QUICK | options)
    resumed = train(examples(), tmp_path / "cut", resume=True, **QUICK | options)
    assert same_weights(whole, resumed)
    assert resumed.metrics["history"] == whole.metrics["history"]


def test_a_killed_process_resumes_to_the_same_weights(tmp_path):
    data, options = write_folder(tmp_path / "data", 8), QUICK | {"steps": 60}
    program = (
        "import sys, torch; from kcnn.trainer import loop, train; loop.steps.CHECKPOINT_SECONDS = 0\n"
        f"torch.set_num_threads({torch.get_num_threads()}); train(*sys.argv[1:], **{options})"
    )
    with subprocess.Popen([sys.executable, "-c", program, data, tmp_path / "cut"]) as process:
        while not (tmp_path / "cut" / "checkpoint.safetensors").exists() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    resumed = train(data, tmp_path / "cut", resume=True, **options)
    assert same_weights(resumed, train(data, tmp_path / "whole", **options))


@pytest.fixture(scope="module")
def folded(tmp_path_factory):
    return train(examples(), tmp_path_factory.mktemp("folded"), **FOLDED)


@pytest.mark.parametrize(
    ("name", "count"),
    [("checkpoint", 1), ("folds", 1), ("checkpoint", 3), ("weights", 1)],
    ids=["in the shared steps", "between folds", "after the folds", "while finishing"],
)
def test_a_run_with_folds_resumes_to_the_same_weights_and_estimate(folded, tmp_path, name, count):
    train_until(name, count, examples(), tmp_path, **FOLDED)
    resumed = train(examples(), tmp_path, resume=True, **FOLDED)
    assert same_weights(folded, resumed)
    assert resumed.metrics["estimate"] == folded.metrics["estimate"]
    assert not resumed.path("folds").exists()


def test_a_run_that_stopped_between_folds_before_any_step_keeps_its_plan_and_its_folds(tmp_path, monkeypatch):
    options = FOLDED | {"plain": True, "validation": 0}  # These folds share no start with the run.
    whole = train(examples(), tmp_path / "whole", **options)
    train_until("folds", 1, examples(), tmp_path / "cut", **options)
    assert not (tmp_path / "cut" / "checkpoint.safetensors").exists()
    folds, run_fold = [], CrossValidation.run_fold
    monkeypatch.setattr(CrossValidation, "run_fold", lambda *given: folds.append(given[1]) or run_fold(*given))
    monkeypatch.setattr(pipeline, "choose", lambda *_: pytest.fail("chose again"))
    resumed = train(examples(), tmp_path / "cut", resume=True, **options)
    assert folds == [1] and same_weights(whole, resumed)
    assert resumed.metrics["estimate"] == whole.metrics["estimate"]


def test_a_frozen_run_that_stopped_while_it_was_being_written_resumes(folded, tmp_path):
    options = {"init": folded.folder, "freeze": True, "folds": 0, "device": "cpu"}
    train_until_first_checkpoint(examples(), tmp_path, **options)
    assert accuracy(train(examples(), tmp_path, resume=True, **options)) > 0.9


def test_a_run_resumes_with_the_defaults_that_it_began_with(tmp_path, monkeypatch):
    options, plan_for = QUICK | {"steps": None}, planning.plan_for

    def defaults(**fields):
        monkeypatch.setattr(planning, "plan_for", lambda *arguments: plan_for(*arguments).with_training(**fields))

    defaults(steps=10, augment="light", directions=9)
    train_until_first_checkpoint(examples(), tmp_path, **options)
    defaults(steps=30, augment="strong", directions=5)
    resumed = train(examples(), tmp_path, resume=True, **options)
    assert (resumed.metrics["steps"], resumed.plan["augment"]) == (10, "light")
    assert resumed.read("weights")["objective.alpha"].shape[1] == 9


def test_renamed_classes_are_noticed(tmp_path):
    train_until_first_checkpoint(examples(), tmp_path, **QUICK)
    renamed = [replace(e, label="downward" if e.label == "down" else e.label) for e in examples()]
    with pytest.raises(KcnnError, match="these changed: the names of the classes"):
        train(renamed, tmp_path, resume=True, **QUICK)


@pytest.mark.parametrize("init", [False, True], ids=["anew", "from the run that it replaces"])
def test_an_interrupted_overwrite_keeps_the_old_run_and_resumes(tmp_path, init):
    out, options = tmp_path / "run", QUICK | {"seed": 1, "steps": 10, "init": tmp_path / "run" if init else None}
    old = train(examples(), out, **QUICK | {"steps": 1}).weights_sha256
    whole = train(examples(), tmp_path / "whole", **options)
    train_until_first_checkpoint(examples(), out, overwrite=True, **options)
    kept = Run.open(out)
    assert kept.weights_sha256 == old != whole.weights_sha256
    assert kept.network().beta.out_features == 3
    train(examples(), out, resume=True, **options)
    assert same_weights(Run.open(out), whole)
    assert {path.name for path in out.iterdir()} == {path.name for path in whole.folder.iterdir()}
