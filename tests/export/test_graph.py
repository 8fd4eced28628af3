"""Every form against PyTorch."""

from dataclasses import fields, replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from kcnn.errors import KcnnError
from kcnn.export.builder import Builder
from kcnn.export.equalising import equalised
from kcnn.export.graph import FORMS, build, graphs_of
from kcnn.export.precision import to_fp16, to_int8
from kcnn.export.tensors import NamedTensor
from kcnn.export.traced import trace
from kcnn.trainer.networks import preset
from kcnn.trainer.networks.architecture import Architecture, Layer
from tests.export.runs import answers, make_run


def assert_matches(graph, images, expected):
    model = graph.model
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    assert np.ptp(np.log(expected), axis=0).max() > 0.01, "the network ignores its input, so this would show nothing"
    for count in (1, len(images)):
        (found,) = session.run(None, {"image": images[:count]})
        np.testing.assert_allclose(np.log(found), np.log(expected[:count]), atol=3e-4)


def assert_all_forms_match(folder, architecture):
    run = make_run(folder, architecture, samples=3)
    network, (images, expected) = run.network(), answers(run)
    for graph in graphs_of(network, "auto").values():
        assert_matches(graph, images, expected)


def inner_tensors(graph, names, images):
    """Return the values of the tensors with these names, in float32."""
    model = graph.model
    for number, name in enumerate(names):
        g = Builder(f"probe{number}")
        model = g.extend(model, g.scope, NamedTensor(g.op("Flatten", g.to_float(name)), None))
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {"image": images})[1:]


@pytest.mark.parametrize(
    ("name", "shape"),
    [("paper-mnist", (28, 28, 1)), ("paper-140", (140, 140, 3)), ("paper-140", (97, 122, 1)), ("compact", (48, 64, 3))],
)
def test_presets(tmp_path, name, shape):
    assert_all_forms_match(tmp_path, preset(name, *shape))


@pytest.mark.parametrize(("name", "shape"), [("compact", (48, 64, 3)), ("paper-140", (97, 122, 1))])
@pytest.mark.parametrize("pooling", ["average", "max", "quarters"])
def test_pooling_over_positions(tmp_path, name, shape, pooling):
    assert_all_forms_match(tmp_path, replace(preset(name, *shape), pooling=pooling))


