"""All of `train` on the pretend GPU, and the parts of `make gpu-check` that train.

This shows where tensors lie and what a graph replays. It says nothing of a GPU's speed or rounding.
"""

import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest

from benchmarks.gpu_check import material, training
from benchmarks.gpu_check.job import CheckError, Job
from kcnn.trainer import Run, train
from kcnn.trainer.loop.replay import WARM_UP
from kcnn.trainer.priors.describing import TEACHER
from tests.trainer.interruption import train_until
from tests.trainer.shapes import accuracy, examples

pytestmark = pytest.mark.rehearsal
SHORT = {"steps": WARM_UP + 3, "batch_size": 16, "folds": 0, "arch": "compact-small", "kernel": "colour"}
DATA = examples(6, 4, side=32)


class EnoughError(Exception):
    """Ends a run once it has shown what a test asks."""


def losses_of(folder, **options):
    """Each step's, from a run with an empty cache. That of the CPU is only a reference, and need not be judged."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, KCNN_CACHE=stack.enter_context(tempfile.TemporaryDirectory())))
        if options["device"] == "cpu":
            stack.enter_context(patch("kcnn.trainer.pipeline.judge", side_effect=EnoughError))
        with training.watched() as steps, suppress(EnoughError):
            train(DATA, folder, **options)
    return [loss for loss, _ in steps]


def by_default(folder):
    options = {"steps": 16, "batch_size": 16, "folds": 2}
    train_until("folds", 1, DATA, folder, **options)
    train(DATA, folder, resume=True, **options)


def test_a_default_run_with_its_teachers_and_folds_is_stopped_and_resumed(rehearse, tmp_path):
    machine = rehearse(partial(by_default, tmp_path))
    assert machine.faults == []
    assert machine.graphs >= 3  # The run's and each fold's.
    assert machine.halved
    run = Run.open(tmp_path)
    assert run.metrics["device"] == "pretend"
    assert f"hf:{TEACHER}" in run.metrics["prior"]["candidates"]
    assert run.metrics["estimate"]["mean_class_accuracy"] > 0.6
    assert accuracy(run) > 0.6


def on_both(folder, options):
    return [losses_of(folder / device, device=device, **SHORT | options) for device in ("cpu", "cuda")]


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": ("texture", "patches", "hog", "marks", "graph")},
        {"kernel": (f"hf:{TEACHER}", f"strongest:{TEACHER}"), "arch": "mobile-small"},
        {"kernel": ("hog", "codes"), "augment": "mixed"},
        {"kernel": "rbf", "factor": "cholesky", "views": 2},
        {"arch": "mobile-detail"},
        {"arch": f"hf:{TEACHER}", "size": "28"},
    ],
    ids=lambda options: " ".join(map(str, options.values())),
)
def test_a_gpu_without_bf16_replays_the_steps_of_the_cpu(rehearse, tmp_path, options):
    machine = rehearse(partial(on_both, tmp_path, options), bf16=False)
    assert (machine.faults, machine.replays) == ([], 3)
    assert machine.result[1] == pytest.approx(machine.result[0], rel=0.01)


@pytest.mark.parametrize(
    ("options", "traits"),
    [({}, {"free_bytes": 0}), ({"kernel": "spm", "augment": "mixed"}, {})],
    ids=["tables that do not fit", "spm"],
)
def test_a_step_that_needs_the_host_runs_without_a_graph(rehearse, tmp_path, options, traits):
    machine = rehearse(partial(on_both, tmp_path, options), bf16=False, **traits)
    assert (machine.faults, machine.graphs) == ([], 0)
    assert machine.result[1] == pytest.approx(machine.result[0], rel=0.01)


@pytest.mark.parametrize("optimizer", ["minibatch", "algorithm1"])
def test_the_papers_recipe_stays_in_full_precision(rehearse, tmp_path, optimizer):
    options = SHORT | {"arch": "paper-mnist", "optimizer": optimizer}
    machine = rehearse(partial(train, DATA, tmp_path, **options))
    assert (machine.faults, machine.halved) == ([], 0)
    assert "aten::convolution" in machine.ran


def default_plan(folder, device, kernel):
    with patch("kcnn.trainer.training.fit", side_effect=EnoughError) as fit, pytest.raises(EnoughError):
        train(DATA, folder / device, device=device, arch="compact", kernel=kernel, folds=0)
    return fit.call_args.args[0]


def test_a_gpu_gets_the_recipe_of_the_cpu(rehearse, tmp_path):
    cpu, gpu = (rehearse(partial(default_plan, tmp_path, device, "hog")).result for device in ("cpu", "cuda"))
    assert gpu == cpu


def resumed_on_both(folder, arch):
    options = SHORT | {"arch": arch, "kernel": (f"hf:{TEACHER}", "texture", "rbf"), "steps": 8}
    train_until("checkpoint", 1, DATA, folder / "cpu", device="cpu", **options)
    shutil.copytree(folder / "cpu", folder / "cuda")
    return [losses_of(folder / device, device=device, resume=True, **options) for device in ("cpu", "cuda")]


@pytest.mark.parametrize("arch", ["compact-small", "paper-mnist"], ids=["its leading directions", "all of it"])
def test_a_run_goes_on_with_the_same_prior_on_another_device(rehearse, tmp_path, arch):
    """The checkpoint's head has learnt the prior in one basis, so any other would raise the loss."""
    machine = rehearse(partial(resumed_on_both, tmp_path, arch), bf16=False)
    cpu, gpu = machine.result
    assert (machine.faults, len(cpu)) == ([], 3)
    assert gpu == pytest.approx(cpu, rel=1e-3)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return material.write_images(tmp_path_factory.mktemp("images"), side=32, each=16)


def check(part, folder, images):
    with patch.object(material, "SHAPES", {"mobile": (32, 32, 3)}):
        return part(Job("cuda", Path(tempfile.mkdtemp(dir=folder)), images, steps=20))


@pytest.mark.parametrize(
    ("part", "wrong", "finding"),
    [
        (training.gradients, "aten::convolution_backward", "gradient of mobile differs"),
        (training.teacher, "aten::convolution", "its features are within"),
        (training.replayed_steps, "aten::convolution", "losses are within"),
    ],
)
def test_a_part_of_the_check_passes_unless_the_device_is_wrong(rehearse, images, tmp_path, part, wrong, finding):
    assert rehearse(partial(check, part, tmp_path, images)).faults == []
    with pytest.raises(CheckError, match=finding):
        rehearse(partial(check, part, tmp_path, images), wrong=wrong)


def test_the_checks_run_resumes_on_the_cpu(rehearse, images, tmp_path):
    machine = rehearse(partial(check, training.resume, tmp_path, images))
    assert machine.faults == []
    assert machine.result.text.startswith("stopped at step 50,")
