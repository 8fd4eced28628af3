"""`serve --keep`."""

import base64
import json
import shutil
import threading

import numpy as np
import psutil
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from benchmarks.load.tools import serving
from kcnn import KcnnError
from kcnn.datasets import read_dataset
from kcnn.keeping import LOG_NAME, Keeper
from kcnn.serve import create_app
from tests.models import picture
from tests.serve.test_protocol import tensor

GREY, BLUE, RED = picture("grey"), picture("blue", format="JPEG"), picture("red")


def kept(folder):
    return {path.read_bytes() for path in folder.glob("*.kept-*")}


def test_a_doubtful_upload_is_on_disk_once_the_server_has_stopped(model_files, tmp_path):
    with serving(model_files[0], "--workers", 1, "--keep", tmp_path / "kept") as server:
        server.client.post("/predict", content=GREY).raise_for_status()
        server.process.terminate()
        assert server.process.wait(60) == 0 and "Kept 1 image" in server.log
    assert kept(tmp_path / "kept") == {GREY}


def test_each_model_keeps_from_every_route_by_the_requests_own_rule(model_files, tmp_path, monkeypatch):
    monkeypatch.setattr("random.Random.random", lambda self: 0.99)
    grey = np.full((1, 4, 4, 3), 90, np.uint8)
    with TestClient(create_app(model_files, device="cpu", keep=tmp_path)) as client:
        client.post("/predict/batch?reject=blue", files=[("file", file) for file in (BLUE, RED, b"broken")])
        client.post("/predict/thumbnail", content=GREY)
        pixels = tensor() | {"shape": list(grey.shape), "data": grey.ravel().tolist()}
        client.post("/v2/models/farben/infer", json={"inputs": [pixels]}).raise_for_status()
    assert kept(tmp_path / "colours") == {BLUE}
    (file,) = (tmp_path / "farben").glob("*.kept-*")
    with Image.open(file) as image:
        np.testing.assert_array_equal(image, grey[0])


def test_a_stuck_or_vanished_disk_holds_up_and_fails_no_prediction(model_files, tmp_path, monkeypatch, caplog):
    unstuck, keep = threading.Event(), Keeper._keep
    monkeypatch.setattr(Keeper, "_keep", lambda *arguments: unstuck.wait(60) and keep(*arguments))
    with TestClient(create_app(model_files[0], device="cpu", keep=(folder := tmp_path / "kept"))) as client:
        shutil.rmtree(folder)
        folder.write_text("no longer a folder")
        assert [client.post("/predict", content=GREY).status_code for _ in range(3)] == [200] * 3
        assert not caplog.text
        unstuck.set()
    assert "could not be kept" in caplog.text
    with pytest.raises(KcnnError, match="--keep"):
        create_app(model_files[0], device="cpu", keep=folder)


def test_a_worker_is_replaced_even_if_the_folder_can_no_longer_be_written(model_files, tmp_path):
    with serving(model_files[0], "--workers", 1, "--keep", folder := tmp_path / "kept") as server:
        shutil.rmtree(folder)
        folder.write_text("no longer a folder")
        (worker,) = (
            each for each in psutil.Process(server.process.pid).children() if "spawn_main" in str(each.cmdline())
        )
        worker.kill()
        worker.wait(60)
        assert server.client.post("/predict", content=GREY).status_code == 200


def test_a_requests_id_comes_back_and_names_its_images_in_the_log(model_files, tmp_path, monkeypatch):
    monkeypatch.setattr("random.Random.random", lambda self: 0.99)
    text, odd = base64.b64encode(BLUE).decode(), '=1+1 "é"\n<b>'
    with TestClient(create_app(model_files[0], device="cpu", keep=tmp_path)) as client:
        replies = [
            client.post("/predict?reject=blue&id=A1", content=BLUE),
            client.post("/predict?reject=blue", json={"image": text, "id": 7, "ids": [1], "ID": 2}),
            client.post("/predict/batch?reject=blue", files={"file": BLUE}, data={"id": odd}),
        ]
        assert [reply.json()["id"] for reply in replies] == ["A1", 7, odd]
        assert "id" not in client.post("/predict", content=RED).json()
        grey = {"name": "image", "datatype": "BYTES", "shape": [1], "data": [base64.b64encode(GREY).decode()]}
        client.post("/v2/models/colours/infer", json={"id": "V2", "inputs": [grey]}).raise_for_status()
        for refused in (
            client.post("/predict?id=1", json={"image": text, "id": 2}),
            client.post("/predict", json={"image": text, "id": "x" * 2000}),
        ):
            assert refused.status_code == 400 and refused.json()["error"].startswith("id is")
    logged = [*map(json.loads, (tmp_path / LOG_NAME).read_text().splitlines())]
    assert [(line["id"], line.get("reason")) for line in logged] == [
        *((name, "defect") for name in ("A1", 7, odd)),
        ("V2", None),
    ]
    assert {each.group for each in read_dataset(tmp_path, labelled=False)} == {"A1", "7", odd, "V2"}
