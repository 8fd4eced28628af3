"""Lists as people write them, labels that two programs spell differently, and clips."""

import numpy as np
import pytest

from kcnn import KcnnError
from kcnn.datasets import DataSettings, Example, SheetRow, read_dataset, write_sheet
from kcnn.datasets.labels import unify_spellings
from kcnn.trainer import train
from kcnn.trainer.data.sources import gather
from tests.clips import blocks, write_clip
from tests.core.datasets.exports import write
from tests.trainer.shapes import QUICK, write_folder


def test_train_takes_pairs_with_paths_as_text_and_labels_as_integers(tmp_path):
    paths = sorted(write_folder(tmp_path / "data", 4).glob("*/*"))
    pairs = zip(map(str, paths), np.arange(len(paths)) // 4 * 5, strict=True)
    assert train(pairs, tmp_path / "run", **QUICK | {"steps": 1}).labels == ("0", "5", "10")


def test_the_kinds_of_item_in_a_list(tmp_path):
    items = [("a_1.png", 0), ["b_1.png", 1.0], ("b_2.png", np.nan), "c_1.png", Example("d_1", "d.png", 1)]
    found = gather(items, DataSettings(group_pattern="(.)_"))
    assert [(e.source.name[0], e.label, e.group) for e in found] == [
        *zip("abbcd", ["0", "1", None, None, "1"], "abbcd", strict=True)
    ]
    for item, message in (((1, "a.png"), "Item 0 .* int for its image"), (("a.png", [1, 2]), "neither"), (7, "pairs")):
        with pytest.raises(KcnnError, match=message):
            gather([item], DataSettings())


def test_a_number_is_one_class_however_a_table_writes_it(tmp_path, caplog):
    more = "path,label\nc.png,1.0\nd.png,7\ne.png,TRUE\nf.png,2.0\ng.png,2\n"
    write(
        tmp_path,
        "data/1/a.png",
        "data/007/b.png",
        "data/True/h.png",
        *(f"{n}.png" for n in "cdefg"),
        files={"m.csv": more},
    )
    found = gather(tmp_path / "data", DataSettings(more_labels=tmp_path / "m.csv"))
    assert {e.label for e in found} == {"1", "007", "True", "2"}
    assert "1.0 and 1" in caplog.text
    versions = [Example("", tmp_path, label) for label in ("1.1", "1.10")]
    assert unify_spellings(versions, ["1.1"]) == versions


def test_clips_in_class_folders_tables_and_sheets(tmp_path, caplog):
    (tmp_path / "data" / "bad").mkdir(parents=True)
    clip = write_clip(tmp_path / "data" / "bad" / "line.mp4", [blocks(number // 4) for number in range(16)])
    write(tmp_path, "data/good/a.png", files={"data/good/broken.mp4": "x"})
    *frames, photo, broken = gather(tmp_path / "data", DataSettings())
    assert [(e.source.number, e.label) for e in frames] == [(number, "bad") for number in (0, 4, 8, 12)]
    assert len({e.group for e in frames} - {None}) == 1
    assert "In no group" not in caplog.text
    assert (photo.group, broken.source.clip.name) == (None, "broken.mp4")
    assert [e.source for e in gather([], DataSettings(unlabeled=clip))] == [e.source for e in frames]

    write(tmp_path, files={"x.csv": "path,frame,label,group\nline.mp4,,bad,\nline.mp4,5,good,mine\n"})
    *whole, one = read_dataset(tmp_path / "x.csv")
    assert (whole, one.source.number, one.group) == (frames, 5, "mine")
    write_sheet(tmp_path / "sheet.csv", map(SheetRow, frames))
    moved = clip.rename(clip.with_name("moved.mp4"))
    assert [(e.source.clip, e.source.number) for e in read_dataset(tmp_path / "sheet.csv")] == [
        (moved, e.source.number) for e in frames
    ]


@pytest.mark.parametrize(
    ("first", "second", "chosen"),
    [
        ((None, None), ("a", "typical"), "typical"),
        ((None, "doubtful"), ("a", "random"), "doubtful"),
        (("a", "random"), ("b", "suspect"), "random"),
        (("a", None), (None, "typical"), "typical"),
    ],
)
def test_how_an_image_was_chosen_survives_merging(first, second, chosen):
    examples = [Example("", "a.png", label, chosen=how) for label, how in (first, second)]
    assert [example.chosen for example in gather(examples, DataSettings())] == [chosen]
