"""`predict --parts`, its record, and the same cut in data sets."""

import csv
import io
import json
import math
import shutil
import time
import weakref
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from benchmarks.belt import write_clip
from kcnn import Classifier, ImageError
from kcnn.cli import main
from kcnn.datasets import DataSettings, SheetRow, read_dataset, write_sheet
from kcnn.images import load_image
from kcnn.images.describing import describe
from kcnn.images.loading import load_whole
from kcnn.keeping import LOG_NAME
from kcnn.metadata import Metadata
from kcnn.parts.judging import sees_parts
from kcnn.parts.voting import Look, Vote
from kcnn.recipe import Recipe
from kcnn.rejecting import Reject
from tests.belts import BAD, GOOD, HEIGHT, WIDTH, belt, inspector, part, pixels
from tests.core.video.test_predict import predict  # noqa: F401
from tests.models import write_model

# ruff: noqa: F811
COLOURS = [GOOD, BAD, BAD, GOOD, BAD]
REJECTED = [colour == BAD for colour in COLOURS]
REGION = (0.3, 0.2, 0.7, 0.8)


@pytest.fixture(scope="module")
def frames():
    return belt([*map(part, COLOURS)], stops=0.4)


@pytest.fixture(scope="module")
def recordings(frames, tmp_path_factory):
    folder = tmp_path_factory.mktemp("belt")
    return {name: write_clip(folder / name, pixels(frames)) for name in ("line.mp4", "frames")}


def _cut_short():
    """The frames of a belt, up to where its second part is half in view."""
    frames = belt([part()] * 2, gaps=(4,))
    return pixels(frames[: 2 + next(number for number, shot in enumerate(frames) if 1 in shot.boxes)])


def with_region(path):
    metadata = Metadata(("red", "green", "blue"), Recipe(8, 8, region=REGION), reject=Reject(("red",), 0.5))
    return write_model(path, props=metadata.to_props() | {"kcnn.frame_size": json.dumps([WIDTH, HEIGHT])})


@pytest.mark.parametrize("source", ["line.mp4", "frames"])
@pytest.mark.parametrize("model", [inspector, with_region])
def test_each_part_gets_one_row_from_the_command_and_from_python(predict, tmp_path, recordings, frames, source, model):
    path = model(tmp_path / "model.onnx")
    status, rows, _ = predict(str(recordings[source]), "--parts", "--json")
    assert status == 0 and [(row["part"], row["reject"]) for row in rows] == [*enumerate(REJECTED)]
    assert {row.get("reason") for row in rows} == {None, "defect"}
    for row in rows:
        assert row["frame"] <= row["judged_frame"] <= row["last_frame"]
        assert np.abs(np.subtract(row["box"], frames[row["judged_frame"]].boxes[row["part"]])).max() <= 3
        del row["path"]
    assert list(Classifier(path, "cpu").stream(recordings[source], 3, parts=True)) == rows


def test_csv_and_text_give_the_part_and_the_reason(predict, tmp_path, recordings):
    inspector(tmp_path / "model.onnx")
    rows = list(csv.DictReader(io.StringIO(predict(str(recordings["line.mp4"]), "--parts", "--csv")[1])))
    assert [(row["part"], row["reject"], row["reason"]) for row in rows[:2]] == [
        ("0", "false", ""),
        ("1", "true", "defect"),
    ]
    assert (
        predict(str(recordings["line.mp4"]), "--parts")[1].splitlines()[1].endswith("\treject\tpart=1\treason=defect")
    )


@pytest.mark.parametrize(
    ("usual", "colour", "count", "rejected"),
    [
        ((140, 150, 0), (152, 142, 0), 2, False),
        ((140, 150, 0), (152, 142, 0), 10, True),
        (GOOD, (152, 142, 0), 1, True),
    ],
    ids=["a few frames that differ by little", "most frames", "one frame that shows something else"],
)
def test_frames_that_show_the_same_thing_vote(usual, colour, count, rejected, tmp_path):
    frames = belt([part(usual)], flicker=0)
    for shot in frames[10 : 10 + count]:
        left, top, right, bottom = map(round, shot.boxes[0])
        shot.pixels[top:bottom, left:right] = colour
    clip = write_clip(tmp_path / "frames", pixels(frames))
    (row,) = Classifier(inspector(tmp_path / "model.onnx"), "cpu").stream(clip, parts=True)
    assert row["reject"] == rejected == (10 <= row["judged_frame"] < 10 + count) == (row["label"] == "red")


