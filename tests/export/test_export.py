import json
import re
import shutil
from typing import get_args, get_type_hints

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

from kcnn import Classifier
from kcnn.cli import export as command
from kcnn.cli import main
from kcnn.errors import KcnnError
from kcnn.export import export, pipeline, timing
from kcnn.export.graph import FORMS
from kcnn.runtime import Session
from tests.export.conftest import SMALL
from tests.export.runs import AUXILIARY, answers, make_run

APPLYING = [form for form in FORMS if form != "packed"]
"""To the `run` fixture, whose first filters are of an even size."""


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(pipeline, "gpu_count", lambda: 0)


def fix_times(monkeypatch, milliseconds):
    """Have export measure `milliseconds(name)` for the contender called `name`."""

    def interleave(contenders, inputs, clock):
        return {name: {"total": {"median_ms": milliseconds(name)}} for name in contenders}

    monkeypatch.setattr(timing, "interleave", interleave)


def test_the_file_describes_itself(run, out):
    returned = export(run.folder, out, target="cpu")
    classifier, (images, expected) = Classifier(out, "cpu"), answers(run)
    assert classifier.session.metadata == returned
    assert (returned.labels, returned.recipe, returned.threshold) == (run.labels, run.recipe, 0.4)
    assert set(returned.export["median_ms"]["fp32"]) == set(APPLYING)
    np.testing.assert_allclose(classifier.session.run(images), expected, atol=1e-4)
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_files_are_standard_reproducible_and_hold_nothing_else(run, tmp_path, precision):
    first, second = tmp_path / "first.onnx", tmp_path / "second.onnx"
    for path in (first, second):
        export(run, path, precision=precision, target="cpu", form="fourier")
    assert first.read_bytes() == second.read_bytes()
    model = onnx.load(first)
    onnx.checker.check_model(model, full_check=True)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 18)]
    assert model.ir_version == 8
    assert Session(first, "cpu").metadata.version.startswith(f"{run.folder.name}-")
    assert {node.domain for node in model.graph.node} == {""}
    assert str(run.folder.parent).encode() not in first.read_bytes()
    images, expected = answers(run)
    assert (
        np.abs(Session(first, "cpu").run(images) - expected).mean()
        < {"fp32": 1e-5, "fp16": 1e-3, "int8": 0.02}[precision]
    )
    stored = {numpy_helper.to_array(constant).dtype.name for constant in model.graph.initializer}
    assert {"fp32": "float32", "fp16": "float16", "int8": "int8"}[precision] in stored


def test_no_auxiliary_weight_is_in_the_file(run, tmp_path, out):
    export(run, out, form="plain")
    other = make_run(tmp_path / "other", SMALL, samples=64, threshold=0.4)
    other.write("weights", {k: -v if k in AUXILIARY else v for k, v in other.read("weights").items()})
    export(other, tmp_path / "other.onnx", form="plain")
    assert onnx.load(out).graph == onnx.load(tmp_path / "other.onnx").graph
    for constant in onnx.load(out).graph.initializer:
        assert not np.isin(numpy_helper.to_array(constant), np.float32(list(AUXILIARY.values()))).any()


@pytest.mark.parametrize("fastest", APPLYING)
def test_the_fastest_form_is_kept(run, tmp_path, out, monkeypatch, fastest):
    fix_times(monkeypatch, lambda name: 1 if name == f"fp32 {fastest}" else 2)
    assert export(run, out, target="cpu", unfamiliar=False).export["form"] == fastest
    export(run, tmp_path / "named.onnx", target="cpu", form=fastest, unfamiliar=False)
    assert onnx.load(out).graph == onnx.load(tmp_path / "named.onnx").graph


@pytest.mark.parametrize(("int8_ms", "warned"), [(1.0, True), (0.5, False)])
def test_says_when_int8_is_no_faster(run, out, monkeypatch, caplog, int8_ms, warned):
    fix_times(monkeypatch, lambda name: int8_ms if name.startswith("int8") else 1.0)
    export(run, out, precision="int8", form="folded", unfamiliar=False)
    assert ("int8 is no faster" in caplog.text) == warned


