"""`kcnn label`: what it offers, what it writes, its server and the command."""

import io
import os
import shlex
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import uvicorn
from PIL import Image

from kcnn.datasets import Example, read_dataset, read_sheet
from kcnn.errors import KcnnError
from kcnn.images.previews import full_size
from kcnn.keeping import Keeper, Offer
from kcnn.recipe import Recipe
from kcnn.trainer import Run
from kcnn.trainer.review.labelling import features, server
from kcnn.trainer.review.labelling import labels as stores
from kcnn.trainer.review.labelling.labels import Labels, StaleError
from kcnn.trainer.review.labelling.selector import Choice, Selector
from kcnn.trainer.review.labelling.views import View, shortcut_keys, show
from tests.clips import blocks, write_clip
from tests.trainer.review.labelling import TICKET, give, opened, saved, serving, truth
from tests.trainer.review.spots import COLOURS, ODD, WRONG, each_class, write_spots


@pytest.fixture
def pile(tmp_path):
    return write_spots(tmp_path, each_class(12, "pile"), 0) / "pile"


def name_of(selector, row):
    return selector.labels.examples[row].source.name


def test_from_no_labels_the_guesses_become_right_and_a_quarter_are_random(pile):
    selector, _ = opened(pile, group_pattern="(.)-")
    assert not show(selector, View("next"))["cards"][0]["likely"]
    for _ in range(12):
        row = selector.next(())
        give(selector, row, truth(name_of(selector, row)))
    chosen = [*saved(selector, "chosen").values()]
    assert chosen.count("random") == 3 and set(chosen) == {"random", "typical", "unsure"}
    assert all(group == name[0] for name, group in saved(selector, "group").items())
    guesses = [(card, label) for label in COLOURS for card in show(selector, View("guessed", 99, label=label))["cards"]]
    assert len(guesses) == 24 and sum(truth(card["name"]) == label for card, label in guesses) >= 22
    like = show(selector, View("like", 4, row=row))
    assert {truth(card["name"]) for card in like["cards"]} == {like["label"]} == {selector.labels.label(row)}
    assert saved(opened(pile, look=False)[0]) == saved(selector)


def test_the_random_labels_are_the_same_images_whatever_the_grids_took(pile):
    order = opened(pile, look=False)[0].worker.embedder.shuffled.tolist()
    selector, _ = opened(pile, ["red"])
    easy = [row for row in order if truth(name_of(selector, row)) == "red"]
    selector.save([Choice(row, None, "grid") for row in easy], "red", False)
    while (row := selector.random(())) is not None:
        give(selector, row, "other")
    random = {name for name, how in saved(selector, "chosen").items() if how == "random"}
    assert random == {name_of(selector, row) for row in order[: len(random)]}
    assert len(random) >= len(saved(selector)) / 4 and "red" in map(truth, random)
    selector.save([Choice(row, None, "grid") for row in order if not selector.labels.label(row)], "other", False)
    assert set(saved(selector, "chosen").values()) == {"random"}


def test_images_that_were_picked_before_keep_their_word(pile):
    table = pile.with_name("picked.csv")
    table.write_text("path,chosen,group\npile/0-0.png,unsure,a\npile/1-0.png,random,b\npile/2-0.png,rejected,c\n")
    selector, _ = opened(table)
    assert name_of(selector, selector.next(())) == "1-0.png"
    while (row := selector.next(())) is not None:
        give(selector, row, "red")
    assert saved(selector, "chosen") == {"0-0.png": "unsure", "1-0.png": "random", "2-0.png": "rejected"}
    assert saved(selector, "group") == {"0-0.png": "a", "1-0.png": "b", "2-0.png": "c"}


