import itertools
import json
import signal
import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from kcnn.errors import KcnnError
from kcnn.settings import TrainSettings
from kcnn.trainer import Run, defaults, loop, train
from kcnn.trainer.learner import Learner, MiniBatch
from tests.trainer.interruption import train_until_first_checkpoint
from tests.trainer.shapes import QUICK, accuracy, examples, write_folder


def same_weights(a, b):
    a, b = a.read("weights"), b.read("weights")
    return all(a[name].equal(b[name]) for name in a)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(examples(), tmp_path_factory.mktemp("run"), **QUICK)


def test_a_run_learns_with_all_three_terms(run):
    opened = Run.open(run.folder)
    assert accuracy(opened) > 0.9
    weights = opened.read("weights")
    assert weights["objective.alpha"].abs().max() > 0
    assert weights["objective.log_psi"].max() < 0
    assert opened.settings["gamma"] > 0
    assert len(opened.samples()[0]) == 18


def test_the_seed_decides_the_model(run, tmp_path):
    torch.manual_seed(123)
    state = torch.get_rng_state()
    assert same_weights(run, train(examples(), tmp_path / "same", **QUICK))
    assert torch.get_rng_state().equal(state)
    assert not same_weights(run, train(examples(), tmp_path / "other", seed=1, **QUICK))


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "none"},
        {"kernel": ("hog", "graph"), "flip": False, "views": 3},
        {"arch": "paper-mnist"},
        {"arch": "paper-140", "size": "65", "steps": 15},
        {"optimizer": "algorithm1", "arch": "paper-mnist", "kernel": "hog", "steps": 300},
    ],
    ids=str,
)
def test_each_way_of_training_learns(tmp_path, options):
    assert accuracy(train(examples(), tmp_path, **QUICK | options)) > 0.85


def test_with_many_classes_the_head_is_solved_for_even_after_one_step(tmp_path):
    data = [replace(e, label=e.name) for e in examples(7, 0)]
    run = train(data, tmp_path, **QUICK | {"steps": 1})
    images, targets = run.samples()
    assert (run.network()(torch.tensor(images)).argmax(1).numpy() == targets).mean() > 0.9


def test_one_image_in_a_class_against_a_hundred_still_trains(tmp_path):
    data = [e for e in examples(100, 0) if e.label == "across" or e.name == "down/0-000.png"]
    # Always answering "across" gets a third of the new images right, and a third are of neither class.
    assert accuracy(train(data, tmp_path, **QUICK | {"steps": 150})) > 0.5


@pytest.mark.parametrize("options", [{}, {"optimizer": "algorithm1", "steps": 200}], ids=str)
def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch, options):
    whole = train(examples(), tmp_path / "whole", **QUICK | options)
    train_until_first_checkpoint(monkeypatch, examples(), tmp_path / "cut", **QUICK | options)
    with pytest.raises(KcnnError, match="has not finished"):
        Run.open(tmp_path / "cut")
    with pytest.raises(KcnnError, match=r"--seed \(it was 0\)"):
        train(examples(), tmp_path / "cut", resume=True, seed=1, **QUICK | options)
    with pytest.raises(KcnnError, match="the images or labels"):
        train(examples(seed=1), tmp_path / "cut", resume=True, **QUICK | options)
    resumed = train(examples(), tmp_path / "cut", resume=True, **QUICK | options)
    assert same_weights(whole, resumed)
    assert resumed.metrics["history"] == whole.metrics["history"]


def test_a_run_resumes_with_the_defaults_that_it_began_with(tmp_path, monkeypatch):
    options = QUICK | {"steps": None}
    monkeypatch.setattr(defaults, "PASSES", 1)
    monkeypatch.setattr(defaults, "LEAST_STEPS", 10)
    train_until_first_checkpoint(monkeypatch, examples(), tmp_path, **options)
    for name, value in {"LEAST_STEPS": 30, "LONG_STEPS": 1, "DIRECTIONS": 5}.items():
        monkeypatch.setattr(defaults, name, value)
    resumed = train(examples(), tmp_path, resume=True, **options)
    assert [resumed.settings[name] for name in ("steps", "augment", "views")] == [10, "light", 1]
    assert resumed.read("weights")["objective.alpha"].shape[1] > 5


@pytest.mark.parametrize(
    ("images", "options", "expected"),
    [
        (300, {}, (600, "light", 1)),
        (3200, {}, (5000, "strong", 8)),
        (60_000, {"flip": True}, (8000, "strong", 2)),
        (3200, {"steps": 400}, (400, "light", 1)),
        (3200, {"minutes": 5}, (None, "strong", 1)),
        (3200, {"augment": "none"}, (5000, "none", 1)),
        (3200, {"plain": True}, (5000, "light", 1)),
    ],
    ids=str,
)
def test_length_augmentation_and_views_follow_from_the_data(images, options, expected):
    corpus = MagicMock(labels="ab", __len__=lambda _: images)
    settings = defaults.resolve(TrainSettings(**options), corpus)
    assert (settings.steps, settings.augment, settings.views) == expected


def test_a_killed_process_resumes_to_the_same_weights(tmp_path):
    data, options = write_folder(tmp_path / "data", 8), QUICK | {"steps": 60}
    program = (
        "import sys, torch; from kcnn.trainer import loop, train; loop.CHECKPOINT_SECONDS = 0\n"
        f"torch.set_num_threads({torch.get_num_threads()}); train(*sys.argv[1:], **{options})"
    )
    with subprocess.Popen([sys.executable, "-c", program, data, tmp_path / "cut"]) as process:
        while not (tmp_path / "cut" / "checkpoint.safetensors").exists() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    resumed = train(data, tmp_path / "cut", resume=True, **options)
    assert same_weights(resumed, train(data, tmp_path / "whole", **options))


