"""A run with the default teacher, race and folds, from files to a served prediction, on stand-in weights."""

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from benchmarks.gpu_check.material import write_stand_ins
from kcnn.export import export
from kcnn.serve import create_app
from kcnn.trainer import Run, train
from kcnn.trainer.auto.kernels import DOWNLOADS
from tests.trainer.shapes import accuracy, examples


def write_images(root, data):
    for example in data:
        path = root / (f"labelled/{example.name}" if example.label else f"pool/{example.name.replace('/', '-')}")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(example.source).save(path)


@pytest.mark.report
def test_the_default_run_chooses_a_teacher_races_measures_exports_and_serves(tmp_path, monkeypatch):
    write_stand_ins(tmp_path / "models", depth=1, heads=1)
    monkeypatch.setenv("KCNN_MODELS", str(tmp_path / "models"))
    write_images(tmp_path, examples(4, 6, side=32))
    train(tmp_path / "labelled", tmp_path / "run", unlabeled=[tmp_path / "pool"], steps=32, batch_size=16, device="cpu")

    run = Run.open(tmp_path / "run")
    teacher, race, estimate = (run.metrics[key] for key in ("prior", "race", "estimate"))
    assert teacher["missed"] == []
    assert teacher["candidates"].keys() >= {"hog", *(name for names in DOWNLOADS.values() for name in names)}
    assert [(score["arch"], score["size"]) for score in race] == [("compact", "32x32"), ("mobile-whole", "96x96")]
    assert str(run.architecture) == race[0]["network"]  # The stand-in has learnt nothing, and costs more.
    assert (estimate["method"], estimate["count"], run.plan["folds"]) == ("cross-validation", 12, 4)
    assert estimate["interval"][0] <= accuracy(run) and accuracy(run) > 0.9
    assert "The networks that were tried" in (run.folder / "report.html").read_text(encoding="utf-8")

    export(run, tmp_path / "model.onnx", target="cpu", form="folded")
    paths = sorted((tmp_path / "pool").iterdir())
    with TestClient(create_app(tmp_path / "model.onnx", device="cpu")) as client:
        answers = [client.post("/predict", content=path.read_bytes()).json()["label"] for path in paths]
    assert np.mean([path.name.startswith(label) for path, label in zip(paths, answers, strict=True)]) > 0.9
