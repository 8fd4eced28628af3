"""Running out of a GPU's memory, with PyTorch's errors raised on the CPU, and giving memory back."""

import gc
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from kcnn.cli import main
from kcnn.errors import KcnnError
from kcnn.trainer import devices, pipeline, suggest, train, tune
from kcnn.trainer.auto import tuned
from kcnn.trainer.review.labelling.features import FeatureWorker
from tests.trainer.shapes import QUICK, UNLIMITED, data_of, examples, plan_of, task_of, write_folder

FULL = "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 7.79 GiB.\nSee the documentation."
BRIEF = QUICK | {"steps": 2, "arch": "compact-small"}


def run_out(*arguments, **options):
    raise torch.OutOfMemoryError(FULL)


def check_message(message, *advice):
    assert "The GPU ran out of memory" in message and "\n" not in message and "documentation" not in message
    assert [words for words in advice if words not in message] == []


@pytest.mark.parametrize("place", ["priors.factors.nystrom", "loop.steppers.MiniBatch.step", "pipeline.judge"])
def test_training_says_what_to_do_and_can_be_resumed(tmp_path, monkeypatch, place):
    monkeypatch.setenv("KCNN_CACHE", str(tmp_path / "cache"))
    with monkeypatch.context() as patch, pytest.raises(KcnnError) as raised:
        patch.setattr(f"kcnn.trainer.{place}", run_out)
        train(examples(6, 2), tmp_path / "run", **BRIEF)
    check_message(str(raised.value), "2.00 GiB", "--resume", "--device cpu", "--batch-size")
    assert train(examples(6, 2), tmp_path / "run", resume=True, **BRIEF).finished


def test_the_error_keeps_no_tensor_alive(tmp_path, monkeypatch):
    held = weakref.WeakSet()

    def step(stepper, *arguments):
        held.add(stepper.batches.pixels)
        run_out()

    monkeypatch.setattr("kcnn.trainer.loop.steppers.MiniBatch.step", step)
    with pytest.raises(KcnnError) as raised:
        train(examples(6, 2), tmp_path / "run", **BRIEF)
    gc.collect()
    assert raised.value.__cause__ and not held


def test_tune_and_suggest_say_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr("kcnn.trainer.loop.steppers.MiniBatch.step", run_out)
    with pytest.raises(KcnnError) as raised:
        tune(examples(6, 2), tmp_path / "tuned.json", **BRIEF)
    check_message(str(raised.value), "--device cpu", "--batch-size")

    monkeypatch.setattr("kcnn.trainer.review.embedding.Embedder.chunks", run_out)
    with pytest.raises(KcnnError) as raised:
        suggest(write_folder(tmp_path / "pile", 1), pretrained=False)
    check_message(str(raised.value), "CUDA_VISIBLE_DEVICES")


def test_labelling_goes_on_after_one_line(caplog):
    embedder = SimpleNamespace(examples=[None], shuffled=np.arange(1), chunks=run_out)
    worker = FeatureWorker(embedder, lambda: np.zeros(1, np.int64))
    worker.run(threading.Event())
    (message,) = caplog.messages
    check_message(message, "CUDA_VISIBLE_DEVICES")
    assert worker.failed


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("predict", torch.OutOfMemoryError(FULL)),
        ("eval", torch.AcceleratorError("CUDA error: out of memory\nCompile with TORCH_USE_CUDA_DSA")),
        ("predict", RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")),
        ("eval", RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED")),
    ],
)
def test_any_other_command_prints_one_line(tmp_path, monkeypatch, capsys, command, error):
    def fail(*arguments):
        raise error

    monkeypatch.setattr("kcnn.trainer.review.predictor.Predictor.__init__", fail)
    (tmp_path / "run.json").write_text("{}")
    with pytest.raises(SystemExit, match="1"):
        main([command, str(tmp_path), str(write_folder(tmp_path / "data", 1))])
    check_message(capsys.readouterr().err.removesuffix("\n"), "CUDA_VISIBLE_DEVICES")


@pytest.mark.parametrize(
    ("step", "kind"),
    [(run_out, KcnnError), (lambda: torch.empty(2**60, dtype=torch.uint8), RuntimeError)],
    ids=["the GPU's memory", "the host's memory"],
)
def test_an_error_that_follows_another_is_judged_by_the_first(tmp_path, monkeypatch, step, kind):
    def capture(*arguments):
        try:
            step()
        finally:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    monkeypatch.setattr(pipeline, "choose", capture)
    with pytest.raises(kind):
        train(examples(6, 2), tmp_path / "run", **BRIEF)


def test_the_tuned_teacher_frees_each_folds_tables_and_graph_before_the_next(monkeypatch):
    fit, held, alive = tuned.fit, weakref.WeakSet(), []

    def watched(*arguments, **options):
        alive.append(len(held))
        trained = fit(*arguments, **options)
        held.update([trained.stepper.batches.pixels, trained.stepper.replay])
        return trained

    monkeypatch.setattr(tuned, "CLEAR_LEAD", np.inf)
    monkeypatch.setattr(tuned, "fit", watched)
    task = task_of(examples(6, 2), steps=2, folds=3, size="8")
    torch.optim.SGD([torch.zeros(1)])  # The first optimiser imports modules, which leaves its callers in a cycle.
    gc.disable()  # A GPU's memory cannot wait for a collection.
    try:
        found = tuned.tune(task.teacher("colour"), plan_of(task), data_of(task), UNLIMITED)
    finally:
        gc.enable()
    assert len(found.tuned_answers) == 3 and alive == [0, 0, 0]


def test_what_an_earlier_fold_has_freed_counts_as_free(monkeypatch):
    memory = {"free": 100, "cached by PyTorch": 900}
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (memory["free"], 1000))
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: memory.update(free=sum(memory.values())))
    assert devices.free_memory(torch.device("cuda")) == 1000
