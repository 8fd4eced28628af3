"""Each part of the check fails when it should. Those of training are tried in tests/trainer/rehearsal."""

import json
import os
import signal
import subprocess
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks import reporting
from benchmarks.gpu_check import inference, material, serving, training, verdicts
from benchmarks.gpu_check.job import CheckError, Finding, Job, kcnn, require
from kcnn.metadata import OUTPUT_NAME
from kcnn.runtime import Session
from kcnn.trainer import Run
from kcnn.trainer.networks import FAMILIES, family_named
from kcnn.trainer.priors.describing import TEACHER
from tests.models import COLOURS, write_model


@pytest.fixture
def job(tmp_path):
    """With its models exported already. They tell the three colours of its images."""
    random = np.random.default_rng(0)
    for split in ("train", "test"):
        for label, colour in zip(COLOURS, 200 * np.eye(3, dtype=np.uint8), strict=True):
            (folder := tmp_path / "data" / split / label).mkdir(parents=True)
            for number in range(6):
                Image.fromarray(colour + random.integers(0, 50, (48, 48, 3), np.uint8)).save(folder / f"{number}.png")
    for name in ("cpu-fp32", "cpu-fp16", "cuda-fp32", "cuda-fp16"):
        write_model(tmp_path / f"{name}.onnx")
    return Job("cpu", tmp_path, tmp_path / "data", steps=1)


@pytest.fixture
def faulty_device(job, monkeypatch):
    """`cuda` stands for the CPU provider, with a function applied to its results."""

    def install(fault):
        class Faulty(Session):
            def __init__(self, model, device, *arguments, **options):
                self.fault = fault if device == "cuda" else np.asarray
                super().__init__(model, "cpu", *arguments, **options)

            def outputs(self, images):
                outputs = super().outputs(images)
                return outputs | {OUTPUT_NAME: self.fault(outputs[OUTPUT_NAME])}

        monkeypatch.setattr(inference, "Session", Faulty)
        return replace(job, device="cuda")

    return install


def test_without_a_gpu_nothing_passes_and_the_status_says_so(monkeypatch, capsys):
    monkeypatch.setattr(verdicts, "gpu_count", lambda: 0)
    with pytest.raises(SystemExit, match="2"):
        verdicts.main()
    assert capsys.readouterr().out == "Nothing was checked: no NVIDIA GPU was found.\n"


@pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork")
def test_a_part_that_fails_crashes_or_hangs_is_noticed_and_the_others_go_on(job):
    parts = {
        "fails": lambda job: require(False, "far off"),
        "crashes": lambda job: os.kill(os.getpid(), signal.SIGKILL),
        "exits": lambda job: os._exit(0),
        "sound": lambda job: Finding(os.environ["KCNN_CACHE"]),
    }
    *failed, sound = ((r["outcome"], r["finding"]) for r in verdicts.report(parts, job, 120, "fork").values())
    texts = ["far off", "its process ended with status -9", "its process ended with status 0"]
    assert failed == [("FAILED", text) for text in texts]
    assert sound[0] == "passed"
    assert sound[1].startswith(str(job.folder))
    hung = verdicts.outcome_of(lambda job: time.sleep(600), job, 0.1, "fork")
    assert hung == ("FAILED", Finding("the check ran out of time"))


def test_a_command_that_fails_fails_its_part(tmp_path):
    with pytest.raises(CheckError, match=r"kcnn bench failed: .*none\.onnx"):
        kcnn("bench", tmp_path / "none.onnx")


def test_every_built_in_family_is_checked():
    assert {family_named(name).name for name in material.SHAPES} == FAMILIES.keys() - {"pretrained"}


def test_a_form_fails_if_the_device_mixes_up_a_batch_or_the_network_ignores_its_input(faulty_device, monkeypatch):
    monkeypatch.setattr(material, "SHAPES", {"mobile": (32, 32, 3)})
    monkeypatch.setattr("kcnn.export.graph.FORMS", ["folded"])
    assert "1 graphs are within" in inference.forms(faulty_device(np.asarray)).text
    with pytest.raises(CheckError, match="mobile in the folded form differs"):
        inference.forms(faulty_device(lambda scores: scores[::-1]))
    monkeypatch.setattr(material, "_fit_norms", lambda model, x: model.eval())
    with pytest.raises(CheckError, match="ignores its input"):
        inference.forms(faulty_device(np.asarray))


@pytest.mark.parametrize("fault", [lambda s: s * 0.97, lambda s: s * np.nan if len(s) == 70 else s])
def test_a_precision_fails_if_it_is_off(faulty_device, fault):
    inference.precisions(faulty_device(np.asarray))
    with pytest.raises(CheckError, match="with TF32"):
        inference.precisions(faulty_device(fault))


