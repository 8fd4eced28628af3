"""Exported files in older runtimes and in a browser, and the code that docs/runtimes.md gives for them."""

import functools
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import transformers
from PIL import Image

from kcnn import Classifier
from kcnn.export import export
from kcnn.export.graph import FORMS
from kcnn.images import load_image
from kcnn.recipe import Recipe
from kcnn.trainer import train
from kcnn.trainer.networks import FAMILIES, preset
from kcnn.trainer.networks.architecture import Architecture
from tests.browser import chromium
from tests.export.runs import answers, make_run
from tests.parts import QUICK, plates

ROOT = Path(__file__).parents[2]
RUNTIMES = ROOT / "build" / "runtimes"
pytestmark = pytest.mark.skipif(not (RUNTIMES / "installed").exists(), reason="run `make runtimes` first")

MODELS = [(form, "fp32") for form in FORMS] + [("plain", "fp16"), ("interleaved", "int8"), ("fourier", "int8")]
AVERAGING = [
    ("packed", "fp32"),
    ("packed", "int8"),
    ("plain", "fp32"),
    ("interleaved", "fp32"),
    ("plain", "fp16"),
    ("folded", "int8"),
    ("interleaved", "int8"),
]
TOLERANCE = {"fp32": 1e-4, "fp16": 0.01, "int8": 0.1}
IMAGES = ("wide.png", "tiny.png", "clear.png", "grey.png", "wide.jpg", "turned.jpg")
RECIPES = (
    Recipe(24, 32),
    Recipe(32, 24, channels=1, fit="crop"),
    Recipe(30, 30, fit="pad", background=(10, 200, 90)),
    Recipe(20, 28, fit="crop", region=(0.1, 0.25, 0.8, 0.9), jpeg_reduction=2),
    Recipe(40, 33, channels=1, fit="pad", region=(0.3, 0, 1, 0.7), background=(0, 0, 255)),
)
CASES = [(name, recipe) for name in IMAGES for recipe in RECIPES]
IN_THE_BROWSER = """
const [cases, models, done] = arguments, file = async (name) => (await fetch(name)).blob();
import("/classify.js").then(async ({ load, prepare }) => {
  const results = { pixels: [], answers: [] };
  for (const [name, recipe] of cases) results.pixels.push([...(await prepare(await file(name), recipe))]);
  for (const model of models) results.answers.push(await (await load(model))(await file("wide.png")));
  return JSON.stringify(results);  // WebDriver is slow to pass long arrays.
}).then(done, (error) => done(JSON.stringify({ error: String(error) })));
"""


def write_images(folder):
    """Patches of colour under fine noise, which shows a resize that skips pixels."""
    rng = np.random.default_rng(0)
    patches = Image.fromarray(rng.integers(0, 156, (9, 12, 4), np.uint8)).resize((403, 301), Image.Resampling.BICUBIC)
    rgba = Image.fromarray(np.minimum(patches, 155) + rng.integers(0, 100, (301, 403, 1), np.uint8))
    rgb, turned = rgba.convert("RGB"), Image.Exif()
    turned[0x0112] = 6
    rgba.save(folder / "clear.png")
    rgb.save(folder / "wide.png")
    rgb.crop((0, 0, 13, 17)).save(folder / "tiny.png")
    rgb.convert("L").save(folder / "grey.png")
    rgb.save(folder / "wide.jpg", quality=90)
    rgb.save(folder / "turned.jpg", quality=90, exif=turned)


@pytest.fixture(scope="module")
def folder(run, tmp_path_factory):
    """The models with their inputs, the images, and the code from the docs."""
    folder = tmp_path_factory.mktemp("runtimes")
    for form, precision in MODELS:
        export(run, folder / f"{form}-{precision}.onnx", form=form, precision=precision, target="cpu", sidecar=True)
        np.save(folder / f"{form}-{precision}.npy", answers(run)[0])
    write_images(folder)
    (folder / "cases.json").write_text(json.dumps([(name, recipe.to_dict()) for name, recipe in CASES]))
    for name in ("classify.py", "classify.js"):
        shutil.copy(ROOT / "docs" / name, folder)
    return folder


@pytest.fixture(scope="module")
def backbone(folder, tmp_path_factory):
    """With a global average pool and GELU, which PyTorch's exporter writes in ways that OpenCV cannot load."""
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], hidden_act="gelu")
    run = make_run(
        tmp_path_factory.mktemp("backbone"),
        Architecture("resnet", 32, 32, 3, backbone=config.to_dict(), family="pretrained"),
        samples=20,
    )
    export(run, folder / "backbone.onnx", target="cpu")
    np.save(folder / "backbone.npy", answers(run)[0])
    return run


@pytest.fixture(scope="module")
def averaging(folder, tmp_path_factory):
    architecture = FAMILIES["compact"].pooled(preset("compact-small", 32, 32, 3), "average")
    run = make_run(tmp_path_factory.mktemp("averaging"), architecture, samples=32, temperature=0.1)
    for form, precision in AVERAGING:
        export(run, folder / f"averaging-{form}-{precision}.onnx", form=form, precision=precision, target="cpu")
        np.save(folder / f"averaging-{form}-{precision}.npy", answers(run)[0])
    return run


@pytest.fixture(scope="module")
def mobile(folder, tmp_path_factory):
    """With depthwise filters, and a pool whose windows overlap."""
    architecture = FAMILIES["mobile"].pooled(preset("mobile-small", 48, 32, 3), "grid")
    run = make_run(tmp_path_factory.mktemp("mobile"), architecture, samples=20)
    export(run, folder / "mobile.onnx", form="interleaved", target="cpu")
    np.save(folder / "mobile.npy", answers(run)[0])
    return run