def test_two_processes_train_as_one_does(tmp_path):
    data = write_folder(tmp_path / "data", 12)
    flags = "--steps 2 --batch-size 16 --device cpu --kernel rbf --labels-per-class 4"
    torchrun = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    command = f"{torchrun} --local-addr 127.0.0.1 -m kcnn train {data} --out {tmp_path / 'two'} {flags}"
    result = subprocess.run([sys.executable, *command.split()], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Wrote") == 1
    one = train(data, tmp_path / "one", labels_per_class=4, **QUICK | {"steps": 2})
    two = Run.open(tmp_path / "two")
    torch.testing.assert_close(two.read("weights"), one.read("weights"), atol=2e-3, rtol=1e-2)
    assert two.metrics["history"][-1]["loss"] == pytest.approx(one.metrics["history"][-1]["loss"], rel=1e-4)


def test_a_time_budget_sets_the_number_of_steps(tmp_path, monkeypatch):
    clock, step = itertools.count(), MiniBatch.step
    now = SimpleNamespace(seconds=0)

    def two_seconds(*arguments):
        now.seconds = 2 * (next(clock) + 1)
        return step(*arguments)

    monkeypatch.setattr(MiniBatch, "step", two_seconds)
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    run = train(examples(), tmp_path, **QUICK | {"steps": None, "minutes": 1})
    assert 50 <= now.seconds <= 60
    assert run.metrics["steps"] == now.seconds / 2
    assert accuracy(run) > 0.9


def test_divergence_and_collapse_stop_the_run_with_advice(tmp_path):
    with pytest.raises(KcnnError, match=r"The loss is (nan|inf).*lower --learning-rate"):
        train(examples(), tmp_path, learning_rate=1e6, **QUICK)
    blank = [replace(e, source=np.full((16, 16), 128, np.uint8)) for e in examples()]
    with pytest.raises(KcnnError, match="features collapsed"):
        train(blank, tmp_path, augment="none", **QUICK)
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten_unasked(tmp_path):
    first = train(examples(), tmp_path / "run", **QUICK | {"steps": 1}).read("weights")
    with pytest.raises(KcnnError, match="holds a run already"):
        train(examples(), tmp_path / "run", **QUICK)
    with pytest.raises(KcnnError, match="is not a run folder"):
        train(examples(), tmp_path, overwrite=True, **QUICK)
    second = train(examples(), tmp_path / "run", overwrite=True, **QUICK | {"steps": 2}).read("weights")
    assert not first["network.beta.weight"].equal(second["network.beta.weight"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arch": "vgg"}, "no architecture 'vgg'"),
        ({"kernel": "sift"}, "no kernel 'sift'"),
        ({"kernel": ("none", "rbf")}, "stand alone"),
        ({"steps": 0}, "--steps is 0"),
        ({"minutes": 1}, "--steps or --minutes"),
        ({"gamma": float("nan")}, "--gamma is nan"),
        ({"augment": "wild"}, "Give one of: none, light, strong"),
        ({"target_precision": 0.9}, "needs held-out labels"),
        ({"arch": "paper-140", "size": "20"}, "too few for paper-140"),
    ],
    ids=str,
)
def test_bad_settings_are_refused(tmp_path, options, message):
    with pytest.raises(KcnnError, match=message):
        train(examples(), tmp_path, **QUICK | options)


def test_cuda_without_a_gpu_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(KcnnError, match="--device cuda: PyTorch"):
        train(examples(), tmp_path, **QUICK | {"device": "cuda"})


def test_a_damaged_or_newer_run_is_refused(run, tmp_path):
    fields = json.loads((run.folder / "run.json").read_text())
    for text, message in (("{", "damaged"), ("[]", "damaged"), (json.dumps(fields | {"format_version": 2}), "Upgrade")):
        (tmp_path / "run.json").write_text(text)
        with pytest.raises(KcnnError, match=message):
            Run.open(tmp_path)
    (tmp_path / "run.json").write_text(json.dumps(fields))
    (tmp_path / "weights.safetensors").write_bytes(run.path("weights").read_bytes()[:5000])
    with pytest.raises(KcnnError, match=r"weights\.safetensors is missing or damaged"):
        Run.open(tmp_path).network()


def test_retraining_starts_from_the_earlier_run_and_matches_classes_by_name(run, tmp_path):
    data = examples() + [
        replace(e, name=f"new/{e.name}", source=e.source // 9, label="a new one") for e in examples(1, 0)
    ]
    again = train(data, tmp_path, init=run.folder, **QUICK | {"steps": 1, "learning_rate": 1e-9})
    assert again.labels == ("a new one", *run.labels)
    torch.testing.assert_close(again.network().beta.weight[1:], run.network().beta.weight)
    assert accuracy(again) > 0.9


def test_self_training_labels_only_what_one_class_claims(run):
    learner = Learner(run.network(), None)
    learner.features = lambda margins: margins
    learner.network.beta = torch.nn.Identity()
    margins = torch.tensor([[-1, 0.9, -1], [0.9, 0.8, -1], [-0.3, -1, -1]])
    assert learner.guess(margins).tolist() == [1, -1, -1]


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", ["none", "auto", "spm"])
def test_cuda_training_learns_and_a_step_never_waits_for_the_device(tmp_path, monkeypatch, kernel):
    step = MiniBatch.step

    def strictly(self, number, progress):
        torch.cuda.set_sync_debug_mode("error" if number else "default")
        try:
            return step(self, number, progress)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(MiniBatch, "step", strictly)
    assert accuracy(train(examples(), tmp_path, **QUICK | {"device": "cuda", "kernel": kernel})) > 0.9
