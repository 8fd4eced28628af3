"""The gates refuse wrong graphs, and then nothing is written."""

from contextlib import nullcontext

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

from kcnn.errors import KcnnError
from kcnn.export import ParityError, export, parity, pipeline
from kcnn.export.graph import build
from kcnn.export.parity import Gate
from kcnn.export.precision import to_int8
from kcnn.metadata import Metadata
from kcnn.runtime import Session
from kcnn.trainer.runs.run import Run
from tests.export.conftest import SMALL
from tests.export.runs import answers, make_run


def scale(model, scope, factor):
    """Make the first constant of `scope` a little wrong."""
    constant = next(c for c in model.graph.initializer if c.name.startswith(scope))
    constant.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(constant) * np.float32(factor), constant.name))
    return model


def break_graphs(monkeypatch, damage):
    """Have export call `damage(model, form)` on each model that it builds."""

    def damaged(network, form):
        graph = build(network, form)
        damage(graph.model, form)
        return graph

    monkeypatch.setattr("kcnn.export.graph.build", damaged)


@pytest.mark.parametrize("temperature", [1e-5, 0.3, 1e3], ids=["saturated", "ordinary", "flat"])
def test_a_wrong_graph_leaves_no_file(tmp_path, monkeypatch, temperature):
    run = make_run(tmp_path / "run", SMALL, temperature=temperature)
    export(run, tmp_path / "right" / "model.onnx", form="plain")
    break_graphs(monkeypatch, lambda model, _: scale(model, "layer3", 1.02))
    with pytest.raises(ParityError, match="differ from PyTorch's"):
        export(run, tmp_path / "model.onnx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["right", "run"]
    top = answers(run)[1].max(1)
    assert {1e-5: top.min() == 1, 0.3: 0.21 < top.mean() < 0.99, 1e3: top.max() < 0.201}[temperature]


def test_a_fault_that_needs_a_batch_is_found(run, tmp_path, monkeypatch):
    def mix_images(model, _):
        softmax = model.graph.node.pop()
        model.graph.initializer.append(numpy_helper.from_array(np.array(0), "batch axis"))
        model.graph.node.append(helper.make_node("CumSum", [softmax.input[0], "batch axis"], ["mixed"]))
        model.graph.node.append(helper.make_node("Softmax", ["mixed"], softmax.output))

    break_graphs(monkeypatch, mix_images)
    with pytest.raises(ParityError, match="at batch size 2"):
        export(run, tmp_path / "model.onnx", form="plain")


def test_a_failed_overwrite_keeps_the_old_file(run, tmp_path, monkeypatch):
    (out := tmp_path / "model.onnx").write_bytes(b"old")
    break_graphs(monkeypatch, lambda model, _: scale(model, "head", np.nan))
    with pytest.raises(ParityError):
        export(run, out, overwrite=True)
    assert out.read_bytes() == b"old"


def test_a_wrong_rewrite_is_left_out_with_a_warning(run, tmp_path, monkeypatch, caplog):
    break_graphs(monkeypatch, lambda model, form: scale(model, "head", 1 if form == "plain" else 1.1))
    assert export(run, tmp_path / "model.onnx", target="cpu").export["form"] == "plain"
    assert "Left out the fourier form" in caplog.text


def test_badly_calibrated_int8_is_refused(run, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "to_int8", lambda graph, images: to_int8(graph, np.full_like(images, 128)))
    with pytest.raises(ParityError, match=r"int8 gets \d+ of the run's 64 sample images right and fp32 64"):
        export(run, tmp_path / "model.onnx", precision="int8", form="plain")
    assert not list(tmp_path.iterdir())


def test_noise_is_refused_even_where_the_labels_hold(run):
    """Doubling every logit changes no label."""
    network = run.network()
    gate = Gate(network, *run.samples())
    sharper = run.network()
    sharper.temperature /= 2
    model = build(sharper, "plain").model
    helper.set_model_props(model, Metadata(run.labels, run.recipe).to_props())
    with pytest.raises(ParityError, match="moves log-probabilities"):
        gate.check_reduced(model, "cpu", "int8")


def test_a_diverged_run_is_named(tmp_path):
    run = make_run(tmp_path, SMALL)
    weights = run.read("weights")
    run.write("weights", weights | {"network.beta.bias": torch.full([5], torch.nan)})
    with pytest.raises(KcnnError, match="not finite"):
        export(Run.open(tmp_path), tmp_path / "model.onnx")


@pytest.mark.parametrize("error", [1, 1.1])
def test_a_gpu_is_also_checked_as_it_serves(run, monkeypatch, error):
    """The stand-in for a GPU is exact without TF32."""

    def session(content, device, tf32, buckets):
        model = onnx.load_from_string(content)
        return Session(scale(model, "head", error if tf32 and device == "cuda" else 1).SerializeToString(), "cpu")

    monkeypatch.setattr(parity, "Session", session)
    gate, model = Gate(run.network(), *run.samples()), build(run.network(), "plain").model
    helper.set_model_props(model, Metadata(run.labels, run.recipe).to_props())
    assert "tf32" not in gate.check_exact(model, "cpu")
    with pytest.raises(ParityError, match="TF32") if error > 1 else nullcontext():
        assert gate.check_exact(model, "cuda")["tf32"]["right"] == 64