def voted(chances, threshold=0.5, new=(), unfamiliar=(), still=()):
    vote = Vote(threshold)
    for frame, chance in enumerate(chances):
        flags = {"unfamiliar": frame in unfamiliar, "reject": chance >= threshold or frame in unfamiliar}
        look = Look({"label": "a", "score": 1 - chance} | flags, chance, frame, (), None, None)
        vote.add(look, frame in new, frame in still)
    return vote.verdict()


@pytest.mark.parametrize(
    ("worst", "deciding"),
    [([0.9, 0.9], 0.1), ([0.96, 0.97], 0.97), ([0.96, 0.1, 0.96], 0.1), ([0.99], 0.1), ([0.99999], 0.99999), ([1], 1)],
)
@pytest.mark.parametrize("later", [5, 500])
def test_two_sure_frames_or_a_far_surer_one_reject_a_part_however_many_follow(worst, deciding, later):
    assert voted([0.1, *worst, *[0.1] * later]).look.chance_of_bad == deciding


def test_noise_that_rejects_one_frame_in_twelve_does_not_reject_more_parts_than_that():
    """Compression gives the frames of a good part such scores: low ones, with a long tail."""
    log_odds = np.random.default_rng(0).exponential(1.2, (200, 60)) - 3
    assert 0.07 < (log_odds > 0).mean() < 0.09 and (log_odds > 3).any(1).mean() > 0.25
    assert np.mean([voted(1 / (1 + np.exp(-each))).look.fails for each in log_odds]) < 0.05


@pytest.mark.parametrize("count", [3, 32, 33, 96, 200, 1000])
@pytest.mark.parametrize("order", ["bad first", "bad last", "mixed"])
def test_every_frame_has_one_vote_however_long_the_part_stays(count, order):
    third = math.ceil(count / 3)
    for bad in (1, third - 1, third, count - 1):
        chances = np.where(np.arange(count) < bad, 0.7, 0.1)
        if order != "bad first":
            chances = chances[::-1] if order == "bad last" else np.random.default_rng(0).permutation(chances)
        look, odds = voted(chances)
        assert look.fails == (odds >= 1) == (bad >= third)


@pytest.mark.parametrize("each_is_new", [False, True])
def test_a_part_gets_the_commonest_label_of_all_its_frames_and_their_median_score(each_is_new):
    vote = Vote(1)
    for frame, label in enumerate("a" * 600 + "b" * 400):
        vote.add(Look({"label": label, "score": frame / 1000}, 0, frame, (), None, None), each_is_new)
    assert vote.verdict().look.prediction == {"label": "a", "score": pytest.approx(0.3, abs=0.03)}


def rejects(folder, steps, name="frames"):
    """Judge one square part, which is at each step's left edge in turn and has that step's pixels."""
    frames = np.full((len(steps) + 12, 144, 256, 3), 70, np.uint8)
    for frame, (left, shown) in zip(frames[6:], steps, strict=False):
        columns = np.arange(max(0, left), min(256, left + 64))
        frame[40:104, columns] = np.broadcast_to(shown, (64, 64, 3))[:, columns - left]
    if name == "frames":
        write_clip(folder / name, frames)
    else:
        first, *others = map(Image.fromarray, frames)
        first.save(folder / name, save_all=True, append_images=others, duration=40)
    return [row["reject"] for row in Classifier(inspector(folder / "m.onnx"), "cpu").stream(folder / name, parts=True)]


@pytest.mark.parametrize("shake", [0, 1])
@pytest.mark.parametrize(("bad_moving", "bad_still"), [(False, False), (False, True), (True, False)])
def test_a_stop_neither_hides_a_defect_nor_is_outvoted(bad_moving, bad_still, shake, tmp_path):
    moving, still = ((155, 125, 40) if is_bad else (130, 150, 40) for is_bad in (bad_moving, bad_still))
    steps = [(left, moving) for left in range(-60, 260, 6)]
    steps[26:26] = [(96 + shake * (frame % 2), still) for frame in range(100)]
    assert rejects(tmp_path, steps) == [bad_moving or bad_still]


@pytest.mark.parametrize("speed", [1, 3, 12])
def test_a_rolling_part_is_rejected_for_one_side_at_any_speed(speed, tmp_path):
    surface = np.full((400, 3), (110, 160, 40))
    surface[170:230] = 200, 110, 40
    steps = [(left, surface[int(1.75 * np.clip(left, 0, 192)) :][:64]) for left in range(-60, 260, speed)]
    assert rejects(tmp_path, steps) == [True]


