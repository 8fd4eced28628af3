"""Export's threshold, and the outputs that --embedding and --unfamiliar add."""

import json
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F

from kcnn import Classifier, KcnnError
from kcnn.cli import main
from kcnn.export import ParityError, export, pipeline, summary, unfamiliar
from kcnn.export.builder import Builder
from kcnn.export.distance import Distance, ImageFeatures, calibrated_weights
from kcnn.export.embedding import with_embedding
from kcnn.export.graph import build
from kcnn.metadata import EMBEDDING, UNFAMILIARITY, Metadata
from kcnn.runtime import Session
from kcnn.trainer.networks.architecture import Architecture, Layer
from tests.export.conftest import SMALL
from tests.export.runs import make_run, pictures
from tests.models import colour_model

ONE_LAYER = Architecture("one", 9, 3, 1, (Layer(5, 3, activation="tanh"),), pooling="average")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """With a pool, and with unseen answers whose ten least sure are wrong."""
    run = make_run(tmp_path_factory.mktemp("measured"), SMALL, samples=64, threshold=1.001)
    kept = run.read("samples")
    margins = run.network().margins_of(kept["images"].numpy())
    targets, unsure = kept["targets"].clone(), torch.softmax(margins / 0.3, 1).amax(1).argsort()[:10]
    targets[unsure] = (targets[unsure] + 1) % 5
    run.write("samples", kept | {"margins": margins, "margin_targets": targets, "unlabelled": pictures(100, SMALL)})
    return run


def test_a_target_at_export_and_at_predict_give_the_same_threshold(measured, tmp_path, out, capsys):
    command = ["export", str(measured.folder), "--form", "plain", "--target", "cpu"]
    main([*command, "--out", str(out), "--target-precision", "0.98", "--sidecar"])
    assert "flags 10 (15.6%) and leaves 0 mistakes" in capsys.readouterr().out
    classifier = Classifier(out, "cpu")
    threshold = classifier.session.metadata.threshold
    assert json.loads((tmp_path / "model.onnx.json").read_text())["threshold"] == threshold
    assert sum(result["uncertain"] for result in classifier.predict(measured.samples()[0])) in (10, 11)

    main([*command, "--out", str(default := tmp_path / "default.onnx"), "--threshold", "0"])
    assert [output.name for output in onnx.load(default).graph.output] == ["probabilities", "unfamiliarity"]
    assert Classifier(default, "cpu", target_precision=0.98).decision.threshold == threshold


def test_what_the_run_cannot_support_writes_nothing(measured, tmp_path, out):
    with pytest.raises(KcnnError, match="at least 999"):
        export(measured, out, target_precision=0.999)
    with pytest.raises(KcnnError, match=r"would flag every image.* ask for at most 0\.98"):
        export(replace(measured, settings={"target_precision": 0.999}), out)
    with pytest.raises(KcnnError, match="has none"):
        export(Path(__file__).parents[1] / "released" / "1" / "run", out, target_precision=0.8)
    with pytest.raises(KcnnError, match="needs 20 different ones, and this run keeps 12"):
        export(make_run(tmp_path / "few", ONE_LAYER), out, unfamiliar=True)
    with pytest.raises(KcnnError, match="a black or blurred image may pass"):
        export(few := make_run(tmp_path / "fewer", ONE_LAYER), out, reject=few.labels[0])
    assert not out.exists()


@pytest.mark.parametrize(
    ("form", "precision", "tolerance"),
    [
        ("interleaved", "fp32", 1e-4),
        ("fourier-winograd", "fp32", 1e-4),
        ("plain", "fp16", 0.01),
        ("folded", "int8", 0.1),
    ],
)
def test_further_outputs_in_each_precision(measured, out, form, precision, tolerance):
    export(measured, out, form=form, precision=precision, target="cpu", threshold=0, embedding=True)
    classifier = Classifier(out, "cpu")
    assert classifier.session.output_shapes == {"probabilities": (5,), "unfamiliarity": (1,), "embedding": (24,)}
    torch.manual_seed(1)
    own = pictures(200, SMALL).numpy()
    expected = measured.network().features_of(own).numpy()
    assert np.linalg.norm(classifier.embed(own) - expected) < tolerance * np.linalg.norm(expected)
    assert np.mean([result["unfamiliar"] for result in classifier.predict(own)]) < 0.07
    noise = np.random.default_rng(0).integers(0, 256, own[0].shape, np.uint8)
    foreign = [
        noise,
        np.zeros_like(noise),
        np.full_like(noise, 128),
        own[0].mean(2).astype(np.uint8),
        own[0] // 8 + 110,
    ]
    assert [result["unfamiliar"] for result in classifier.predict(foreign)] == [True] * 5


def test_a_wrong_embedding_is_refused(measured, out, monkeypatch):
    def doubled(graph, network):
        other = measured.network()
        other.body.feature_scale *= 2
        return with_embedding(graph, other)

    monkeypatch.setattr(pipeline, "with_embedding", doubled)
    with pytest.raises(ParityError, match="embedding differs"):
        export(measured, out, form="plain", target="cpu", threshold=0, embedding=True)
    assert not out.exists()


