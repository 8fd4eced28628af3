"""What `kcnn eval` leaves out, and its figures for deciding: F1, the ROC curve, misses and false rejects."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import f1_score, roc_auc_score

from kcnn import likeness
from kcnn.cli import main
from kcnn.datasets.scoring import roc_figures, score
from kcnn.evidence import Scored
from kcnn.images import load_image
from kcnn.metadata import Metadata
from kcnn.recipe import Recipe
from kcnn.seen import Seen
from tests.core.test_predict_and_eval import BLUE, RED, kcnn, write  # noqa: F401
from tests.models import EVIDENCE, write_model

# ruff: noqa: F811


def scene(seed, change=lambda pixels: pixels, format="PNG"):
    """A reddish picture with a pattern of its own."""
    coarse = Image.fromarray(np.random.default_rng(seed).integers(0, 120, (32, 32, 3), np.uint8))
    pixels = np.asarray(coarse.resize((64, 64), Image.Resampling.BICUBIC)) + np.uint8([90, 0, 0])
    Image.fromarray(change(pixels)).save(file := io.BytesIO(), format)
    return file.getvalue()


def trained_on(seeds):
    pixels = np.array([load_image(scene(seed), Recipe(64, 64)) for seed in seeds])
    hashes = np.array([int.from_bytes(likeness.pixel_hash(image)) for image in pixels], np.uint64)
    return Seen.of(hashes, likeness.record(likeness.signatures(pixels), np.arange(len(pixels)))).to_text()


def test_copies_and_look_alikes_of_training_images_are_left_out(kcnn, tmp_path):
    write_model(tmp_path / "model.onnx", side=64, trained_on=trained_on(range(5)))
    seen = [scene(0), scene(1, format="JPEG"), scene(2, np.fliplr), scene(3, lambda x: np.roll(x, 2, 1) + 9)]
    write(tmp_path / "data", {f"red/{n}.png": content for n, content in enumerate(seen)})
    status, _, err = kcnn("eval", "data")
    assert status == 1 and "1 as copies and 3 as look-alikes" in err and "--include-seen" in err
    write(tmp_path / "data", {f"blue/{n}.png": scene(n) for n in range(10, 16)})
    figures = json.loads(kcnn("eval", "data", "--json")[1])
    assert (figures["count"], figures["accuracy"], figures["seen_in_training"]) == (6, 0, 4)
    assert figures["left_out"] == {"copies": 1, "look_alikes": 3, "repeats": 0}
    assert "Left out: 1 of the training images and 3 look-alikes." in kcnn("eval", "data")[1]
    assert json.loads(kcnn("eval", "data", "--json", "--include-seen")[1])["accuracy"] == 0.4


def test_an_image_of_another_class_than_its_twin_is_never_left_out(kcnn, tmp_path):
    def scratched(pixels):
        pixels[20:23, 10:30] = 0
        return pixels

    write_model(tmp_path / "model.onnx", side=64, trained_on=trained_on(range(5)), trained_classes=(0, 0, 0, 0))
    files = {"red/0": scene(0, scratched), "green/1": scene(1, scratched), "dent/2": scene(2), "green/4": scene(4)}
    write(tmp_path / "data", {f"{name}.png": content for name, content in files.items()})
    figures = json.loads(kcnn("eval", "data", "--json")[1])
    assert {label: row["count"] for label, row in figures["classes"].items()} == {"dent": 1, "green": 1, "red": 0}
    assert figures["left_out"] == {"copies": 1, "look_alikes": 1, "repeats": 0}


def test_a_gain_on_images_that_either_model_learnt_does_not_count(kcnn, tmp_path):
    write_model(tmp_path / "model.onnx", ("blue", "green", "red"))
    write_model(tmp_path / "learnt.onnx", side=64, trained_on=trained_on(range(9)))
    write(tmp_path / "data", {f"red/{n}.png": scene(n) for n in range(10)})
    figures = json.loads(kcnn("eval", "learnt.onnx", "data", "--json")[1])
    assert figures["count"] == 1 and not figures["comparisons"][0]["accuracy"]["significant"]
    assert kcnn("eval", "learnt.onnx", "data", "--include-seen")[0] == 1


def test_a_repeated_row_counts_once_and_two_labels_are_refused(kcnn, tmp_path):
    rows = f"path,label\na.png,1.0\n./a.png,1\n{tmp_path}/a.png,1\nb.png,1\n"
    write(tmp_path, {"a.png": BLUE, "b.png": RED, "once.csv": rows.encode(), "twice.csv": f"{rows}b.png,10\n".encode()})
    figures = json.loads(kcnn("eval", "once.csv", "--json")[1])
    assert (figures["count"], figures["accuracy"], figures["left_out"]["repeats"]) == (2, 0.5, 2)
    status, _, err = kcnn("eval", "twice.csv")
    assert status == 1 and "b.png (1 and 10)" in err


def test_misses_and_false_rejects_are_those_of_predict(kcnn, tmp_path):
    write_model(tmp_path / "model.onnx", evidence=EVIDENCE)
    shades = {"green": range(20, 160, 20), "red": range(0, 100, 10)}
    write(tmp_path / "data", {f"{label}/{g}.png": (120, g, 0) for label in shades for g in shades[label]})
    flags = ("data", "--json", "--target-recall", "green=0.9")
    rule = json.loads(kcnn("eval", *flags, "--report", str(tmp_path / "a.html"))[1])["reject"]
    results = [json.loads(line) for line in kcnn("predict", *flags)[1].splitlines()]
    rejected = {label: [each["reject"] for each in results if label in each["path"]] for label in shades}
    assert (rule["missed"]["count"], rule["missed"]["of"]) == (rejected["green"].count(False), 7) == (3, 7)
    assert (rule["false_rejects"]["count"], rule["false_rejects"]["of"]) == (sum(rejected["red"]), 10) == (2, 10)
    assert rule["missed"]["interval"] == pytest.approx([0.158, 0.750], abs=0.001)
    for row in rule["thresholds"]:
        target = ("--target-recall", f"green={row['target_recall']}") if row["target_recall"] else ("--reject", "green")
        same = json.loads(kcnn("eval", "data", "--json", *target)[1])["reject"]
        assert (same["threshold"], same["missed"]) == (row["threshold"], row["missed"])
    assert len(rule["thresholds"]) > 1
    assert "3 of 7 (16% to 75%)" in kcnn("eval", "data", *flags[2:])[1]
    assert "(in use)" in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_what_cannot_be_judged_is_rejected_and_an_unknown_class_counts_as_bad(kcnn, tmp_path):
    write_model(tmp_path / "model.onnx", further=True)
    images = {"red/a": (200, 0, 0), "red/glare": (255, 200, 200), "green/a": (0, 200, 0), "green/glare": (255, 99, 99)}
    images |= {"scratch/a": (190, 0, 0), "scratch/b": (0, 190, 0)}
    write(tmp_path / "data", {f"{name}.png": colour for name, colour in images.items()})
    rule = json.loads(kcnn("eval", "data", "--json", "--reject", "green")[1])["reject"]
    assert [(rule[key]["count"], rule[key]["of"]) for key in ("missed", "false_rejects")] == [(1, 4), (1, 2)]
    assert all(row["false_rejects"]["count"] >= 1 for row in rule["thresholds"])
    assert "Images of scratch count as bad" in kcnn("eval", "data", "--reject", "green")[1]


def test_eval_rejects_an_image_that_is_out_of_range_as_predict_does(kcnn, tmp_path):
    write_model(tmp_path / "model.onnx", props=Metadata(("a", "b", "c"), Recipe(8, 8, levels=(100, 900))).to_props())
    (tmp_path / "data" / "a").mkdir(parents=True)
    for level in (500, 40_000):
        Image.fromarray(np.full((8, 8), level, np.uint16)).save(tmp_path / "data" / "a" / f"{level}.png")
    figures = json.loads(kcnn("eval", "data", "--json", "--reject", "c")[1])
    assert (figures["out_of_range"], figures["reject"]["false_rejects"]["count"]) == (0.5, 1)
    assert kcnn("predict", "data/a/40000.png", "--csv", "--reject", "c")[1].rstrip().endswith(",true,true,out_of_range")


def test_f1_and_the_roc_curve_match_scikit_learn():
    random = np.random.default_rng(0)
    truths = (random.random(3000) < 0.2).astype(int)
    logits = 20 * (random.normal(size=3000) + truths).round(1).clip(-3, 4)  # Ties, and probabilities that round to 1.
    probabilities = (1 / (1 + np.exp(np.c_[logits, -logits]))).astype(np.float32)
    figures = roc_figures(Scored(probabilities, truths, np.arange(3000)), ("ok", "bad"))
    assert figures["roc_auc"] == pytest.approx(roc_auc_score(truths, logits)) and figures["roc"]["positive"] == "bad"
    false, true = figures["roc"]["false_positive_rate"], figures["roc"]["true_positive_rate"]
    assert np.trapezoid(true, false) == pytest.approx(figures["roc_auc"], abs=0.002)
    answers = random.choice(list("012"), 3000).tolist()
    found = score(list(map(str, truths)), [{"label": answer, "score": 1} for answer in answers])
    assert found["f1"] == pytest.approx(f1_score(list(map(str, truths)), answers, labels=["0", "1"], average="macro"))


def test_a_run_that_rejects_also_rejects_what_it_cannot_judge(tmp_path, capsys):
    sample = Path(__file__).parents[1] / "released" / "3"
    Image.new("L", (16, 16)).save(tmp_path / "black.png")
    for model in ("model.onnx", "run"):
        main(["predict", str(sample / model), str(tmp_path / "black.png"), "--reject", "down", "--json"])
        row = json.loads(capsys.readouterr().out)
        assert (row["reject"], row["reason"]) == (True, "unfamiliar")


def test_missed_defects_on_the_scenes_of_unlabelled_training_images_are_not_left_out(kcnn, tmp_path):
    def scratched(pixels):
        pixels[20:23, 10:30] = 0
        return pixels

    write_model(tmp_path / "model.onnx", side=64, trained_on=trained_on(range(6)))
    files = {f"{label}/{n}.png": scene(n, scratched) for n, label in enumerate(["red"] * 3 + ["green"] * 3)}
    write(tmp_path / "data", files | {"red/new.png": scene(10), "green/new.png": (0, 200, 0)})
    figures = json.loads(kcnn("eval", "data", "--json", "--reject", "green")[1])
    assert (figures["reject"]["missed"]["count"], figures["reject"]["missed"]["of"]) == (3, 4)
    assert figures["left_out"]["look_alikes"] == figures["seen_in_training"] == 3
