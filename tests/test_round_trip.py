"""The whole way round: a clip, labels, a model, a stream, kept frames, more labels, and a swap under load."""

import csv
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import httpx
import numpy as np
from PIL import Image

from benchmarks.load.tools import serving
from kcnn import Classifier
from kcnn.cli import main
from kcnn.keeping import keeper
from kcnn.video.clips import Clip
from tests.clips import write_clip
from tests.serve.clients import until
from tests.trainer.shapes import stripes

HELD = 3
"""Frames for which each part stays before the camera. At 2 frames a second, each part is a group of its own."""
QUICK = "--steps 40 --batch-size 16 --no-pretrained --kernel rbf --folds 2 --device cpu"


def film(name, parts, seed):
    """Gives each frame's true label."""
    random = np.random.default_rng(seed)
    pictures = [np.dstack([stripes(label, random, 32)] * 3) for label in parts]
    write_clip(Path(name), np.repeat(pictures, HELD, 0), rate=2)
    return np.repeat(parts, HELD).tolist()


def test_a_line_learns_a_new_kind_of_part_from_its_own_frames_without_a_failed_request(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(keeper, "Random", lambda: Random(0))

    def kcnn(command):
        capsys.readouterr()
        main(command.split())
        return capsys.readouterr().out

    def fill_in(name, label_of):
        rows = list(csv.DictReader(Path(name).read_text("utf-8-sig").splitlines()))
        with Path(name).open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(row | {"label": label_of(row["path"])} for row in rows)
        return rows

    monday = film("monday.avi", ["across", "down"] * 12, seed=0)
    kcnn("suggest monday.avi --count 16 --no-pretrained --out first.csv")
    first = fill_in("first.csv", lambda path: monday[int(path.removeprefix("monday.avi#frame="))])
    assert len({int(row["path"].rpartition("=")[2]) // HELD for row in first}) == 16
    kcnn(f"train first.csv --unlabeled monday.avi --out run1 {QUICK}")
    kcnn("export run1 --out model.onnx")

    tuesday = film("tuesday.avi", ["across", "aslant", "down"] * 10, seed=1)
    rows = [*map(json.loads, kcnn("predict model.onnx tuesday.avi --json --keep kept").splitlines())]
    assert [row["frame"] for row in rows] == list(range(len(tuesday)))
    assert all(row["label"] == truth for row, truth in zip(rows, tuesday, strict=True) if truth != "aslant")
    of_run = [*map(json.loads, kcnn("predict run1 tuesday.avi --json").splitlines())]
    np.testing.assert_allclose([row["score"] for row in of_run], [row["score"] for row in rows], atol=1e-3)

    truths = {shot.pixels[..., ::-1].tobytes(): tuesday[shot.number] for shot in Clip(Path("tuesday.avi"))}
    kept = {path: truths[np.asarray(Image.open(path)).tobytes()] for path in Path("kept").glob("*.kept-*")}
    new = [path for path, truth in kept.items() if truth == "aslant"]
    assert 5 <= len(new) <= 10
    kcnn("suggest run1 --unlabeled kept --count 30 --out second.csv")
    fill_in("second.csv", lambda path: kept[Path(path)])
    kcnn(f"train first.csv --more-labels second.csv --unlabeled monday.avi --unlabeled kept --out run2 {QUICK}")

    image, replies, done = new[0].read_bytes(), [], threading.Event()

    def ask():
        with httpx.Client(base_url=server.url, timeout=60, trust_env=False, verify=False) as client:
            while not done.wait(0.02):
                replies.append(client.post("/predict", content=image))

    with serving(tmp_path / "model.onnx", "--workers", 1) as server, ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(ask) for _ in range(3)]
        try:
            until(lambda: replies)
            kcnn("export run2 --out model.onnx --overwrite")
            until(lambda: replies[-1].json().get("label") == "aslant")
        finally:
            done.set()
        assert not any(client.exception() for client in clients) and "adds the labels 'aslant'" in server.log
    assert {reply.status_code for reply in replies} == {200}
    answers = {(reply.json()["version"].partition("-")[0], reply.json()["label"] == "aslant") for reply in replies}
    assert answers == {("run1", False), ("run2", True)}

    wednesday = film("wednesday.avi", ["aslant", "down", "across"] * 3, seed=2)
    assert [row["label"] for row in Classifier("model.onnx", "cpu").stream("wednesday.avi")] == wednesday
