import csv
import io
import json
import subprocess

import numpy as np
import pytest
from PIL import Image

from kcnn import Classifier, ImageError
from kcnn.cli import main
from kcnn.datasets import read_dataset
from kcnn.images import load_image
from kcnn.images.describing import describe
from kcnn.keeping import chosen_of
from kcnn.metadata import Metadata
from kcnn.recipe import Recipe
from kcnn.video.clips import Clip
from tests.clips import H264, blocks, encoded, needs_ffmpeg, write_clip
from tests.models import picture, write_model

RED, GREEN, BLUE, DULL_RED = (220, 0, 0), (0, 220, 0), (0, 0, 220), (115, 100, 100)


@pytest.fixture
def predict(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "model.onnx")

    def run(*arguments):
        status = 0
        capfd.readouterr()
        try:
            main(["predict", "model.onnx", *arguments, "--device", "cpu"])
        except SystemExit as stop:
            status = stop.code
        out, err = capfd.readouterr()
        return status, [*map(json.loads, out.splitlines())] if "--json" in arguments else out, err

    return run


@pytest.mark.parametrize("threads", [1, 3])
def test_a_frame_gets_what_it_would_get_as_a_file_up_to_where_the_clip_is_cut(tmp_path, threads):
    path = write_clip(tmp_path / "clip.avi", map(blocks, range(20)), rate=10)
    classifier, expected = Classifier(write_model(tmp_path / "model.onnx"), "cpu", threads), []
    for number, shot in enumerate(Clip(path)):
        Image.fromarray(shot.pixels[..., ::-1]).save(tmp_path / "frame.png")
        expected.append(
            {"frame": number, "seconds": number / 10, "damaged": False} | classifier.predict(tmp_path / "frame.png")
        )
    assert list(classifier.stream(path)) == expected
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    rows = []
    with pytest.raises(ImageError, match="cut off") as error:
        rows.extend(classifier.stream(path))
    assert f"{len(rows)} frames could be read" in str(error.value) and rows[:9] == expected[:9]


def test_clips_and_images_go_together_and_past_a_bad_clip(predict, tmp_path):
    write_clip(tmp_path / "clips/a.mp4", [RED, BLUE])
    (tmp_path / "clips/b.mp4").write_text("not a clip")
    (tmp_path / "0").write_bytes(picture(GREEN))
    status, out, err = predict("clips", "0", "clips/a.mp4#frame=1", "--csv")
    assert [(row["path"], row["label"], row["frame"], row["seconds"]) for row in csv.DictReader(io.StringIO(out))] == [
        ("clips/a.mp4", "red", "0", "0.0"),
        ("clips/a.mp4", "blue", "1", "0.04"),
        ("0", "green", "", ""),
        ("clips/a.mp4#frame=1", "blue", "", ""),
    ]
    assert status == 1 and err.startswith("kcnn: clips/b.mp4: no frame can be read") and len(err.splitlines()) == 2


@needs_ffmpeg
@pytest.mark.parametrize(("stored", "still"), [("gray16le", "gray16be"), ("gbrp16le", "rgb48be")])
def test_a_16_bit_clip_gives_what_its_frames_give_as_stills(predict, tmp_path, stored, still):
    narrow = "val/80+29000"
    source = f"testsrc2=s=64x48:r=1:d=4,format=gbrp16le,lutrgb={narrow}:{narrow}:{narrow}"
    clip = encoded(tmp_path / "a.mkv", f"-c:v ffv1 -pix_fmt {stored}", source)
    subprocess.run(["ffmpeg", "-v", "error", "-i", clip, "-pix_fmt", still, tmp_path / "%d.png"], check=True)
    recipe, stills = Recipe(8, 8, levels=(29_000, 29_800)), sorted(tmp_path.glob("*.png"))
    write_model(tmp_path / "model.onnx", props=Metadata(("a", "b", "c"), recipe).to_props())
    frames = [example.source for example in read_dataset(clip, labelled=False)]
    assert [*map(describe, frames)] == [*map(describe, stills)]
    rows, expected = predict("a.mkv", "--json", "--keep", "kept")[1], predict(*map(str, stills), "--json")[1]
    assert [(row["top"], row["out_of_range"]) for row in rows] == [(row["top"], False) for row in expected]
    kept = {load_image(path, recipe).tobytes() for path in (tmp_path / "kept").glob("*.kept-*")}
    assert kept and kept <= {load_image(path, recipe).tobytes() for path in stills}