def random_architecture(rng):
    channels = inputs = int(rng.choice([1, 3]))
    gradients, layers = bool(rng.integers(2)), []
    for depth in range(rng.integers(1, 4)):
        activation = str(rng.choice(["relu", "tanh"]))
        if rng.random() < 0.25 and (depth or not gradients):
            kernel = int(rng.choice([3, 5, 9]))
            layers.append(Layer(inputs, kernel, padding=kernel // 2, activation=activation, residual=True))
        else:
            inputs, kernel, stride, padding, pool = map(int, rng.integers([4, 1, 0, 0, 1], [20, 12, 4, 5, 5]))
            layers.append(
                Layer(inputs, kernel, 2 if stride == 0 else 1, padding, pool, activation, rng.choice([0.5, 1]))
            )
    if rng.random() < 0.3:  # An inverted bottleneck.
        wide = int(rng.integers(4, 40))
        layers += [Layer(wide, 1), Layer(wide, 5, padding=2, depthwise=True)]
        layers.append(Layer(inputs, 1, activation="none", residual=True, span=3))
    if rng.random() < 0.3:
        layers.append(Layer(9, None) if rng.random() < 0.5 else Layer(9, 1, averaged=True))
    sides, pooling = map(int, rng.integers(12, 70, 2)), str(rng.choice(["grid", "strongest"]))
    return Architecture("random", *sides, channels, tuple(layers), gradients, pooling=pooling)


@pytest.mark.parametrize("seed", range(40))
def test_random_layers(tmp_path, seed):
    rng = np.random.default_rng(seed)
    while True:
        architecture = random_architecture(rng)
        try:
            architecture.shapes()
            break
        except KcnnError:  # Too deep for its input.
            continue
    assert_all_forms_match(tmp_path, architecture)


def test_random_layers_cover_every_field():
    """A new field of Layer needs its place in the graph, and in `random_architecture`."""
    rng = np.random.default_rng(0)
    layers = [layer for _ in range(40) for layer in random_architecture(rng).layers]
    assert [field.name for field in fields(Layer) if len({getattr(layer, field.name) for layer in layers}) < 2] == []


def test_forms_differ_where_they_apply(run):
    network = run.network()
    transformed = {form: {name.split("/")[0] for name in build(network, form).float_nodes} for form in FORMS}
    assert transformed == {
        "plain": set(),
        "folded": set(),
        "interleaved": set(),
        "packed": set(),
        "fourier": {"layer1"},
        "winograd": {"layer2"},
        "fourier-winograd": {"layer1", "layer2"},
    }


def test_the_interleaved_form_needs_no_transpose(tmp_path):
    network = make_run(tmp_path, preset("compact", 48, 64, 3), samples=3).network()
    kinds = {
        form: {node.op_type for node in build(network, form).model.graph.node} for form in ("folded", "interleaved")
    }
    assert kinds["folded"] - kinds["interleaved"] == {"Transpose"}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Return a run, and its graph from each of the two builders."""
    layers = (Layer(4, 3), Layer(5, 3), Layer(6, None))
    run = make_run(tmp_path_factory.mktemp("tiny"), Architecture("tiny", 8, 8, 3, layers))
    return run, {"built": build(run.network(), "plain"), "traced": trace(run.network())}


def test_traced_graph_has_a_free_batch_and_no_paths(tiny):
    run, graphs = tiny
    assert_matches(graphs["traced"], *answers(run))
    assert b".py" not in graphs["traced"].model.SerializeToString()


@pytest.mark.parametrize("builder", ["built", "traced"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 0.01), ("int8", 0.1)])
@torch.no_grad()
def test_named_tensors_hold_pytorchs_values_in_each_precision(tiny, builder, precision, tolerance):
    run, graphs = tiny
    network, (images, _), graph = run.network(), run.samples(), graphs[builder]
    graph = to_int8(graph, images) if precision == "int8" else to_fp16(graph) if precision == "fp16" else graph
    pixels = ((torch.tensor(images) - network.pixel_mean) / network.pixel_std).permute(0, 3, 1, 2)
    expected = {
        graph.feature_maps[0].name: network.body.blocks[0](pixels, pixels).flatten(1),
        graph.features.name: network.features_of(images) / (1 if graph.traced else network.body.feature_scale),
        graph.logits: network.margins_of(images) / network.temperature,
    }
    assert (graph.feature_maps[0].width, graph.features.width) == (4, 6)
    for found, values in zip(inner_tensors(graph, expected, images), expected.values(), strict=True):
        assert np.linalg.norm(found - values.numpy()) < tolerance * np.linalg.norm(values)


@pytest.mark.parametrize("stride", [1, 2, 4])
@pytest.mark.parametrize("kernel", [1, 3, 5, 9])
def test_a_packed_first_layer_reads_a_multiple_of_four_channels(tmp_path, stride, kernel):
    layers = (Layer(5, kernel, stride, kernel // 2, pool=1 + kernel % 3 % 2), Layer(6, 1))
    run = make_run(tmp_path, Architecture("tiny", 15, 16, 1 if kernel == 5 else 3, layers), samples=3)
    assert_matches(graph := build(run.network(), "packed"), *answers(run))
    filters = next(constant for constant in graph.model.graph.initializer if len(constant.dims) == 4)
    assert filters.dims[1] == 4 * run.architecture.channels


@pytest.mark.parametrize("name", ["compact-large", "mobile-small", "paper-mnist"])
def test_equalising_keeps_the_answers(tmp_path, name):
    run = make_run(tmp_path, preset(name, 34, 36, 3), samples=3, temperature=0.03)
    images, expected = answers(run)
    assert_matches(build(equalised(run.network(), images), "plain"), images, expected)


def test_equalising_lets_int8_see_a_faint_channel(tmp_path):
    run = make_run(tmp_path, Architecture("tiny", 8, 8, 3, (Layer(16, 3), Layer(16, 3, depthwise=True), Layer(16, 1))))
    network, (images, expected) = run.network(), answers(run)
    first, second, _ = network.body.blocks
    first.log_gain.data[1:] -= np.log(20)
    first.bias.data[1:] /= 20
    second.weight.data[1:] *= 20

    def error(network):
        model = to_int8(build(network, "plain"), images).model.SerializeToString()
        (found,) = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, {"image": images})
        return np.abs(np.log(found / expected)).mean()

    assert error(equalised(network, images)) < 0.7 * error(network)
