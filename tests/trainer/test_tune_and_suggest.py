import csv
import json

import numpy as np
import pytest

from kcnn.cli import main
from kcnn.errors import KcnnError
from kcnn.trainer import Run, train, tune, tuning
from kcnn.trainer.auto import tuned as tuned_teacher
from kcnn.trainer.loop.batches import Batches
from tests.trainer.shapes import QUICK, examples, write_folder

FLAGS = ["--steps", "30", "--batch-size", "16", "--device", "cpu", "--kernel", "rbf", "--folds", "0", "--no-pretrained"]


def test_tune_picks_the_rate_that_learns_and_train_takes_it(tmp_path, capsys):
    data, tuned = write_folder(tmp_path / "data", 5), tmp_path / "tuned.json"
    rates = ["--learning-rates", "1e-9", "0.01", "1e6", "--deltas", "0.1"]
    main(["tune", str(data), "--out", str(tuned), *rates, *FLAGS])
    best = json.loads(capsys.readouterr().out)
    assert (best["learning_rate"], best["delta"]) == (0.01, 0.1)
    assert len(json.loads(tuned.read_text())["trials"]) == 2  # The third diverged.
    settings = train(data, tmp_path / "run", tuned=tuned, gamma=5.0, **QUICK | {"steps": 1}).settings
    assert (settings["learning_rate"], settings["delta"], settings["gamma"]) == (0.01, 0.1, 5.0)
    assert settings["arch"] == json.loads(tuned.read_text())["arch"] == "compact"
    with pytest.raises(KcnnError, match="settings for compact alone"):
        train(data, tmp_path / "other", tuned=tuned, arch="compact-small")
    with pytest.raises(KcnnError, match="exists"):
        tune(data, tuned)


def test_tune_moves_each_setting_and_never_trains_on_the_fold_that_it_scores(tmp_path, monkeypatch):
    pools, start = [], Batches.__init__

    def record(self, *arguments, **options):
        start(self, *arguments, **options)
        pools.append(set(range(60)) - set(np.concatenate(self.passes)))

    monkeypatch.setattr(Batches, "__init__", record)
    trials = tune(examples(), tmp_path / "tuned.json", **QUICK | {"steps": 1})["trials"]
    assert len(trials) == 7
    assert all(len({trial[key] for trial in trials}) >= 3 for key in ("learning_rate", "gamma", "delta"))
    assert sorted(row for pool in pools[:5] for row in pool) == [i for i, e in enumerate(examples()) if e.label]


def test_each_fold_of_tune_is_taught_by_the_tuned_network_that_never_saw_it(tmp_path, monkeypatch):
    monkeypatch.setattr(tuned_teacher, "GOOD_ENOUGH", 2)
    monkeypatch.setattr(tuned_teacher, "CLEAR_LEAD", np.inf)
    found = []

    def record(plan, data, prior, fit=tuning.fit, **options):
        (own,) = (each for each in prior.tuned_answers if np.array_equal(each.targets == -2, data.targets == -2))
        found.append(prior._tuned_logits(data.teacher_targets).equal(own.logits))
        return fit(plan, data, prior, **options)

    monkeypatch.setattr(tuning, "fit", record)
    with np.errstate(invalid="ignore"):
        tune(examples(), tmp_path / "a.json", learning_rates=[0.01], steps=2, batch_size=8, pretrained=False)
    assert found == [True] * 4


def test_suggestions_are_a_csv_that_train_reads_back_once_labelled(tmp_path, capsys):
    data, pool = write_folder(tmp_path / "data", 3), write_folder(tmp_path / "pool", 10, seed=1)
    sheet, common = tmp_path / "next.csv", ["train", str(data), "--unlabeled", str(pool), *FLAGS]
    main([*common, "--out", str(tmp_path / "first")])
    main(["suggest", str(tmp_path / "first"), "--count", "6", "--out", str(sheet)])
    rows = list(csv.DictReader(sheet.read_text(encoding="utf-8-sig").splitlines()))
    assert len({row["path"] for row in rows}) == 6
    assert all(row["path"].startswith("pool/") and not row["label"] for row in rows)
    assert [row["chosen"] for row in rows] == ["unsure"] * 3 + ["random"] + ["unsure"] * 2

    capsys.readouterr()
    main(["suggest", str(tmp_path / "first"), "--count", "6"])
    assert len(capsys.readouterr().out.splitlines()) == 7

    sheet.write_text("path,label\n" + "".join(f"{row['path']},{row['path'].split('/')[1]}\n" for row in rows))
    main([*common, "--out", str(tmp_path / "second"), "--more-labels", str(sheet), "--init", str(tmp_path / "first")])
    metrics = Run.open(tmp_path / "second").metrics
    assert (metrics["labelled"], metrics["images"]) == (15, 39)
    with pytest.raises(SystemExit):
        main(["suggest", str(tmp_path / "second"), "--out", str(sheet)])
    assert "may hold labels" in capsys.readouterr().err
