"""The run folder: nothing is lost, and nothing is silently wrong."""

import json
import os
import re
import resource
import shutil
import stat
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from kcnn.cli import main
from kcnn.errors import KcnnError
from kcnn.trainer import Run, train
from kcnn.trainer.loop import steps
from kcnn.trainer.request import Request
from kcnn.trainer.runs import folder
from kcnn.trainer.runs.run import NEXT
from tests.trainer.shapes import QUICK, examples, same_weights, write_folder

SHORT = QUICK | {"steps": 1}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    before = os.umask(0o027)
    try:
        return train(examples(), tmp_path_factory.mktemp("run"), **SHORT)
    finally:
        os.umask(before)


def test_every_file_follows_the_umask(run):
    assert {stat.S_IMODE(path.stat().st_mode) for path in run.folder.glob("[!.]*")} == {0o640}


def test_nothing_is_overwritten_unasked(tmp_path):
    first = train(examples(), tmp_path / "run", **QUICK | {"steps": 1}).read("weights")
    with pytest.raises(KcnnError, match="holds a run already"):
        train(examples(), tmp_path / "run", **QUICK)
    with pytest.raises(KcnnError, match="is not a run folder"):
        train(examples(), tmp_path, overwrite=True, **QUICK)
    second = train(examples(), tmp_path / "run", overwrite=True, **QUICK | {"steps": 2}).read("weights")
    assert not first["network.beta.weight"].equal(second["network.beta.weight"])


def test_a_damaged_or_newer_run_is_refused(run, tmp_path):
    fields = json.loads((run.folder / "run.json").read_text())
    for text, message in (
        ("{", "damaged"),
        ("[]", "damaged"),
        (json.dumps(fields | {"format_version": 99}), "Upgrade"),
    ):
        (tmp_path / "run.json").write_text(text)
        with pytest.raises(KcnnError, match=message):
            Run.open(tmp_path)
    (tmp_path / "run.json").write_text(json.dumps(fields))
    (tmp_path / "weights.safetensors").write_bytes(run.path("weights").read_bytes()[:5000])
    with pytest.raises(KcnnError, match=r"weights\.safetensors is missing or damaged"):
        Run.open(tmp_path).network()


def test_the_weights_of_another_run_are_refused(run, tmp_path):
    mixed = Run.open(shutil.copytree(run.folder, tmp_path / "mixed"))
    mixed.write("weights", {name: -value for name, value in run.read("weights").items()})
    with pytest.raises(KcnnError, match=r"not the weights that run\.json describes"):
        Run.open(mixed.folder).network()


def test_a_second_run_on_one_folder_is_refused_while_the_first_works(run, tmp_path, monkeypatch):
    read = Request.load

    def with_a_rival(*arguments, **options):
        monkeypatch.setattr(Request, "load", read)
        with pytest.raises(KcnnError, match="Another `kcnn train` is writing"):
            train(examples(), tmp_path / "new", overwrite=True, seed=1, **SHORT)
        return read(*arguments, **options)

    monkeypatch.setattr(Request, "load", with_a_rival)
    assert same_weights(train(examples(), tmp_path / "new", **SHORT), run)


def test_a_folder_that_cannot_be_written_is_refused_before_the_data_is_read(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(KcnnError, match=r"file.run cannot be written"):
        train(tmp_path / "no such data", tmp_path / "file" / "run", **SHORT)


def test_a_crash_while_a_run_replaces_another_leaves_the_new_one_whole(run, tmp_path):
    out = shutil.copytree(run.folder, tmp_path / "run")
    new = train(examples(), out / NEXT, seed=1, **SHORT)
    shutil.copy(new.path("weights"), out)
    expected = new.network().beta.weight
    assert Run.open(out).network().beta.weight.equal(expected)
    folder.promote(out)
    assert Run.open(out).network().beta.weight.equal(expected)
    assert not (out / NEXT).exists()


def test_divergence_and_collapse_stop_the_run_with_advice_and_leave_nothing(tmp_path):
    with pytest.raises(KcnnError, match=r"The loss is (nan|inf).*lower --learning-rate"):
        train(examples(), tmp_path, learning_rate=1e6, **QUICK)
    blank = [replace(e, source=np.full((16, 16), 128, np.uint8)) for e in examples()]
    with pytest.raises(KcnnError, match="features collapsed"):
        train(blank, tmp_path, augment="none", **QUICK)
    assert {path.name for path in tmp_path.iterdir()} <= {folder.LOCK}


def test_a_run_that_diverges_after_a_checkpoint_does_not_block_the_next(tmp_path, monkeypatch):
    check = steps.check_health

    def diverge_late(step, loss, spread):
        check(step, np.nan if (tmp_path / "checkpoint.safetensors").exists() else loss, spread)

    with monkeypatch.context() as patch, pytest.raises(steps.DivergedError):
        patch.setattr(steps, "CHECKPOINT_SECONDS", 0)
        patch.setattr(steps, "check_health", diverge_late)
        train(examples(), tmp_path, **QUICK)
    assert train(examples(), tmp_path, learning_rate=1e-3, **SHORT).finished


@contextmanager
def files_limited_to(size):
    """A write past `size` bytes fails as on a full disk, with an error that names no file."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_gives_one_line_with_the_path_and_blocks_no_later_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("KCNN_CACHE", str(tmp_path / "cache"))
    data, out = write_folder(tmp_path / "data", 8), tmp_path / "run"
    command = f"train {data} --out {out} --steps 1 --kernel rbf --validation 0.2 --device cpu".split()

    def fails_at(size):
        with files_limited_to(size), pytest.raises(SystemExit):
            main(command)
        *progress, line = capsys.readouterr().err.splitlines()
        assert "Traceback" not in "".join(progress)
        return re.fullmatch(rf"kcnn: .*File too large: '{re.escape(str(tmp_path))}/(.*)'", line)[1]

    assert re.fullmatch(r"cache/images/\w+\.npy", fails_at(200))
    assert re.fullmatch(r"cache/images/\w+\.records", fails_at(2000))
    assert re.fullmatch(r"cache/priors/\w+\.rows", fails_at(10_000))
    assert fails_at(50_000) == "run/checkpoint.safetensors"
    assert fails_at(2000) == "cache"  # The run's own copy of the pixels, which has no name.
    main(command)
    assert Run.open(out).finished
    assert not [path for path in tmp_path.rglob(".*") if path.name != folder.LOCK]


def test_only_what_kcnn_wrote_is_removed(run, tmp_path, monkeypatch):
    monkeypatch.setenv("KCNN_CACHE", str(tmp_path))
    monkeypatch.setenv("KCNN_CACHE_GB", "0")
    shutil.copytree(run.folder, tmp_path / "old")
    names = ["new/.20240131.notes", "new/.20240131.run.json", "new/.lock", "images/cat/1.png", "images/.notes"]
    mine = [tmp_path / name for name in [*names, "old/next/plan.txt", "other/run.json"]]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('{"mine": 1}')
    for out, message in {"new": "does not exist", "old": "next is not kcnn's", "other": "not a run folder"}.items():
        with pytest.raises(KcnnError, match=message):
            train(tmp_path / "no data", tmp_path / out, overwrite=True, **SHORT)
    assert {path.read_text() for path in mine} == {'{"mine": 1}'}


def test_a_cache_that_cannot_be_written_names_its_variable(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("KCNN_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(KcnnError, match=r"home/\.cache/kcnn cannot be written.*KCNN_CACHE"):
        train(examples(), tmp_path / "run", **SHORT)
