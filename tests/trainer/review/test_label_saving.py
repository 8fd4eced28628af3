"""No label that `kcnn label` has acknowledged is lost, whatever else writes to its CSV."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from kcnn import ImageError
from kcnn.datasets import read_dataset
from kcnn.trainer.review import embedding
from kcnn.trainer.review.labelling.views import state_of
from tests.models import picture
from tests.trainer.review.labelling import give, opened, saved


@pytest.fixture
def pile(tmp_path):
    (tmp_path / "pile").mkdir()
    for number in range(10, 50):
        (tmp_path / "pile" / f"{number}.png").write_bytes(picture((5 * number, 0, 0)))
    return tmp_path / "pile"


def test_two_commands_on_one_pile_keep_each_others_labels(pile):
    selectors = [opened(pile, look=False)[0] for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda side: [give(selectors[side], row, "ab"[side]) for row in range(side, 40, 2)], range(2)))
    assert saved(selectors[0]) == {f"{10 + row}.png": "ab"[row % 2] for row in range(40)}


@pytest.mark.parametrize("restarted", [False, True])
def test_labels_come_back_after_a_spreadsheet_saves_an_older_copy_and_its_edits_stay(pile, restarted, caplog):
    selector, _ = opened(pile, look=False)
    for row in range(4):
        give(selector, row, "cat")
    sheet, lines = selector.labels.path, selector.labels.path.read_text("utf-8").splitlines(keepends=True)
    for row, label in ((2, "hen"), (4, "dog"), (5, "dog")):
        give(selector, row, label)
    for row in (6, 3):
        selector.labels.undo(give(selector, row, "dog"))
    sheet.write_text(
        "".join(line.replace("11.png,cat", "11.png,fox") for line in lines if "10.png" not in line), "utf-8"
    )
    read_dataset(sheet)
    assert "lacks the last 3 labels" in caplog.text
    selector = opened(pile, look=False)[0] if restarted else selector
    selector.labels.refresh()
    assert saved(selector) == {"11.png": "fox", "12.png": "hen", "13.png": "cat", "14.png": "dog", "15.png": "dog"}
    assert set(saved(selector, "chosen").values()) == {"grid"} and "Put back 3 labels" in state_of(selector)["problem"]


def test_a_label_that_is_blanked_and_a_csv_that_is_deleted_stay_so(pile):
    give(selector := opened(pile, look=False)[0], 0, "cat")
    selector.labels.path.write_text(selector.labels.path.read_text("utf-8").replace(",cat,", ",,"), "utf-8")
    assert not saved(opened(pile, look=False)[0])
    selector.labels.path.unlink()
    give(again := opened(pile, look=False)[0], 1, "dog")
    assert saved(opened(pile, look=False)[0]) == saved(again) == {"11.png": "dog"}


def test_a_label_that_is_changed_back_by_hand_stays_so_and_a_moved_project_has_lost_nothing(pile, tmp_path, caplog):
    selector, _ = opened(pile, look=False)
    for label in ("bad", "ok"):
        give(selector, 0, label)
    selector.labels.path.write_text(selector.labels.path.read_text("utf-8").replace(",ok,", ",bad,"), "utf-8")
    moved = shutil.copytree(tmp_path, tmp_path / "moved", ignore=shutil.ignore_patterns("moved"))
    read_dataset(moved / "pile-labels.csv")
    assert saved(opened(moved / "pile", look=False)[0]) == {"10.png": "bad"} and "older copy" not in caplog.text


def test_the_labels_of_another_pile_in_the_same_csv_come_back_too(pile, tmp_path):
    other = shutil.copytree(pile, tmp_path / "other")
    first, second = (opened(each, look=False, out=tmp_path / "both.csv")[0] for each in (pile, other))
    give(first, 0, "cat")
    older = first.labels.path.read_bytes()
    give(second, 1, "dog")
    give(first, 2, "hen")
    first.labels.path.write_bytes(older)
    first.labels.refresh()
    assert saved(first) == {"10.png": "cat", "11.png": "dog", "12.png": "hen"}


def test_a_linked_csv_stays_a_link(pile, tmp_path):
    (link := tmp_path / "pile-labels.csv").symlink_to(shared := tmp_path / "shared.csv")
    give(opened(pile, look=False)[0], 0, "cat")
    assert link.is_symlink() and "10.png,cat" in shared.read_text("utf-8")


def test_an_image_that_could_not_be_read_once_is_tried_again(pile, monkeypatch):
    def unreliable(source, recipe, load=embedding.load_image):
        if source.name == "10.png":
            raise ImageError("Input/output error")
        return load(source, recipe)

    with monkeypatch.context() as patch:
        patch.setattr(embedding, "load_image", unreliable)
        assert len(opened(pile)[0].worker.embedder.failures) == 1
    assert not opened(pile)[0].worker.embedder.failures


def test_labels_come_back_although_the_csv_was_gone_for_a_moment(pile):
    give(selector := opened(pile, look=False)[0], 0, "cat")
    older = selector.labels.path.read_bytes()
    give(selector, 1, "dog")
    selector.labels.path.unlink()
    selector.labels.refresh()
    selector.labels.path.write_bytes(older)
    selector.labels.refresh()
    assert saved(selector) == {"10.png": "cat", "11.png": "dog"}