@pytest.mark.parametrize("name", ["line.gif", "line.png"])
def test_an_animation_shows_its_parts(name, tmp_path):
    assert rejects(tmp_path, [(left, BAD) for left in range(-60, 260, 6)], name) == [True]


def test_a_part_that_stays_holds_few_of_its_frames():
    vote, held = Vote(0.5), weakref.WeakValueDictionary()
    for frame in range(2000):
        held[frame] = image = np.zeros(1)
        vote.add(Look({"label": "a", "score": 0.9}, 0.1, frame, (), None, image), False)
    assert len(held) < 40


def test_a_parts_odds_give_its_verdict_at_every_threshold():
    random = np.random.default_rng(0)
    for _ in range(200):
        count = int(random.integers(1, 80))
        chances = 1 / (1 + np.exp(-random.normal(random.uniform(-5, 1), random.uniform(0.1, 4), count)))
        new, unfamiliar = (np.flatnonzero(random.random(count) < 0.03).tolist() for _ in range(2))
        kinds = new, unfamiliar, range(*sorted(random.integers(0, count, 2)))
        odds = voted(chances, 0.5, *kinds).odds
        for threshold in (0.05, 0.3, 0.5, 0.9):
            assert voted(chances, threshold, *kinds).look.fails == (odds >= threshold / (1 - threshold))


@pytest.mark.parametrize("model", [inspector, write_model], ids=["a reject rule", "no rule"])
def test_eval_counts_the_verdicts_of_predict_and_not_those_of_the_middle_frames(model, tmp_path, capsys):
    frames = belt([part()] * 3, flicker=0, gaps=(4,))
    whole = [shot for shot in frames if 1 in shot.boxes and shot.boxes[1][0] > 10]
    for shot in whole[:3]:  # The second part shows its defect only long before the middle.
        left, top, right, bottom = map(round, shot.boxes[1])
        shot.pixels[top:bottom, left:right] = BAD
    (tmp_path / "test" / "green").mkdir(parents=True)
    clip, path = write_clip(tmp_path / "test" / "green" / "line.mp4", pixels(frames)), model(tmp_path / "model.onnx")
    rows = list(Classifier(path, "cpu").stream(clip, parts=True))
    main(["eval", str(path), str(tmp_path / "test"), "--parts", "--json", "--device", "cpu"])
    figures = json.loads(capsys.readouterr().out)
    assert figures["count"] == 3 and figures["accuracy"] == np.mean([row["label"] == "green" for row in rows])
    if model is inspector:
        assert [row["reject"] for row in rows] == [False, True, False]
        assert figures["reject"]["false_rejects"]["count"] == 1


@pytest.mark.parametrize("model", [inspector, with_region])
def test_eval_finds_the_parts_that_a_table_names(model, recordings, tmp_path, capsys):
    region = "30%,20%,70%,80%" if model is with_region else None
    parts = read_dataset(recordings["line.mp4"], DataSettings(parts=True, region=region), labelled=False)
    with (tmp_path / "labels.csv").open("w", newline="") as file:
        labels = ["red" if is_bad else "green" for is_bad in REJECTED]
        csv.writer(file).writerows([("path", "label"), *zip([each.name for each in parts], labels, strict=True)])
    main(["eval", str(model(tmp_path / "model.onnx")), str(tmp_path / "labels.csv"), "--parts", "--json"])
    printed = capsys.readouterr()
    assert "judged 5 parts" in printed.err and json.loads(printed.out)["accuracy"] == 1


@pytest.mark.parametrize(
    ("cut", "message"), [("late.mp4", "finds no part at 4 listed frames"), ("frames", "--parts needs clips")]
)
def test_eval_does_not_give_one_frames_answer_for_a_parts_verdict(cut, message, frames, tmp_path, capsys):
    start = next(number for number, shot in enumerate(frames) if 0 in shot.boxes and shot.boxes[0][0] > WIDTH / 2)
    Image.fromarray(frames[0].pixels).save(empty := tmp_path / "empty.png")
    clip = write_clip(tmp_path / cut, pixels(frames[start:]))
    parts = read_dataset(clip, DataSettings(parts=True, empty=empty), labelled=False)[-4:]
    with (tmp_path / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *((each.name, "red") for each in parts)])
    with pytest.raises(SystemExit):
        main(["eval", str(inspector(tmp_path / "model.onnx")), str(tmp_path / "labels.csv"), "--parts"])
    assert message in capsys.readouterr().err


