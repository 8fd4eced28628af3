"""A forked child has none of its parent's threads, and cannot use CUDA if its parent has started the driver.

The GPU is ONNX Runtime's real CUDA provider on empty libraries. Its scores are all zero, unlike the CPU's.
"""

import os
import subprocess
import sys

import pytest

from tests.clips import blocks, write_clip
from tests.models import colour_model, picture, with_checksum
from tests.serve import empty_cuda

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")

PRELUDE = """
import gc, multiprocessing, os, pickle, signal, sys
from kcnn import Classifier, cuda, hardware

def fork(work):
    '''The child ends as a program does, with its finalisers. The alarm ends one that hangs.'''
    if not (child := os.fork()):
        signal.alarm(60)
        work()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0

def device_of(result):
    return "cpu" if (result["label"], round(result["score"])) == ("red", 1) else "cuda"

def show(model):
    print(device_of(model.predict("red.png")), model.session.provider, flush=True)
"""
CPU, GPU = "cpu CPUExecutionProvider", "cuda CUDAExecutionProvider"


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    return empty_cuda.build(tmp_path_factory.mktemp("cuda"))


@pytest.fixture
def run(tmp_path):
    """Runs a script beside a model and a red image, and gives the lines of its standard output and standard error."""
    (tmp_path / "m.onnx").write_bytes(with_checksum(colour_model()))
    (tmp_path / "red.png").write_bytes(picture("red"))

    def run(script, libraries=()):
        environment = os.environ | dict(libraries) | {"EMPTY_CUDA": str(tmp_path)}
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + script]
        ended = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout.splitlines(), ended.stderr.splitlines()

    return run


def test_a_child_uses_drops_and_ends_with_a_model_that_has_cpu_threads(run):
    script = """
models = [Classifier("m.onnx", "cpu", threads=3)]
fork(lambda: None)
fork(models.clear)
fork(lambda: (show(models[0]), fork(lambda: show(models.pop()))))
show(models[0])
"""
    assert run(script) == ([CPU] * 3, [])


@pytest.mark.rehearsal
def test_a_pool_takes_the_cpu_however_it_gets_the_model(run, libraries, tmp_path):
    write_clip(tmp_path / "red.avi", [(255, 0, 0)] * 2)
    script = """
def inherited(path):
    return model.predict(path)

def unpickled(path):
    return copied.predict(path)

def new(path):
    return Classifier("m.onnx", "cuda").predict(path)

def streamed(path):
    return [*model.stream("red.avi")][-1]

model = Classifier("m.onnx", "cuda")
copied = pickle.loads(pickle.dumps(model))
for predict in (model.predict, inherited, unpickled, new, streamed):
    with cuda._starting:  # Another thread may be loading a model at the fork.
        pool = multiprocessing.get_context("fork").Pool(1)
    with pool:
        print(*map(device_of, pool.map_async(predict, ["red.png"] * 2).get(60)), flush=True)
show(model)
"""
    shown, warnings = run(script, libraries)
    assert shown == ["cpu cpu"] * 5 + [GPU]
    assert len(warnings) == 5  # Each model warns once in `predict`, and `new` makes two models.
    assert all("runs on the CPU" in line and '"spawn"' in line for line in warnings)


@pytest.mark.rehearsal
def test_a_child_frees_nothing_on_the_gpu(run, libraries, tmp_path):
    script = """
models = [Classifier("m.onnx", "cuda")]
open("events", "w").close()
fork(lambda: None)
fork(lambda: (models.clear(), gc.collect()))
fork(lambda: show(models.pop()))
print(repr(open("events").read()))
show(models[0])
"""
    assert run(script, libraries)[0] == [CPU, "''", GPU]


@pytest.mark.rehearsal
def test_a_child_has_the_gpu_only_until_its_parent_asks_the_driver(run, libraries):
    script = """
fork(lambda: show(Classifier("m.onnx", "cuda")))
print(hardware.gpu_count(), flush=True)
fork(lambda: print(hardware.gpu_count()))
fork(lambda: show(Classifier("m.onnx")))
with multiprocessing.get_context("spawn").Pool(1) as pool:
    print(pool.apply(hardware.gpu_count))
"""
    assert run(script, libraries) == ([GPU, "1", "0", CPU, "1"], [])


def test_a_child_reads_frames_of_a_clip_that_its_parent_has_open(run, tmp_path):
    write_clip(tmp_path / "clip.mp4", map(blocks, range(30)))
    script = """
from pathlib import Path
from kcnn.video.frames import ClipFrame
def show(number):
    print(ClipFrame(Path("clip.mp4"), number).read().sum(), flush=True)
show(1)
fork(lambda: show(20))
show(20)
"""
    (first, child, parent), _ = run(script)
    assert child == parent != first
