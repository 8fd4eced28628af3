import cProfile
import json
import sys
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from kcnn import Classifier, timing
from kcnn.cli import main
from kcnn.cli.bench import advice
from kcnn.images import loading, resampling
from kcnn.recipe import Recipe
from tests.core.images.samples import encode
from tests.models import colour_model


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(colour_model())
    return path


def test_contenders_take_turns_and_warm_up_is_not_counted():
    now, calls = [0.0], []

    def step(name, seconds):
        def run(value):
            calls.append((name, value))
            now[0] += seconds(value)
            return value

        return run

    contenders = {
        "a": {"first": step("a", lambda value: value / 1000), "second": step("a2", lambda _: 0.002)},
        "b": {"only": step("b", lambda _: 0.005)},
    }
    found = timing.interleave(contenders, range(101), clock=lambda: now[0])
    assert found["a"] == {
        "first": {"median_ms": 50, "p99_ms": 99},
        "second": {"median_ms": 2, "p99_ms": 2},
        "total": {"median_ms": 52, "p99_ms": 101},
    }
    assert found["b"]["total"] == {"median_ms": 5, "p99_ms": 5}
    turns = [(name, value) for name, value in calls if name != "a2"]
    assert turns[:12] == [("a", value) for value in (100, 99, *range(10))]
    assert turns[12:25] == [*(("b", value) for value in (49, 48, *range(50, 60))), ("a", 9)]


def test_the_timed_steps_are_a_prediction(model, tmp_path):
    Image.new("RGB", (20, 10), "blue").save(path := tmp_path / "blue.png")
    classifier = Classifier(model, "cpu")
    assert (
        timing.apply(timing.stages(classifier.session), path.read_bytes())
        == classifier.predict(path)["label"]
        == "blue"
    )


def test_throughput_counts_images(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])

    def run(pixels):
        now[0] += 0.1 + 0.05 * len(pixels)

    assert timing.throughput(run, np.zeros((3, 1, 1, 1), np.uint8), batch=8, seconds=2) == 16


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_peak_memory_is_in_bytes():
    block = np.ones(50 * 2**20, np.uint8)
    assert block.nbytes < timing.peak_memory() < 2**36


def test_bench_on_a_folder(model, tmp_path, capsys):
    for number in range(3):
        Image.new("RGB", (20, 10)).save(tmp_path / f"{number}.jpg")
    main(["bench", str(model), str(tmp_path), "--count", "7", "--device", "cpu", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert (result["count"], result["files"], result["file_bytes"]) == (7, 3, model.stat().st_size)
    assert list(result["stages"]) == ["decode", "model", "label", "total"]
    assert list(result["images_per_second"]) == ["1", "4", "16", "64"]
    split = result["split_ms"]
    assert split["resizing"] > 0 and split["network"] == result["stages"]["model"]["median_ms"]
    assert split["decoding"] + split["resizing"] == pytest.approx(result["stages"]["decode"]["median_ms"], abs=2e-4)


@pytest.mark.parametrize(("format", "side"), [("JPEG", 100), ("PNG", 100), ("BMP", 1100)])
def test_resizing_is_told_from_decoding_on_every_path(monkeypatch, format, side):
    """On this clock, each call of the resizer takes a second, and so does checking the file's length."""
    now = [0.0]

    def slowed(function):
        def call(*arguments):
            now[0] += 1
            return function(*arguments)

        return call

    monkeypatch.setattr(timing.cProfile, "Profile", partial(cProfile.Profile, lambda: now[0]))
    monkeypatch.setattr(resampling, "_options", slowed(resampling._options))
    monkeypatch.setattr(loading, "check_bytes", slowed(loading.check_bytes))
    share = timing.resizing_share([encode(Image.new("RGB", (side, side)), format)], Recipe(8, 8))
    assert now[0] > 1 and share == pytest.approx((now[0] - 1) / now[0])


@pytest.mark.parametrize(
    ("ms", "precision", "provider", "format", "expected"),
    [
        ((1, 1, 4), "fp32", "CPU", "JPEG", "--precision int8"),
        ((1, 1, 4), "int8", "CPU", "JPEG", "--max-ms 4 "),
        ((0.1, 0.1, 0.4), "fp32", "CPU", "JPEG", "--max-ms 0.4 "),
        ((0.03, 0.01, 0.07), "fp32", "CPU", "JPEG", "in batches"),
        ((1, 1, 4), "fp32", "CUDA", "JPEG", "--precision fp16"),
        ((1, 4, 2), "fp32", "CPU", "BMP", "--region"),
        ((4, 1, 2), "fp32", "CPU", "PNG", "JPEGs are quicker"),
        ((4, 1, 2), "fp32", "CPU", "JPEG", "smaller files"),
    ],
)
def test_the_advice_is_about_the_longest_step(ms, precision, provider, format, expected):
    session = Mock(provider=f"{provider}ExecutionProvider", **{"metadata.export": {"precision": precision}})
    split = dict(zip(("decoding", "resizing", "network"), ms, strict=True))
    assert expected in advice(split, session, [encode(Image.new("RGB", (8, 8)), format)])


def test_bench_says_when_its_image_is_made_up(model, capsys):
    main(["bench", str(model), "--count", "1"])
    assert "a made-up 320 x 240 JPEG" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--count", "0"], "--count is 0"),
        (["empty"], "has no images"),
        (["absent.jpg"], "absent.jpg"),
        (["model.onnx"], "model.onnx: "),
    ],
)
def test_bench_refusals(model, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    with pytest.raises(SystemExit):
        main(["bench", str(model), *arguments])
    assert message in capsys.readouterr().err
