"""Preparing a network for int8."""

import numpy as np
import pytest
import torch
from onnx import numpy_helper

from kcnn.export.equalising import equalised
from kcnn.export.graph import build
from kcnn.export.precision import calibration_rows, to_int8
from kcnn.export.rounding import STEPS, round_to_grid, rounded
from kcnn.trainer.data.targets import evenly
from kcnn.trainer.networks import preset
from kcnn.trainer.networks.architecture import Architecture, Layer
from tests.export.runs import make_run


@pytest.fixture(scope="module")
def mobile(tmp_path_factory):
    run = make_run(tmp_path_factory.mktemp("mobile"), preset("mobile-small", 32, 32, 3), samples=32)
    return run.network(), run.samples()[0]


def test_evening_out_changes_no_answer_across_residual_connections(mobile):
    network, images = mobile
    even = equalised(network, images)
    residual = [n for n, block in enumerate(network.body.blocks) if block.layer.residual]
    assert not torch.allclose(even.body.blocks[residual[0]].log_gain, network.body.blocks[residual[0]].log_gain)
    torch.testing.assert_close(even.margins_of(images), network.margins_of(images), atol=1e-3, rtol=1e-3)


def test_passing_errors_on_beats_rounding_each_weight_alone():
    torch.manual_seed(0)
    inputs, weights = (
        torch.randn(3, 30, 5) @ torch.randn(3, 5, 400) + 0.1 * torch.randn(3, 30, 400),
        torch.randn(3, 20, 30),
    )
    factor = torch.linalg.cholesky(torch.linalg.inv((inputs @ inputs.mT).double()), upper=True).float()
    step = weights.abs().amax(2, keepdim=True) / STEPS
    nearest = (weights / step).round() * step
    torch.testing.assert_close(round_to_grid(weights, torch.eye(30).expand(3, 30, 30)), nearest)
    assert ((round_to_grid(weights, factor) - weights) @ inputs).norm() < 0.6 * ((nearest - weights) @ inputs).norm()


def constants(model):
    return {constant.name: numpy_helper.to_array(constant) for constant in model.graph.initializer}


@pytest.fixture(scope="module")
def on_the_grid(mobile):
    return rounded(*mobile)


@pytest.mark.parametrize("form", ["plain", "interleaved", "packed"])
def test_the_quantiser_finds_the_weights_on_its_own_grid(mobile, on_the_grid, form):
    graph = build(on_the_grid, form)
    before, after = constants(graph.model), constants(to_int8(graph, mobile[1][:4]).model)
    for name in [node.input[1] for node in graph.model.graph.node if node.op_type == "Conv"]:
        stored = after[f"{name}_quantized"] * after[f"{name}_scale"][:, None, None, None]
        np.testing.assert_allclose(stored, before[name], rtol=1e-4, atol=1e-7)


def test_a_speck_that_is_darker_or_brighter_than_any_sample_is_not_clipped(tmp_path, caplog):
    run = make_run(tmp_path, Architecture("tiny", 8, 8, 1, (Layer(4, 3),)))
    graph, mean = build(run.network(), "folded"), float(run.network().pixel_mean)
    found = constants(to_int8(graph, 100 + run.samples()[0] // 8).model)
    (name,) = (node.input[0] for node in graph.model.graph.node if node.op_type == "Conv")
    ends = (np.array([0, 255]) - int(found[f"{name}_zero_point"])) * found[f"{name}_scale"]
    assert ends + mean == pytest.approx([0, 255], abs=0.51)
    assert not caplog.records


@pytest.mark.parametrize(("sizes", "used"), [((60, 5), (33, 5)), ((200, 30, 1), (116, 30, 1)), ((16, 16), (8, 8))])
def test_int8_is_calibrated_on_all_of_a_rare_class_and_on_half_of_even_ones(sizes, used):
    targets = np.repeat(range(len(sizes)), sizes)
    targets = targets[evenly(targets, 256)]
    assert tuple(np.bincount(targets[calibration_rows(targets)])) == used