def test_missing_numbers_in_a_folder_are_a_gap(tmp_path, caplog):
    folder = write_clip(tmp_path / "frames", pixels(belt([part(), part(BAD)], gaps=(4,))))
    for number in range(16, 41):  # The second part is then where the first would have been next.
        (folder / f"frame{number}.jpg").unlink()
    rows = Classifier(inspector(tmp_path / "model.onnx"), "cpu").stream(folder, parts=True)
    assert [row["reject"] for row in rows] == [False, True] and "lacks frames after frame15.jpg" in caplog.text


def test_a_part_that_was_not_judged_is_rejected_even_by_a_model_without_a_reject_rule(tmp_path):
    clip = write_clip(tmp_path / "line.mp4", _cut_short())
    rows = list(Classifier(write_model(tmp_path / "model.onnx"), "cpu").stream(clip, parts=True))
    assert [(row.get("reject"), row.get("reason")) for row in rows] == [(None, None), (True, "partly_seen")]


def test_a_first_pair_of_touching_parts_is_rejected_by_its_shape(tmp_path):
    clip = write_clip(tmp_path / "line.mp4", pixels(belt([part()] * 2, gaps=(0,))))
    (row,) = Classifier(inspector(tmp_path / "model.onnx"), "cpu").stream(clip, parts=True)
    assert (row["reject"], row["reason"], row["wrong_size"]) == (True, "wrong_size", True)


def test_a_part_whose_frames_cannot_be_read_is_rejected_and_the_rest_are_judged(tmp_path):
    frames, rows = belt([part()] * 2, gaps=(4,)), []
    folder = write_clip(tmp_path / "frames", pixels(frames))
    for number in range(9, 26):
        (folder / f"frame{number}.jpg").write_bytes(b"")
    with pytest.raises(ImageError, match=r"17 of .* cannot be read"):
        rows.extend(Classifier(inspector(tmp_path / "model.onnx"), "cpu").stream(folder, parts=True))
    assert rows[0]["reject"] and not rows[-1]["reject"]


def test_a_camera_gives_parts(tmp_path, monkeypatch):
    shown = iter(pixels(belt([part(BAD), part()], speeds=(0.01,), gaps=(1,))))

    class Capture:
        def __init__(self, *_):
            self.last = None

        def read(self):
            time.sleep(0.004)
            self.last = next(shown, self.last)
            return True, self.last[..., ::-1].copy()

        def isOpened(self):
            return True

        def release(self):
            pass

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    with closing(Classifier(inspector(tmp_path / "model.onnx"), "cpu").stream(0, parts=True)) as rows:
        first = next(rows)
    assert (first["part"], first["reject"]) == (0, True)


@pytest.mark.parametrize(
    ("trained", "frame", "expected"),
    [
        ((384, 384), (1920, 1080), True),
        ((1920, 1080), (1920, 1080), False),
        ((640, 360), (1920, 1080), False),
        ((100, 100), (512, 512), True),
        ((512, 512), (512, 512), False),
        (None, (1920, 1080), False),
        (None, (640, 480), True),
    ],
)
def test_a_model_sees_whole_frames_only_if_it_was_trained_on_their_shape(trained, frame, expected):
    metadata = Metadata(("a", "b"), Recipe(96, 176), frame_size=trained)
    assert sees_parts(metadata, np.zeros((*frame[::-1], 3), np.uint8)) == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--parts", "--events"], "one row for each part"),
        (["--empty", "a.png"], "goes with --parts"),
        (["--no-cut-out"], "go with --parts"),
        (["--parts", "--empty", "missing.png"], "--empty cannot be used"),
        (["--parts", "a.png"], "folders of numbered frames"),
    ],
)
def test_flags_that_do_not_fit_are_refused(predict, recordings, flags, message):
    status, _, err = predict(str(recordings["line.mp4"]), *flags)
    assert status == 1 and message in err


def test_a_frame_of_the_clip_can_be_the_empty_scene(predict, tmp_path, frames):
    inspector(tmp_path / "model.onnx")
    write_clip(tmp_path / "late.mp4", pixels(frames)[14:])
    status, rows, err = predict("late.mp4", "--parts", "--json")
    assert status == 1 and "do not look empty" in err and all(row["reject"] for row in rows)
    status, rows, _ = predict("late.mp4", "--parts", "--json", "--empty", f"late.mp4#frame={len(frames) - 15}")
    assert status == 0 and [row["reject"] for row in rows] == REJECTED


