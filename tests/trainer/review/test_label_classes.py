"""The classes of `kcnn label` keep their names and keys through a restart, and beside a second command."""

import pytest

from kcnn.errors import KcnnError
from kcnn.trainer.review.labelling import labels as stores
from kcnn.trainer.review.labelling.labels import StaleError
from kcnn.trainer.review.labelling.views import state_of
from tests.trainer.review.labelling import give, opened, saved
from tests.trainer.review.spots import each_class, write_spots

GIVEN = ["ok", "scrach", "dent"]


@pytest.fixture
def start(tmp_path):
    pile = write_spots(tmp_path, each_class(2, "pile"), 0) / "pile"
    return lambda classes=GIVEN: opened(pile, classes, look=False)[0]


def keys(selector):
    selector.labels.refresh()
    return {each["key"]: each["name"] for each in state_of(selector)["classes"]}


def test_renames_merges_and_keys_outlast_a_restart(start):
    selector = start()
    for row, label in enumerate([*GIVEN, "zinc", "bent"]):
        give(selector, row, label)
    selector.labels.rename("scrach", "scrtch", merge=False)
    selector.labels.rename("scrtch", "scratch", merge=False)
    selector.labels.rename("dent", "bent", merge=True)
    wanted = {"1": "ok", "2": "scratch", "4": "zinc", "5": "bent"}
    assert keys(selector) == keys(start()) == keys(start([])) == keys(start(GIVEN[::-1])) == wanted
    assert keys(start(["ok", "new"])) == wanted | {"6": "new"}


@pytest.mark.parametrize("renamed", [True, False])
def test_the_same_command_starts_although_no_label_has_a_name_that_it_gives(start, renamed):
    give(selector := start(["a"]), 0, "a" if renamed else "b")
    if renamed:
        selector.labels.rename("a", "b", merge=False)
    assert keys(start(["a"])) == ({"1": "b"} if renamed else {"1": "a", "2": "b"})


def test_an_undone_rename_is_forgotten_and_an_old_name_can_be_used_again(start):
    give(selector := start(), 0, "dent")
    merge = selector.labels.rename("dent", "ok", merge=True)
    selector.labels.undo(merge)
    assert keys(start()) == dict(zip("123", GIVEN, strict=True))
    selector.labels.redo(merge)
    assert keys(start()) == {"1": "ok", "2": "scrach"} and [*saved(selector).values()] == ["ok"]
    give(selector, 1, "dent")
    assert keys(start()) == {"1": "ok", "2": "scrach", "4": "dent"}


def test_a_second_command_follows_a_rename_and_keeps_its_own_keys(start):
    one, two = start(), start(GIVEN[::-1])
    change = give(two, 0, "scrach")
    two.labels.undo(change)
    one.labels.rename("scrach", "scratch", merge=False)
    assert keys(two) == {"1": "dent", "2": "scratch", "3": "ok"}
    with pytest.raises(StaleError):
        two.labels.redo(change)


def test_an_older_copy_of_the_csv_brings_back_no_old_class(start):
    give(selector := start(), 0, "scrach")
    older = selector.labels.path.read_bytes()
    selector.labels.rename("scrach", "scratch", merge=False)
    selector.labels.path.write_bytes(older)
    assert keys(start()) == {"1": "ok", "2": "scratch", "3": "dent"}


def test_deleting_the_csv_forgets_the_classes_and_a_damaged_list_is_named(start):
    (selector := start()).labels.rename("ok", "good", merge=False)
    (store,) = selector.labels.path.parent.glob(".*.classes")
    store.write_text("[")
    with pytest.raises(KcnnError, match=r"\.classes is damaged"):
        start()
    selector.labels.path.unlink()
    assert [*keys(start()).values()] == GIVEN


def test_a_label_that_reached_the_csv_counts_although_the_list_cannot_be_written(start, monkeypatch, caplog):
    monkeypatch.setattr(stores, "write_classes", lambda sheet, classes: (sheet / "below a file").touch())
    give(selector := start(), 0, "ok")
    assert [*saved(selector).values()] == ["ok"] and "The labels are saved, but" in caplog.text
