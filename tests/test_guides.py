"""The commands of docs/guides run on small data, and print what the guides show."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.accuracy.commands import fill_in
from benchmarks.latency import comparison
from benchmarks.load.tools import serving
from kcnn import Classifier
from kcnn.cli import main
from tests.core.datasets.test_folders import write_idx
from tests.trainer.shapes import LABELS, stripes

ROOT = Path(__file__).parents[1]
GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))
WASTE = dict(zip(("glass", "metal", "paper"), LABELS, strict=True))
FROM_THE_DATA = r".* leads .*|, with reflections .*|cardboard|plastic|trash|\tuncertain"
SHARED_WORDS = 0.7
"""Other data also give other networks and advice. This share of the words that a guide shows must be printed."""


def waste_of(number):
    """Return the class of the image with this number. Image 406 must be glass, since a guide names that file."""
    return [*WASTE][(number - 406) % 3]


def words_of(text):
    return set(re.findall(r"[a-z]{3,}", re.sub(FROM_THE_DATA, "", text).lower()))


class Reader:
    """A reader types a guide's commands. `quickly` holds the flags that shorten each kind of command."""

    def __init__(self, capsys, stack, quickly):
        self.capsys, self.stack, self.quickly, self.server = capsys, stack, quickly, None

    def follow(self, guide):
        """Run a guide's console and Python blocks, and return what each command printed."""
        printed, text = {}, (ROOT / "docs" / "guides" / guide).read_text("utf-8")
        names = {}
        for language, block in re.findall(r"(?s)```(console|python)\n(.*?)```", text):
            if language == "python":
                exec(block, names)
                continue
            for line, shown in re.findall(r"(?ms)^\$ (.*?)\n(.*?)(?=^\$ |\Z)", block):
                self.capsys.readouterr()
                output = "".join(self.run(*shlex.split(command)) or "" for command in line.split(" && "))
                printed[line] = output + "".join(self.capsys.readouterr())
                missing = words_of(shown) - words_of(printed[line])
                assert len(missing) <= (1 - SHARED_WORDS) * len(words_of(shown)), (line, missing, printed[line])
        return printed

    def run(self, program, *words):
        quickly = self.quickly.get(Path(words[0]).stem, "").split()
        replaced = {
            at + step for at, word in enumerate(words) if word[:2] == "--" and word in quickly for step in (0, 1)
        }
        words = [*(word for at, word in enumerate(words) if at not in replaced), *quickly]
        match program, words:
            case "kcnn", ["serve", model, "--keep", kept, *flags]:
                command = serving(Path(model).absolute(), "--keep", Path(kept).absolute(), *flags)
                self.server = self.stack.enter_context(command)
                return self.server.log
            case "kcnn", _:
                main(words)
                if words[0] == "suggest":
                    sheet = Path(words[words.index("--out") + 1])
                    fill_in(sheet, lambda path: waste_of(int(Path(path).stem)))
            case "python", ["-m", "benchmarks.latency"]:
                comparison.main()
            case "python", [script, *flags]:
                return subprocess.check_output([sys.executable, script.replace("$CLONE", str(ROOT)), *flags], text=True)
            case "curl", _:
                words = [word.replace(":8000/", f":{self.server.port}/") for word in words]
                return subprocess.check_output(["curl", "--silent", "--fail", "--noproxy", "*", *words], text=True)
            case _:
                {"cd": os.chdir, "cp": shutil.copy, "mv": os.replace}[program](*words)
        return None


@pytest.fixture
def reader(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        yield lambda **quickly: Reader(capsys, stack, quickly)


@pytest.mark.skipif(not shutil.which("curl"), reason="no curl on PATH")
def test_sorting_then_making_it_faster_then_production(reader):
    random = np.random.default_rng(0)
    for number in range(449):
        name = waste_of(number)
        path = Path("pile" if number < 400 else f"test/{name}", f"{number:04}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(stripes(WASTE[name], random)).save(path, quality=95)
    user = reader(
        suggest="--no-pretrained",
        train="--no-pretrained --kernel rbf --steps 30 --batch-size 16 --folds 2",
        bench="--count 20",
        serve="--workers 1",
    )
    user.follow("sort.md")
    assert all(len([*Path("sorted", name).iterdir()]) > 100 for name in WASTE)
    user.quickly["train"] += " --max-ms 50"
    user.follow("faster.md")
    user.follow("production.md")
    model = Classifier("model.onnx", "cpu")
    assert model.session.metadata.provenance["run"] == "run2"
    assert np.mean([model.predict(path)["label"] == path.parent.name for path in Path("test").glob("*/*")]) > 0.9


@pytest.mark.report
def test_inspecting_parts(reader):
    belt = "--width 256 --height 144 --speeds 0.09 --stops 0"
    user = reader(demo="--steps 2", train="--no-pretrained --size 64 --steps 60 --folds 2", belt=belt)
    *_, rows = user.follow("inspect.md").values()
    assert re.findall(r"part=(\d+)", rows) == [*map(str, range(8))]


def test_reproducing_the_paper(reader):
    random = np.random.default_rng(0)
    Path("mnist").mkdir()
    for split, count in (("train", 150), ("t10k", 30)):
        labels = np.arange(count, dtype=np.uint8) % 3
        write_idx(Path(f"mnist/{split}-labels-idx1-ubyte.gz"), labels)
        write_idx(
            Path(f"mnist/{split}-images-idx3-ubyte.gz"),
            np.stack([stripes(LABELS[k], random, 28) for k in labels]),
        )
    *_, table = reader(train="--steps 5 --batch-size 16").follow("paper.md").values()
    assert "SVM, tuned" in table


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.name)
def test_each_guide_has_a_picture_and_ends_with_what_to_do_next(guide):
    text = guide.read_text("utf-8")
    assert "![" in text and re.findall(r"(?m)^## (.*)", text)[-1] == "What next"


def test_the_guides_take_under_half_an_hour_to_read():
    assert sum(len(guide.read_text("utf-8").split()) for guide in GUIDES) < 30 * 160
