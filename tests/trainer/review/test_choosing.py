"""What `suggest` picks."""

import csv

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from kcnn.cli import main
from kcnn.trainer.review import choosing
from tests.trainer.shapes import write_folder


@pytest.mark.parametrize("with_scores", [False, True])
def test_each_pick_reduces_the_variance_most(with_scores):
    random = np.random.default_rng(0)
    points = F.normalize(torch.tensor(random.normal(size=(30, 12))))
    scores = torch.tensor(random.dirichlet([1, 1], 30)).float() if with_scores else None
    doubt, kernel = torch.ones(30), choosing.similarity(points, points)
    if with_scores:
        doubt = (1.001 - scores.diff()[:, 0].abs()) * (scores / scores[:3].sum(0).clamp(min=1)).sum(1)

    def variance(rows):
        fitted = torch.linalg.solve(kernel[rows][:, rows] + choosing.NOISE * torch.eye(len(rows)), kernel[rows])
        return float((doubt * (kernel - kernel[:, rows] @ fitted).diag())[3:].sum())

    rows = [0, 1, 2]
    for _ in range(8):
        rows.append(max(set(range(30)) - {*rows}, key=lambda r: doubt[r] * (variance(rows) - variance([*rows, r]))))
    assert choosing.pick(points, np.arange(30) < 3, scores, 8, np.arange(30)).tolist() == rows[3:]


def test_no_group_is_asked_about_twice_while_another_is_left():
    points, units = F.normalize(torch.tensor(np.random.default_rng(0).normal(size=(20, 8)))), np.arange(20) // 4
    rows = choosing.pick(points, np.arange(20) == 0, None, 99, units)
    assert sorted(units[rows[:4]]) == [1, 2, 3, 4] and sorted(rows) == [*range(1, 20)]


def test_two_rounds_from_a_pile_with_no_run(tmp_path):
    pile, first, second = write_folder(tmp_path / "pile", 8), tmp_path / "first.csv", tmp_path / "second.csv"

    def suggested(out, *flags):
        main(["suggest", str(pile), "--out", str(out), "--no-pretrained", "--group-pattern", r"0-(\d\d\d)", *flags])
        return list(csv.DictReader(out.read_text(encoding="utf-8-sig").splitlines()))

    rows = suggested(first, "--count", "4")
    assert {row["path"].split("/")[1] for row in rows} == {"across", "aslant", "down"}
    assert all(row["chosen"] == "typical" and row["group"].lstrip("'") == row["path"][-7:-4] for row in rows)
    first.write_text("path,label\n" + "".join(f"{row['path']},{row['path'].split('/')[1]}\n" for row in rows))
    more = suggested(second, "--count", "99", "--more-labels", str(first))
    assert len({row["path"] for row in rows + more}) == len(rows + more) == 24
    assert [row["chosen"] for row in more] == ["unsure", "unsure", "unsure", "random"] * 5