@needs_ffmpeg
def test_a_frame_that_rests_on_damaged_data_is_rejected(predict, tmp_path):
    path = encoded(tmp_path / "a.ts", f"{H264} -crf 1", "color=red:s=96x64:d=2,noise=alls=30:allf=t")
    content = path.read_bytes()
    path.write_bytes(content[: 188 * 300] + content[188 * 303 :])
    status, rows, err = predict("a.ts", "--json", "--reject", "green")
    assert status == 1 and "damaged from frame" in err
    assert {(row["damaged"], row["reject"], row.get("reason")) for row in rows} == {
        (False, False, None),
        (True, True, "damaged"),
    }


def test_no_frame_of_an_animation_is_dropped_without_a_word(predict, tmp_path):
    first, second = (Image.new("RGB", (16, 16), colour) for colour in (RED, BLUE))
    (tmp_path / "pile").mkdir()
    for name in ("a.gif", "a.png", "a.webp", "pile/a.gif"):
        first.save(tmp_path / name, save_all=True, append_images=[second], duration=100)
    assert [row["label"] for row in predict("a.gif", "a.png", "--json")[1]] == ["red", "blue"] * 2
    assert all("Only the first frame" in predict(name)[2] for name in ("a.webp", "pile"))


def test_smoothing_passes_over_a_flicker_but_keeps_a_reject(predict, tmp_path):
    write_clip(tmp_path / "a.avi", [RED] * 10 + [GREEN] + [RED] * 9 + [BLUE] * 10)

    def events(*flags):
        rows = predict(*flags, "a.avi", "--events", "--json")[1]
        return [(row["label"], row["frame"], row["last_frame"], *filter(row.get, ["reject"])) for row in rows]

    assert events() == [("red", 0, 9), ("green", 10, 10), ("red", 11, 19), ("blue", 20, 29)]
    assert events("--smooth") == [("red", 0, 23), ("blue", 24, 29)]
    assert events("--smooth", "3", "--reject", "green", "--threshold", "0.5") == [
        ("red", 0, 9),
        ("red", 10, 12, "reject"),
        ("red", 13, 20),
        ("blue", 21, 29),
    ]
    assert predict("a.avi", "--events")[1].splitlines()[1].startswith("a.avi\t10\t0.4\t10\t0.4\tgreen\t0.99")


def test_doubtful_frames_and_files_are_kept_once(predict, tmp_path, monkeypatch):
    monkeypatch.setattr("random.Random.random", lambda self: 0.5)
    write_clip(tmp_path / "a.avi", [RED] * 5 + [DULL_RED] * 5)
    (tmp_path / "b.png").write_bytes(picture((10, 10, 20)))
    status, _, err = predict("a.avi", "b.png", "--keep", "kept", "--smooth")
    assert (status, err) == (0, "Kept 2 images in kept: 2 doubtful. Skipped 4 like one already kept.\n")
    kept = list((tmp_path / "kept").glob("*.kept-*"))
    colours = sorted(Image.open(path).getpixel((0, 0)) for path in kept)
    assert np.allclose(colours, [(10, 10, 20), DULL_RED], atol=4) and {*map(chosen_of, kept)} == {"doubtful"}


def test_scores_that_were_never_calibrated_are_marked_and_a_label_cannot_command_the_terminal(predict, tmp_path):
    write_model(tmp_path / "model.onnx", ("\x1b[2Jred", "green", "blue"), calibrated=False)
    (tmp_path / "a.png").write_bytes(picture(RED))
    for form, mark in (((), "\\x1b[2Jred"), (("--csv",), ",calibrated\n")):
        _, out, err = predict("a.png", *form)
        assert mark in out and "\x1b" not in out and "never calibrated" in err
    assert predict("a.png", "--json")[1][0]["calibrated"] is False


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.png", "--events"], "for a clip or a camera"),
        (["a.mp4", "--smooth=0"], "from 1 to"),
        (["a.mp4", "--sort-into", "sorted"], "use --keep"),
        (["a.mp4", "0"], "Give it alone"),
        (["a.mp4", "--camera-size", "640x480"], "for a camera on this machine"),
        (["0", "--camera-size", "large"], "such as 1920x1080"),
        (["0", "--certificate", "model.onnx"], "is for an rtsps://"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(predict, arguments, message):
    status, out, err = predict(*arguments)
    assert (status, out) == (1, "") and message in err
