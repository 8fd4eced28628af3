import hashlib
import math

import numpy as np
import pytest

from kcnn import KcnnError
from kcnn.hardware import cpu_quota
from kcnn.metadata import Metadata
from kcnn.recipe import Recipe
from kcnn.runtime import Session
from tests.models import COLOURS, colour_model, colour_scores, write_model


@pytest.mark.parametrize("batch", [0, 1, 5])
@pytest.mark.parametrize("work", [0, 1])
def test_scores_match_numpy(batch, work):
    images = np.random.default_rng(0).integers(0, 256, (batch, 8, 16, 3), np.uint8)[:, :, ::2]
    scores = Session(colour_model(work=work), "cpu").run(images)
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores, colour_scores(images.mean((1, 2))), atol=1e-5)


def test_a_session_describes_its_file(tmp_path):
    path = write_model(tmp_path / "model.onnx")
    session = Session(path, "cpu")
    assert session.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    assert (session.provider, session.metadata.labels) == ("CPUExecutionProvider", COLOURS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an ONNX model"),
        (b"some text\n" * 9, "not an ONNX model"),
        (colour_model()[:-40], "damaged"),
        (colour_model(props={}), "not a kcnn model"),
        (colour_model(props=Metadata(COLOURS, Recipe(9, 9, 3)).to_props()), "does not take the batch"),
        (colour_model(batch=1), "does not take the batch"),
        (colour_model(["one", "two"]), "score for each label"),
        (colour_model(gain=math.nan), "finite score"),
    ],
    ids=["empty", "text", "cut", "foreign", "size", "fixed batch", "labels", "nan"],
)
def test_a_bad_file_gets_one_message_with_its_name(tmp_path, capfd, content, message):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(KcnnError, match=rf"bad\.onnx.*{message}"):
        Session(tmp_path / "bad.onnx")
    assert capfd.readouterr() == ("", "")


def test_bad_arguments_are_named(tmp_path):
    with pytest.raises(KcnnError, match=r"gone\.onnx: No such file"):
        Session(tmp_path / "gone.onnx")
    with pytest.raises(KcnnError, match="is a folder"):
        Session(tmp_path)
    with pytest.raises(KcnnError, match="no device 'tpu'"):
        Session(colour_model(), "tpu")
    with pytest.raises(KcnnError, match="threads must be"):
        Session(colour_model(), threads=0)
    for images in (np.zeros((1, 8, 8, 3), np.float32), np.zeros((8, 8, 3), np.uint8)):
        with pytest.raises(KcnnError, match="takes uint8"):
            Session(colour_model()).run(images)


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/pod/app", {"pod/cpu.max": "200000 100000", "pod/app/cpu.max": "max 100000"}, 2),
        (
            "5:memory:/docker/1\n4:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"},
            0.5,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        ("", {}, math.inf),
    ],
)
def test_cpu_quota(tmp_path, membership, files, cores):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path, membership) == cores