def test_every_rejected_part_is_kept_and_logged_though_they_look_the_same(predict, tmp_path, monkeypatch):
    monkeypatch.setattr("random.Random.random", lambda self: 0.99)
    inspector(tmp_path / "model.onnx", checksum=None)
    write_clip(tmp_path / "frames", pixels(belt([*map(part, COLOURS)], noise=0, flicker=0, drift=0, surface="plain")))
    _, rows, _ = predict("frames", "--parts", "--json", "--keep", "kept")
    logged = [*map(json.loads, (tmp_path / "kept" / LOG_NAME).read_text().splitlines())]
    rejected = [row for row in rows if row["reject"]]
    assert len(logged) == len(rejected) == len(list(Path("kept").glob("*.kept-rejected.png"))) == 3
    for line, row in zip(logged, rejected, strict=True):
        assert line["source"] == row.pop("path") == "frames" and line.items() >= row.items()
        assert {"time", "version", "reject_threshold"} <= line.keys()
        assert np.allclose(load_image(Path("kept", line["file"]), Recipe(1, 1)), BAD, atol=8)

    groups = {line["file"]: line["group"] for line in logged}
    assert len(set(groups.values())) == 3
    Path("kept/scratch").mkdir()
    shutil.move(Path("kept", logged[0]["file"]), "kept/scratch")
    with (tmp_path / "kept" / LOG_NAME).open("a") as log:
        log.write('{"file": "cut off')
    for settings in (DataSettings(), DataSettings(parts=True)):
        found = read_dataset("kept", settings, labelled=False)
        assert {Path(each.name).name: each.group for each in found} == groups


def test_kept_frames_that_are_close_in_time_share_a_group(predict, tmp_path, recordings):
    inspector(tmp_path / "model.onnx", frame_size=None)
    predict(str(recordings["line.mp4"]), "--keep", "kept")
    logged = [*map(json.loads, (tmp_path / "kept" / LOG_NAME).read_text().splitlines())]
    assert len(logged) > 10 and len({line["group"] for line in logged if line["seconds"] < 5}) == 1


@pytest.mark.parametrize("source", ["line.mp4", "frames"])
@pytest.mark.parametrize("region", [None, "30%,20%,70%,80%"])
def test_a_data_set_has_one_image_of_each_part_and_a_sheet_finds_it_again(recordings, tmp_path, source, region):
    settings = DataSettings(parts=True, region=region)
    found = read_dataset(recordings[source], settings, labelled=False)
    assert len({each.group for each in found}) == len(found) == len(COLOURS)
    assert read_dataset(recordings[source], settings, labelled=False) == found
    write_sheet(tmp_path / "sheet.csv", map(SheetRow, found))
    listed = read_dataset(tmp_path / "sheet.csv")
    assert [each.group for each in listed] == [each.group for each in found]
    for each, colour in zip(listed, COLOURS, strict=True):
        height, width, *_ = describe(each.source)
        assert (width, height) == ((WIDTH, HEIGHT) if region else pytest.approx((63, 63), abs=3))
        middle = Recipe(1, 1, region=(0.45, 0.45, 0.55, 0.55) if region else None)
        assert np.allclose(load_image(each.source, middle), colour, atol=30)


def test_parts_without_a_good_frame_are_left_out_of_a_data_set_with_a_warning(tmp_path, caplog):
    (tmp_path / "ok").mkdir()
    write_clip(tmp_path / "ok" / "line.mp4", _cut_short())
    assert [each.label for each in read_dataset(tmp_path, DataSettings(parts=True))] == ["ok"]
    assert "left out 1 part with no good frame (1 partly_seen)" in caplog.text


def test_a_box_outside_its_frame_is_refused(predict, recordings):
    status, _, err = predict(f"{recordings['line.mp4']}#frame=3&xywh=250,0,64,64")
    assert status == 1 and "no box in a frame of 256x144" in err


@pytest.mark.parametrize("form", ["rotated.jpg", "grey.png", "deep.png", "palette.png"])
def test_a_still_that_is_read_as_a_frame_gives_the_files_own_input(form, tmp_path):
    colours = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)
    image, exif = Image.fromarray(colours), Image.Exif()
    exif[0x112] = 6 if form == "rotated.jpg" else 1
    images = {"grey.png": image.convert("L"), "deep.png": Image.fromarray(colours[..., 0] * np.uint16(257))}
    (images | {"palette.png": image.convert("P")}).get(form, image).save(path := tmp_path / form, exif=exif)
    recipe = Recipe(*(frame := load_whole(path)).shape[:2])
    assert np.array_equal(load_image(frame, recipe, bgr=True), load_image(path, recipe))
