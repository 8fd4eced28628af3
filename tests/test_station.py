"""From a clip with no labels to a second round that catches a new kind of defect, with the commands alone."""

import csv
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from benchmarks.accuracy import commands
from benchmarks.belt import write_clip
from kcnn.cli import main
from tests.belts import belt, pixels
from tests.parts import plate

QUICKLY = "--no-pretrained --arch compact-small --kernel none --size 32 --steps 150 --batch-size 16 --folds 2"


def record(path, kinds, seed):
    """Write a clip in which a plate of each of these `kinds` passes."""
    random = np.random.default_rng(seed)
    plates = [plate(random, None if kind == "ok" else kind, level=170) for kind in kinds]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_clip(Path(path), pixels(belt(plates, speeds=(0.12,), gaps=(0.5, 1), seed=seed)))


def fill_in(sheet, kinds):
    """Label each row of a sheet as a person who looked at its part would, and return the parts' numbers."""
    with Path(sheet).open(encoding="utf-8-sig") as file:
        parts = {row["path"]: int(row["group"].split()[-1]) for row in csv.DictReader(file)}
    commands.fill_in(Path(sheet), lambda path: kinds[parts[path]])
    return sorted(parts.values())


def test_a_second_round_catches_a_new_kind_of_defect(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def kcnn(words):
        capsys.readouterr()
        main(words.split())
        return capsys.readouterr().out

    def rejected(model, clip, flags=""):
        return [
            json.loads(row)["reject"] for row in kcnn(f"predict {model} {clip} --parts --json {flags}").splitlines()
        ]

    record("monday.mp4", monday := ["ok", "ok", "spot"] * 14, 1)
    kcnn("suggest monday.mp4 --parts --no-pretrained --out labels.csv")
    assert fill_in("labels.csv", monday) == [*range(len(monday))]
    kcnn(f"train labels.csv --out run {QUICKLY}")
    # The check for unfamiliar images would catch some of the new defects by itself.
    kcnn("export run --out old.onnx --good ok --no-unfamiliar")

    record("friday.mp4", friday := ["ok", "line", "spot", "line"] * 8, 2)
    verdicts = Counter(zip(friday, rejected("old.onnx", "friday.mp4", "--keep kept"), strict=True))
    # The first model has never seen a line, so it passes most of them.
    assert verdicts["spot", True] == 8 and verdicts["ok", True] <= 1 and verdicts["line", False] > 8
    kcnn("suggest kept --no-pretrained --out kept.csv")
    assert {*fill_in("kept.csv", friday)} >= {part for part, kind in enumerate(friday) if kind == "spot"}
    kcnn("suggest run --unlabeled friday.mp4 --parts --no-pretrained --out more.csv")
    fill_in("more.csv", friday)
    kcnn(f"train labels.csv --more-labels kept.csv --more-labels more.csv --out run2 {QUICKLY}")
    kcnn("export run2 --out new.onnx --good ok --no-unfamiliar")

    for seed, kind in enumerate(("ok", "spot", "line"), 3):
        record(f"test/{kind}/clip.mp4", [kind] * 10, seed)
    (comparison,) = json.loads(kcnn("eval old.onnx new.onnx test --parts --fail-if-worse --json"))["comparisons"]
    lines = comparison["rejecting"]["escapes_by_kind"]["line"]
    assert lines["second"]["count"] == 0 and lines["significant"]
    assert rejected("new.onnx", "test/line/clip.mp4") == [True] * 10
    assert sum(rejected("new.onnx", "test/ok/clip.mp4")) <= 1
    with pytest.raises(SystemExit, match="3"):
        kcnn("eval new.onnx old.onnx test --parts --fail-if-worse")
