"""What each released format version wrote must open, whole, in every later release. Never regenerate these files."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from kcnn import Classifier
from kcnn.datasets import Example
from kcnn.export import export
from kcnn.trainer import Run, train
from tests.trainer.shapes import accuracy, examples

RELEASED = Path(__file__).parent / "released"


@pytest.mark.parametrize("folder", sorted(RELEASED.iterdir()), ids=lambda path: path.name)
def test_a_released_run_and_its_model_still_give_the_same_scores(folder, tmp_path):
    run, released = Run.open(folder / "run"), Classifier(folder / "model.onnx", "cpu")
    assert run.labels == released.labels == ("across", "aslant", "down")
    assert run.recipe == released.recipe
    assert run.threshold == released.session.metadata.threshold > 0
    images, targets = run.samples()
    scores = released.session.run(images)
    assert (scores.argmax(1) == targets).all()
    np.testing.assert_allclose(run.network()(torch.tensor(images)).detach(), scores, atol=1e-5)
    export(run.folder, tmp_path / "model.onnx", target="cpu", form="folded")
    np.testing.assert_allclose(Classifier(tmp_path / "model.onnx", "cpu").session.run(images), scores, atol=1e-5)


@pytest.mark.parametrize("version", ["1", "2", "3"])
@pytest.mark.parametrize("kernel", ["auto", "hog"])
def test_a_run_that_a_release_left_unfinished_resumes(tmp_path, version, kernel):
    """Version 1's network is narrower than today's of that name."""
    folder = RELEASED / version / "unfinished"
    with np.load(RELEASED / "1" / "unfinished" / "images.npz") as images:
        data = [Example(name, images[name], name.split("/")[0] if int(name[-7:-4]) < 6 else None) for name in images]
    begun = Run.open(shutil.copytree(folder / kernel, tmp_path / "run"), unfinished=True)
    if version == "3":  # The release stored a race's scores in this form.
        race = [{"network": "mobile-whole at 96 x 80", "multiply_adds": 9, "ms": 2.0, "rounds": [0.5, 0.9]}]
        replace(begun, metrics=begun.metrics | {"race": race}).save()
    history = begun.read("checkpoint")["history"]
    options = {"arch": "compact-small", "kernel": kernel, "steps": 50, "batch_size": 16, "device": "cpu", "folds": 2}
    if version != "1":
        options |= {"arch": begun.settings["arch"], "pretrained": False}
    run = train(data, begun.folder, resume=True, **options)
    assert (run.architecture, run.metrics["steps"]) == (begun.architecture, 50)
    assert [point["loss"] for point in run.metrics["history"][: len(history)]] == history[:, 2].tolist()
    assert accuracy(Run.open(begun.folder)) > 0.9
    if version == "3":
        assert run.metrics["race"] == [race[0] | {"arch": "mobile-whole", "size": "96x80"}]


@pytest.mark.parametrize("folder", sorted(RELEASED.iterdir()), ids=lambda path: path.name)
def test_a_released_runs_settings_are_still_flags_and_it_can_be_trained_further(folder, tmp_path):
    released = Run.open(folder / "run")
    flags = {name: value for name, value in released.settings.items() if name not in ("data", "data_hash", "size")}
    run = train(examples(seed=1), tmp_path, **flags | {"init": released.folder, "steps": 2, "learning_rate": 1e-6})
    assert run.architecture == released.architecture
    assert accuracy(run) > 0.9


def test_a_new_run_holds_every_key_and_tensor_of_the_last_release(tmp_path):
    released = Run.open(RELEASED / "3" / "run")
    options = {name: released.settings[name] for name in ("arch", "kernel", "folds", "target_precision", "device")}
    run = Run.open(train(examples(), tmp_path, steps=2, batch_size=16, **options).folder)
    for part in (
        lambda each: each.settings,
        lambda each: each.plan,
        lambda each: each.metrics,
        lambda each: each.metrics["prior"],
        lambda each: each.metrics["estimate"],
        lambda each: each.read("samples"),
        lambda each: each.read("weights"),
    ):
        new = {"signature_targets", "good", "parts", "empty", "frame_size"}
        assert part(run).keys() - new == part(released).keys()
    assert run.exposure().targets.tolist() and not len(released.exposure().targets)