@pytest.mark.parametrize(
    ("architecture", "form", "strides"),
    [
        (SMALL, "winograd", (4, 4)),
        (ONE_LAYER, "folded", (4, 4)),
        (replace(SMALL, height=64, width=64), "interleaved", (4, 8)),
    ],
)
@torch.no_grad()
def test_the_summary_matches_pytorch(tmp_path, architecture, form, strides):
    run = make_run(tmp_path, architecture)
    network, (images, _), g = run.network(), run.samples(), Builder("summary")
    graph = build(network, form)
    model = g.extend(graph.model, EMBEDDING, summary.summarise(g, graph, network, images))
    onnx.helper.set_model_props(model, Metadata(run.labels, run.recipe).to_props())
    found = Session(model.SerializeToString(), "cpu").outputs(images)[EMBEDDING]

    pixels, (filters, bias) = torch.tensor(images).double(), map(torch.tensor, summary.detail_filters(images))
    planar = filters.reshape(len(filters), 4, -1, architecture.channels).permute(0, 3, 1, 2)
    detail = F.conv2d(pixels.permute(0, 3, 1, 2), planar, bias, strides).abs().mean((2, 3))
    maps = ((pixels.float() - network.pixel_mean) / network.pixel_std).permute(0, 3, 1, 2)
    for block in network.body.blocks[:2]:
        maps = block(maps, maps)
    means = maps.mean((2, 3)) if architecture is ONE_LAYER else maps.mean((2, 3)).sqrt()
    np.testing.assert_allclose(found, torch.cat([detail**0.03, means], 1), atol=2e-4)


def test_the_check_is_left_out_only_on_request_or_for_want_of_images(measured, tmp_path, out, caplog):
    def outputs(run, **options):
        export(run, out, form="plain", target="cpu", threshold=0, overwrite=True, **options)
        return list(Classifier(out, "cpu").session.output_shapes)

    assert outputs(make_run(tmp_path / "few", ONE_LAYER)) == ["probabilities"] and "no such check" in caplog.text
    assert outputs(measured) == ["probabilities", "unfamiliarity"]
    assert outputs(measured, unfamiliar=False) == outputs(measured) == ["probabilities"]


CENTRES = np.random.default_rng(1).normal(0, 1, (4, 40))


def described(random, count, shift=0.0, classes=(0, 1, 2), repeats=1):
    """Things of some classes, each shot `repeats` times. `shift` makes another kind of image."""
    chosen, units = np.resize(classes, count), np.arange(count).repeat(repeats)
    early = random.normal(shift, 1, (count, 6)) @ np.tril(np.ones((6, 6)))
    late = CENTRES[chosen] + random.normal(0, 0.6, (count, 40))
    early, late = (part[units] + random.normal(0, 0.01, part[units].shape) for part in (early, late))
    return ImageFeatures(early, early + random.normal(0, 1, early.shape), late, chosen[units], units)


def flagged(images, *others):
    distance, weights = Distance.fit(images, 8), calibrated_weights(images, 8)
    return [(distance.score(other, weights) > 1).mean() for other in others]


@pytest.mark.parametrize(("count", "repeats", "rate"), [(20, 1, 1 / 21), (200, 1, 0.025), (50, 4, 0.025)])
def test_false_alarms_keep_to_their_rate_with_few_images_or_repeats(count, repeats, rate):
    random = np.random.default_rng(0)
    shares = [flagged(described(random, count, repeats=repeats), described(random, 500)) for _ in range(12)]
    assert rate / 3 < np.mean(shares) < rate * 1.4


def test_a_new_class_and_another_kind_of_image_are_flagged_even_if_the_pool_has_some(caplog):
    random = np.random.default_rng(0)
    own, foreign = described(random, 200), described(random, 100, 6)
    assert len(unfamiliar.without_foreign(own, 100, 8)) > 190
    mixed = ImageFeatures(*(np.concatenate([a, b]) for a, b in zip(astuple(own), astuple(foreign), strict=True)))
    kept = unfamiliar.without_foreign(mixed, 100, 8)
    assert "unlike the labelled ones" in caplog.text and 190 < len(kept) <= 200
    few = unfamiliar.without_foreign(mixed[:205], 20, 8)
    assert flagged(few, described(random, 300, 6)) > [0.95] and flagged(mixed[:205], described(random, 300, 6)) < [0.5]
    assert min(flagged(kept, described(random, 300, 6), described(random, 300, classes=[3]))) > 0.95


@pytest.mark.parametrize("classes", [(0,), (0, 1, 2)])
def test_the_nodes_give_the_distance_to_the_nearest_class(classes):
    random, g = np.random.default_rng(0), Builder()
    images, new = described(random, 60, classes=classes), described(random, 30, 1, (1, 3))
    new.late[0] = 0
    distance, weights = Distance.fit(images, 8), calibrated_weights(images, 8)
    score = distance.add_nodes(g, g.constant(new.early), g.constant(new.late), weights)
    model = g.extend(onnx.load_from_string(colour_model()), UNFAMILIARITY, score)
    found = Session(model.SerializeToString(), "cpu").outputs(np.zeros((1, 8, 8, 3), np.uint8))[UNFAMILIARITY]
    np.testing.assert_allclose(found[:, 0], distance.score(new, weights), rtol=1e-4)


def test_last_features_that_are_only_noise_do_not_hide_another_kind_of_image():
    random = np.random.default_rng(0)
    own, foreign = described(random, 200), described(random, 300, 2.5)
    for images in (own, foreign):
        images.late[:] = random.normal(0, 1, images.late.shape)
    distance, weights = Distance.fit(own, 8), calibrated_weights(own, 8)
    assert (distance.score(foreign, weights) > 1).mean() > (distance.score(foreign, weights[:1]) > 1).mean() + 0.1