def test_speed_is_recorded_beside_the_svms_but_only_for_right_answers(faulty_device, monkeypatch, tmp_path):
    monkeypatch.setattr(inference, "throughput", lambda *arguments, seconds: 1000.0)
    rows = inference.speed(faulty_device(np.asarray)).table
    assert [row["Right, %"] for row in rows[1:]] == [100] * 3
    assert rows[0]["The SVM's over this"] == rows[0]["Over the SVM's"] == 1
    with pytest.raises(CheckError, match="lose accuracy"):
        inference.speed(faulty_device(lambda scores: scores[:, ::-1]))

    (tmp_path / "docs").mkdir()
    (page := tmp_path / "docs" / "results.md").write_text("# Results\n")
    monkeypatch.setattr(reporting, "ROOT", tmp_path)
    monkeypatch.setattr(verdicts, "RESULTS", tmp_path)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Some GPU")
    for passed in (False, True):
        verdicts.record({"speed": {"table": rows}}, passed, "colours", 1)
        assert json.loads((tmp_path / "gpu.json").read_text())["parts"]["speed"]["table"] == rows
        assert ("| kcnn, GPU, fp16 | 100 |" in page.read_text()) == ("Some GPU" in page.read_text()) == passed


def test_a_run_fails_if_it_is_worse_than_the_cpus_or_both_have_learnt_nothing(job):
    job.as_accurate("cuda-fp32.onnx", "cpu-fp32.onnx")
    for reference in ("cpu-fp32.onnx", wrong := job.other_model().name):
        with pytest.raises(CheckError, match=r"^0\.0% right"):
            job.as_accurate(wrong, reference)


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ({"device": "cpu"}, "it trained on the cpu"),
        ({"prior": {"candidates": {"colour": 1}}}, "teacher was not tried on cuda"),
        ({"estimate": None}, "no estimate on cuda"),
        ({"log": "It runs without a CUDA graph."}, "without a CUDA graph"),
        ({"accuracy": 0.9}, "90.0% right, against 100.0%"),
    ],
)
def test_a_default_run_fails_if_it_leaves_anything_out(job, monkeypatch, fault, finding):
    sound = {"prior": {"candidates": {f"hf:{TEACHER}": 1}}, "estimate": {"interval": [0, 1]}, "log": "", "accuracy": 1}
    runs = {"reference": sound | {"device": "cpu", "seconds": {"prior": 8}}}
    runs["default"] = sound | {"device": "cuda", "seconds": {"prior": 2}}
    monkeypatch.setattr(Job, "train", lambda job, name, device: runs[name]["log"])
    monkeypatch.setattr(Job, "accuracy", lambda job, name: runs[name]["accuracy"])
    monkeypatch.setattr(Run, "open", lambda folder: SimpleNamespace(metrics=runs[folder.name]))
    monkeypatch.setattr(training.Encoder, "pretrained", lambda model: None)
    job = replace(job, device="cuda")
    assert training.default_run(job).table[0]["Over the CPU's"] == 0.25
    runs["default"] |= fault
    with pytest.raises(CheckError, match=finding):
        training.default_run(job)


@pytest.mark.parametrize(("step", "finding"), [(100, "checkpoint is of step 100 of 100"), (5, "50.0% right")])
def test_a_resume_fails_if_nothing_was_left_to_do_or_the_run_is_spoilt(job, monkeypatch, step, finding):
    monkeypatch.setattr(Job, "train", lambda *arguments: "")
    monkeypatch.setattr(Job, "accuracy", lambda job, name: 0.5 if name == "broken" else 1)
    monkeypatch.setattr(Run, "open", lambda *_, **__: SimpleNamespace(read=lambda name: {"position": [step]}))
    with pytest.raises(CheckError, match=finding):
        training.resume(replace(job, steps=100))


@pytest.mark.parametrize(("statuses", "finding"), [([1], "status 1"), ([0, 0], "3 processes were not refused")])
def test_torchrun_fails_if_it_crashes_or_takes_more_processes_than_gpus(job, monkeypatch, statuses, finding):
    results = iter(subprocess.CompletedProcess([], status, "", "") for status in statuses)
    monkeypatch.setattr(training, "_torchrun", lambda job, count: next(results))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(Job, "train", lambda *arguments: "")
    monkeypatch.setattr(Job, "accuracy", lambda job, name: 1.0)
    with pytest.raises(CheckError, match=finding):
        training.torchrun(replace(job, device="cuda"))


def test_a_server_fails_if_a_reply_is_wrong_or_a_process_had_to_be_replaced(job):
    image, label = job.images("test")[0]
    with pytest.raises(CheckError, match="processes ended"), serving.watched(job.model(), "cpu", "--workers", 2) as s:
        assert serving.send(s.port, [(image, label)], 0) == serving.CONNECTIONS
        with pytest.raises(CheckError, match="an image of black got"):
            serving.send(s.port, [(image, "black")], 0)
        (worker := s.workers()[0]).kill()
        worker.wait(60)


def test_a_reload_fails_if_the_answers_stay(job, monkeypatch):
    monkeypatch.setattr(serving, "WORKERS", 1)
    monkeypatch.setattr(serving, "RELOAD_SECONDS", 0)
    monkeypatch.setattr("pathlib.Path.replace", lambda *paths: None)
    with pytest.raises(CheckError, match="went from blue to blue, for blue to red"):
        serving.hot_reload(job)


@pytest.mark.gpu
def test_on_a_gpu():
    verdicts.main(*verdicts.PARTS)  # Named parts record nothing.