@pytest.mark.parametrize("settings", [{"target": "cuda"}, {"precision": "fp16"}])
def test_cuda_without_a_gpu_gets_the_plain_convolutions(run, out, no_gpu, settings):
    record = export(run, out, unfamiliar=False, **settings).export
    assert (record["form"], record["target"]) == ("plain", "cuda")
    assert "median_ms" not in record


def test_the_default_target_without_a_gpu(run, out, no_gpu):
    assert export(run, out, form="folded", unfamiliar=False).export["target"] == "cpu"


def test_a_run_with_one_sample_image(tmp_path, out):
    export(make_run(tmp_path / "run", SMALL, samples=1), out)
    assert Classifier(out).labels[0] == "class 0"


def test_a_constant_model_is_refused_unless_forced(tmp_path, out, capsys):
    run = make_run(tmp_path / "run", SMALL)
    run.write("weights", run.read("weights") | {"network.beta.bias": torch.tensor([0.0, 0, 99, 0, 0])})
    arguments = ["export", str(run.folder), "--out", str(out), "--form", "plain"]
    with pytest.raises(SystemExit):
        main(arguments)
    assert re.fullmatch(r"kcnn: The model answers 'class 2' for all 12 .*--force\.\n", capsys.readouterr().err)
    assert not out.exists()
    main([*arguments, "--force"])
    assert {result["label"] for result in Classifier(out, "cpu").predict(run.samples()[0])} == {"class 2"}


def test_an_existing_file_needs_overwrite(run, out):
    out.write_bytes(b"old")
    with pytest.raises(KcnnError, match="--overwrite"):
        export(run, out)
    assert out.read_bytes() == b"old"
    export(run, out, form="plain", overwrite=True)
    assert Classifier(out).labels == run.labels


def test_a_file_that_appears_meanwhile_is_kept(run, out, monkeypatch):
    fix_times(monkeypatch, lambda name: out.write_bytes(b"other"))
    with pytest.raises(KcnnError, match="--overwrite"):
        export(run, out, target="cpu")
    assert [path.read_bytes() for path in out.parent.iterdir()] == [b"other"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"precision": "int4"}, "no precision 'int4'"),
        ({"target": "tpu"}, "no target 'tpu'"),
        ({"form": "fast"}, "no form 'fast'"),
        ({"precision": "int8", "target": "cuda"}, "int8 is for CPUs"),
    ],
)
def test_bad_settings(run, out, settings, message):
    with pytest.raises(KcnnError, match=message):
        export(run, out, **settings)


def test_bad_paths(run, tmp_path, out):
    with pytest.raises(KcnnError, match="does not exist"):
        export(tmp_path / "absent", out)
    with pytest.raises(KcnnError, match="is a folder"):
        export(run, tmp_path, overwrite=True)
    damaged = shutil.copytree(run.folder, tmp_path / "damaged")
    (damaged / "samples.safetensors").write_bytes(b"cut short")
    with pytest.raises(KcnnError, match="missing or damaged"):
        export(damaged, out)


def test_the_command_offers_what_the_function_does():
    ours, theirs = get_type_hints(command.export), get_type_hints(export)
    assert (ours["precision"], ours["target"]) == (theirs["precision"], theirs["target"])
    assert get_args(ours["form"]) == ("auto", *FORMS)


def test_the_command_prints_its_choice(run, out, capsys):
    main(["export", str(run.folder), "--out", str(out), "--target", "cpu"])
    record = json.loads({p.key: p.value for p in onnx.load(out).metadata_props}["kcnn.export"])
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[1] for line in lines if line.endswith("kept")] == [record["form"]]
    assert f"the {record['form']} form in fp32 for cpu" in lines[-1]


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_cuda(run, out, precision):
    assert precision in export(run, out, precision=precision, target="cuda").export["median_ms"]
    images, expected = answers(run)
    np.testing.assert_allclose(Session(out, "cuda").run(images), expected, atol=0.02)