@pytest.fixture(scope="module")
def inspector(folder, tmp_path_factory):
    """With a map that is wider than high, two good classes and two kinds of defect."""
    data = plates(12) + plates(12, "dark", level=100) + plates(2, "line", "line") + plates(2, "spot", "spot")
    run = train(data, tmp_path_factory.mktemp("inspector"), **QUICK | {"good": ["ok", "dark"], "size": "80x64"})
    for precision in ("fp32", "int8"):
        export(run, folder / f"inspector-{precision}.onnx", form="interleaved", precision=precision, target="cpu")
        np.save(folder / f"inspector-{precision}.npy", run.samples()[0][:8])


@pytest.fixture(scope="module")
def old(folder, backbone, averaging, mobile, inspector):
    """What old_runtimes.py found. -S hides this environment's packages from it."""
    command = [sys.executable, "-S", Path(__file__).with_name("old_runtimes.py")]
    environment = os.environ | {"PYTHONPATH": str(RUNTIMES / "python")}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert found["versions"] == ["1.17.3", "4.10.0"]
    return found


def assert_scores(found, run, precision):
    expected = answers(run)[1]
    assert np.ptp(expected, axis=0).max() > 2 * TOLERANCE[precision], "wrong scores would pass"
    for scores, count in zip(found, (1, len(expected)), strict=True):
        np.testing.assert_allclose(scores, expected[:count], atol=TOLERANCE[precision])


def assert_pixels(found, folder):
    for pixels, (name, recipe) in zip(found, CASES, strict=True):
        difference = np.abs(np.array(pixels) - load_image(folder / name, recipe).ravel())
        assert difference.mean() < (2 if name.endswith(".jpg") else 1), (name, recipe)
        assert name.endswith(".jpg") or difference.max() <= 2, (name, recipe)


def assert_answer(label, score, folder):
    expected = Classifier(folder / "plain-fp32.onnx", "cpu").predict(folder / "wide.png")
    assert (label, score) == (expected["label"], pytest.approx(expected["score"], abs=0.01))


@pytest.mark.parametrize("runtime", ["onnxruntime", "opencv"])
@pytest.mark.parametrize(("form", "precision"), MODELS)
def test_every_form_gives_pytorchs_scores(old, run, runtime, form, precision):
    assert_scores(old[runtime][f"{form}-{precision}"], run, precision)


@pytest.mark.parametrize("runtime", ["onnxruntime", "opencv"])
def test_a_traced_backbone_gives_pytorchs_scores(old, backbone, runtime):
    assert_scores(old[runtime]["backbone"], backbone, "fp32")


@pytest.mark.parametrize("runtime", ["onnxruntime", "opencv"])
@pytest.mark.parametrize(("form", "precision"), AVERAGING)
def test_a_network_that_averages_gives_pytorchs_scores(old, averaging, runtime, form, precision):
    assert_scores(old[runtime][f"averaging-{form}-{precision}"], averaging, precision)


@pytest.mark.parametrize("runtime", ["onnxruntime", "opencv"])
def test_a_mobile_network_gives_pytorchs_scores(old, mobile, runtime):
    assert_scores(old[runtime]["mobile"], mobile, "fp32")


@pytest.mark.parametrize("runtime", ["onnxruntime", "opencv"])
@pytest.mark.parametrize("name", ["plain-fp32", "fourier-fp32", "averaging-interleaved-fp32", "mobile"])
def test_unfamiliarity_is_the_same_as_in_kcnn(old, folder, runtime, name):
    expected = Classifier(folder / f"{name}.onnx", "cpu").session.outputs(np.load(folder / f"{name}.npy"))
    np.testing.assert_allclose(old[runtime][f"{name} unfamiliarity"], expected["unfamiliarity"], atol=0.01)


def test_the_code_for_opencv_agrees_with_kcnn(old, folder):
    assert_pixels(old["pixels"], folder)
    assert_answer(*old["answer"], folder)


def test_the_code_for_a_browser_agrees_with_kcnn(folder, tmp_path):
    shutil.copytree(RUNTIMES / "web", folder, dirs_exist_ok=True)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with chromium(tmp_path) as browser, ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=[0.05], daemon=True).start()
        try:
            browser.get(f"http://127.0.0.1:{site.server_port}/")
            cases = json.loads((folder / "cases.json").read_text())
            models = [f"{form}-fp32.onnx" for form in FORMS]
            found = json.loads(browser.execute_async_script(IN_THE_BROWSER, cases, models))
        finally:
            site.shutdown()
    assert "error" not in found
    assert_pixels(found["pixels"], folder)
    for _, answer in zip(FORMS, found["answers"], strict=True):
        assert_answer(answer["label"], answer["score"], folder)


@pytest.mark.parametrize("runtime", ["onnxruntime", "opencv"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("int8", 1.0)])
def test_a_defect_map_is_the_same_in_older_runtimes(old, folder, runtime, precision, tolerance):
    name = f"inspector-{precision}"
    expected = Classifier(folder / f"{name}.onnx", "cpu").session.outputs(np.load(folder / f"{name}.npy"))
    np.testing.assert_allclose(old[runtime][f"{name} defect_map"], expected["defect_map"], atol=tolerance, rtol=0.03)
    np.testing.assert_allclose(old[runtime][name][1], expected["probabilities"], atol=tolerance / 5)
