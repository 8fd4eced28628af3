"""A project that is moved or copied finds its own images."""

import json
import shutil
from pathlib import Path

import pytest

from kcnn.errors import KcnnError
from kcnn.trainer import Run
from kcnn.trainer.review.reopening import reopen
from tests.trainer.shapes import write_folder

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture(params=[1, 2, 3], ids="format {}".format)
def project(request, tmp_path):
    """Its run is in runs/first, and its data is in data/ and pool/."""
    project = tmp_path / "a" / "b" / "project"
    folder = shutil.copytree(RELEASED / str(min(request.param, 2)) / "run", project / "runs" / "first")
    write_folder(project / "data", 2)
    shutil.copytree(project / "data" / "down", project / "pool")
    fields = json.loads((folder / "run.json").read_text())
    fields["settings"] |= {"data": str(project / "data"), "unlabeled": [str(project / "pool")], "validation": None}
    (folder / "run.json").write_text(json.dumps(fields))
    if request.param == 3:
        Run.open(folder).save()
        assert json.loads((folder / "run.json").read_text())["settings"]["unlabeled"] == ["../../pool"]
    return project


def folders(run, start, **options):
    examples = reopen(Run.open(run), **options).examples
    return {example.source.relative_to(start).parts[0] for example in examples}


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_project_lists_its_own_images(project, carry):
    new = carry(project, project.with_name("renamed"))
    assert folders(new / "runs" / "first", new) == {"data", "pool"}


def test_a_run_that_moves_alone_finds_its_data_where_it_was(project, tmp_path):
    run = shutil.move(project / "runs" / "first", tmp_path / "best")
    assert folders(run, project) == {"data", "pool"}


def test_what_lay_beside_the_data_follows_it(project, tmp_path, caplog):
    run = shutil.move(project / "runs" / "first", tmp_path / "best")
    new = shutil.move(project, tmp_path / "a" / "disk")
    with pytest.raises(KcnnError, match="If it moved, give --data"):
        reopen(Run.open(run))
    assert folders(run, new, data=new / "data") == {"data", "pool"}
    shutil.rmtree(new / "pool")
    assert folders(run, new, data=new / "data") == {"data"}
    assert "pool, which does not exist" in caplog.text


def test_paths_of_another_system(tmp_path):
    folder = shutil.copytree(RELEASED / "2" / "run", tmp_path / "run")
    (tmp_path / "photos").mkdir()
    fields = json.loads((folder / "run.json").read_text())
    fields["settings"]["data"] = "C:\\Users\\someone\\project\\photos"
    (folder / "run.json").write_text(json.dumps(fields))
    assert Run.open(folder).settings["data"] == str(tmp_path / "photos")
