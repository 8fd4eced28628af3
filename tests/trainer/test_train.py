import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from kcnn.errors import KcnnError
from kcnn.trainer import Run, train
from kcnn.trainer.loop.learner import Learner
from kcnn.trainer.loop.replay import WARM_UP
from kcnn.trainer.loop.steppers import MiniBatch
from tests.trainer.shapes import QUICK, accuracy, examples, same_weights, write_folder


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
        {"kernel": "hog", "fresh_views": True},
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


def test_two_processes_train_as_one_does(tmp_path):
    data = write_folder(tmp_path / "data", 12)
    flags = "--steps 2 --batch-size 16 --device cpu --kernel rbf --labels-per-class 4 --folds 2"
    torchrun = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    command = f"{torchrun} --local-addr 127.0.0.1 -m kcnn train {data} --out {tmp_path / 'two'} {flags}"
    result = subprocess.run([sys.executable, *command.split()], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Wrote") == 1
    one = train(data, tmp_path / "one", labels_per_class=4, **QUICK | {"steps": 2, "folds": 2})
    two = Run.open(tmp_path / "two")
    torch.testing.assert_close(two.read("weights"), one.read("weights"), atol=2e-3, rtol=1e-2)
    assert two.metrics["history"][-1]["loss"] == pytest.approx(one.metrics["history"][-1]["loss"], rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arch": "vgg"}, "no architecture 'vgg'"),
        ({"kernel": "sift"}, "no kernel 'sift'"),
        ({"kernel": ("none", "rbf")}, "stand alone"),
        ({"folds": 1}, "--folds is 1"),
        ({"freeze": True}, "a kernel has nothing to train"),
        ({"freeze": True, "kernel": "auto"}, "would keep compact's random weights"),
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


def test_retraining_starts_from_the_earlier_run_and_matches_classes_by_name(run, tmp_path):
    data = examples() + [
        replace(e, name=f"new/{e.name}", source=e.source // 9, label="a new one") for e in examples(1, 0)
    ]
    again = train(data, tmp_path, init=run.folder, **QUICK | {"steps": 1, "learning_rate": 1e-9})
    assert again.labels == ("a new one", *run.labels)
    torch.testing.assert_close(again.network().beta.weight[1:], run.network().beta.weight)
    assert accuracy(again) > 0.9


def test_an_image_that_was_kept_for_being_unfamiliar_is_no_sample_of_what_is_familiar(tmp_path):
    data = examples()
    kept = [
        replace(e, name=f"kept/{e.name}", source=e.source * 0 + n, label=None, chosen="unfamiliar")
        for n, e in enumerate(data[:5])
    ]
    samples = train(data + kept, tmp_path, **QUICK | {"steps": 1}).read("samples")["unlabelled"]
    assert len(samples) == sum(not e.label for e in data) and samples.flatten(1).float().std(1).all()


def test_retraining_names_the_classes_that_it_drops(run, tmp_path, caplog):
    train([e for e in examples() if e.label != run.labels[0]], tmp_path, init=run.folder, **QUICK | {"steps": 1})
    assert f"The --init run knows {run.labels[0]!r}, which this data lacks" in caplog.text


def test_self_training_labels_only_what_one_class_claims(run):
    learner = Learner(run.network(), None)
    learner.features = lambda margins: margins
    learner.network.beta = torch.nn.Identity()
    margins = torch.tensor([[-1, 0.9, -1], [0.9, 0.8, -1], [-0.3, -1, -1]])
    assert learner.guess(margins).tolist() == [1, -1, -1]


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode is a prototype")
@pytest.mark.parametrize("kernel", ["none", "auto", "spm"])
def test_cuda_training_learns_and_a_step_never_waits_for_the_device(tmp_path, monkeypatch, kernel):
    step = MiniBatch.step

    def strictly(self, number, progress):
        # The first step makes the optimiser's state, and PyTorch waits for the device before it records a graph.
        torch.cuda.set_sync_debug_mode("default" if number in (0, WARM_UP) else "error")
        try:
            return step(self, number, progress)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(MiniBatch, "step", strictly)
    assert (
        accuracy(train(examples(), tmp_path, **QUICK | {"device": "cuda", "kernel": kernel, "pretrained": False})) > 0.9
    )