def test_a_clip_and_kept_images_are_labelled_as_they_are(tmp_path):
    clip = write_clip(tmp_path / "line.avi", [blocks(seed) for seed in range(4) for _ in range(3)])
    with Keeper(tmp_path / "kept", share=0) as keeper:
        keeper.offer(Offer(blocks(9), blocks(9), "a", "rejected"))
    selector, command = opened(clip, unlabeled=(tmp_path / "kept",))
    while (row := selector.next(())) is not None:
        assert full_size(selector.labels.examples[row].source, selector.worker.embedder.recipe).shape == (48, 64, 3)
        give(selector, row, "a")
    *frames, kept = sorted(
        read_dataset(tmp_path / "line-labels.csv"), key=lambda example: "kept" in Path(example.name).name
    )
    assert sorted(each.source.number // 3 for each in frames) == [0, 1, 2, 3] and all(each.group for each in frames)
    assert kept.chosen == "rejected" and command().count("--unlabeled") == 2
    assert opened(clip, look=False)[0].next(()) is None


def test_the_csv_keeps_other_rows_columns_and_edits(pile):
    odd = shutil.copy(pile / "0-0.png", pile / os.fsdecode(b"caf\xe9.png"))
    out = pile.with_name("pile-labels.csv")
    out.write_text("path;label;note\npile/0-0.png;cat;mine\npile/gone.png;cat;\n")
    selector, _ = opened(pile, look=False)
    row = {name_of(selector, row): row for row in range(37)}
    first = give(selector, row["0-0.png"], "dog")
    with out.open("a") as file:
        file.write("pile/0-1.png,hen\n")
    selector.labels.refresh()
    give(selector, row[odd.name], "=fox")
    assert saved(selector) == {"0-0.png": "dog", "gone.png": "cat", "0-1.png": "hen", odd.name: "=fox"}
    selector.labels.undo(first)
    selector.labels.rename("cat", "hen", merge=True)
    assert saved(selector) == {"0-0.png": "hen", "gone.png": "hen", "0-1.png": "hen", odd.name: "=fox"}
    assert read_sheet(out)[0].notes["note"] == "mine"
    with pytest.raises(StaleError, match="no class named cat"):
        selector.save([Choice(row["1-1.png"], None, "grid")], "cat", False)


def test_two_projects_do_not_share_a_csv(pile, tmp_path):
    give(selector := opened(pile, ["red"], look=False)[0], 0, "red")
    assert not saved(opened(shutil.copytree(pile, tmp_path / "other" / "pile"), look=False)[0])
    with pytest.raises(KcnnError, match="holds labels of other classes: red"):
        opened(pile, ["dent", "scratch"])
    assert selector.labels.path.resolve() == tmp_path / "pile-labels.csv"


def test_a_digit_means_one_class_and_never_starts_a_name():
    assert shortcut_keys(["a", None, *"bcdefghijk"]) == [*"1234567890", None, None]
    assert shortcut_keys(["0", "1", "10", "2", "3mm", "a"]) == ["0", None, None, "2", None, None]


def test_a_copied_run_asks_about_its_doubts_once_and_renames_its_classes(spots_run, tmp_path):
    run = shutil.copytree(spots_run.folder.parent, tmp_path / "copy") / "run"
    selector, _ = opened(run, count=2)
    for keep in (True, False):
        (card,) = show(selector, View("next"))["cards"]
        assert card["doubtful"] and card["likely"][0]["name"] == WRONG[card["name"]]
        give(selector, card["row"], card["label"] if keep else card["likely"][0]["name"])
    for _ in range(2):
        (card,) = show(selector, View("next"))["cards"]
        assert card["name"].startswith("unlabeled/") and card["likely"][0]["name"] == truth(card["name"])
        give(selector, card["row"], truth(card["name"]))
    assert all(row.example.source.resolve().is_relative_to(run.parent) for row in read_sheet(selector.labels.path))
    assert selector.next(()) is None and not opened(run, look=False)[0].doubts()
    selector.labels.rename(ODD, "blue", merge=False)
    assert opened(run, look=False)[0].labels.classes.count("blue") == 1
    assert [*saved(selector).values()].count("blue") >= 12


def test_labelling_starts_before_a_large_pile_is_seen(monkeypatch, tmp_path):
    """With 102 classes, whose labelled images the teacher takes first."""
    size, random = 20_000, torch.Generator().manual_seed(0)
    middles, looked = torch.randn(102, 1, 32, generator=random), []
    examples = [Example(f"{k}", tmp_path / f"{k}.png", f"c{k % 102}" if k < 204 else None) for k in range(size)]

    def chunks(rows):
        looked.extend(rows)
        yield rows, middles[rows % 102] + 0.1 * torch.randn(len(rows), 1, 32, generator=random)

    labels = Labels(examples, tmp_path / "labels.csv", (), ())
    order = np.random.default_rng(0).permutation(size)
    embedder = SimpleNamespace(examples=examples, shuffled=order, failures={}, chunks=chunks)
    selector = Selector(labels, features.FeatureWorker(embedder, lambda: labels.targets), {}, "", None)
    assert show(selector, View("next"))["cards"] and "still looking" in show(selector, View("cluster"))["why"]
    selector.worker.run(SimpleNamespace(is_set=lambda: len(looked) > 1500))
    grid = show(selector, View("guessed", 48, label="c7"))["cards"]
    assert len(grid) > 5 and {card["row"] % 102 for card in grid} == {7}
    assert len({card["row"] % 102 for card in show(selector, View("cluster", 48))["cards"]}) == 1


@pytest.mark.parametrize("region", [None, (0.1, 0.25, 0.95, 1)])
def test_zoom_has_every_pixel(region, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 5000, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    wanted = pixels[2:, 500:4750] if region else pixels
    np.testing.assert_array_equal(full_size(tmp_path / "a.png", Recipe(4, 4, region=region)), wanted)


def test_the_server_needs_its_token_and_counts_only_what_it_wrote(pile, monkeypatch):
    selector, command = opened(pile, ["red"])
    choice = {"label": "red", "images": [{"row": 0, "was": None, "how": "grid"}]}
    with serving(selector, command) as client:
        site = str(client.base_url.copy_with(path="/"))
        assert Image.open(io.BytesIO(client.get("full/0").content)).size == (32, 32)
        for path in ("", "state", "full/0", "tokem/", "é/state"):
            assert client.get(site + path).status_code == 403
        assert client.post(f"{site}labels", json=choice).status_code == 403
        assert [client.get(site + TICKET).status_code for _ in range(2)] == [307, 403]
        assert [client.get(f"small/{row}").status_code for row in (-1, 36)] == [404, 404]
        for label in (" ", "a\nb", 3, "a" * 201):
            assert client.post("labels", json=choice | {"label": label, "new": True}).status_code == 400
        assert client.post("labels", json=choice | {"label": "re"}).status_code == 409
        replies = client.get("").text + client.get("command").text + client.post("show", json={"kind": "next"}).text
        assert f'"{pile.parent}' not in replies and f" {pile.parent}" not in replies

        monkeypatch.setattr(stores, "write_sheet", lambda path, rows: Path(pile, "0-0.png", "a").touch())
        assert client.post("labels", json=choice).status_code == 500
        assert client.get("state").json()["state"]["labelled"] == 0
    assert not selector.labels.path.exists()


def test_a_wrong_label_from_the_page_comes_back_after_training(kcnn, pile, monkeypatch):
    create_app = server.create_app

    def label_and_stop(work):
        def stop(*_):
            raise KeyboardInterrupt

        monkeypatch.setattr(
            server, "create_app", lambda selector, *rest: (work(selector), create_app(selector, *rest))[1]
        )
        monkeypatch.setattr(uvicorn.Server, "run", stop)

    def label_most(selector):
        selector.worker.run(threading.Event())
        for row in range(36):
            if row % 12 < 10:
                give(selector, row, "red" if row == 0 else truth(name_of(selector, row)))

    label_and_stop(label_most)
    status, out, _ = kcnn("label", "pile", "--classes", "red", "green", "--no-pretrained", "--no-browser")
    assert status == 0 and out.startswith("Label at http://127.0.0.1:")
    words = shlex.split(out.partition("holds 30 labels. Next: kcnn ")[2])
    assert words == ["train", "pile-labels.csv", "--out", "run", "--unlabeled", "pile", "--no-pretrained"]
    assert kcnn(*words, "--steps", 1, "--kernel", "colour", "--folds", 0, "--device", "cpu")[0] == 0
    assert set(Run.open("run").labels) == set(COLOURS)

    def correct(selector):
        assert selector.next(()) == 0
        give(selector, 0, ODD)

    label_and_stop(correct)
    out = kcnn("label", "run", "--out", "pile-labels.csv", "--no-browser")[1]
    assert "Next: kcnn train pile-labels.csv --out run-2 " in out and "--more-labels" not in out
    label_and_stop(lambda selector: give(selector, 11, ODD))
    assert "--more-labels run-labels.csv" in kcnn("label", "run", "--no-browser")[1]


@pytest.mark.parametrize("look", [True, False])
def test_the_printed_command_trains_although_a_file_is_unreadable(kcnn, pile, look):
    (pile / "9-cut.png").write_bytes((pile / "0-0.png").read_bytes()[:60])
    selector, command = opened(Path("pile"), look=look)
    for row in range(0, 36, 3):
        give(selector, row, truth(name_of(selector, row)))
    status, _, messages = kcnn(*shlex.split(command())[1:], "--steps", 1, "--kernel", "none", "--folds", 0)
    assert status == 0 and "9-cut.png" in messages
