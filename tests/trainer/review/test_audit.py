"""`kcnn audit`, and the answers that it rests on."""

import csv
import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from kcnn.datasets import read_dataset
from kcnn.files import relative_path
from kcnn.trainer import train
from kcnn.trainer.data.targets import evenly
from kcnn.trainer.priors import regression
from kcnn.trainer.review import audit, doubt
from tests.trainer.review.spots import WRONG
from tests.trainer.shapes import QUICK, examples

RELEASED = Path(__file__).parents[2] / "released" / "1" / "run"


@pytest.mark.parametrize("most_fitted", [1000, 40])
def test_copies_do_not_vouch_for_each_other(most_fitted, monkeypatch):
    """Meaningless labels, each on three copies. A left-out group's answers do not depend on its own label."""
    monkeypatch.setattr(regression, "MOST_FITTED", most_fitted)
    monkeypatch.setattr(doubt, "ROUNDS", 1)
    monkeypatch.setattr(doubt, "SCALES", (1.0,))
    random, units = np.random.default_rng(0), np.arange(120) // 3
    factor = F.normalize(torch.tensor(random.normal(size=(40, 200))).float())[units]
    targets = units % 2
    logits = doubt.kernel_logits([factor[:, None].numpy()], targets, 2, units)
    assert (logits.argmax(1).numpy() == targets).mean() < 0.65

    fitted = evenly(targets, most_fitted)
    u, y = F.pad(factor, [0, 1], value=1), F.one_hot(torch.tensor(targets)) - 0.5
    for row in range(0, 120, 7):
        rest = fitted[units[fitted] != units[row]]
        a = torch.linalg.solve(u[rest] @ u[rest].T + regression.NOISE * torch.eye(len(rest)), y[rest])
        torch.testing.assert_close(logits[row], u[row] @ u[rest].T @ a, atol=1e-3, rtol=0)


def test_the_doubt_is_bayes_rule():
    chance = doubt.log_odds(torch.tensor([[0.01, 0.9, 0.09]]).log(), torch.tensor([0])).sigmoid()
    assert float(chance) == pytest.approx(0.025 * 0.99 / (0.025 * 0.99 + 0.95 * 0.01), rel=1e-5)


@pytest.mark.parametrize("most_fitted", [1000, 60])
def test_wrong_labels_come_first_whether_or_not_they_are_fitted(most_fitted, monkeypatch):
    monkeypatch.setattr(regression, "MOST_FITTED", most_fitted)
    truth, random = np.arange(200) % 4, np.random.default_rng(0)
    factor = F.normalize(torch.tensor(5 * np.eye(4, 30)[truth] + random.normal(size=(200, 30))).float())
    targets, wrong = truth.copy(), random.permutation(200)[:10]
    targets[wrong] = (truth[wrong] + 1) % 4
    logits = doubt.kernel_logits([factor[:, None].numpy()], targets, 4, np.arange(200))
    odds = doubt.log_odds(logits, torch.tensor(targets))
    assert set(wrong) <= set(odds.argsort(descending=True)[:12].tolist())


def test_a_judge_that_knows_nothing_does_not_spoil_one_that_does():
    targets = torch.arange(300) % 3
    good, noise = 4.0 * F.one_hot(targets), 8 * torch.randn(300, 3, generator=torch.Generator().manual_seed(0))
    assert doubt.blend_logits(good, noise, targets).equal(good) and doubt.blend_logits(noise, good, targets).equal(good)


def test_the_misfiled_images_are_listed_first(kcnn, spots_run, tmp_path):
    misfiled = {relative_path(Path(spots_run.settings["data"], name), Path()): label for name, label in WRONG.items()}
    status, out, err = kcnn("audit", spots_run.folder, "--csv")
    rows = list(csv.DictReader(io.StringIO(out)))
    assert (status, len(rows)) == (0, 38) and "Probably wrong: 2 of 38 labels" in err
    assert {row["path"]: row["guess"] for row in rows[:2]} == misfiled
    assert [float(row["doubt"]) for row in rows] == sorted((float(row["doubt"]) for row in rows), reverse=True)
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    (tmp_path / "audit.csv").write_text(out, encoding="utf-8")
    assert all(e.label == e.source.parent.name for e in read_dataset(tmp_path / "audit.csv"))

    header, *lines = kcnn("audit", spots_run.folder)[1].splitlines()
    assert header.split() == ["doubt", "label", "guess", "path"]
    assert {line.split(maxsplit=3)[3] for line in lines} == set(misfiled)


@pytest.mark.parametrize(("kernel", "checked"), [("rbf", 30), ("none", 6)])
def test_held_out_labels_are_checked_and_the_unchecked_are_counted(kernel, checked, kcnn):
    data = [*examples(10, 0), replace(examples(1, 0, seed=1)[0], label="alone")]
    run = train(data, "run", validation=0.19, **QUICK | {"kernel": kernel, "steps": 2, "folds": 0})
    found = audit.read(run)
    assert (len(found.findings), found.unchecked) == (checked, 31 - checked)
    assert all(finding.path.startswith(finding.label) for finding in found.findings)
    assert f"Not checked: {31 - checked} label" in kcnn("audit", "run")[2]


def test_a_run_without_an_audit_says_why(kcnn, spots_run):
    status, out, err = kcnn("audit", RELEASED)
    assert (status, out) == (1, "") and "Train it again" in err
    Path(shutil.copytree(spots_run.folder, "run"), "audit.json").write_text("{")
    status, _, err = kcnn("audit", "run")
    assert status == 1 and "audit.json is missing or damaged" in err


@pytest.mark.parametrize("released", [False, True])
def test_a_copied_project_lists_its_own_images(released, kcnn, spots_run):
    copy = Path(shutil.copytree(spots_run.folder.parent, "copy"))
    stored = json.loads((copy / "run/audit.json").read_bytes())
    assert all(row[0].startswith("../data/") for row in stored["rows"])
    if released:
        rows = [[str((spots_run.folder / row[0]).resolve()), *row[1:5]] for row in stored["rows"]]
        (copy / "run/audit.json").write_text(json.dumps(stored | {"columns": stored["columns"][:5], "rows": rows}))

    def listed(*flags):
        return {line.split(maxsplit=3)[3] for line in kcnn("audit", "copy/run", *flags)[1].splitlines()[1:]}

    assert listed() == {f"copy/data/{name}" for name in WRONG}
    (copy / "data").rename("elsewhere")
    assert listed("--data", "elsewhere") == {f"elsewhere/{name}" for name in WRONG}
